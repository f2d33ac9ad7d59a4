"""What the checker finds and what it lets be. test_planted_bugs.py has its work on real kernels."""

import json
import shlex
import textwrap

import attile
import numpy as np
import pytest
import torch
from support import ATTENTION, edited

RANDOM = [*(f"{name}=random:1x150x2x32:bf16" for name in "qkv"), "scale=0.125"]


def kernel(body, parameters="x", dtype="f32"):
    """`body` runs for each four rows of `x`. Its first line is line 5."""
    head = f"@kernel\ndef k({parameters}):\n    y = empty(x.shape, {dtype})\n    for rows in grid(tiles(len(x), 4)):\n"
    return attile.parse(f"{head}{textwrap.indent(textwrap.dedent(body).strip(), ' ' * 8)}\n    return y\n").k


def finding(checked, *args, **kwargs):
    with pytest.raises(attile.CheckError) as raised:
        checked.check(*args, **kwargs)
    return raised.value.findings[0]


def ones(**changed):
    """A 10 x 4 matrix. `at_6_2=-1` changes an element."""
    x = np.ones((10, 4), np.float32)
    for name, value in changed.items():
        x[tuple(map(int, name.split("_")[1:]))] = value
    return x


@pytest.mark.parametrize(
    ("moved", "element"),
    [
        ("t", "y[6, 2]"),
        ("t.T", "y[6, 2]"),
        ("t[::-1, ::-1]", "y[5, 1]"),
        ("t.reshape(2, 2, 4).permute(1, 0, 2).reshape(4, 4)", "y[5, 2]"),
        ("concat((t[:, 2:], t[:, :2]), 1)", "y[6, 0]"),
        ("t.sum(0)", "y[4, 2]"),
        ("t.max(1)[:, None]", "y[6, 0]"),
        ("t.cumsum(0)[::-1]", "y[4, 2]"),
        ("t.sum()", "y[4, 0]"),
        ("t @ ones((4, 4))", "y[6, 0]"),
        ("ones((4, 4)) @ t", "y[4, 2]"),
        ("Softmax(4, f32).step(t)", "y[6, 2]"),
    ],
)
def test_a_nan_is_followed_element_by_element(moved, element):
    found = finding(kernel(f"t = sqrt(x[rows])\ny[rows] = {moved}"), ones(at_6_2=-1))
    assert (found.kind, found.line, found.point, found.indices) == ("nan", 5, (1,), {"rows": 4})
    assert found.message == f"sqrt(-1) makes a NaN at [2, 2] of its tile, which reaches {element}"


def test_the_first_nan_that_arrives_is_blamed():
    body = """
        dropped = log(-x[rows] - 1)
        kept = sqrt(x[rows])
        y[rows] = where(x[rows] > 5, dropped, kept) + rsqrt(x[rows])
    """
    assert finding(kernel(body), ones(at_1_1=-1)).line == 6


def test_a_nan_is_followed_through_a_workspace():
    module = attile.parse("""
@kernel
def k(x):
    work, y = empty_like(x), empty_like(x)
    for rows in grid(tiles(len(x), 4)):
        work[rows] = x[rows] / x[rows]
    for i in grid(len(x)):
        y[i] = work[len(x) - 1 - i] + 1
    return y
""")
    found = finding(module.k, ones(at_6_2=0))
    assert (found.line, found.launch, found.element) == (6, 0, "y[3, 2]")
    assert found.message.startswith("0 / 0 makes a NaN")


def test_a_nan_among_the_arguments_is_named():
    found = finding(kernel("y[rows] = x[rows] * 0"), ones(at_6_2=np.nan)[::-1])
    assert found.message == "this reads a NaN at x[3, 2], which reaches y[3, 2]"


@pytest.mark.parametrize(
    "body",
    [
        "y[rows] = where(x[rows] > 0, sqrt(x[rows]), 0.0)",
        "y[rows] = where(x[rows] > 0, 0.0, -inf)",
        "y[rows] = log(maximum(x[rows], 0.0))",
        "y[rows] = 1 / (1 + exp(x[rows] * 200))",
        "y[rows] = exp((minimum(x[rows], 0.0) * 1e9).to(f16))",
        "y[rows] = minimum((abs(x[rows]) * 1e9).to(f16), 100.0)",
        "y[rows] = Softmax(4, f32).step(sqrt(x[rows]), keep=x[rows] > 0)",
        "y[rows] = x[(rows.index * 1103515245 + 12345) & 7]",
        "y[rows] = x[where(rows.index > 99, rows.index * 2**30, 0)]",
        "y[rows] = x[rows]\ny[rows] += 1",
        "y[rows] = sqrt(x[rows])\ny[rows] = 0",
    ],
)
def test_what_does_no_harm_is_no_finding(body):
    x = ones(at_6_2=-1)
    np.testing.assert_array_equal(kernel(body).check(x), kernel(body)(x))


@pytest.mark.parametrize(
    ("value", "dtype", "message"),
    [
        ("x[rows] * 7e4", "f16", "converting 70000 overflows f16"),
        ("x[rows] * 500", "f8e4m3", "converting 500 overflows f8e4m3"),
        ("x[rows] * 7e4", "f8e5m2", "converting 70000 overflows f8e5m2"),
        ("x[rows] * 200", "i8", "converting 200 overflows i8"),
        ("x[rows].to(f16) / (x[rows].to(f16) * 300 * 300)", "f32", "300 * 300 overflows f16"),
        ("exp(x[rows] * 100)", "f32", "exp(100) overflows f32"),
    ],
)
def test_an_overflow_shows_its_operands(value, dtype, message):
    found = finding(kernel(f"y[rows] = {value}", dtype=dtype), ones())
    assert found.kind == "overflow"
    assert found.message.startswith(message)


def test_a_sum_may_overflow_in_memory():
    add = kernel("y[rows] = 0\natomic_add(total, 0, x[rows].sum(0) * 8000)", "x, total: InOut")
    found = finding(add, ones(), np.zeros((1, 4), np.float16))
    assert (found.kind, found.point, found.element) == ("overflow", (2,), "total[0, 0]")


def test_an_index_that_wraps_back_inside_is_found():
    found = finding(kernel("y[rows] = x[rows.index * 65536 * 65536]"), ones())
    assert (found.kind, found.line) == ("index-overflow", 5)
    assert "overflows i32" in found.message


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("z[0] = 1", "this stores to z[0, 0], which grid point (0) stores to too"),
        ("z[rows] = z[9]", "this stores to z[9, 0], which grid point (0) reads too"),
        ("z[rows] = z[max(rows.start - 1, 0)]", "this reads z[3, 0], which grid point (0) stores to too"),
        ("atomic_add(z, 0, z[0])", "this reads z[0, 0], which grid point (0) adds to too"),
        ("z[rows.index % 9, 1] = 1", "this stores to z[0, 1], which grid point (0) stores to too"),
    ],
)
def test_a_race_names_both_grid_points(body, message):
    found = finding(kernel(f"y[rows] = 0\n{body}", "x, z: InOut"), ones(), ones().T.copy().T)
    assert (found.kind, found.line) == ("race", 6)
    assert found.message.startswith(message)
    assert "note: the other is at grid point (0) of launch 0: rows=0:4" in found.report


def test_a_race_through_another_name_is_found():
    z = ones()
    assert finding(kernel("y[rows] = 0\nz[rows] = x[rows]", "x, z: InOut"), z[::-1], z).kind == "race"


def test_an_argument_is_changed_once():
    z = ones()
    kernel("y[rows] = 0\nz[rows] += (x[rows] * 1e9).to(f16) > 0", "x, z: InOut").check(ones(), z)
    np.testing.assert_array_equal(z, 2 * ones())


def test_the_replay_starts_from_the_arguments_as_they_were():
    z = ones(at_6_2=3).T.copy().T
    found = finding(kernel("z[rows] -= 2\ny[rows] = sqrt(-z[rows])", "x, z: InOut"), ones(), z)
    assert found.message.startswith("sqrt(-1) makes a NaN at [2, 2]")
    np.testing.assert_array_equal(z, ones(at_6_2=3) - 2)


def test_a_failure_is_still_the_usual_error():
    with pytest.raises(IndexError, match="index 10 is outside axis 0 of x") as raised:
        kernel("for i in range(9):\n    y[rows] = x[rows.start + i]").check(ones())
    assert raised.value.findings[0].indices == {"rows": 4, "i": 6}
    with pytest.raises(attile.ArgumentValueError, match="too far"):
        kernel("assert rows.start < 8, 'too far'").check(ones())


def test_the_environment_checks_every_call(monkeypatch):
    partial = kernel("y[rows, 0] = 1")
    partial(ones())
    monkeypatch.setenv("ATTILE_CHECK", "1")
    assert np.isnan(kernel("y[rows] = x[rows] * 2")(ones(at_6_2=np.nan))[6, 2])
    with pytest.raises(attile.CheckError, match=r"30 of its 40 elements unwritten; the first is y\[0, 1\]"):
        partial(ones())


def test_the_library_is_clean(monkeypatch):
    monkeypatch.setenv("ATTILE_CHECK", "1")
    q, k, v = (torch.randn(40, 2, 16, dtype=torch.float16, requires_grad=True) for _ in "qkv")
    starts = torch.tensor([3, 3, 20, 37], dtype=torch.int32)
    packed = {"layout": "thd", "cu_seqlens_q": starts, "cu_seqlens_kv": starts}
    attile.attention(q, k, v, causal=True, dropout=0.1, softcap=5.0, **packed).sum().backward()
    cache = torch.full((2, 600, 1, 16), torch.nan)
    cache[:, :500] = 1
    lengths = torch.tensor([500, 0], dtype=torch.int32)
    out = attile.attention(torch.randn(2, 1, 4, 16), cache, cache, kv_lengths=lengths, splits=3)
    assert q.grad.isfinite().all()
    assert out.isfinite().all()


def test_a_schedule_that_does_not_fit_is_a_finding():
    forward, x = attile.load(ATTENTION).forward, torch.randn(1, 8, 1, 256)
    forward.check(x[..., :32], x[..., :32], x[..., :32], 0.1, arch="sm_90a")
    found = finding(forward, x, x, x, 0.1, M=512, N=512, arch="sm_90a")
    assert (found.kind, found.file) == ("resources", str(ATTENTION))


def test_the_command_reports_in_text_and_in_json(cli, tmp_path):
    assert cli("check", f"{ATTENTION}:forward", *RANDOM, "--arch", "sm_90a").stdout == "no findings\n"
    (tmp_path / "it's.tile").write_text(ATTENTION.read_text().replace("lse[b, h, rows] =", "lse[b, 0, rows] ="))
    words = ["check", "it's.tile:forward", *RANDOM, "--seed", "3"]
    (found,) = json.loads(cli(*words, "--json", status=1).stdout)["findings"]
    assert (found["kind"], found["element"], found["point"]) == ("race", "lse[0, 0, 0]", [0, 1, 0])
    assert found["where"] == [{"file": "it's.tile", "line": 41, "column": 9}]
    assert found["indices"] == {"b": 0, "h": 1, "rows": 0}
    assert cli(*words, status=1, OMP_NUM_THREADS="2").stdout.endswith(f"to stop there: {found['command']}\n")
    assert "it's.tile:41, in grid point (0, 1, 0)" in cli(*shlex.split(found["command"])[1:], "--batch").stdout


@pytest.mark.parametrize(
    ("right", "wrong", "blamed"),
    [
        ("= dkey * scale", "= dkey * scale * 1.01", "dk[b, cols, g, :] ="),
        ("keys - queries, causal).T", "keys - queries - 1, causal).T", "dq[b, rows, h, :] ="),
        ("= dvalue", "= where((cols.index == 69)[:, None], 0.0, dvalue)", "dv[b, cols, g, :] ="),
    ],
)
def test_a_wrong_gradient_is_found_by_finite_differences(right, wrong, blamed):
    q, k, v = (torch.randn(1, n, heads, 16).bfloat16() for n, heads in ((50, 2), (70, 1), (70, 1)))
    sound = attile.load(ATTENTION)
    attile.differentiable(sound.forward, sound.backward, wrt=("q", "k", "v")).check(q, k, v, 0.25, True)
    operation = attile.differentiable(sound.forward, edited(ATTENTION, right, wrong).backward, wrt=("q", "k", "v"))
    found = finding(operation, q, k, v, 0.25, True)
    assert found.kind == "gradient"
    assert blamed in ATTENTION.read_text().splitlines()[found.line - 1]
