"""Listing a store while another connection deletes from it."""

import asyncio
from contextlib import contextmanager, nullcontext
from itertools import count

import pytest
from click.testing import CliRunner
from samples import user

import timeslip
from timeslip.api.store import forest_of
from timeslip.cli import options
from timeslip.cli.inspect import log, status
from timeslip.cli.upkeep import prune, redact
from timeslip.integrations.mcp import server

pytestmark = pytest.mark.slow


def public(store):
    return str(store.conversations())


def command(which, *arguments):
    def run(store):
        return CliRunner().invoke(which, arguments, catch_exceptions=False).output

    return run


def tool(name, **arguments):
    def call(store):
        return str(asyncio.run(server(forest_of(store), lambda: None).call_tool(name, arguments)))

    return call


LISTINGS = {
    "public": public,
    "log": command(log, "--json"),
    "log of one": command(log, "--json", "--limit", "1"),
    "status": command(status),
    "status as a line": command(status, "--line"),
    "status as JSON": command(status, "--json"),
    "MCP's list": tool("list_conversations"),
    "MCP's search": tool("search", query="zebra"),
}


@pytest.mark.parametrize("name", LISTINGS)
def test_a_conversation_deleted_at_any_moment_of_a_listing_is_left_out(store, location, monkeypatch, name):
    listing, forest = LISTINGS[name], forest_of(store)
    monkeypatch.setattr(options, "existing_store", lambda _: nullcontext(forest))
    store.timeline("stays").append(user("A zebra stays."))
    without_it = listing(store)
    rows, reads = forest.database.rows, 0

    def deleting(*arguments):
        nonlocal reads
        reads += 1
        if reads == moment:
            other.delete("goes")
        return rows(*arguments)

    with timeslip.open(location) as other:
        for moment in count(1):
            other.timeline("goes", budget=9_000).append(user("A zebra goes, and does not come back."))
            with_it, reads = listing(store), 0
            with monkeypatch.context() as patch:
                patch.setattr(forest.database, "rows", deleting)
                found = listing(store)
            if reads < moment:
                break
            assert found in (without_it, with_it)  # the second if all of it had been read by then
            if moment <= 3:
                assert found == without_it
    assert with_it != without_it
    assert moment > 3


def found_by_name(store):
    timeline = store.find("goes")
    return timeline and timeline.head


READS_OF_ONE = {
    "find": found_by_name,
    "timeline": lambda store: store.timeline("goes").head,
    "prune": command(prune, "--older-than", "0h", "--dry-run"),
    "redact": command(redact, "does not come back", "--dry-run"),
}


@pytest.mark.parametrize("name", READS_OF_ONE)
def test_a_conversation_deleted_at_any_moment_of_a_look_up_is_no_error(store, location, monkeypatch, name):
    forest = forest_of(store)
    monkeypatch.setattr(options, "existing_store", lambda _: nullcontext(forest))
    rows, transaction, reads = forest.database.rows, forest.database.transaction, 0

    def deleting(*arguments):
        nonlocal reads
        reads += 1
        if reads == moment:
            other.delete("goes")
        return rows(*arguments)

    @contextmanager
    def uninterrupted(**options):  # a deletion would wait for it
        with monkeypatch.context() as patch:
            patch.setattr(forest.database, "rows", rows)
            with transaction(**options):
                yield

    with timeslip.open(location) as other:
        for moment in count(1):
            other.timeline("goes").append(user("A zebra goes, and does not come back."))
            reads = 0
            with monkeypatch.context() as patch:
                patch.setattr(forest.database, "rows", deleting)
                patch.setattr(forest.database, "transaction", uninterrupted)
                found = READS_OF_ONE[name](store)
            assert "Error" not in str(found)
            if reads < moment:
                break
            if name == "find" and moment <= 3:
                assert found is None
    assert found
    assert moment > 3
