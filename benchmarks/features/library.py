"""Rows for `Timeline`, `Store`, `Agent` and `Library`. Each returns seconds, and its docstring is its label."""

import html
import subprocess

import timeslip
from benchmarks.features.bench import BUDGET, NAME, QUERY, require, timed
from benchmarks.features.logs import assistant, user
from timeslip.documents import Library
from timeslip.testing import ScriptedModel, call

NOTE = "Nothing in it matters."


def own_loop(bench):
    """The whole session through `Memory`, with its cuts"""
    return bench.played[1]


def turn(bench):
    """The mean turn on a bare `Timeline`, with cuts and indexing"""
    with timeslip.open(bench.recorded()) as store:
        timeline = store.timeline(NAME)
        return timed(lambda: [_talk(timeline) for _ in range(500)]) / 500


def cut(bench):
    """An append that cuts, and draws the working set"""
    seconds = []
    with timeslip.open(bench.recorded()) as store:
        timeline = store.timeline(NAME)
        for text in bench.results(100):
            timeline.append(user("Show me the next."))
            before = timeline.tokens
            taken = timed(lambda text=text: timeline.append(assistant(text)))
            if timeline.tokens < before:
                seconds.append(taken)
            if len(seconds) == 3:
                break
    return sorted(seconds)[1]


def recall(bench):
    """The first `recall` in a store just opened"""
    with timeslip.open(bench.recorded()) as store:
        return timed(lambda: store.timeline(NAME).recall(QUERY))


def rewind(bench):
    """A rewind to the middle, and a turn"""
    with timeslip.open(bench.recorded()) as store:
        timeline = store.timeline(NAME)
        return timed(lambda: (timeline.rewind(len(bench.messages) // 2), _talk(timeline)))


def delete_branch(bench):
    """Deleting a branch of two messages"""
    with timeslip.open(bench.recorded()) as store:
        branch = store.at(store.timeline(NAME).head)
        _talk(store.timeline(NAME))
        _talk(branch, "Try another way.")
        return timed(lambda: store.delete_branch(branch.head))


def snapshot(bench):
    """A prompt, with four unchanged files a step in its workspace"""
    with bench.new_store() as store:
        timeline = store.timeline(NAME, workspace=_work_tree(bench))
        return timed(lambda: timeline.append(user("Go on.")), 3)


def restore(bench):
    """A restore of a twentieth of those files"""
    tree = _work_tree(bench)
    with bench.new_store() as store:
        before = store.timeline(NAME, workspace=tree).append(user("Go on."))
        for file in sorted(tree.glob("*/*.txt"))[::20]:
            file.write_text("Changed.")
        return timed(lambda: store.restore(before))


def _work_tree(bench):
    tree = bench.path("tree")
    for number, step in enumerate(bench.steps * 4):
        file = tree / f"folder{number // 20}" / f"file{number}.txt"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(step.result)
    subprocess.run(["git", "init", "--quiet"], cwd=tree, check=True)
    return tree


def agent_turn(bench):
    """An `Agent`'s turn"""
    with timeslip.open(bench.recorded()) as store:
        agent = timeslip.Agent(model=ScriptedModel(lambda _: "Done."), store=store, budget=BUDGET)
        return timed(lambda: agent.run_sync("Go on.", timeline=NAME), 11)


def approval(bench):
    """A turn that pauses for an approval, and goes on"""
    with timeslip.open(bench.recorded()) as store:
        model = ScriptedModel([call("refund", order=7), "Done."] * 5)
        agent = timeslip.Agent(model=model, tools=[refund], approve=["refund"], store=store, budget=BUDGET)

        def approve():
            paused = agent.run_sync("Refund it.", timeline=NAME)
            agent.run_sync(timeline=NAME, decisions={paused.pending[0].id: True})

        return timed(approve, 5)


def sub_agent(bench):
    """A turn that calls a fork of itself"""
    require(hasattr(timeslip.Agent, "as_tool"))
    with timeslip.open(bench.recorded()) as store:
        clerk = timeslip.Agent(name="clerk", model=ScriptedModel(lambda _: "Checked."), store=store)
        model = ScriptedModel([call("clerk", prompt="Check it."), "Done."] * 5)
        lead = timeslip.Agent(model=model, tools=[clerk.as_tool(context="fork")], store=store, budget=BUDGET)
        return timed(lambda: lead.run_sync("Have it checked.", timeline=NAME), 5)


def fold_over(bench):
    """A run with `fold_over`, on two documents for five steps"""
    count = bench.size * 2 // 5 + 1
    script = [reply for number in range(count) for reply in (call("read", number=number), NOTE)]
    script = ["Done.", *reversed(script)]

    def answer(request):
        request.clear()  # which the model would keep, and a real one does not
        return script.pop()

    with bench.new_store() as store:
        model, tools = ScriptedModel(answer), [reader(bench, count)]
        agent = timeslip.Agent(model=model, tools=tools, store=store, fold_over=200, max_iter=count + 1)
        seconds = timed(lambda: agent.run_sync("Read them all."))
    assert len(model.requests) == 2 * count + 1
    return seconds


def text_files(bench):
    """`Library` and a search, on a text file for five steps"""
    return _reading(bench, ".txt", lambda text: text)


def html_files(bench):
    """The same, as HTML with a style sheet"""

    def page(text):
        rows = [f'<li class="row"><a href="#top">{html.escape(line)}</a></li>' for line in text.splitlines()]
        return "<!doctype html><style>.row .off { display: none }</style><ul>" + "\n".join(rows) + "</ul>"

    return _reading(bench, ".html", page)


def refund(order: int) -> str:
    """Refund an order."""
    return "Paid."


def reader(bench, count):
    texts = bench.results(count)

    def read(number: int) -> str:
        """Read a document."""
        return texts[number]

    return read


def _reading(bench, suffix, written):
    folder = documents(bench, suffix, written)
    return timed(lambda: Library(folder).search_documents(QUERY))


def documents(bench, suffix, written):
    folder = bench.path("documents")
    folder.mkdir()
    for number, text in enumerate(bench.results(bench.size // 5 + 1)):
        (folder / f"{number}{suffix}").write_text(written(f"{folder}\n{text}"))  # so that no cache has seen it
    return folder


def _talk(timeline, prompt="Go on."):
    timeline.append(user(prompt))
    timeline.request()
    timeline.append(assistant("Here is more of the answer. " * 20))


ROWS = [own_loop, turn, cut, recall, rewind, delete_branch, snapshot, restore]
ROWS += [agent_turn, approval, sub_agent, fold_over, text_files, html_files]
