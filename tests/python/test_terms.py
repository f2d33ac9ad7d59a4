"""What scores and masks look up: that it is right, that it takes the fast route, and what a bad index does."""

import re

import attile
import pytest
import torch
from attile import TensorSpec
from attile.language import bf16, f32
from kernel_cases import Case
from support import assemble

SOURCE = """
@kernel
def case(
    q,  # (300, 64), bf16, dense, small
    k,  # (300, 64), bf16, dense, small
    line,  # (2, 304), f32, dense, small
    square,  # (304, 304), bf16, dense, small
    buckets,  # (300,), i32, dense, below(9)
    blocks,  # (5, 5), bool, dense, small
    levels,  # (5, 5), i8, dense, small
    y: InOut,  # (300, 64), f32, dense, small
):
    for rows in grid(tiles(300, 128)):
        acc = zeros((128, 64), f32)
        for cols in tiles(300, 64):
            i, j = rows.index[:, None], cols.index[None, :]
            keep = rows.valid[:, None] & cols.valid[None, :] & ({mask})
            if hidden(keep):
                continue
            i, j = i.only(keep), j.only(keep)
            acc += where(keep, q[rows, :] @ k[cols, :].T + ({term}).to(f32), 0.0).to(bf16) @ k[cols, :]
        y[rows, :] = acc
"""
BOXES = ["square[i, j]", "square[j, i] * 2", "line[1, j]", "square[i + 3, j]"]
TERMS = [
    *BOXES,
    "line[0, i]",
    "square[i, i]",
    "line[1, i - j]",
    "line[0, minimum(abs(i - j), 20)]",
    "line[0, buckets[i - j]]",
    "line[0, i] * line[1, j]",
    "square[i // 16 - j // 16, i % 16 - j % 16 + 15]",
]
MASKS = [
    "blocks[i // 128, j // 64]",
    "blocks[i // 64, j // 64]",
    "blocks[j // 100, i // 70]",
    "levels[i // 128, j // 64] < 0",
    "levels[i // 64, j // 128] == 0",
    "(i - j < 70) & (j - i <= 3)",
]


def case(term="line[1, j]", mask="j <= i"):
    return Case(SOURCE.format(term=term, mask=mask))


@pytest.mark.parametrize("term", TERMS)
def test_a_term_is_right(backend, term):
    case(term).check(backend)


def test_a_box_may_start_before_its_tensor_where_it_is_masked(backend):
    case("square[i, j - 8]", "j >= 8").check(backend)


@pytest.mark.parametrize("mask", MASKS)
def test_a_mask_is_right(backend, mask):
    case(mask=mask).check(backend)


@pytest.mark.parametrize("term", TERMS)
def test_only_a_box_is_copied(term):
    sched = case(term).compile("sm_90a").sched
    assert "gatherer" not in sched
    if term in BOXES or "-" in term:
        assert bool(re.search(r'sched\.ring "(square|line)"', sched)) == (term in BOXES)


@pytest.mark.parametrize(
    ("term", "index", "axis"),
    [("line[1, j + 300]", r"3\d\d", 1), ("line[1, i - j - 1]", -1, 1), ("line[2, i - j]", 2, 0), ("line[2, j]", 2, 0)],
)
def test_an_index_outside_a_table_is_reported(backend, term, index, axis):
    made = case()
    made.source = SOURCE.format(term=term, mask="j <= i")
    with pytest.raises(IndexError, match=f"index {index} is outside axis {axis} of line"):
        made.run(backend)


@pytest.mark.parametrize("size", [32, 64])
def test_a_mask_of_blocks_skips_tiles(backend, size):
    source = """
@kernel
def count(blocks, size: Const):
    steps = zeros(1, i32)
    for rows in grid(tiles(256, 64)):
        for cols in tiles(256, 64):
            if not hidden(blocks[rows.index[:, None] // size, cols.index[None, :] // size]):
                atomic_add(steps, 0, 1)
    return steps
"""
    blocks = torch.eye(256 // size, dtype=torch.bool, device=backend.device)
    assert backend.run(attile.parse(source).count, blocks, size).item() == 4


def distance(s, b, h, i, j):
    return s - abs(i - j) / 64


def window_and_sinks(b, h, i, j):
    return (i - j < 100) | (j < 4)


@pytest.mark.parametrize(
    ("options", "registers"),
    [({}, 0), ({"keep": window_and_sinks}, 0), ({"score": distance}, 4)],
    ids=["plain", "keep", "score"],
)
def test_a_difference_of_indices_costs_the_backward_pass_few_registers(tmp_path, options, registers):
    q, lse = TensorSpec((2, 1024, 8, 128), bf16), TensorSpec((2, 8, 1024), f32)
    rest = lse if "score" in options else None
    compiled = attile.library("attention").backward.compile(q, q, q, q, lse, rest, q, causal=True, **options)
    # With room for the lone threads, what spills is the consumers'.
    ptx = re.sub(r"(setmaxnreg\.dec\S+) \d+", r"\1 128", compiled.launches[1].ptx)
    assert int(re.search(r"(\d+) bytes spill stores", assemble(ptx, tmp_path))[1]) <= 4 * registers
