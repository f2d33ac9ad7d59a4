"""Loops that skip steps: that they visit just the live ones, whether a mask has gaps or not."""

import attile
import pytest
import torch
from attile import TensorSpec
from attile.language import bf16, bool, i32
from support import Backend

SOURCE = """
@kernel
def visit(x, y, blocks, owners):
    seen = zeros((len(x) // 64, len(y) // 16), i32)
    out = empty((len(x), 16), f32)
    for rows in grid(tiles(len(x), 64)):
        acc = zeros((64, 16), f32)
        for cols in {order}(tiles(len(y), 16)):
            i, j = rows.index[:, None], cols.index[None, :]
            keep = {mask}
            if hidden(keep):
                continue
            seen[rows.start // 64, cols.start // 16] = 1
            acc += where(keep, x[rows, :] @ y[cols, :].T, 0.0)
        out[rows, :] = acc
    return seen, out
"""
PLACES = [*map(Backend, ("interpreter", "schedule", "simulator", "gpu")), Backend("gpu", "sm_80")]
ROWS, STEPS = 128, 70
# Each mask, and whether the compiler must allow for gaps in it.
MASKS = {
    "j <= 8 * i": False,
    "(j <= 8 * i + 100) & (8 * i - j < 300)": False,
    "(j <= i) | (j < 600)": False,
    "~(j // 48 > i // 4)": False,
    "abs(j - 500 - i) < 90": False,
    "j // 160 == i // 64 + 3": False,
    "(j > 900 + i) | (j < 4)": True,
    "abs(j - 500 - i) > 90": True,
    "j // 160 != i // 64 + 3": True,
    "blocks[i // 64, j // 16]": True,
    "owners[cols][None, :] == 2": True,
}


def kernel(mask, order=""):
    return attile.parse(SOURCE.format(mask=mask, order=order)).visit


@pytest.mark.parametrize("where", [one.param() for one in PLACES])
@pytest.mark.parametrize(("mask", "order"), [*((mask, "") for mask in MASKS), ("blocks[i // 64, j // 16]", "reversed")])
def test_just_the_live_steps_run(where, mask, order):
    x, y = (torch.randint(-3, 4, (n, 64)).bfloat16() for n in (ROWS, 16 * STEPS))
    blocks, owners = torch.rand(2, STEPS) < 0.4, torch.randint(3, (STEPS,), dtype=torch.int32).repeat_interleave(16)
    # One whole poll finds nothing, and the next starts with a live step.
    blocks[0, 0], blocks[0, 1:64], blocks[0, 64] = True, False, True
    names = {"i": torch.arange(ROWS)[:, None], "j": torch.arange(16 * STEPS), "cols": slice(None)}
    keep = eval(mask, names | {"blocks": blocks, "owners": owners}).expand(ROWS, -1)

    seen, out = where.run(kernel(mask, order), *(t.to(where.device) for t in (x, y, blocks, owners)))
    assert torch.equal(seen.cpu().bool(), keep.reshape(2, 64, STEPS, 16).any(3).any(1))
    assert torch.equal(out.cpu(), (x.float() @ y.float().T * keep).unflatten(1, (STEPS, 16)).sum(1))


@pytest.mark.parametrize("order", ["", "reversed"])
@pytest.mark.parametrize(("mask", "has_gaps"), MASKS.items())
def test_only_a_mask_with_gaps_is_polled(mask, has_gaps, order):
    x, y = TensorSpec((ROWS, 64), bf16), TensorSpec((16 * STEPS, 64), bf16)
    compiled = kernel(mask, order).compile(x, y, TensorSpec((2, STEPS), bool), TensorSpec((16 * STEPS,), i32))
    assert ("vote.sync.ballot" in compiled.ptx) == has_gaps


@pytest.mark.parametrize(("heads", "tokens"), [(3, 200), (1, 200), (5, 16)])
def test_each_point_runs_once_when_the_heavy_ones_go_first(backend, heads, tokens):
    source = """
@kernel
def count(visits: InOut):
    heads, tokens = visits.shape
    for h, rows in grid(heads, tiles(tokens, 16)):
        total = zeros(16, i32)
        for cols in tiles(tokens, 16):
            keep = (abs(rows.index[:, None] - cols.index[None, :]) < 1) | (rows.index[:, None] < 4)
            if hidden(keep):
                continue
            total += (keep & cols.valid[None, :]).to(i32).sum(1)
        atomic_add(visits, (h, rows), total)
"""
    count, visits = attile.parse(source).count, backend.tensor([[0] * tokens] * heads, torch.int32)
    assert "heavy_start" in count.compile(visits).launches[0].tile
    backend.run(count, visits)
    assert visits.tolist() == [[tokens] * 4 + [1] * (tokens - 4)] * heads
