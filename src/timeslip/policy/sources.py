"""What a cut may quote: the calls and outputs that it takes, less what is secret, stale or said again later."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from posixpath import basename

from timeslip.core import credentials, wording
from timeslip.core.entries import Setup
from timeslip.core.excerpts import LINE_NUMBER, Excerpt, Runs, fields_of
from timeslip.core.items import Round, Shown, calls_in, rounds, shown_in
from timeslip.core.message import Call, Part, Text
from timeslip.core.text import one_line
from timeslip.core.view import View
from timeslip.policy import clients, ledger, shell

_LONGEST_LABEL = 100
_PREFIX = re.compile(r" {0,8}(?:[\w./-]{1,200}[:-])?\d{1,7}[\t→:-]|[+-]")  # a line's number, or a patch's sign
_SIGNIFICANT = 8  # characters, below which a line says nothing by itself
_OLD = re.compile(r"old_?(str|string|text)|search", re.IGNORECASE)
_NEW = re.compile(r"new_?(str|string|text|source)|replace|contents?|file_?text", re.IGNORECASE)
_PATH = re.compile(r"[\w./~-]+")
_MATCH_IN = re.compile(r"([\w./~-]{1,200})(?::|-\d+-)")  # the file, as a search puts it before each line
_PRIVATE_KEY = re.compile(r"BEGIN [A-Z0-9 ]*PRIVATE KEY")  # whose later lines do not look like a credential
_LONGEST_LINE = 500  # characters


@dataclass(eq=False)
class Source:
    """An excerpt as a cut weighs it."""

    excerpt: Excerpt
    lines: Sequence[int]  # that may be shown
    file: str = ""  # enough of its path to know it by, whether or not that was absolute
    stale: set[int] = field(default_factory=set)
    removed: frozenset[str] = frozenset()  # by this edit, from its file
    rewrites: bool = False  # its file, wholly

    @property
    def is_a_call(self) -> bool:
        return isinstance(self.excerpt.part, Call)

    @property
    def text(self) -> str:
        """A call's values are read without the escapes of its first line."""
        lines = self.excerpt.lines
        return "\n".join(lines[1:] if self.is_a_call and self.lines != [0] else lines)

    @property
    def quotable(self) -> list[int]:
        lines = self.excerpt.lines
        if any(map(_PRIVATE_KEY.search, lines)):
            return []
        return [at for at in self.lines if _is_quotable(lines[at])]

    def position(self, shown: Sequence[int]) -> tuple[float, int]:
        """Among its file's excerpts: by the number of its first line if that is given, and otherwise by age."""
        numbered = LINE_NUMBER.match(self.excerpt.lines[min(shown)]) if shown and self.file else None
        return int(numbered[1]) if numbered else math.inf, self.excerpt.number


def _is_quotable(line: str) -> bool:
    """A line that ended the quotation would let a page go on in the assistant's voice."""
    if len(line) > _LONGEST_LINE or wording.EXCERPTS_END in line:
        return False
    match = _MATCH_IN.match(line)
    return not (match and _is_a_credentials_file(match[1]))


def _is_a_credentials_file(word: str) -> bool:
    return ("." in word or "/" in word) and credentials.by_name(Path(word))


def bare(line: str) -> str:
    """A line as its file has it, however a tool showed it."""
    if prefix := _PREFIX.match(line):
        line = line[prefix.end() :]
    return line.strip()


def runs_of(lines: Iterable[int]) -> Runs:
    held = set(lines)
    starts = sorted(line for line in held if line - 1 not in held)
    stops = sorted(line + 1 for line in held if line + 1 not in held)
    return tuple(zip(starts, stops, strict=True))


def candidates(before: View, taken: Round, after: View) -> list[Excerpt]:
    """What the cut takes, and what the previous working set has. Folded and undone text is in neither."""
    last_cut = before.archived
    seen = {item.number for item in before.shown}
    # Once a change to a file has been folded, we can no longer tell which of its lines that replaced.
    folded = {}
    for number, verb, path in before.ledger:
        if verb == "Changed" and number > last_cut and number not in seen:
            folded[basename(path)] = number
    found = list(before.excerpts)
    for round in rounds(taken):
        if round[-1].number > last_cut:  # an earlier one is in the thread, and was weighed as it came there
            found += excerpts_in(round, before.setup)
    barred = {item.number for item in after.shown if item.parts == item.message.parts}
    barred.add(before.number)  # it may be the message that this cut makes room for, which is not stored yet
    for note in before.inserted("note"):
        barred.update(wording.noted(note.text))
    return [one for one in found if one.number not in barred and one.number > folded.get(basename(one.label), 0)]


def excerpts_in(round: Round, setup: Setup) -> Iterator[Excerpt]:
    """One for each part of a round, with nothing chosen of it yet."""
    shown = {item.number: item for item in shown_in(round)}
    shown_calls = calls_in(round)

    def of(item: Shown, part: Part, label: str, *, is_a_file: bool = False) -> Excerpt:
        place = item.message.places(lambda one: one is part)[0]
        return Excerpt(item.id, place, label, is_a_file, (), (), item.number, item.said)

    for item in shown.values():
        if item.message.role == "assistant":
            yield from (of(item, part, "said") for part in item.message.parts if isinstance(part, Text))
    for key, call, result, number in ledger.exchanges(round):
        if key not in shown_calls or setup.our_tool(call.name) or _names_credentials(call):
            continue  # recall's answers may hold what was folded
        if result and shown[number].message.parts.index(result) in shown[number].look.emptied:
            result = None
        files = clients.files(call)
        changed = [path for verb, path in files if verb == "Changed"]
        # What a shell command does to a file is not seen, unless it applies a patch.
        is_an_edit = changed and (not clients.commands(call) or clients.applies_a_patch(call))
        if not is_an_edit:
            yield of(shown[key.message], call, call.name)
        elif not (result and ledger.outcome_of(result)[0] in ("Failed", "Refused")):
            yield from (of(shown[key.message], call, path, is_a_file=True) for path in dict.fromkeys(changed))
        if result and len(files) == 1 and not changed:
            yield of(shown[number], result, files[0][1], is_a_file=True)
        elif result and not is_an_edit:
            yield of(shown[number], result, one_line(f"output of {ledger.call_in_short(call)}", _LONGEST_LABEL))


def _names_credentials(call: Call) -> bool:
    if any(credentials.by_name(Path(path)) for _, path in clients.files(call)):
        return True
    texts = [text for _, text in fields_of(call) if "\n" not in text.strip()]
    texts += [command.partition("<<")[0] for command in clients.commands(call)]
    openings = " ".join(text[:2_000] for text in texts)
    return any(map(_is_a_credentials_file, _PATH.findall(openings)))


def source_of(excerpt: Excerpt) -> Source:
    source = Source(excerpt, range(len(excerpt.lines)))
    for start, stop in excerpt.stale:
        source.stale.update(range(start, stop))
    if excerpt.is_a_file:
        source.file = "/".join(excerpt.label.removeprefix("./").split("/")[-2:])
    if not isinstance(call := excerpt.part, Call):
        return source
    if excerpt.is_a_file:
        return _as_an_edit(source, call)
    if commands := [at for name, at, _ in _named_lines(call) if name in ("command", "cmd")]:
        return replace(source, lines=commands)
    return replace(source, lines=[0] if len(excerpt.lines[0]) <= _LONGEST_LINE else source.lines[1:])


def _named_lines(call: Call) -> Iterator[tuple[str, int, str]]:
    """Each line of its arguments, with their name and its place among the excerpt's lines."""
    at = 0
    for name, text in fields_of(call):
        for line in text.split("\n"):
            at += 1
            yield name, at, line


def _as_an_edit(source: Source, call: Call) -> Source:
    """Only what it left in the file can be shown. One that does not say what it replaced may have replaced anything."""
    path, lines = source.excerpt.label, source.excerpt.lines
    written, old, rewrites, patched = [], set(), False, None
    for name, at, line in _named_lines(call):
        if _OLD.fullmatch(name):
            old.add(line.strip())
        elif _NEW.fullmatch(name):
            written.append(at)
        elif (header := shell.PATCH_HEADING.match(line)) and header[1]:  # a move is part of an update
            patched = header[2].strip()
            rewrites = rewrites or (patched == path and header[1] != "Update")
        elif patched == path and line.startswith("-"):
            old.add(line[1:].strip())
        elif patched == path and line.startswith(("+", " ")):
            written.append(at)
    removed = old - {""}
    for at in written:
        removed -= {bare(lines[at]), lines[at].strip()}
    return replace(source, lines=written, removed=frozenset(removed), rewrites=rewrites or not (old or patched))


def mark_what_is_past(sources: Sequence[Source]) -> None:
    """Note the lines that a later edit replaced, and leave out those and any that a later source has again."""
    removed: dict[str, set[str]] = {"": set()}  # by file; under "", from any
    pairs: dict[str, set[tuple[str, str]]] = {}  # of neighbouring lines, since one line alone may well occur twice
    _match_bare_names(sources)
    _note_whole_lines_removed(sources)
    rewritten = set()
    for source in sorted(sources, key=lambda source: -source.excerpt.number):
        file, gone = source.file, removed.setdefault(source.file, set())
        texts = {at: bare(source.excerpt.lines[at]) for at in source.lines}
        if file in rewritten:
            source.stale.update(texts)
        elif gone:
            source.stale.update(_replaced(texts, source.excerpt.lines, gone))
        known = pairs.setdefault(file, set())
        source.lines = _new_among({at: text for at, text in texts.items() if at not in source.stale}, known)
        gone |= source.removed
        removed[""].update(line for line in source.removed if len(line) >= _SIGNIFICANT)
        if source.rewrites:
            rewritten.add(file)


def _match_bare_names(sources: Sequence[Source]) -> None:
    """`tide.py` in a patch is the `/repo/tide.py` that was read."""
    absolute = [source for source in sources if source.file and source.excerpt.label.startswith("/")]
    by_name = {basename(source.file): source.file for source in absolute}
    for source in sources:
        source.file = by_name.get(source.file, source.file)


def _note_whole_lines_removed(sources: Sequence[Source]) -> None:
    """An edit may name a part of a line, or none. Earlier sources say what was there, and a search may quote it."""
    by_file: dict[str, set[str]] = {}
    for source in sorted((one for one in sources if one.file), key=lambda source: source.excerpt.number):
        known = by_file.setdefault(source.file, set())
        lines = {bare(source.excerpt.lines[at]) for at in source.lines}
        if source.rewrites:
            source.removed = frozenset(known - lines)
            known.clear()
        for piece in filter(_is_telling, source.removed - known):
            source.removed |= {line for line in known if piece in line}
        known |= lines


def _is_telling(line: str) -> bool:
    return len(line) >= _SIGNIFICANT or any(map(str.isalnum, line))


def _replaced(texts: dict[int, str], lines: list[str], gone: set[str]) -> set[int]:
    """A short line, such as a bracket, is stale only beside a stale one."""
    named = [at for at, text in texts.items() if text in gone or lines[at].strip() in gone]
    found = {at for at in named if _is_telling(texts[at])}
    for at in named:
        if at - 1 in found or at + 1 in found:
            found.add(at)
    return found


def _new_among(texts: dict[int, str], known: set[tuple[str, str]]) -> list[int]:
    """The lines that are not in a stretch which a later source has too. Adds these to `known`."""
    significant = [at for at, text in texts.items() if len(text) >= _SIGNIFICANT]
    if len(significant) == 1:
        significant *= 2
    repeated: set[int] = set()
    own = set()
    for first, second in pairwise(significant):
        own.add(pair := (texts[first], texts[second]))
        if pair in known:
            repeated.update(range(first, second + 1))
    known |= own
    return [at for at in texts if at not in repeated]
