import os
import re
import sys
import threading
import time

import pexpect
import pyte
import pytest
from samples import cli, flat, prose
from standin import Fail, Say, StandIn

pytestmark = pytest.mark.slow

ESCAPE, UP, DOWN, ENTER = "\x1b", "\x1b[A", "\x1b[B", "\r"


class Terminal:
    """The chat in a real pseudo-terminal, and the screen that a person would see."""

    def __init__(self, server, *arguments):
        environment = os.environ | {
            "TIMESLIP_MODEL": "openai/x",
            "OPENAI_BASE_URL": f"{server.url}/v1",
            "TERM": "xterm",
        }
        command = ["-m", "timeslip", "chat", *map(str, arguments)]
        self.child = pexpect.spawn(sys.executable, command, env=environment, dimensions=(200, 120), encoding="utf-8")
        self.screen = pyte.Screen(120, 200)
        self.screen.write_process_input = self.child.send
        self.stream = pyte.Stream(self.screen)
        self.ready()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.close(force=True)

    @property
    def text(self):
        rows = (self.screen.buffer[y] for y in range(self.screen.lines))  # `screen.display` is far slower
        return "\n".join("".join(row[x].data for x in range(max(row, default=0) + 1)).rstrip() for row in rows).strip()

    def see(self, pattern):
        deadline = time.monotonic() + 60
        while not (match := re.search(pattern, self.text)):
            assert time.monotonic() < deadline, self.text
            try:
                self.stream.feed(self.child.read_nonblocking(65536, 0.1))
            except pexpect.TIMEOUT:
                pass
            except pexpect.EOF:
                pytest.fail(f"the chat ended before showing {pattern}:\n{self.text}")
        return match

    def ready(self, after=""):
        return self.see(rf"(?s){after}.*you>[^\n]*\s+[^\n]*tokens in view[^\n]*\Z")

    def type(self, line, then):
        self.child.send(line + ENTER)
        return self.ready(then)

    def go_back(self, prompts_up, way):
        self.child.send(ESCAPE + ESCAPE)
        self.see("Back to before which prompt")
        self.child.send(UP * prompts_up + ENTER)
        self.see("Fold from here")
        self.child.send(DOWN * way + ENTER)


def scripted(request):
    last = request.body["messages"][-1]["content"]
    return "David is the name." if "going back in time" in last else f"Heard <{last[:30]}> {prose(30)}"


def test_the_picker_can_take_back_the_conversation_the_files_or_both(tmp_path):
    (work := tmp_path / "work").mkdir()
    with StandIn(scripted) as server, Terminal(server, "--workspace", work) as chat:
        for what, then in ((1, "Restored"), (2, "Went back.*Restored")):
            (work / "a.txt").write_text("mine")
            chat.type(f"Prompt {what}", f"Heard <Prompt {what}")
            (work / "a.txt").write_text("spoilt")
            chat.child.send(ESCAPE + ESCAPE)
            chat.see(rf"(?s)Heard <Prompt {what}.*Back to before which prompt")
            chat.child.send(ENTER)
            chat.see(rf"(?s)Heard <Prompt {what}.*Take back what")
            chat.child.send(DOWN * what + ENTER)
            chat.see(rf"(?s)Heard <Prompt {what}.*modified a.txt.*Restore them")
            chat.child.send(ENTER)
            if what == 2:
                chat.see("Fold from here")
                chat.child.send(ENTER)
            chat.ready(then)
            assert (work / "a.txt").read_text() == "mine"


def test_escape_twice_goes_back_to_a_branch_that_has_forgotten():
    with StandIn(scripted) as server, Terminal(server, "--budget", "4k") as chat:
        chat.type("Hello", "Heard <Hello>")
        chat.type("My name is David", "Heard <My name")
        chat.type("Third", "Heard <Third>")
        chat.see(r"█+░+ \d+ of 4,000 tokens in view")
        chat.go_back(prompts_up=1, way=0)
        chat.ready("Went back.*(?=you> My name is David)")
        chat.type("\x15Who am I?", "Heard <Who am I")
        assert "David" not in flat(server.requests[-1].body)
        chat.type("/recall David", "Nothing on this timeline")
        chat.type("/tree", r"├ \w+ user +My name is David.*◀ here")
        chat.child.sendeof()
        run = chat.see(r"timeslip chat --resume (\w+)")[1]
        chat.see(rf"(?s)is kept in .*To erase it: timeslip delete {run}")
    with StandIn(scripted) as server, Terminal(server, "--resume", run) as chat:
        chat.type("Back again", "Heard <Back again>")
        chat.see("of 4,000 tokens")
    assert "Who am I?" in flat(server.requests[-1].body)


@pytest.mark.parametrize(("way", "label", "recallable"), [(1, "abandoned branch", False), (2, "in place of", True)])
def test_the_models_note_can_be_edited_before_going_back_or_folding(way, label, recallable):
    with StandIn(scripted) as server, Terminal(server, "--name", "talk") as chat:
        chat.type("Hello", "Heard <Hello>")
        chat.type("A tangent on zebras", "Heard <A tangent")
        chat.go_back(prompts_up=0, way=way)
        chat.see("note> David is the name.")
        chat.type(" Be brief.", "(Went back|Folded)")
        chat.type("\x15Next", "Heard <Next>")
    sent = flat(server.requests[-1].body)
    assert re.search(rf"{label}[^\"]*David is the name\. Be brief\.", sent)
    assert "zebras" not in sent
    assert ("zebras" in cli("recall", "talk", "zebras").stdout) == recallable


def test_commands_errors_and_interruptions_leave_the_chat_going():
    asked, released = threading.Event(), threading.Event()

    def script(request):
        last = request.body["messages"][-1]["content"]
        if last == "Slow":
            asked.set()
            released.wait(30)
        return Fail(400, "no thanks") if last == "Break" else "Fine \x1b[2J[b]x"

    with StandIn(script) as server, Terminal(server) as chat:
        chat.type("/tree", "nothing has been said yet")
        chat.type("/help", "/rewind +go back")
        chat.type("Never push", r"Fine \\x1b\[2J\[b\]x")
        chat.type("/pin", "Message 1 will stay")
        chat.type("/table owner=Mara", "owner: Mara")
        chat.type("/context", r"\[Table update\].*would be sent next")
        chat.type("/nope", "no command /nope")
        chat.type("Break", "no thanks")
        chat.child.send("Slow" + ENTER)
        assert asked.wait(30)
        chat.child.sendintr()
        chat.ready("you> Slow")
        released.set()
        chat.child.send("/rewind" + ENTER)
        chat.see(r"3\. Slow")
        chat.child.send(ESCAPE)
        chat.ready(r"3\. Slow")
        chat.type("Last", "you> Last.*Fine")
    assert all(word in flat(server.requests[-1].body) for word in ("Never push", "Mara", "Break", "Slow"))


def test_with_paths_the_model_reads_and_folds_documents(tmp_path):
    (tmp_path / "keys.txt").write_text(f"Mara has the key. {prose(100)}")
    script = [Say(calls=[("read_document", {"path": "keys.txt"})]), "Mara has it.", "It is Mara."]
    with StandIn(script) as server:
        options = ["--model", "openai/x", tmp_path / "keys.txt"]
        done = cli("chat", *options, stdin="Who has the key?\n", OPENAI_BASE_URL=f"{server.url}/v1")
    assert re.search(r"(?s)read +keys.txt.*fold +Mara has it.*It is Mara\.", done.stdout)


def test_with_paths_the_chat_reads_for_a_model_that_cannot_call_tools(tmp_path):
    (tmp_path / "keys.txt").write_text(f"Mara has the key. {prose(100)}")
    model = "local/HuggingFaceTB/SmolLM2-135M-Instruct"
    done = cli("chat", "--model", model, tmp_path / "keys.txt", stdin="Who has the key?\nDo penguins fly?\n")
    assert len(re.findall(r"read +keys.txt", done.stdout)) == 2
