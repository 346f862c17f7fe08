"""The private names of other libraries on which we rely. Each library has a ceiling in `pyproject.toml`."""

import inspect
import io
from contextvars import ContextVar

import openai
import openpyxl


def test_an_openai_stream_takes_its_events_from_the_method_that_we_override():
    assert inspect.isasyncgenfunction(openai.AsyncStream._iter_events)
    assert "_iter_events" in openai.AsyncStream.__stream__.__code__.co_names


def test_openpyxl_has_the_parser_through_which_we_read_a_sheet():
    from openpyxl.worksheet._reader import WorkSheetParser

    book = openpyxl.Workbook()
    book.active.append(["Crane"])
    book.save(saved := io.BytesIO())
    sheet = openpyxl.load_workbook(saved, read_only=True).active
    with sheet._get_source() as source:
        [(number, [cell])] = WorkSheetParser(source, sheet._shared_strings, rich_text=True).parse()
    assert (number, cell["value"]) == (1, "Crane")


def test_openai_agents_has_the_variable_by_which_we_tell_its_runs_apart():
    from agents.run_internal.guardrails import _input_guardrail_tool_gate

    assert isinstance(_input_guardrail_tool_gate, ContextVar)
