"""A recorded run and its re-runs, side by side."""

from collections.abc import Iterable
from itertools import zip_longest

from timeslip.agent.rerun.agreement import Agreements, Move, Sample
from timeslip.cli.terminal import console, say, styled
from timeslip.core.message import Call
from timeslip_readers.content import counted

_LONGEST = 600  # characters of one text or call; --json has them whole


def whole_runs(tally: Agreements) -> None:
    for number, sample in enumerate(tally.samples, 1):
        say((f"Sample {number}: {_verdict(sample)}", "bold"))
        rows = []
        for step, (old, new) in enumerate(zip_longest(sample.old, sample.new), sample.step):
            rows.append([str(step), _described([old]), _described([new])])
        _table(["step", "old", "new"], rows)
        for call in sample.pending:
            say(f"It ended at a call that the record cannot answer, which was not made: {_call(call)}")
        if sample.stop == "max_iter":
            say("It was stopped at the bound on requests.")
        if sample.run_id:
            say((f"run {sample.run_id}", "dim"))
        say("")
    say(f"{_share(tally)}.")


def each_step(tally: Agreements, without_budget: Agreements | None) -> None:
    headings = ["step", "old", "new"]
    rows = [[str(sample.step), _described(sample.old), _judged(sample)] for sample in tally.samples]
    if without_budget is None:
        _table(headings, rows)
        say(f"{_share(tally)}.")
    else:
        for row, sample in zip(rows, without_budget.samples, strict=True):
            row.append(_judged(sample))
        _table([*headings, "without the budget"], rows)
        say(f"With the budget: {_share(tally)}.")
        say(f"Without it: {_share(without_budget)}.")
    say(("Any two answers count as the same action. Calls must have the same names and arguments.", "dim"))


def _share(tally: Agreements) -> str:
    words = f"{tally.agreed:,} of {counted(tally.compared, 'sample')} agreed"
    if tally.compared:
        words += f" ({tally.agreed / tally.compared:.0%})"
    if tally.used_our_tools:
        words += f"; {tally.used_our_tools:,} spent requests on timeslip's own tools"
    if tally.failed:
        words += f"; {tally.failed:,} more failed"
    return words


def _verdict(sample: Sample) -> str:
    if sample.error is not None:
        return f"failed: {sample.error}"
    if sample.agreed:
        return "agreed"
    if sample.stop == "max_tokens":
        return "cut off"
    if not sample.old:
        return "the old run had no reply to agree with"
    return "differed"


def _judged(sample: Sample) -> str:
    return f"({_verdict(sample)})\n{_described(sample.new)}".strip()


def _described(moves: Iterable[Move | None]) -> str:
    lines = []
    for move in filter(None, moves):
        lines += [_short(move.text.strip()), *map(_call, move.calls)]
    return "\n".join(filter(None, lines))


def _call(call: Call) -> str:
    return _short(f"{call.name}({call.arguments})")


def _short(text: str) -> str:
    if len(text) > _LONGEST:
        return text[:_LONGEST] + "…"
    return text


def _table(headings: list[str], rows: list[list[str]]) -> None:
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, expand=True)
    table.add_column(headings[0], justify="right")
    for heading in headings[1:]:
        table.add_column(heading, ratio=1, overflow="fold")
    for row in rows:
        table.add_row(*map(styled, row))
    console().print(table, soft_wrap=False)
