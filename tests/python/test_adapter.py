"""`attile dap`, through the client end of debugpy's implementation of the protocol."""

import queue
import subprocess

import pytest
from debugpy.common import messaging
from test_debugger import COUNTER, FORWARD


class Editor:
    def __init__(self, process):
        self.events = queue.Queue()
        self.channel = messaging.JsonMessageChannel(messaging.JsonIOStream.from_process(process), handlers=self)
        self.channel.start()

    def event(self, event):
        self.events.put(event)

    def ask(self, command, **arguments):
        return self.channel.request(command, arguments)

    def wait(self, name):
        while (event := self.events.get(timeout=60)).event != name:
            pass
        return event.body

    def launch(self, kernel, *args, **more):
        assert self.ask("initialize", adapterID="attile")["supportsStepBack"]
        self.ask("launch", kernel=kernel, args=args, **more)
        self.wait("initialized")

    def move(self, command, **arguments):
        """Why it stops next, and each frame's function and line."""
        self.ask(command, threadId=1, **arguments)
        reason = self.wait("stopped")["reason"]
        self.frames = self.ask("stackTrace", threadId=1)["stackFrames"]
        return reason, [(frame["name"], frame["line"]) for frame in self.frames]

    def open(self, owner):
        found = self.ask("variables", variablesReference=owner["variablesReference"])["variables"]
        return {variable["name"]: variable for variable in found}

    def evaluate(self, expression, frame=0):
        return self.ask("evaluate", expression=expression, frameId=self.frames[frame]["id"], context="repl")["result"]


@pytest.fixture
def editor():
    with subprocess.Popen(["attile", "dap"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        opened = Editor(process)
        yield opened
        opened.channel.send_request("disconnect")
        try:
            assert process.wait(60) == 0
        finally:
            process.kill()
            opened.channel.wait()


def test_a_session(editor):
    source = {"path": FORWARD[0].removesuffix(":forward")}
    editor.launch(*FORWARD)
    wanted = [{"line": 34, "condition": "h == 1 and rows.start == 128"}, {"line": 37, "condition": "nonsense"}]
    made = editor.ask("setBreakpoints", source=source, breakpoints=wanted)["breakpoints"]
    assert [one["verified"] for one in made] == [True, False]
    assert editor.move("configurationDone") == ("breakpoint", [("forward", 34)])
    assert editor.frames[0]["source"]["path"] == source["path"]

    assert editor.move("stepIn") == ("step", [("visible", 8), ("forward", 34)])
    assert (editor.evaluate("cols.start + offset"), editor.evaluate("h", frame=1)) == ("256", "1")
    assert editor.move("stepOut") == ("step", [("forward", 35)])

    local, grid = map(editor.open, editor.ask("scopes", frameId=editor.frames[0]["id"])["scopes"])
    assert (grid["rows"]["value"], local["keys"]["value"]) == ("128:256", "300")
    assert editor.open(editor.open(local["softmax"])["shift"])["[127]"]["value"] == "-inf"

    assert editor.move("stepBack") == ("breakpoint", [("forward", 34)])
    assert editor.move("evaluate", expression=".why lse[0, 0, 299]") == ("step", [("forward", 41)])
    editor.ask("setBreakpoints", source=source, breakpoints=[])
    editor.ask("continue", threadId=1)
    editor.wait("terminated")


def test_an_endless_kernel_can_be_paused(editor, tmp_path):
    (tmp_path / "count.tile").write_text(COUNTER)
    editor.launch("count.tile", "x=zeros:3", "forever=True", cwd=str(tmp_path))
    editor.ask("configurationDone")
    assert editor.wait("output")["output"] == "total 6\n"
    assert editor.move("pause")[0] == "pause"
    editor.ask("continue", threadId=1)


def test_a_bad_launch_is_refused(editor):
    with pytest.raises(messaging.MessageHandlingError, match=r"missing\.tile"):
        editor.launch("missing.tile")
