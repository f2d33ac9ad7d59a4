"""Gathered rows in a loop: that they are right, when the gatherer copies them, and what a bad index does."""

import re

import attile
import pytest
import torch
from kernel_cases import Case
from support import Backend, assemble

SOURCE = """
@kernel
def case(
    a,  # ({rows}, 64), {dtype}, dense, small
    b,  # (300, 2, 144), {dtype}, dense, small
    pool,  # (300, 16, 64), {dtype}, dense, small
    picks,  # (300,), i32, dense, shuffled
    y: InOut,  # ({rows}, 64), f32, dense, small
):
    for rows in grid(tiles({rows}, {rows})):
        acc = zeros(({rows}, 64), f32)
        for cols in tiles(300, 64):
            index = picks[cols]
            acc += {term}
        y[rows, :] = acc
"""
# A term of the sum, and why its gather is not copied, if it is not.
TERMS = [
    ("a[rows, :] @ b[index, 1, span(64, 64)]", None),
    ("a[rows, :] @ b[index, 1, span(0, 64)].T", None),
    ("a[rows, :] @ b[picks[index].only(index % 3 > 0), 0, span(0, 64)]", None),
    ("a[rows, :] @ b[index, 0, span(0, 128)][:, 64:] * index[None, :].to(f32)", None),
    ("a[rows, :] @ b[index, 0, span(3, 64)]", None),
    ("a[rows, :] @ b[index, 0, span(0, 64, 61)]", None),
    ("a[rows, span(0, 48)] @ b[picks[span(cols.start, 48, 300)], 0, span(16, 64, 72)]", None),
    ("a[rows, :] @ b[index, 0, span(0, 64)] + b[index, 1, span(0, 64)].to(f32).sum(0)[None, :]", None),
    ("a[rows, :] @ pool[picks[span(cols.start, 4, 258)], :, :].reshape((64, 64))", None),
    ("a[picks[rows] % 64, :] @ b[index, 0, span(0, 64)]", None),
    ("a[rows, :] @ b[index.cumsum(0) % 300, 0, span(0, 64)]", "its indices are more than"),
]


def case(term, dtype="bf16", rows=128):
    return Case(SOURCE.format(term=term, dtype=dtype, rows=rows))


@pytest.mark.parametrize(("dtype", "rows"), [("bf16", 128), ("f8e4m3", 64), ("f32", 64)])
@pytest.mark.parametrize("term", [term for term, _ in TERMS])
def test_gathered_rows_are_right(backend, term, dtype, rows):
    case(term, dtype, rows).check(backend)


@pytest.mark.parametrize(("term", "obstacle"), TERMS)
def test_rows_are_copied_or_the_reason_is_given(term, obstacle):
    compiled = case(term).compile("sm_90a")
    assert ('sched.role "gatherer"' in compiled.sched) == (obstacle is None)
    reasons = [remark for remark in compiled.remarks if "goes through registers" in remark]
    assert [obstacle in reason for reason in reasons] == [True] * (obstacle is not None)


@pytest.mark.parametrize(("stop", "rows"), [(300, "span(8, 8)"), (259, "span(3, 8, 9)")])
def test_a_window_of_three_axes_is_copied_in_pieces(backend, stop, rows):
    made = case(f"a[rows, :] @ pool[span(cols.start, 8, {stop}), {rows}, :].reshape((64, 64))")
    made.check(backend)
    assert made.compile("sm_90a").sched.count("part [8, 64]") == 8


@pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
@pytest.mark.parametrize("dtype", ["bf16", "f8e4m3", "f32"])
def test_whole_rows_pass_through_no_register(dtype, arch):
    ptx = case(TERMS[0][0], dtype, 64).compile(arch).ptx
    assert "cp.async.cg" in ptx
    assert set(re.findall(r"ld\.global(?:\.nc)?(\S+)", ptx)) == {".b32"}


@pytest.mark.parametrize("rows", [64, 128])
@pytest.mark.parametrize("dtype", ["bf16", "f8e4m3", "f32"])
def test_the_gatherer_leaves_enough_registers(tmp_path, dtype, rows):
    assert " 0 bytes spill stores" in assemble(case(TERMS[0][0], dtype, rows).compile("sm_90a").ptx, tmp_path)


def test_without_a_gatherer_rows_are_copied_a_step_ahead():
    before, loop = case(TERMS[0][0]).compile("sm_80").sched.rsplit("scf.while", 1)
    assert "sched.gather_in" in before
    assert loop.index("sched.dot") < loop.index("sched.gather_in")


@pytest.mark.parametrize("bad", [300, -1])
def test_an_index_outside_the_tensor_is_reported(backend, bad):
    kernel = attile.parse(SOURCE.format(term=TERMS[0][0], dtype="bf16", rows=128)).case
    a, b, pool = (backend.random(*shape, dtype=torch.bfloat16) for shape in ((128, 64), (300, 2, 144), (300, 16, 64)))
    picks = torch.arange(300, dtype=torch.int32, device=backend.device)
    picks[200] = bad
    with pytest.raises(IndexError, match=f"index {bad} is outside axis 0 of b, whose extent is 300"):
        backend.run(kernel, a, b, pool, picks, backend.random(128, 64))


@pytest.mark.parametrize("bad", [0, -(2**31)])
@pytest.mark.parametrize("where", [Backend(name).param() for name in ("interpreter", "simulator", "gpu")])
def test_any_index_is_outside_an_empty_tensor(where, bad):
    source = """
@kernel
def pick(x, picks):
    y = empty(len(picks), x.dtype)
    for rows in grid(tiles(len(picks), 128)):
        y[rows] = x[picks[rows]]
    return y
"""
    with pytest.raises(IndexError, match=f"index {bad} is outside axis 0 of x, whose extent is 0"):
        where.run(attile.parse(source).pick, where.random(0), where.tensor([bad] * 128, torch.int32))
