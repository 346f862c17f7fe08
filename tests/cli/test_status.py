import json
import time

import pytest
from samples import assistant, cli, prose, user
from sdk_clients import Client

import timeslip
from timeslip.api.store import forest_of
from timeslip.core.entries import Setup, Trace
from timeslip.core.message import Reply, Usage
from timeslip.core.tokens import estimate
from timeslip.formats import protocol
from timeslip.reports.spend import receipt, spent
from timeslip.testing import ScriptedModel, call
from timeslip.timeline.head import Head
from timeslip.turn.calibration import meter_after


class Billing(ScriptedModel):
    """Reports usage as a provider does, with a cache that lives for five minutes."""

    def __init__(self, script, name="claude-sonnet-4-5"):
        super().__init__(script, name=name)
        self.billed, self.held, self.sent_at = Usage(), [], 0

    async def complete(self, request, **options):
        reply = await super().complete(request, **options)
        pieces = [json.dumps(piece) for piece in (request.get("tools"), *request["messages"])]
        cached = 0
        for piece, held in zip(pieces, self.held, strict=False):
            if piece != held or time.time() - self.sent_at > 300:
                break
            cached += estimate(piece)
        tokens = sum(map(estimate, pieces))
        usage = Usage(tokens, 10, cached, tokens - cached)
        self.billed, self.held, self.sent_at = self.billed + usage, pieces, time.time()
        return Reply(reply.messages, usage)


def read(n: int):
    return prose(1_500, n)


def reading(files):
    return [*(call("read", n=n) for n in range(files)), "Done."]


def spend_of(store):
    forest = forest_of(store)
    return spent(forest, forest.tree.conversations())


def work(store, model, **options):
    timeslip.Agent(model=model, tools=[read], store=store, max_iter=200, **options).run_sync("Go.")
    return spend_of(store)


def test_the_caches_own_discount_is_not_our_saving(store):
    spend = work(store, model := Billing(reading(8)), budget=100_000)
    assert (spend.requests, spend.cuts, spend.usage) == (9, 0, model.billed)
    assert spend.usage.cached_tokens > spend.usage.input_tokens / 2
    assert -0.1 * spend.cost < spend.saving < 0  # our tools


def test_cuts_that_cost_more_than_they_save_are_a_loss(store):
    spend = work(store, Billing(reading(11)), budget=18_000)
    assert spend.cuts
    assert f"Cost: a loss of {-spend.saving / spend.cost_without:.0%}." in receipt(spend)


@pytest.mark.parametrize("pause", [1, 400])
def test_the_estimate_is_near_what_the_same_work_is_billed_with_no_budget(store, monkeypatch, pause):
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])

    def read(n: int):
        now[0] += pause
        return prose(1_500, n)

    def billed(store, **options):
        timeslip.Agent(model=Billing(reading(30)), tools=[read], store=store, max_iter=99, **options).run_sync("Go.")
        return spend_of(store)

    with timeslip.open(":memory:") as other:
        alone = billed(other, budget=None, memory_tools=False)
    spend = billed(store, budget=12_000)
    assert spend.cost_without == pytest.approx(alone.cost, rel=0.03)


@pytest.mark.parametrize(
    ("model", "format", "summaries"),
    [("claude-sonnet-4-5", "chat", 1), ("claude-opus-4-7", "chat", 0), ("gpt-5.5", "responses", 1)],
)
def test_a_client_compacts_at_its_own_window_and_pays_for_the_summary(store, model, format, summaries):
    forest = forest_of(store)
    head = Head.start(forest, Setup(format, 50_000, "You are Codex.", model=model))
    describe = protocol(format).messages.describe
    words = prose(15_000)
    turns = 300_000 // estimate(words)
    for _ in range(turns):
        head.append(describe(user(words)))
        trace = Trace(head.entry.id, "digest", model, 1, Usage(head.view.estimate, 10))
        head.append(describe(assistant("Noted.")), trace=trace)
    assert spend_of(store).usage_without.output_tokens == 10 * turns + 5_000 * summaries


@pytest.mark.parametrize(
    ("model", "beta", "summaries"),
    [
        ("claude-opus-4-6", "other", 1),
        ("claude-sonnet-4-20250514", "other", 1),
        ("claude-opus-4-6", "other,context-1m-2025-08-07", 0),
        ("claude-opus-4-7", "other", 0),
        ("claude-sonnet-5-6", "other", 0),
        ("glm-4.6", "other", 0),
    ],
)
def test_claude_code_compacts_where_its_model_and_its_betas_say(proxy, store, model, beta, summaries):
    p = proxy(budget=50_000)
    client = Client("anthropic", p.url, headers={"x-claude-code-session-id": "s", "anthropic-beta": beta})
    client.model = model
    for turn in range(8):
        client.say(prose(20_000, turn))
    spend = spend_of(store)
    assert spend.usage_without.output_tokens == spend.usage.output_tokens + 5_000 * summaries


@pytest.mark.parametrize("model", ["claude-opus-4-6", "claude-sonnet-4-5"])
def test_claude_code_that_resumes_past_its_window_would_compact(proxy, store, model):
    client = Client("anthropic", proxy(budget=50_000).url, headers={"x-claude-code-session-id": "s"})
    client.model = model
    for turn in range(12):
        client.history += [user(prose(20_000, turn)), assistant("Noted.")]
    client.say("Go on.")
    client.say("And on.")
    spend = spend_of(store)
    assert spend.usage_without.output_tokens == spend.usage.output_tokens + 5_000


def test_system_text_that_we_underestimate_does_not_make_the_client_compact_early(store):
    head = Head.start(forest_of(store), Setup("chat", 60_000, prose(2_000), model="claude-sonnet-4-5"))
    describe = protocol("chat").messages.describe
    words, unseen = prose(5_000), 20_000
    turns = 160_000 // estimate(words)
    for _ in range(turns):
        head.append(describe(user(words)))
        reported = head.view.estimate + unseen
        trace = Trace(head.entry.id, "digest", "claude-sonnet-4-5", 1, Usage(reported, 10))
        head.append(describe(assistant("Noted.")), trace=trace, meter=meter_after(head.view, reported))
    spend = spend_of(store)
    assert (spend.cuts > 0, spend.usage_without.output_tokens) == (True, 10 * turns)


def source(n):
    return [f"value_{n}_{line} = compute(first, second)" for line in range(150)]


@pytest.mark.parametrize(("again", "budget", "rereads"), [(0, 8_000, 1), (7, 8_000, 0), (0, 80_000, 0)])
def test_a_round_is_ours_only_if_it_repeats_what_had_left_the_view(store, again, budget, rereads):
    def read(n: int):
        return "\n".join(f"{number}\t{line}" for number, line in enumerate(source(n)))

    def search(n: int):
        return "\n".join(f"lib/m{n}.py:{number}:{line}" for number, line in enumerate(source(n)[:40]))

    model = Billing([*reading(8)[:-1], call("search", n=again), "Done."])
    timeslip.Agent(model=model, tools=[read, search], store=store, budget=budget, max_iter=99).run_sync("Go.")
    spend = spend_of(store)
    assert (spend.rereads, spend.usage_without.output_tokens) == (rereads, 10 * (10 - rereads))


def test_an_edit_is_no_reread_though_its_confirmation_repeats(store):
    def edit(path: str):
        return "The file has been updated successfully."

    model = Billing([call("edit", path="a.py"), *reading(8)[:-1], call("edit", path="a.py"), "Done."])
    timeslip.Agent(model=model, tools=[read, edit], store=store, budget=8_000, max_iter=99).run_sync("Go.")
    spend = spend_of(store)
    assert (spend.cuts > 0, spend.rereads) == (True, 0)


@pytest.mark.parametrize("system_text_found", [True, False])
def test_a_cache_that_lost_even_the_system_text_is_lost_to_the_client_too(store, system_text_found):
    head = Head.start(forest_of(store), Setup("chat", 9_000, prose(3_000), model="gpt-5"))
    describe = protocol("chat").messages.describe
    for turn in range(8):
        before = spend_of(store).usage_without
        head.append(describe(user(prose(1_000, turn))))
        found = head.view.overhead if turn < 7 or system_text_found else 0
        trace = Trace(head.entry.id, "digest", "gpt-5", 1, Usage(head.view.estimate, 10, found))
        head.append(describe(assistant("Noted.")), trace=trace)
    assert (spend_of(store).usage_without.cached_tokens > before.cached_tokens) == system_text_found


def test_a_round_of_our_tools_is_billed_to_us_alone(store):
    spend = work(store, Billing([call("read", n=1), call("recall", query="harbour"), "Done."]), budget=20_000)
    assert (spend.requests, spend.usage.output_tokens, spend.usage_without.output_tokens) == (3, 30, 20)


def test_notes_and_abandoned_branches_are_in_the_bill(store):
    def skim():
        return prose(1_500)

    model = Billing(["One.", "Two.", call("skim"), "A note.", "Three."])
    agent = timeslip.Agent(model=model, tools=[skim], store=store, fold_over=500)
    first = agent.run_sync("First.")
    agent.run_sync("Second.")
    agent.rewind(first.run_id)
    agent.run_sync("Third.")
    spend = spend_of(store)
    assert (spend.requests, spend.folds, spend.usage) == (5, 1, model.billed)
    assert spend.usage_without.output_tokens == 40


def test_an_unknown_model_gives_tokens_and_no_money(store):
    spend = work(store, model := Billing(reading(2), name="homemade"))
    assert (spend.cost, spend.cost_without, spend.saving) == (None, None, None)
    assert f"{model.billed.input_tokens:,} in" in receipt(spend)
    assert "No prices are known for homemade" in receipt(spend)
    assert "$" not in receipt(spend)


def test_status_is_of_the_latest_conversation_and_its_parts_add_up(store, location):
    older = store.timeline("older", budget=4_000)
    older.append(user("Never push to main.\x1b[2J"), pin=True)
    work(store, Billing(reading(12)), budget=10_000)
    found = json.loads(cli("status", "--json", "--store", location).stdout)
    parts = {part["name"]: part["tokens"] for part in found["parts"]}
    assert sum(parts.values()) == found["tokens"] <= found["budget"] == 10_000
    assert {"results of read", "thread", "your words", "tool definitions"} <= set(parts)
    assert found["spend"]["requests"] == 13
    [line] = cli("status", "--line", "--store", location).stdout.splitlines()
    assert "/10k" in line
    assert "$" in line
    assert "Pinned: Never push to main.\\x1b[2J" in cli("status", "older", "--store", location).stdout


def test_status_creates_no_store(tmp_path):
    assert "no conversations yet" in cli("status", "--line").stdout
    assert json.loads(cli("status", "--json").stdout) is None
    assert cli("status", "--store", tmp_path / "typo.db").returncode == 1
    assert list(tmp_path.rglob("*.db")) == []
