"""What the tuned kernels compile to. It needs NVIDIA's assembler, and no GPU."""

import re

import attile
import pytest
from attile import TensorSpec, language
from attile.language import bf16, f16, f32
from support import ATTENTION, LINEAR, assemble, edited
from test_example_kernels import WINDOW, attention


def specs(dim, value_dim=None, dtype=bf16):
    return [TensorSpec((2, 1024, heads, size), dtype) for heads, size in [(8, dim), (2, dim), (2, value_dim or dim)]]


def assert_tuned(compiled, folder):
    assert compiled.remarks == []
    for instruction in "wgmma.mma_async", "cp.async.bulk.tensor", "setmaxnreg":
        assert instruction in compiled.ptx
    log = assemble(compiled.ptx, folder)
    assert not re.findall(r"C75\d\d.*", log)
    assert " 0 bytes spill stores" in log


@pytest.mark.parametrize("causal", [False, True], ids=["dense", "causal"])
@pytest.mark.parametrize(
    ("dim", "value_dim", "dtype", "tile"),
    [(64, 64, bf16, 128), (128, 128, bf16, 128), (128, 128, f16, 128), (256, 256, bf16, 64), (192, 128, bf16, 96)],
    ids=str,
)
def test_forward_is_tuned(tmp_path, dim, value_dim, dtype, tile, causal):
    assert_tuned(attention.forward.compile(*specs(dim, value_dim, dtype), 0.1, causal, N=tile), tmp_path)


@pytest.mark.parametrize("edit", [("step(scores,", "step(30 * tanh(scores / 30),"), WINDOW], ids=["cap", "window"])
def test_an_edited_kernel_stays_tuned(tmp_path, edit):
    assert_tuned(edited(ATTENTION, *edit).forward.compile(*specs(128), 0.1, True), tmp_path)


def test_linear_is_tuned(tmp_path):
    matrix = TensorSpec((4096, 4096), bf16)
    assert_tuned(attile.load(LINEAR).linear.compile(matrix, matrix), tmp_path)


@pytest.mark.parametrize("dim", [64, 128])
def test_backward_uses_tensor_cores(tmp_path, dim):
    q, k, v = specs(dim)
    compiled = attention.backward.compile(q, k, v, q, TensorSpec((2, 8, 1024), f32), q, 0.1, True)
    assert ["wgmma.mma_async" in launch.ptx for launch in compiled.launches] == [False, True, False]
    for launch in compiled.launches:
        assert not re.findall(r"C75\d\d.*", assemble(launch.ptx, tmp_path))


def test_a_slower_route_is_explained(tmp_path):
    compiled = attention.forward.compile(*specs(36), 0.1)
    assert re.search(r"attention\.tile:\d+:\d+: remark: ", compiled.remarks[0])
    assemble(compiled.ptx, tmp_path)


@pytest.mark.parametrize("arch", ["sm_80", "sm_86", "sm_89", "sm_100", "sm_120"])
def test_every_gpu_since_ampere(tmp_path, arch):
    compiled = attention.forward.compile(*specs(128), 0.1, True, arch=arch)
    assert compiled.remarks == []
    for instruction in "mma.sync", "cp.async.cg", "ldmatrix":
        assert instruction in compiled.ptx
    assert " 0 bytes spill stores" in assemble(compiled.ptx, tmp_path)


def test_wide_products_fit_beside_a_converter(tmp_path):
    matrix = TensorSpec((4096, 4096), f32)
    compiled = attile.load(LINEAR).linear.compile(matrix, matrix)
    assert 'sched.role "converter"' in compiled.sched
    assemble(compiled.ptx, tmp_path)


def test_one_tensor_is_not_added_to_by_both_threads_and_the_copy_engine():
    source = """
@kernel
def add(x, y: InOut):
    for rows in grid(tiles(len(x), 64)):
        atomic_add(y, (rows, span(0, 64)), x[rows, :] @ x[span(0, 64), :])
        {}
"""
    x, y = TensorSpec((256, 64), bf16), TensorSpec((256, 64), f32)
    for more, is_copied in ("pass", True), ("atomic_add(y, (rows.index, 0), ones(64))", False):
        assert ("cp.reduce.async" in attile.parse(source.format(more)).add.compile(x, y).ptx) == is_copied


def test_too_many_tensors_for_one_launch():
    source = """
@kernel
def total(xs: Any, y: InOut):
    for _ in grid(1):
        y[0] = sum(x[0, 0, 0, 0] for x in xs)
"""
    with pytest.raises(attile.Error, match="a GPU's limit is 32764"):
        attile.parse(source).total.compile((TensorSpec((2, 2, 2, 2), f32),) * 460, TensorSpec((1,), f32))


@pytest.mark.parametrize(
    "options",
    [
        {"mask": TensorSpec((1024, 1024), language.bool)},
        {"key_ranges": TensorSpec((1024, 2), language.i32)},
        dict.fromkeys(("q_segments", "kv_segments"), TensorSpec((2, 1024), language.i32)),
    ],
    ids=["mask", "key_ranges", "segments"],
)
def test_a_mask_that_is_loaded_leaves_the_loop_rotated(options):
    sched = attile.library("attention").forward.compile(*specs(128), **options).sched
    assert "sched.meet pass" in sched
    # Groups take turns in other loops too, but only a rotated one carries its weights to the next step.
    assert "sched.dot %arg" in sched


@pytest.mark.parametrize(("dim", "is_copied"), [(128, True), (256, False)])
def test_a_mask_is_copied_if_that_leaves_the_operands_their_slots(dim, is_copied):
    sched = attile.library("attention").forward.compile(*specs(dim), mask=TensorSpec((1024, 1024), language.bool)).sched
    assert ('sched.ring "mask"' in sched) == is_copied
    assert 'sched.ring "v" slots 2' in sched


@pytest.mark.parametrize("dtype", [bf16, language.f8e4m3], ids=str)
def test_decoding_skips_rows_of_padding_and_keeps_its_products_in_flight(tmp_path, dtype):
    def main_launch(heads):
        q, cache = TensorSpec((64, 1, heads, 128), bf16), TensorSpec((64, 1024, 1, 128), dtype)
        return attile.library("attention").forward.compile(q, cache, cache, splits=1).ptx

    assert main_launch(8).count("ex2.approx") < 0.6 * main_launch(9).count("ex2.approx")
    assert not re.findall(r"C75\d\d.*", assemble(main_launch(8), tmp_path))
