"""The files that a shell command or a patch names, and the commands in a script. Nothing is run or expanded."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

from timeslip.core.view import Verb

_LOOKED_AT = 4_000  # characters, less any here-documents
_OPERATORS = "();<>|&\n"
_SEARCHES = ("rg", "grep", "egrep")
_WRITERS = ("tee", "touch", "rm", "mv", "cp")
_READERS = ("cat", "head", "tail", "nl", "sed", "awk", *_SEARCHES)
_GIVES_THE_SCRIPT = ("-e", "-f", "--regexp", "--expression")
_SEARCH_OPTIONS = ("-g", "-t", "-T", "-A", "-B", "-C", "-m", "--glob", "--type", "--include", "--exclude")
PATCH_HEADING = re.compile(r"^\*\*\* (?:(Add|Update|Delete) File|Move to): (.+)$", re.MULTILINE)
_STRING = re.compile(r"""(\b(?:cmd|command)["']?\s*[:=]\s*)?(["'`])((?:\\.|(?!\2)[^\\])*+)\2""", re.DOTALL)
_QUOTED_FIELD = re.compile(r"""["'](cmd|command)["'](?=\s*:)""")


def patched(text: str) -> list[str]:
    return [path.strip() for _, path in PATCH_HEADING.findall(text)]


def strings_in(script: str) -> list[tuple[bool, str]]:
    """Each string in the JavaScript that Codex's models give to `exec`, and whether it is a shell command."""
    found = []
    for field, _, text in _STRING.findall(_QUOTED_FIELD.sub(r"\1", script)):
        unescaped = re.sub(r"\\(.)", lambda escape: {"n": "\n", "t": "\t"}.get(escape[1], escape[1]), text)
        found.append((bool(field), unescaped))
    return found


def unwrapped(words: list[str]) -> str:
    """The command as it was typed, without any `bash -lc` around it."""
    match words:
        case [program, "-c" | "-lc", command, *_] if program.endswith("sh"):
            return command
        case [command]:
            return command
    return shlex.join(words)


def files(command: str, folder: str = "") -> Iterator[tuple[Verb, str]]:
    for words, written in _simple_commands(command):
        found: list[tuple[Verb, str]] = [("Changed", path) for path in written]
        match words:
            case ["cd", place]:
                folder = posixpath.join(folder, place)
            case [program, "-c" | "-lc", inner, *_] if program.endswith("sh"):
                yield from files(inner, folder)
            case [program, *arguments]:
                found += _operands(posixpath.basename(program), arguments)
        for verb, path in found:
            if path.strip("-0123456789") and not path.startswith("/dev/") and not set(path) & set("$*`{"):
                yield verb, posixpath.normpath(posixpath.join(folder, path))


def _operands(program: str, arguments: list[str]) -> list[tuple[Verb, str]]:
    if program not in _READERS + _WRITERS or "--files" in arguments:
        return []
    takes_a_value: tuple[str, ...] = ()
    if has_a_script := program in ("sed", "awk", *_SEARCHES):
        takes_a_value = _GIVES_THE_SCRIPT + _SEARCH_OPTIONS
    operands = [word for before, word in pairwise(["", *arguments]) if before not in takes_a_value]
    paths = [word for word in operands if word and not word.startswith("-")]
    if has_a_script and set(arguments).isdisjoint(_GIVES_THE_SCRIPT):
        paths = paths[1:]
    if program in _SEARCHES:  # the rest may be folders
        paths = [path for path in paths if posixpath.splitext(path)[1] or path.endswith("file")]
    if program == "cp":
        paths = paths[-1:]
    in_place = program == "sed" and any(word.startswith(("-i", "-Ei", "--in-place")) for word in arguments)
    verb: Verb = "Changed" if in_place or program in _WRITERS else "Read"
    return [(verb, path) for path in paths]


def _simple_commands(command: str) -> Iterator[tuple[list[str], list[str]]]:
    """The words of each, and the files that its output goes to."""
    command = _without_documents(command.replace("\\\n", " "))[:_LOOKED_AT] + "\n"
    lexer = shlex.shlex(command, posix=True, punctuation_chars=_OPERATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    words: list[str] = []
    written: list[str] = []
    with suppress(ValueError):  # a quotation that never ends
        for token in lexer:
            end = lexer.instream.tell()  # type: ignore[attr-defined]
            is_bare = token in command[max(0, end - len(token) - 1) : end]  # shlex reads one character ahead
            if not token or token.strip(_OPERATORS) or not is_bare:
                words.append(token)
            elif ">" in token:
                written.append(next(lexer, ""))
            elif "<<" in token:
                next(lexer, "")
            elif token != "<":
                yield words, written
                words, written = [], []


def _without_documents(command: str) -> str:
    kept, marker = [], ""
    for line in command.split("\n"):
        if marker:
            marker = "" if line.strip() == marker else marker
        elif not line.lstrip().startswith("#"):
            kept.append(line)
            opening = line.partition("<<")[2].lstrip("- ").partition(" ")[0].strip("'\";")
            marker = opening if opening.isidentifier() else ""
    return "\n".join(kept)
