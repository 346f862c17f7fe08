"""A reader that follows rules. It sees one request, keeps nothing and knows no answers.

It measures whether the evidence was in reach. It never misreads and is never distracted, and its notes hold exactly
the facts that it can already connect to a question: a more generous note-taker would lose less.
"""

import re
from typing import Any

from benchmarks.reading import prompts
from benchmarks.reading.dossier import Fact

_FACT = re.compile(r"The ([a-z ]+) of (\w+) is (\w+)\.")
_WANTED = re.compile(r"What is the name of the ([a-z ]+) of ([A-Z]\w+)\?")


def reply(request: dict[str, Any]) -> str:
    texts = [message["content"] for message in request["messages"]]
    everything, last = "\n".join(texts), texts[-1]
    if last == prompts.WRITE_NOTE:
        return note(texts[-2], everything)
    return answers(last, everything)[-1]


def note(document: str, in_view: str) -> str:
    """The document's facts that lie on the path of a question in view."""
    known = _known(in_view)
    useful = [str(fact) for path, subject in _WANTED.findall(in_view) for fact in _follow(path, subject, known)[0]]
    return " ".join(fact for fact in dict.fromkeys(useful) if fact in document) or prompts.NOTHING


def answers(questions: str, in_view: str) -> list[str]:
    known, said = _known(in_view), []
    for path, subject in _WANTED.findall(questions):
        facts, gap = _follow(path, subject, known)
        if gap:
            said.append(f"{prompts.MISSING} {gap}")
        else:
            said.append(facts[-1].value)
    return said


def findings(in_view: str) -> list[str]:
    return [str(Fact(*found)) for found in _FACT.findall(in_view)]


def _known(in_view: str) -> dict[tuple[str, str], str]:
    return {(relation, subject): value for relation, subject, value in _FACT.findall(in_view)}


def _follow(path: str, subject: str, known: dict[tuple[str, str], str]) -> tuple[list[Fact], str | None]:
    """The facts along a question's path as far as they are known, and a question for the first that is not."""
    facts: list[Fact] = []
    for relation in reversed(path.split(" of the ")):
        if (relation, subject) not in known:
            return facts, f"What is the name of the {relation} of {subject}?"
        facts.append(Fact(relation, subject, known[relation, subject]))
        subject = facts[-1].value
    return facts, None
