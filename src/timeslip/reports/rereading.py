"""What a cut loses: the rounds that did read its text again, and the replies that would have had to."""

import re
from collections.abc import Iterable
from functools import cache

from timeslip.core import saved
from timeslip.core.entries import WHOLE, Entry, Said
from timeslip.core.items import Item, Shown
from timeslip.core.message import Call, Json, Part, text_of
from timeslip.core.view import View
from timeslip.formats.wire import arguments_object
from timeslip.policy import clients

# Less the path, the number or the sign that a tool puts before it. A shorter line may repeat by chance.
_LINE = re.compile(r"^(?:[^\s:]{1,200}?[:-]\d+[:-]| *\d+[→\t:-])?+[ \t+-]*+(.{15,}\S)", re.MULTILINE)
_WORD = re.compile(r"[\w/][\w./-]{6,198}\w")
_LIKE_CODE = re.compile(r"[_/]|[a-z][A-Z]|\w\.\w")
_AROUND = 3_000  # characters on either side of what a model looks up
_MOST_READ = 24_000


def _plain(parts: Iterable[Part]) -> str:
    """Their text, with a call's arguments as the tool gets them."""
    texts: list[str] = []
    for part in parts:
        if isinstance(part, Call):
            texts += map(str, arguments_object(part.arguments).values())
        else:
            texts.append(text_of((part,)))
    return "\n".join(texts).replace("\\n", "\n").replace("\\t", "\t").replace('\\"', '"')


def _text(item: Item) -> str:
    return _plain(item.parts) if isinstance(item, Shown) else item.text


class Losses:
    """The lines that have left one conversation's view. It takes entries with parents first, and reads no others."""

    def __init__(self) -> None:
        self._entries: dict[str, Entry] = {}
        self._lines: dict[str, frozenset[str]] = {}  # of each item, by its saved form: for a whole message, its id
        self._taken: set[str] = set()

    def add(self, entry: Entry) -> None:
        self._entries[entry.id] = entry
        if isinstance(entry.body, Said):
            if clients.summary_in(entry.body.message):  # the client has let go of all that too
                self._taken.clear()
            elif entry.body.look != WHOLE:
                self._taken |= self._whole(entry)
        elif entry.parent and entry.view and entry.base == entry.depth:
            view, messages = self._since_edit(entry.parent)
            before = saved.ids_in(view).union(message.id for message in messages)
            for id in before.difference(item for item in entry.view["items"] if isinstance(item, str)):
                self._taken |= self._whole(self._entries[id])

    def repeated(self, result: Entry) -> int:
        """How many of its characters are in lines that had been taken, and were nowhere in view."""
        if not (self._taken and result.parent and (lines := self._whole(result) & self._taken)):
            return 0
        view, messages = self._since_edit(result.parent)
        for item in view["items"]:
            lines -= self._shown(item, view)
        for message in messages:
            if isinstance(message.body, Said) and message.body.look == WHOLE:
                lines -= self._whole(message)
        return sum(map(len, lines))

    def size(self, result: Entry) -> int:
        """In the same measure as `repeated`."""
        return sum(map(len, self._whole(result)))

    def _whole(self, entry: Entry) -> frozenset[str]:
        if not isinstance(entry.body, Said):
            return frozenset()
        if entry.id not in self._lines:
            self._lines[entry.id] = frozenset(_LINE.findall(_plain(entry.body.message.parts)))
        return self._lines[entry.id]

    def _since_edit(self, id: str) -> tuple[Json, list[Entry]]:
        entry, later = self._entries[id], []
        while entry.parent and entry.base != entry.depth:
            later.append(entry)
            entry = self._entries[entry.parent]
        assert entry.view
        return entry.view, later

    def _shown(self, item: object, view: Json) -> frozenset[str]:
        if (key := str(item)) not in self._lines:
            loaded = saved.load_item(item, view, self._entries, len)  # sizes are not needed
            self._lines[key] = frozenset(_LINE.findall(_text(loaded)))
        return self._lines[key]


class Lookups:
    """What recorded replies would have had to read again, with less in view."""

    def __init__(self) -> None:
        self._text = cache(_text)

    def needed(self, calls: Iterable[Call], recorded: View, view: View) -> str:
        """The text around each line or name that the calls use, which `recorded` held and `view` lacks."""
        used = _plain(calls)
        lacking = _LINE.findall(used) + list(filter(_LIKE_CODE.search, _WORD.findall(used)))
        for text in [view.setup.system_text, *map(self._text, reversed(view.items))]:
            lacking = [one for one in lacking if one not in text]
        read = ""
        for text in map(self._text, reversed(recorded.items)):
            for one in lacking:
                if (at := text.find(one)) >= 0 and one not in read:
                    read += text[max(0, at - _AROUND) : at + len(one) + _AROUND] + "\n"
        return read[:_MOST_READ]
