"""Pins and table rows that a program writes to the timeline that bears the name of a framework's conversation."""

from dataclasses import replace

from timeslip.core.entries import Entry, Pin, Reminder, Said, TableWrite, new_id
from timeslip.core.eviction import fit
from timeslip.core.items import Kind, insert
from timeslip.timeline.forest import Forest
from timeslip.timeline.head import Head


def past_them(forest: Forest, entry: Entry, name: str) -> Entry:
    """Where the name is, if only edits lie between `entry` and there."""
    named = forest.tree.named(name)
    if named and named.number == entry.number and forest.tree.holds(named, entry):
        return named
    return entry


def take_up(head: Head, name: str) -> None:
    """Write again at `head` what was written at `name` since they parted, unless that is a branch of the history."""
    tree = head.forest.tree
    named = tree.named(name)
    if named is None or tree.holds(head.entry, named):
        return
    fork = tree.fork(named, head.entry)
    written: list[Entry] = []
    for entry in tree.walk(named, since=fork.depth + 1 if fork else 0):
        if isinstance(entry.body, Said) and not entry.body.pinned:
            return
        written.append(entry)
    for entry in written:
        match entry.body:
            case TableWrite(rows):
                head.update_table(rows, announce=True)
            case Pin(number, removed=False):
                _pin(head, tree.message(named, number))
            case Said():
                _pin(head, entry)
    head.forest.put_name(name, head.entry)


def _pin(head: Head, entry: Entry) -> None:
    """A framework's messages are known by their numbers, so one that it lacks goes in as text, before them all."""
    assert isinstance(entry.body, Said)
    message, view = entry.body.message, head.view
    if entry.number <= view.number and (own := head.locate(entry.number)).text == message.text:
        head.pin(own)
        return
    kind: Kind = "instruction" if message.role in ("user", "system") else "note"
    text, id = insert(kind, message.text, 0, view.count), new_id()
    head.write(Reminder(), fit(replace(view, items=(text, *view.items), pins=view.pins | {id}), view), id=id)
