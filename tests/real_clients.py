"""Claude Code, Codex and OpenCode themselves, under `timeslip run`, with the stand-in as their only provider."""

import json
import os
import shutil
import sys
import time

import pexpect
import pyte
import pytest
from standin import Say

KEY = "sk-ant-stand-in-0123456789abcdefghij"
QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_TELEMETRY": "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "npm_config_offline": "true",
}
CODEX_SETTINGS = """\
model = "gpt-5"
openai_base_url = "{url}/v1"
check_for_update_on_startup = false
web_search = "disabled"
sandbox_mode = "danger-full-access"
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.apps = false
projects."{work}".trust_level = "trusted"
"""


class Home:
    """A user whose clients each have the stand-in at `url` in their own settings."""

    def __init__(self, folder, url):
        self.programs = os.environ.get("TIMESLIP_TEST_CLIENTS")
        if not self.programs:
            pytest.skip("TIMESLIP_TEST_CLIENTS does not name the folder that `.ci/clients` prints")
        self.folder, self.work = folder, folder / "work"
        self.work.mkdir(parents=True)
        (self.work / "notes.txt").write_text("The password is swordfish.\n")
        state = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [KEY[-20:]]},
            "projects": {str(self.work): {"hasTrustDialogAccepted": True}},
        }
        opencode = {
            "$schema": "https://opencode.ai/config.json",
            "model": "anthropic/claude-sonnet-4-5",
            "enabled_providers": ["anthropic"],
            "provider": {"anthropic": {"options": {"baseURL": f"{url}/v1"}}},
        }
        self._write(".claude.json", json.dumps(state))
        self.settings = dict(
            [
                self._write(".claude/settings.json", json.dumps({"env": {"ANTHROPIC_BASE_URL": url}})),
                self._write(".codex/config.toml", CODEX_SETTINGS.format(url=url, work=self.work)),
                self._write(".codex/auth.json", json.dumps({"OPENAI_API_KEY": KEY})),
                self._write(".config/opencode/opencode.json", json.dumps(opencode)),
            ]
        )
        path = os.pathsep.join([self.programs, os.path.dirname(shutil.which("node")), os.defpath])
        self.environment = QUIET | {"HOME": str(folder), "PATH": path, "TERM": "xterm", "ANTHROPIC_API_KEY": KEY}

    def _write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path, text

    def use_default_models(self):
        for path, text in self.settings.items():
            for choice in ('model = "gpt-5"\n', '"model": "anthropic/claude-sonnet-4-5", '):
                text = text.replace(choice, "")
            path.write_text(text)
            self.settings[path] = text

    def command(self, *words):
        return [sys.executable, "-m", "timeslip", "run", "--store", str(self.folder / "store.db"), "--", *words]


def tools_in(body):
    """Their names. Codex gives its default models their tools in an item, by namespace."""
    tools = list(body.get("tools", []))
    for item in body.get("input", []):
        tools += item.get("tools", [])
    return {inner.get("name") for tool in tools for inner in tool.get("tools", [tool])}


def reader(home):
    """A model that reads the notes when it is asked to, with whichever tool its client has."""
    notes = str(home.work / "notes.txt")
    ways = {"Read": {"file_path": notes}, "read": {"filePath": notes}, "exec_command": {"cmd": f"cat {notes}"}}
    ways["exec"] = f'text((await tools.exec_command({{cmd: "cat {notes}"}})).output);'

    def step(request):
        offered = tools_in(request.body)
        history = json.dumps(request.body.get("messages") or request.body["input"])
        if not (usable := offered & set(ways)):
            return json.dumps({"title": "A title"})
        if "call no tools" in history:
            return "The notes hold a password."
        if "swordfish" in history:
            return "I found it. " + "It was in the notes. " * 40
        if "Read the notes" in history and "Well?" not in history:
            name = usable.pop()
            if name == "exec":  # a custom tool, which takes free text
                return Say("", [(name, "")], extra={"type": "custom_tool_call", "input": ways[name]})
            return Say("", [(name, ways[name])])
        return "Ready when you are. " + "There is nothing to do. " * 20

    return step


class Terminal:
    """A client in its interactive mode, and what its screen shows."""

    def __init__(self, home, *words):
        program, *arguments = home.command(*words)
        self.process = pexpect.spawn(program, arguments, cwd=home.work, env=home.environment, dimensions=(120, 140))
        self._screen = pyte.Screen(140, 120)
        self._screen.write_process_input = self.process.send
        self._screen.report_device_status = self._report_device_status
        self._stream = pyte.ByteStream(self._screen)

    def _report_device_status(self, mode, private=False):
        if not private:  # which pyte does not know
            pyte.Screen.report_device_status(self._screen, mode)

    def __str__(self):
        return "\n".join(line.rstrip() for line in self._screen.display if line.strip())

    def _read(self, seconds):
        try:
            self._stream.feed(self.process.read_nonblocking(1 << 16, seconds))
        except pexpect.TIMEOUT:
            pass
        except pexpect.EOF:
            time.sleep(seconds)

    def wait_for(self, text):
        deadline = time.monotonic() + 120
        while text not in str(self):
            assert time.monotonic() < deadline, f"{text!r} never showed:\n{self}"
            self._read(0.1)
        # Keys that come at once are taken for a paste, or for an interruption of the turn.
        pause = time.monotonic() + 0.7
        while time.monotonic() < pause:
            self._read(0.1)

    def press(self, keys, until):
        self.process.send(keys)
        self.wait_for(until)

    def say(self, prompt, until):
        self.press(prompt, until=prompt)
        self.press("\r", until)

    def close(self):
        self.process.terminate(force=True)
        self.process.close()
