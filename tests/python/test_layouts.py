"""Reshapes, slices and sums of a product's result: that they are right, and which of them stay in registers."""

import re
import runpy

import attile
import pytest
from attile.language import bf16, f32
from kernel_cases import Case
from support import ROOT, assemble

SOURCE = """
@kernel
def case(
    a,  # (200, 32), bf16, dense, small
    b,  # (96, 128), bf16, dense, small
    y: InOut,  # (2, {shape}), f32, dense, small
):
    for rows in grid(tiles(200, 128)):
        x = {x}
        y[rows.start // 128, {whole}] = {moved}
"""
SOURCES = {"product": "a[rows, :] @ b[span(0, 32), :]", "load": "b[span(0, 128, 96), :].to(f32)"}
# What is made of `x`, its shape, and whether a product's elements must leave their warps for it.
MOVES = [
    ("x[:, 1::2] * x[:, ::2]", "128, 64", False),
    ("x[:, 64:]", "128, 64", False),
    ("stack([x[:, 1::2], x[:, ::2]], 2).reshape((128, 128))", "128, 128", False),
    ("x.reshape((128, 64, 2))[:, :, 1]", "128, 64", False),
    ("x.reshape((32, 4, 128))", "32, 4, 128", False),
    ("x.reshape((32, 4, 128)).sum(1)", "32, 128", False),
    ("x.reshape((128, 4, 32)).max(2)", "128, 4", False),
    ("x.reshape((8, 16, 8, 16)).min(3).max(1)", "8, 8", False),
    ("x.cumsum(1)", "128, 128", False),
    ("x.reshape((8, 16, 128)).cumsum(1)", "8, 16, 128", False),
    ("x[:, 3::4]", "128, 32", True),
    ("x[1::2]", "64, 128", True),
    ("x.sum(0)", "128", True),
    ("x - x.max(0)[None, :]", "128, 128", True),
    ("x.reshape((4, 32, 128)).sum(1)", "4, 128", True),
    ("x.reshape((4, 2, 16, 128)).permute(1, 0, 2, 3).reshape((128, 128)).sum(0)", "128", True),
    ("x.cumsum(0)", "128, 128", True),
    ("x.reshape((16384,)).cumsum(0)", "16384", True),
    ("x.reshape((8192, 2)).cumsum(0)", "8192, 2", True),
]


def case(x, moved, shape):
    return Case(SOURCE.format(x=x, moved=moved, shape=shape, whole=re.sub(r"\d+", ":", shape)))


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(("moved", "shape"), [move[:2] for move in MOVES])
def test_a_move_is_right(backend, source, moved, shape):
    case(SOURCES[source], moved, shape).check(backend)


@pytest.mark.parametrize(("moved", "shape", "is_exchanged"), MOVES)
def test_a_move_takes_shared_memory_only_if_it_must(tmp_path, moved, shape, is_exchanged):
    compiled = case(SOURCES["product"], moved, shape).compile("sm_90a")
    assert ('sched.ring "exchange"' in compiled.sched) == is_exchanged
    assert " 0 bytes spill stores" in assemble(compiled.ptx, tmp_path)


def example(name, *sizes):
    examples = runpy.run_path(str(ROOT / "examples/other_kernels.py"))
    return getattr(examples["kernels"], name).compile(*examples["arguments"](name, *sizes))


@pytest.mark.parametrize("name", ["token_sparse", "rotary_pairs", "rms_norm", "running_gates"])
def test_rows_are_read_in_whole_words(tmp_path, name):
    compiled = example(name, 1, 128, 32, 128)
    whole = r"cp\.async\.cg.*, 16," if name == "token_sparse" else r"ld\.global(\.nc)?\.v4\.b32"
    assert re.search(whole, compiled.ptx)
    assert not re.search(r"ld\.global(\.nc)?\.b16", compiled.ptx)
    assert " 0 bytes spill stores" in assemble(compiled.ptx, tmp_path)


def test_a_softmax_by_hand_is_rotated():
    assert "sched.dot %arg" in example("by_hand", 1, 128, 2, 128).sched


@pytest.mark.parametrize(
    ("start", "is_ordered"),
    [("i * 64", False), ("(n - i) * 128 + 8", False), ("i * 63", True), ("i // 2 * 64", True), ("i * n", True)],
)
def test_a_store_in_a_loop_waits_only_if_it_may_meet_the_last(start, is_ordered):
    source = f"""
@kernel
def store(x, y: InOut):
    for _ in grid(1):
        n = x.shape[0]
        for i in range(n):
            y[span({start}, 64), :] = x[i] @ x[i]
"""
    x, y = attile.TensorSpec((4, 64, 64), bf16), attile.TensorSpec((999, 64), f32)
    assert ("sched.meet" in attile.parse(source).store.compile(x, y).sched) == is_ordered


@pytest.mark.parametrize(
    ("part", "is_shared"), [("[16:48, 64:]", True), ("[8:40, :64]", False), ("[:32, 32:96]", False)]
)
def test_a_part_of_a_load_is_multiplied_where_it_lies(backend, part, is_shared):
    made = case(f"a[rows, :] @ b[:, :]{part}", "x", "128, 64")
    made.check(backend)
    assert ('sched.ring "b"' in made.compile("sm_90a").sched) == is_shared
