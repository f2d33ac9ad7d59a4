"""The debugger: on scripts, on a real terminal, from inside a program, and in its tutorial."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import zlib

import attile
import numpy as np
import pexpect
import pytest
import torch
from support import ATTENTION, ROOT

FORWARD = [f"{ATTENTION}:forward", *(f"{x}=random:1x300x2x16" for x in "qkv"), "scale=0.25", "causal=True"]
PROMPT = "(attile) "

COUNTER = """\
def twice(n):
    doubled = 2 * n
    return doubled

@kernel
def count(x: InOut, forever: bool = False):
    for i in grid(len(x)):
        total = 0
        for step in range(3):
            total += twice(step + i)
            atomic_add(x, 0, 1.0)
        print("total", total)
        while forever:
            total += 1
"""


@pytest.fixture
def debug(cli, tmp_path):
    """Runs commands, and returns what each printed."""
    (tmp_path / "count.tile").write_text(COUNTER)

    def run(*commands, on=("count.tile", "x=zeros:3"), status=0):
        done = cli("debug", *on, "--batch", *(word for one in commands for word in ("-ex", one)), status=status)
        return done.stderr if status else [part.partition("\n")[2].strip() for part in done.stdout.split(PROMPT)[1:]]

    return run


def line_of(shown):
    return int(shown.splitlines()[-1].split()[0])


@pytest.mark.parametrize(
    ("commands", "lines"),
    [
        ("step step step step step step", [9, 10, 2, 3, 11, 10]),
        ("next next next next", [9, 10, 11, 10]),
        ("s,3 finish finish", [2, 11, 8]),
        ("s,5 rs rs rs", [11, 3, 2, 10]),
        ("s,5 rn rn rn rn", [11, 10, 9, 8, 8]),
        ("s,4 reverse-finish", [3, 10]),
        ("goto,1 rs", [8, 13]),
    ],
)
def test_motions(debug, commands, lines):
    assert list(map(line_of, debug(*(one.replace(",", " ") for one in commands.split())))) == lines


def test_breakpoints_work_in_both_directions(debug):
    shown = debug("break twice if n == 2", "c", "c", "c", "rc", "bt", "up", "p total, step", "info b", "delete", "c")
    assert [re.search(r"i=\d, step=\d", one)[0] for one in shown[1:5]] == [f"i={i}, step={2 - i}" for i in (0, 1, 2, 1)]
    assert shown[5].splitlines()[:2] == ["#0 twice at count.tile:2", "#1 count at count.tile:10"]
    assert shown[7:9] == ["(2, 1)", "1  count.tile:2 if n == 2  (stops so far: 4)"]
    assert shown[10] == "total 12\ntotal 18\nthe call has finished"


def test_a_breakpoint_may_be_on_a_point_or_anywhere(debug):
    shown = debug("break point 2", "continue", "p x[0]", "break if total > 11", "run")
    assert "grid point (2)" in shown[1]
    assert "i=1, step=2" in shown[4]
    assert line_of(shown[4]) == 11


def test_a_watch_sees_each_store_and_going_back_undoes_it(debug):
    shown = debug("watch x[0]", "c", "c", "c 2", "p x[0]", "c", "reverse-step 5", "p x[0]", "start", "p x[0]")
    assert [one.splitlines()[-3] for one in shown[1:4]] == [
        f"watch 1: x[0] goes from {n} to {n + 1}" for n in (0, 1, 3)
    ]
    assert [shown[i] for i in (4, 7, 9)] == ["3", "3", "0"]


def test_going_to_a_point_runs_no_other(debug):
    assert debug("goto 2", "next 2", "print x[0], i")[2] == "(0, 2)"
    # The other 2^22 points would take minutes.
    huge = [FORWARD[0], *(f"{x}=zeros:1x32768x128x1" for x in "qkv"), "scale=1", "M=1"]
    assert debug("goto 0,127,32767", "print rows.start", on=huge)[1] == "32767"


def test_print_save_and_why_give_the_kernels_values(cli, debug, tmp_path):
    q, k, v = (np.random.default_rng(i).normal(size=(1, 300, 2, 16)).astype(np.float32) for i in range(3))
    np.savez(tmp_path / "x.npz", q=q, k=k, v=v)
    out, _ = attile.load(ATTENTION).forward(q, k, v, 0.25, True)
    commands = ["break 38 if h == 1 and rows.start == 128 and cols.start == 0", "c", "save scores 'my scores.npy'"]
    commands += ["p visible(rows, cols + 128, 0, True).sum()", "locals", "why out[b, 299, h, 5]"]
    shown = debug(*commands, on=[FORWARD[0], "x.npz", *FORWARD[4:]])
    scores = q[0, 128:256, 1] @ k[0, :128, 1].T * 0.25
    np.testing.assert_allclose(np.load(tmp_path / "my scores.npy"), scores, atol=1e-5)
    assert shown[3] == str(128 * 129 // 2)
    assert {"cols = span(0, 128, 300)", "keys = 300", "q = tensor f32(1, 300, 2, 16)"} <= set(shown[4].splitlines())
    assert float(shown[5].split()[5]) == pytest.approx(out[0, 299, 1, 5], abs=1e-5)
    assert "attention.tile:40, in grid point (0, 1, 2)" in shown[5]


def test_show_marks_what_is_special(debug):
    special = "stack((full(2, nan), full(2, inf), full(2, -inf), f32(arange(2))), 0)"
    shown = debug(f"show {special}", "break 38", "c", "show scores[:3, :3]", "show acc[:2, :2]", on=FORWARD)
    assert [row.split()[1] for row in shown[0].splitlines()[1:5]] == ["NNNN", "IIII", "....", "0099"]
    assert [row.count(".") for row in shown[3].splitlines()[1:4]] == [4, 2, 0]
    assert "hidden" not in shown[4]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("print totl", "'totl' is not defined"),
        ("print 1 +", "expected an expression"),
        ("print x[7]", "index 7 is outside axis 0 of x"),
        ("break 10 if nothing", "'nothing' is not defined"),
        ("break 99", "no statement at or after '99'"),
        ("break point 3", "launch 0 has no point (3); its grid is 3"),
        ("goto 1:0", "there is no launch 1"),
        ("goto x", "expected a grid point"),
        ("watch x[3]", "[3] is not an element of x"),
        ("watch y[0]", "expected an element"),
        ("why x[1]", "nothing writes x[1]"),
        ("show x", "expected a tile"),
        ("up", "there is no frame 1"),
        ("delete 4", "there is no breakpoint 4"),
        ("re", "'re' may be reverse-continue or"),
        ("source missing", "missing"),
    ],
)
def test_a_bad_command_is_explained(debug, command, message):
    assert message in debug(command, status=1)


def test_it_stops_at_a_failure(debug, tmp_path):
    (tmp_path / "count.tile").write_text(COUNTER.replace("(x, 0, 1.0)", "(x, total, 1.0)"))
    shown = debug("continue", "print total")
    assert "error: index 6 is outside axis 0 of x" in shown[0]
    assert (line_of(shown[0]), shown[1]) == (11, "6")


def test_a_script_may_come_from_windows(cli, debug, tmp_path):
    (tmp_path / "script").write_bytes("\ufeff# café\r\n\tbreak 12\r\n\r\ncontinue\r\nprint total".encode())
    assert cli("debug", "count.tile", "x=zeros:3", "-x", "script", "--batch").stdout.endswith("print total\n6\n")


def test_python_runs_commands_and_then_makes_the_call(capfd):
    x = np.zeros(3, np.float32)
    attile.parse(COUNTER).count.debug(x, commands=["break 12", "continue 2", "print total * 100"])
    assert "\n1200\n" in capfd.readouterr().out
    assert x[0] == 9


def test_a_saved_call_needs_nothing_else(cli, debug, tmp_path, monkeypatch):
    slopes, limit = torch.tensor([0.5, 0.25]), 3
    fused = torch.randn(1, 20, 3, 2, 16).bfloat16()
    with monkeypatch.context() as patch:
        patch.setenv("ATTILE_DUMP", str(tmp_path / "calls"))
        out = attile.attention(*fused.unbind(2), score=lambda s, b, h, i, j: s + slopes[h] * limit * (j - i))
    (saved,) = (tmp_path / "calls").iterdir()
    assert cli("check", saved).stdout == "no findings\n"
    shown = debug("why out[0, 7, 1, 3]", "break <lambda>", "run", "print slopes[1], limit", on=[saved])
    assert float(shown[0].split()[5]) == pytest.approx(out[0, 7, 1, 3].item())
    assert shown[3] == "(0.25, 3)"
    for damaged in saved.read_bytes()[:-9], b"attile call 2\n", b"":
        saved.write_bytes(damaged)
        assert re.search("damaged|later release|not a saved call", cli("check", saved, status=1).stderr)


def spawn(tmp_path, *words, **environment):
    environment = os.environ | {"HOME": str(tmp_path), "TERM": "xterm"} | environment
    return pexpect.spawn(words[0], list(words[1:]), cwd=tmp_path, env=environment, encoding="utf-8", timeout=60)


def type_in(terminal, keys):
    """Waits for the prompt, and returns what came before it."""
    terminal.expect_exact(PROMPT)
    terminal.send(keys)
    return terminal.before


def test_the_prompt_on_a_terminal(debug, tmp_path):
    terminal = spawn(tmp_path, "attile", "debug", "count.tile", "x=zeros:3", "forever=True")
    type_in(terminal, "nex\t\r")
    type_in(terminal, "\r")
    assert "total += twice" in type_in(terminal, "p 7000 + tot\t\r")
    assert "7000\r\n" in type_in(terminal, "half a line")
    terminal.expect_exact("half a line")
    terminal.sendintr()
    type_in(terminal, "show arange(4)\r")
    assert "\x1b[97;48;2;" in type_in(terminal, "continue\r")
    terminal.expect_exact("total 6")
    terminal.sendintr()
    assert "interrupted" in type_in(terminal, "\x1b[A\x1b[A\r")
    assert "\x1b[97;48;2;" in type_in(terminal, "quit\r")
    assert terminal.wait() == 0

    terminal = spawn(tmp_path, "attile", "debug", "count.tile", "x=zeros:3")
    type_in(terminal, "\x1b[A\r")
    assert terminal.wait() == 0, "the history's last command was quit"


MODEL = """
import attile, numpy as np
from attile.language import *

@attile.kernel
def halve(x: InOut):
    for i in grid(len(x)):
        if x[i] > 5:
            breakpoint()
        x[i] = x[i] / 2

def test_model():
    x = np.arange(4, dtype=np.float32)
    halve(x)
    q = np.ones((1, 9, 2, 8), np.float32)
    assert attile.attention(q, q, q).all()
    x *= 6
    halve(x)
    assert x.tolist() == [0, 1.5, 3, 4.5]
"""
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "attile.pytest_plugin", "test_model.py"]


def test_a_program_stops_in_its_kernels(tmp_path):
    (tmp_path / "test_model.py").write_text(MODEL)
    line = 1 + (ROOT / "kernels/attention.tile").read_text().partition("acc += dot(weights")[0].count("\n")
    stop = f"attention.tile:{line} if g == 1"
    terminal = spawn(tmp_path, *PYTEST, ATTILE_DEBUG=stop, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert f"attend at <attile>/kernels/attention.tile:{line}" in type_in(terminal, "print g, weights.sum()\r")
    assert "(1, 81)" in type_in(terminal, "continue\r")
    assert "test_model.py:9, in grid point (2)" in type_in(terminal, "continue\r")
    assert "grid point (3)" in type_in(terminal, "detach\r")
    terminal.expect_exact("1 passed")


@pytest.mark.parametrize(
    ("setting", "outcome"),
    [("", "py:9: the kernel stops here, but there is no terminal"), ("1", "py:8:"), ("0", "passed")],
)
def test_without_a_terminal_a_stop_fails(tmp_path, setting, outcome):
    (tmp_path / "model.py").write_text(f"{MODEL}\ntest_model()\nprint('passed')")
    environment = os.environ | {"ATTILE_DEBUG": setting}
    command = [sys.executable, "model.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, start_new_session=True)
    assert outcome in (done.stdout + done.stderr).decode()


def pixels(path):
    data = path.read_bytes()
    return zlib.decompress(data[data.index(b"IDAT") + 4 :])


def test_the_tutorial(tmp_path):
    """Its words must be the same, and its numbers as near as different processors allow."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    variables = {}
    for part in re.split(r"^\$ ", "".join(blocks), flags=re.MULTILINE)[1:]:
        command, _, expected = part.partition("\n")
        if assigned := re.fullmatch(r"(\w+)=(.*)", command):
            variables[assigned[1]] = shlex.split(assigned[2])[0]
            continue
        typed = "\n".join(re.findall(r"^\(attile\) (.*)", expected, re.MULTILINE))
        options = {"cwd": tmp_path, "env": os.environ | variables, "input": typed, "text": True}
        done = subprocess.run(["bash", "-c", command], capture_output=True, **options)
        actual, expected = (re.split(r"(-?\d+(?:\.\d+)?(?:e-?\d+)?)", text) for text in (done.stdout, expected))
        assert actual[::2] == expected[::2], done.stdout + done.stderr
        assert list(map(float, actual[1::2])) == pytest.approx(list(map(float, expected[1::2])), rel=0.02, abs=1e-4)
    assert pixels(tmp_path / "keep.png") == pixels(ROOT / "docs/images/keep.png")
