"""Rows for made-up input of the shapes that have a limit, which real logs do not reach."""

from benchmarks.features.bench import BUDGET, timed
from benchmarks.features.logs import user


def message(bench):
    """One message with all the results"""
    return _appending(bench, [user("\n".join(step.result for step in bench.steps))], BUDGET)


def parts(bench):
    """A message of two parts a step"""
    content = [{"type": "text", "text": f"This is part {number}."} for number in range(2 * bench.size)]
    return _appending(bench, [{"role": "user", "content": content}], None)


def parallel_calls(bench):
    """All the steps' calls in one round, answered one by one"""
    calls = [call for message in bench.messages for call in message.get("tool_calls", [])]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "ok"} for call in calls]
    return _appending(bench, [user("Go."), {"role": "assistant", "tool_calls": calls}, *results], None)


def table(bench):
    """A table of a row a step"""
    with bench.new_store() as store:
        timeline = store.start(budget=100_000)
        return timed(lambda: timeline.update_table({f"row {number}": number for number in range(bench.size)}))


def _appending(bench, messages, budget):
    with bench.new_store() as store:
        timeline = store.start(budget=budget)

        def append():
            for one in messages:
                timeline.append(one)
            timeline.request()
            store.close()  # which indexes what is left: or else only the large input would pay for that

        return timed(append)


ROWS = [message, parts, parallel_calls, table]
