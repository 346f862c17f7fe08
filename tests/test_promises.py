"""The promises, held against a naive model through random appends, edits, rewinds and reopenings."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace

import pytest
import standin
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from samples import flat, prose, rows_read
from speech import FORMATS, call_ids, messages_of, results, user_words

import timeslip
from timeslip.api.store import forest_of
from timeslip.timeline.forest import indexing_later

sizes = st.sampled_from([1, 5, 40, 40, 150, 400, 3000])
picks = st.integers(0, 10_000)


@dataclass(frozen=True)
class Naive:
    """All that a timeline has been told, copied at every step."""

    ids: tuple = ()
    history: tuple = ()
    markers: frozenset = frozenset()
    pinned: tuple = ()
    table: dict = field(default_factory=dict)
    open_calls: tuple = ()
    budget: int | None = None
    edits: int = 0  # folds, pins and setups, which may reach back before an entry
    request: dict | None = None
    hits: list | None = None


class Promises(RuleBasedStateMachine):
    format = "chat"

    @initialize(budget=st.sampled_from([500, 900, 2000, None]))
    def start(self, budget):
        self.store, self.name = timeslip.open(self.location), os.urandom(4).hex()
        self.t = self.store.timeline(self.name, budget=budget, system_prompt="Be brief.", format=self.format)
        self.now, self.past, self.made = Naive(budget=budget), {}, []
        self.prompt(5, False)

    def teardown(self):
        if hasattr(self, "store"):
            self.store.close()

    def text(self, who, words):
        """Each text opens with a word that is found nowhere else."""
        self.made.append(f"{who}{len(self.made)}q")
        return f"{self.made[-1]} {prose(words, len(self.made))} é\0"

    def add(self, message, **change):
        before, head = self.t.request(), self.t.head
        with indexing_later(), rows_read(self.store) as rows:  # `test_backlog.py` bounds what indexing reads
            id = self.t.append(message)
        assert rows.count < 20, "flat"
        forest_of(self.store).backlog.catch_up_if_due()
        now = self.now
        markers = now.markers | set(re.findall(r"(?:user|model|tool)\d+q", flat(message)))
        self.now = replace(now, ids=(*now.ids, id), history=(*now.history, message), markers=markers, **change)
        if not now.open_calls and self.store._forest.tree.get(id).parent == head and self.format != "responses":
            earlier = messages_of(before)
            assert messages_of(self.t.request())[: len(earlier)] == earlier, "stable"
        return id

    @rule(words=sizes, pin=st.booleans())
    def prompt(self, words, pin):
        text = self.text("user", words)
        id = self.add({"role": "user", "content": text, "x-unknown": [None]}, open_calls=())
        if pin and words < 50:
            self.pin(self.now.ids.index(id))

    @rule(words=sizes, calls=st.integers(0, 3), thinking=st.booleans(), long_arguments=st.booleans())
    def reply(self, words, calls, thinking, long_arguments):
        arguments = {"path": prose(words if long_arguments else 1)}
        say = standin.Say(self.text("model", words), [("read", arguments)] * calls, "Hmm." if thinking else None)
        request = self.t.request()
        if self.now.open_calls or messages_of(request)[-1].get("role") == "assistant":
            self.prompt(3, False)
            request = self.t.request()
        opened = ()
        for message in standin.answer(self.format, request, say):
            opened += call_ids(message)
            self.add(message, open_calls=opened)

    @precondition(lambda self: self.now.open_calls)
    @rule(words=sizes, pick=picks, all_of_them=st.booleans())
    def answer_calls(self, words, pick, all_of_them):
        calls = self.now.open_calls
        chosen = calls if all_of_them else [calls[pick % len(calls)]]
        for message, answered in results(self.format, {id: self.text("tool", words) for id in chosen}):
            self.add(message, open_calls=tuple(id for id in self.now.open_calls if id not in answered))

    @rule(pick=picks, length=st.none() | st.integers(1, 4))
    def fold(self, pick, length):
        ids = self.now.ids
        at = pick % len(ids)
        through = ids[at + length] if length and at + length < len(ids) else None
        earlier, note = self.store.at(ids[at]), self.text("note", 1)
        head = self.t.head
        try:
            self.t.fold(after=ids[at], note=note, through=through)
        except (timeslip.InvalidInput, timeslip.BudgetTooSmall):
            assert self.t.head == head
            return
        context, then = self.t.context(), self.past.get(ids[at])
        assert self.made[-1] in flat(context)
        roomy = self.now.budget is None or earlier.tokens < self.now.budget * 0.6
        carries = through or self.now.open_calls
        if then and not then.open_calls and then.edits == self.now.edits and not carries and roomy:
            kept = messages_of(earlier.request())
            after = messages_of(self.t.request())
            assert after[: len(kept)] == kept, "as if"
            assert flat(note).strip('"') in flat(after[len(kept) :]), "as if"
            assert not re.search(r"(user|model|tool)\d+q", flat(after[len(kept) :])), "as if"
        self.now = replace(self.now, markers=self.now.markers | {self.made[-1]}, edits=self.now.edits + 1)

    @rule(pick=picks, with_note=st.booleans())
    def rewind(self, pick, with_note):
        to = list(self.past)[pick % len(self.past)]
        note = self.text("note", 2) if with_note else None
        with suppress(timeslip.BudgetTooSmall, timeslip.InvalidInput):
            self.t.rewind(to, note=note)
            self.now = self.past[to]
            if note:
                self.now = replace(self.now, markers=self.now.markers | {self.made[-1]})

    @rule(pick=picks)
    def pin(self, pick):
        at = pick % len(self.now.ids)
        with suppress(timeslip.BudgetTooSmall):
            self.t.pin(self.now.ids[at])
            marker = re.findall(r"(?:user|model|tool)\d+q", flat(self.now.history[at]))
            self.now = replace(self.now, pinned=(*self.now.pinned, *marker), edits=self.now.edits + 1)

    @rule(key=st.sampled_from("abc"), value=st.none() | st.integers(0, 9))
    def write_table(self, key, value):
        with suppress(timeslip.BudgetTooSmall, timeslip.InvalidInput):
            self.t.update_table({key: value})
            table = {k: v for k, v in (self.now.table | {key: value}).items() if v is not None}
            self.now = replace(self.now, table=table)

    @rule(budget=st.sampled_from([600, 1500, 12_000, None]), system=st.sampled_from(["Be brief.", "Be kind."]))
    def reconfigure(self, budget, system):
        with suppress(timeslip.BudgetTooSmall):
            self.t.configure(budget=budget, system_prompt=system)
            self.now = replace(self.now, budget=budget, edits=self.now.edits + 1)

    @rule(format=st.sampled_from(FORMATS))
    def convert(self, format):
        request = self.t.request(format=format)
        standin.check(format, request, complete=False)
        assert not re.search(r"(model|tool|note)\d+q", user_words(request)), "unpromoted"

    @rule()
    def reopen(self):
        request = self.t.request()
        self.store.close()
        self.store = timeslip.open(self.location)
        self.t = self.store.timeline(self.name)
        assert self.t.request() == request, "durable"

    @rule()
    def race(self):
        stale, anonymous = self.store.timeline(self.name), self.store.at(self.t.head)
        history = list(self.now.history)
        self.prompt(2, False)
        with pytest.raises(timeslip.HeadMoved):
            stale.append({"role": "user", "content": "lost"})
        rival = {"role": "user", "content": self.text("user", 30)}
        anonymous.append(rival)
        assert list(anonymous.history()) == [*history, rival], "durable"

    @rule(pick=picks)
    def revisit(self, pick):
        id, then = list(self.past.items())[pick % len(self.past)]
        timeline = self.store.at(id)
        assert timeline.request() == then.request, "replayable"
        assert timeline.recall("river silver lantern") == then.hits, "isolated"
        assert timeline.table == then.table, "isolated"

    @rule(pick=picks)
    def recall(self, pick):
        marker = self.made[pick % len(self.made)]
        found = any(marker in hit.text for hit in self.t.recall(marker))
        assert found == (marker in self.now.markers), "isolated"

    @invariant()
    def promises_hold(self):
        request, now = self.t.request(), self.now
        text = flat(request)
        if self.now.budget:
            assert standin.count(self.format, request) <= self.now.budget, "fits"
            assert self.t.tokens <= self.now.budget, "fits"
        standin.check(self.format, request, complete=False)
        assert list(self.t.history()) == list(now.history), "lossless"
        assert self.t.table == now.table
        assert set(re.findall(r"(?:user|model|tool|note)\d+q", text)) <= now.markers, "isolated"
        assert all(marker in text for marker in now.pinned)
        assert not re.search(r"(model|tool|note)\d+q", user_words(request)), "unpromoted"
        self.now = replace(now, request=request, hits=self.t.recall("river silver lantern"))
        self.past.setdefault(self.t.head, self.now)


@pytest.mark.filterwarnings("ignore::timeslip.TimeslipWarning")
@pytest.mark.parametrize(
    ("location", "format", "examples"),
    [
        *(("sqlite", format, 10) for format in FORMATS),
        ("postgres", "chat", 10),
        *(pytest.param(kind, f, 60, marks=pytest.mark.slow) for kind in ("sqlite", "postgres") for f in FORMATS),
    ],
    indirect=["location"],
)
def test_the_promises_hold(format, location, examples):
    machine = type("Promises", (Promises,), {"format": format, "location": location})
    run_state_machine_as_test(machine, settings=settings(max_examples=examples, stateful_step_count=40))


MODE = "The mode of this session has changed, and is now"


@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=8)
@given(steps=st.lists(st.tuples(st.sampled_from("ppPsrrraatbumf"), sizes), min_size=20, max_size=45))
def test_the_thread_is_in_every_request_in_order(format, steps):
    """Threaded. Prompts, plans, skills and statements are small here, so they always fit their share."""
    with timeslip.open(":memory:") as store:
        t, standing, plan, mode = store.start(budget=6_000, format=format), [], None, None

        def round(name, arguments, result):
            for message in standin.answer(format, t.request(), standin.Say("", [(name, arguments)], "Hmm.")):
                t.append(message)
                for answer, _ in results(format, dict.fromkeys(call_ids(message), result)):
                    if call_ids(message):
                        t.append(answer)

        for n, (kind, words) in enumerate([("p", 1), *steps]):
            if kind in "pa":
                if kind == "a":
                    for message in standin.answer(format, t.request(), standin.Say(prose(words, n))):
                        t.append(message)
                standing.append(f"user{n}q")
                t.append({"role": "user", "content": f"{standing[-1]} asks for something."})
            elif kind == "P":
                standing = [marker for marker in standing if marker != plan]
                standing.append(plan := f"plan{n}q")
                round("write_todos", {"todos": [{"content": plan, "status": "pending"}]}, "Saved.")
            elif kind == "s" and flat(standing).count("skill") < 4:
                standing.append(f"skill{n}q")
                round("load_skill", {"name": n}, f"{standing[-1]} says how.")
            elif kind == "u" and flat(standing).count("said") < 4:
                standing.append(f"said{n}q")
                tag = f"never_{'abcdefghij'[n % 10]}_seen"
                round("look", {}, "Nothing.")
                t.append({"role": "user", "content": f"<{tag}>{standing[-1]} holds.</{tag}>"})
            elif kind == "m":
                standing = [marker for marker in standing if marker != mode]
                standing.append(mode := f"mode{n}q")
                t.append({"role": "user", "content": f"<mode-reminder>{MODE} {mode[:4]}-{n}q</mode-reminder>"})
            elif kind == "f":
                round("fetch", {}, f"{prose(words, n)}\n<mode-reminder>{MODE} {prose(words, n)}</mode-reminder>")
            elif kind == "t":
                t.update_table({"step": n})
            elif kind == "b":
                t = store.at(t.head)
            else:
                round("read", {"path": f"{n}.txt"}, prose(words * 4, n))
            request = t.request()
            standin.check(format, request, complete=False)
            assert standin.count(format, request) <= 6_000, "fits"
            shown = re.findall(r"(?:user|plan|skill|said|mode)\d+q", flat(request).replace("-", ""))
            assert [marker for marker in shown if marker in standing] == standing


class WithExcerpts(Promises):
    """The same promises, under a budget that has room for a working set."""

    quoted = 0

    @initialize()
    def start(self):
        super().start(12_000)
        self.work_on_files()

    @rule()
    def work_on_files(self):
        for _ in range(6):
            self.prompt(2, False)
            say = standin.Say("", [("read", {"path": f"lib/file{len(self.made)}.py"})])
            ids = ()
            for message in standin.answer(self.format, self.t.request(), say):
                ids += call_ids(message)
                self.add(message, open_calls=ids)
            lines = "\n".join(f"{self.text('tool', 12)} some_name_{n}" for n in range(70))
            for message, _ in results(self.format, dict.fromkeys(ids, lines)):
                self.add(message, open_calls=())
        WithExcerpts.quoted += "From the archive" in flat(self.t.request())


@pytest.mark.filterwarnings("ignore::timeslip.TimeslipWarning")
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_the_promises_hold_with_excerpts(format, location):
    before = WithExcerpts.quoted
    machine = type("Promises", (WithExcerpts,), {"format": format, "location": location})
    run_state_machine_as_test(machine, settings=settings(max_examples=3, stateful_step_count=20))
    assert WithExcerpts.quoted > before
