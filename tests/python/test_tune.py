"""`attile tune`, and the records that it leaves."""

import json
import os
import subprocess
import sys

import attile
import pytest
import torch
from attile.language import bf16
from support import ATTENTION, Backend

# Any STEPS but 0 gives the same answer, and the default takes hundreds of times as long as 1.
SOURCE = """
@kernel
def clip(x, limit: float = 1.0, STEPS: Const = 20000, M: Const = 16):
    assert x.shape[0] <= 40 * STEPS or STEPS == 0, "too few steps"
    y = empty(x.shape, f32)
    for rows in grid(tiles(x.shape[0], M)):
        t = x[rows]
        for _ in range(STEPS):
            t = minimum(t, limit)
        y[rows] = t
    return y, STEPS
"""
QUICKLY = "--seconds=0"


@pytest.fixture
def records(tmp_path, monkeypatch):
    (tmp_path / "k.tile").write_text(SOURCE)
    monkeypatch.setenv("ATTILE_TUNING", str(tmp_path / "my records" / "tuning.json"))
    return tmp_path / "my records" / "tuning.json"


@pytest.fixture
def steps(cli, records):
    """The STEPS that a call gets, once 1 has been recorded for 40 rows."""
    cli("tune", "k.tile", "x=random:40x8", "--try", "STEPS=1", QUICKLY)
    return lambda *words, **environment: int(cli("run", "k.tile", *words, **environment).stdout.split()[-1])


def test_the_fastest_right_candidate_is_saved(cli, records):
    done = cli("tune", "k.tile", "x=random:50x8", "--try", "STEPS=0,1,2,40000", QUICKLY)
    outcomes = [line.split()[:3] for line in done.stderr.splitlines()[1:]]
    assert outcomes[:2] == [["[1/4]", "STEPS=0", "wrong:"], ["[2/4]", "STEPS=1", "refused:"]]
    assert done.stdout.startswith("STEPS=2: ")
    [record] = json.loads(records.read_text())["records"]
    assert record["constants"] == {"STEPS": 2}
    assert (record["kernel"], record["target"], record["arguments"]) == ("clip", "cpu", "x=f32[64,8]")


def test_integer_defaults_are_halved_and_doubled(cli, records):
    lines = cli("tune", "k.tile", "x=random:8x8", "STEPS=1", QUICKLY).stderr.splitlines()
    assert [line.split()[1] for line in lines[1:]] == ["M=8", "M=16", "M=32"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("x=random:40x8", 1),
        ("x=random:33x8", 1),
        ("x=random:32x8", 20000),
        ("x=random:40x16", 20000),
        ("x=random:40x8:f16", 20000),
        ("x=random:40x8 limit=2.0", 20000),
        ("x=random:40x8 STEPS=3", 3),
        ("x=random:40x8 STEPS=20000", 20000),
        # The record serves this size, but the kernel refuses its constants there.
        ("x=random:60x8", 20000),
    ],
)
def test_which_calls_follow_a_record(steps, words, expected):
    assert steps(*words.split()) == expected


def test_python_follows_a_record(steps, tmp_path):
    code = "import attile, numpy; print(attile.load('k.tile').clip(numpy.ones((40, 8), 'f'))[1])"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "1\n"


def test_a_record_is_for_one_source(steps, tmp_path):
    assert steps("x=random:40x8", ATTILE_TUNING="") == 20000
    (tmp_path / "k.tile").write_text(SOURCE, newline="\r\n")
    assert steps("x=random:40x8") == 1
    (tmp_path / "k.tile").write_text(SOURCE.replace("minimum", "maximum"))
    assert steps("x=random:40x8") == 20000


def test_a_record_replaces_only_its_own(cli, steps):
    cli("tune", "k.tile", "x=random:8x8", "--try", "STEPS=3", QUICKLY)
    assert (steps("x=random:40x8"), steps("x=random:8x8")) == (1, 3)
    cli("tune", "k.tile", "x=random:40x8", "--try", "STEPS=0", QUICKLY)
    assert (steps("x=random:40x8"), steps("x=random:8x8")) == (20000, 3)


def test_a_saved_call_is_tuned(cli, records, tmp_path):
    cli("run", "k.tile", "x=random:40x8", ATTILE_DUMP=".")
    cli("tune", *tmp_path.glob("*.call"), "--try", "STEPS=1", QUICKLY)
    assert cli("run", "k.tile", "x=random:40x8").stdout.split()[-1] == "1"


def test_attention_follows_the_record_of_its_saved_call(cli, records, tmp_path):
    def attend(tile=None, **environment):
        code = "import attile, numpy; x = numpy.sin(numpy.arange(1600, dtype='f')).reshape(1, 100, 1, 16); "
        code += f"print(attile.attention(x, x, x, causal=True, tile={tile}).tobytes())"
        return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=os.environ | environment)

    usual, chosen = attend(ATTILE_DUMP="."), attend((64, 16))
    [call] = tmp_path.glob("*.call")
    assert cli("tune", call, "--try", "tile=(64,16),(128,64)", QUICKLY).stderr.count(" ms\n") == 3
    file = json.loads(records.read_text())
    file["records"][0]["constants"] = {"tile": [64, 16]}
    records.write_text(json.dumps(file))
    # Other tiles round differently.
    assert attend() == chosen != usual


def test_each_candidate_starts_from_the_same_tensors(cli, records, tmp_path):
    body = "for rows in grid(tiles(8, M)):\n  x[rows] = x[rows] + 1"
    (tmp_path / "k.tile").write_text(f"@kernel\ndef add(x: InOut, M: Const = 4):\n {body}\n")
    assert cli("tune", "k.tile", "x=random:8", QUICKLY).stderr.count(" ms\n") == 4


def test_a_file_of_version_1_opens(cli, records):
    record = {"kernel": "clip", "source": "733a3f1e", "target": "cpu", "arguments": "x=f32[8,8]", "arch": ""}
    records.parent.mkdir()
    text = json.dumps({"attile_tuning": 1, "records": [record | {"constants": {"STEPS": 7}}]}, indent="\t")
    records.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert cli("run", "k.tile", "x=random:8x8").stdout.split()[-1] == "7"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"attile_tuning": 1, "rec', "are damaged"),
        ('{"attile_tuning": 1, "records": [{"kernel": 3}]}', "are damaged"),
        ('{"attile_tuning": 2}', "a later release"),
    ],
)
def test_a_file_that_cannot_be_read_is_kept(cli, records, text, message):
    records.parent.mkdir()
    records.write_text(text)
    for command in "run", "tune":
        assert message in cli(command, "k.tile", "x=random:8x8", status=1).stderr
    assert records.read_text() == text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--try limit=1,2", "--try takes a Const parameter"),
        ("--try M=8,16 M=8", "--try takes a Const parameter"),
        ("--try M=0.5", "must be made of ints"),
        ("M=8 STEPS=1", "there is nothing to tune"),
        ("--arch sm_90a", "needs --device cuda"),
    ],
)
def test_mistakes(cli, records, words, message):
    assert message in cli("tune", "k.tile", "x=random:8x8", *words.split(), status=1).stderr
    assert not records.exists()


def tune_attention(cli, **environment):
    words = *(f"{name}=random:1x130x1x64:bf16" for name in "qkv"), "scale=0.125", "--device=cuda"
    lines = cli("tune", f"{ATTENTION}:forward", *words, "--try", "N=64", QUICKLY, **environment).stderr.splitlines()
    assert len(lines) > 3
    assert [line for line in lines if not line.endswith(" ms")] == []


def test_schedules_are_tuned_in_the_simulator(cli, records, mock_driver):
    tune_attention(cli, **mock_driver, MOCK_SIMULATE="1")
    assert json.loads(records.read_text())["records"][0]["target"] == "sm_90a"


@pytest.mark.gpu
def test_schedules_are_tuned_on_a_gpu(cli, records):
    tune_attention(cli)
    assert json.loads(records.read_text())["records"][0]["target"].startswith("sm_")


def test_a_records_schedule_is_compiled(cli, records):
    call = f"{ATTENTION}:forward", *(f"{name}=random:1x8x1x64:bf16" for name in "qkv"), "scale=0.125"
    cli("tune", *call, "--try", "N=64", QUICKLY)
    usual, unrotated = (cli("compile", *call, "--arch", arch).stdout for arch in ("sm_90a", "sm_90a:rotate=0"))
    file = json.loads(records.read_text())
    file["records"][0] |= {"target": "sm_90a", "constants": {}, "arch": "sm_90a:rotate=0"}
    records.write_text(json.dumps(file))
    assert cli("compile", *call).stdout == unrotated != usual


@pytest.mark.parametrize("option", ["slots=1", "slots=2", "cache=1", "rotate=0"])
def test_an_option_changes_the_schedule_and_not_the_result(option):
    forward, arch = attile.load(ATTENTION).forward, f"sm_90a:{option}"
    large = attile.TensorSpec((2, 8192, 16, 64), bf16)
    usual, changed = (forward.compile(*[large] * 3, 0.125, True, arch=one).sched for one in ("sm_90a", arch))
    assert changed != usual
    q, k, v = torch.randn(3, 2, 300, 2, 64, dtype=torch.bfloat16)
    results = (Backend("schedule", one).run(forward, q, k, v, 0.125, True) for one in ("sm_90a", arch))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("option", ["slots=0", "slots", "rotate=2", "depth=2"])
def test_a_wrong_option(cli, records, option):
    assert ":slots=N" in cli("compile", "k.tile", "x=random:8x8", "--arch", f"sm_90a:{option}", status=1).stderr
