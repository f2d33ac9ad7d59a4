"""The Python package: what it takes, what it returns and what it raises."""

import copy
import inspect
import math
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import attile
import attile.language as al
import ml_dtypes
import numpy as np
import pytest
import torch
from attile import TensorSpec
from attile.functions import resolve
from attile.language import Const, InOut, empty, exp, grid, tiles
from support import ATTENTION, Backend, assert_gradients_accurate
from test_example_kernels import attention, expected_gradients, inputs


@attile.kernel
def apply(x, f: Const, dtype: Const = None):
    """Maps `f` over a vector."""
    out = empty(x.shape, x.dtype if dtype is None else dtype)
    for part in grid(tiles(x.shape[0], 32)):
        out[part] = f(x[part])
    return out


@attile.kernel
def add_to(total: InOut, x, factor: float = 1.0):
    for part in grid(tiles(x.shape[0], 32)):
        total[part] = total[part] + x[part] * factor
    return total, x.shape[0], factor / 2, None


def double(x):
    return x + x


@pytest.mark.parametrize(
    "dtype", [np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, np.int8, np.int64]
)
def test_numpy_in_gives_numpy_out(dtype):
    x = np.arange(40).astype(dtype)[::-2]
    y = apply(x, lambda x: x)
    assert (type(y), y.dtype) == (np.ndarray, dtype)
    assert (y == x).all()


def test_results_of_every_kind():
    total = np.ones(3, np.float32)
    same, *rest = add_to(total, torch.arange(3.0), factor=np.float32(2))
    assert same is total
    assert total.tolist() == [1, 3, 5]
    assert rest == [3, 1.0, None]


@pytest.mark.parametrize("dtype", [al.f16, torch.float16, np.float16, np.dtype("float16")], ids=repr)
def test_any_library_may_name_a_type(dtype):
    assert apply(torch.ones(2), double, dtype).dtype == torch.float16


def test_functions_as_arguments():
    x = np.float32([1, 4])
    first, second = (lambda x: x + 1), (lambda x: al.sqrt(x) * math.log2(8))
    assert apply(x, first).tolist() == [2, 5]
    assert apply(x, second).tolist() == [3, 6]
    assert apply(x, al.sqrt).tolist() == [1, 2]
    assert apply(x, attile.function(double)).tolist() == [2, 8]
    assert apply(x, attile.parse("def negate(x):\n    return -x").negate).tolist() == [-1, -4]


OFFSET = 1


def test_a_changed_capture_recompiles(monkeypatch):
    factor = 2

    @attile.kernel
    def scaled(x, size: Const = factor):
        out = empty(x.shape, x.dtype)
        for part in grid(tiles(x.shape[0], size)):
            out[part] = double(x[part]) * factor + OFFSET
        return out

    x = np.float32([1])
    assert scaled(x) == 5
    monkeypatch.setitem(globals(), "OFFSET", 10)
    assert scaled(x) == 14
    monkeypatch.setitem(globals(), "double", lambda x: x * 3)
    assert scaled(x) == 16


def test_equal_closures_compile_once():
    def make(factor):
        return resolve(lambda x: x * factor)[0]

    assert make(2) is make(2)
    assert len({make(1), make(1.0), make(True), make(0.0), make(-0.0)}) == 5


def test_a_kernel_reads_the_tensors_that_it_captures():
    weights = np.float32([2, 3])

    @attile.kernel
    def weighted(x):
        out = empty(x.shape, x.dtype)
        for part in grid(tiles(x.shape[0], 8)):
            out[part] = x[part] * weights[part]
        return out

    assert weighted(weights).tolist() == [4, 9]
    assert list(inspect.signature(weighted).parameters) == ["x"]


def test_an_edited_import_is_read_again(tmp_path):
    (tmp_path / "main.tile").write_text("from helper import f\n\ndef g(x):\n    return f(x)\n")
    for factor in 2, 3:
        (tmp_path / "helper.tile").write_text(f"def f(x):\n    return x * {factor}\n")
        assert apply(np.float32([1]), attile.load(tmp_path / "main.tile").g) == factor


def test_shapes_need_no_data():
    q, k = TensorSpec((2, 10**9, 8, 64), al.bf16), torch.empty(2, 7, 2, 64, dtype=torch.bfloat16, device="meta")
    out, lse = attention.forward.shapes(q, k, k, scale=1)
    assert (out.shape, out.dtype, lse.shape, lse.dtype) == (q.shape, al.bf16, (2, 8, 10**9), al.f32)
    assert attention.backward.workspace_bytes(q, k, k, out, lse, out, 1) == 4 * 16 * 10**9 * (1 + 64)
    with pytest.raises(ValueError, match="no data"):
        attention.forward(q, k, k, scale=1)


def test_compile_gives_every_form():
    compiled = apply.compile(TensorSpec((100,), np.float32), exp, arch="sm_90a")
    assert "tile.grid" in compiled.tile
    assert "sched." in compiled.sched
    assert "ptx_kernel" in compiled.llvm
    assert ".target sm_90a" in compiled.ptx
    with pytest.raises(ValueError, match="cannot compile for 'sm_1'"):
        apply.compile(np.float32([1]), exp, arch="sm_1")


def test_a_kernel_describes_itself():
    assert (apply.__name__, apply.__doc__) == ("apply", "Maps `f` over a vector.")
    assert inspect.signature(attention.forward).parameters["M"].default == 128
    assert copy.deepcopy([attention.forward]) == [attention.forward]
    assert dir(attention) == ["backward", "forward"]
    with pytest.raises(AttributeError, match="forward"):
        attention.froward  # noqa: B018


@pytest.mark.parametrize("name", al.__all__)
def test_the_compiler_knows_each_stub(name):
    assert attile.parse(f"from attile.language import {name}\n@kernel\ndef k():\n    return 1").k() == 1


Q = np.zeros((1, 5, 4, 16), np.float32)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"k": Q[..., :8]}, ValueError, r"k is \(1, 5, 4, 8\)"),
        ({"k": Q[:, :, :3], "v": Q[:, :, :3]}, ValueError, "4 query heads do not divide among 3"),
        ({"k": Q.astype(np.float16)}, attile.Error, "f16"),
        ({"q": Q[0]}, attile.Error, "3"),
        ({"q": Q.astype(np.float64)}, TypeError, "'q' has elements of type float64"),
        ({"q": Q.astype(">f4")}, TypeError, "'q' has elements of type >f4"),
        ({"q": {}}, TypeError, "'q' is of type dict"),
        ({"q": 3}, TypeError, "q"),
        ({"q": np.broadcast_to(Q[:, :1], (1, 2**31, 4, 16))}, ValueError, "'q' has an axis of 2147483648"),
        ({"scale": "large"}, TypeError, "scale"),
        ({"scale": ...}, TypeError, "needs a value for 'scale'"),
        ({"casual": True}, TypeError, "has no parameter 'casual'; it takes q, k, v, scale, causal"),
        ({"M": 2**70}, ValueError, "'M' does not fit in 64 bits"),
        ({"M": 0}, attile.Error, "0"),
    ],
)
def test_a_wrong_argument_is_shown_with_its_line(changes, error, message):
    arguments = {"q": Q, "k": Q, "v": Q, "scale": 1.0} | changes
    with pytest.raises(error, match=f"error: .*{message}") as caught:
        attention.forward(**{name: value for name, value in arguments.items() if value is not ...})
    assert isinstance(caught.value, attile.Error)
    place, text, caret = str(caught.value).splitlines()[:3]
    line, column = map(int, re.match(rf"{re.escape(str(ATTENTION))}:(\d+):(\d+): ", place).groups())
    assert text == ATTENTION.read_text().splitlines()[line - 1]
    assert caret == " " * (column - 1) + "^"


def test_an_error_shows_the_calls_that_led_to_it():
    with pytest.raises(attile.SourceError) as caught:
        apply(np.float32([1]), lambda x: x.no_such_thing)
    lines = str(caught.value).splitlines()
    assert lines[0].startswith(f"{__file__}:{caught.traceback[0].lineno + 1}:")
    assert "lambda x: x.no_such_thing" in lines[1]
    assert lines[3].endswith("note: called from here")
    assert lines[4].strip() == "out[part] = f(x[part])"


def test_what_cannot_be_compiled_in():
    def recursive(x):
        return recursive(x)

    with pytest.raises(TypeError, match="captured name 'np' is of type module"):
        apply(Q[0, 0, 0], lambda x: np.exp(x))
    with pytest.raises(attile.SourceError, match="recursive calls itself"):
        apply(Q[0, 0, 0], recursive)
    with pytest.raises(attile.SourceError, match="cannot find the source"):
        apply(Q[0, 0, 0], eval("lambda x: x"))
    with pytest.raises(OSError, match="No such file"):
        attile.load("missing.tile")
    with pytest.raises(attile.Error, match="only a kernel can call it"):
        exp(1.0)


def test_inout_must_be_writable_and_tells_autograd():
    with pytest.raises(ValueError, match="'total' is InOut, but the tensor is read-only"):
        add_to(np.broadcast_to(np.float32(0), 3), np.ones(3, np.float32))
    leaf, saved = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (leaf * saved).sum()
    with pytest.raises(ValueError, match="also passed as another argument"):
        add_to(saved, saved)
    add_to(saved, torch.ones(3))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_threads_share_a_kernel():
    def work(n):
        return apply(np.full(1000, n, [np.float32, np.float16, np.int32][n % 3]), lambda x: x * 3).astype(int).sum()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(60))) == [3000 * n for n in range(60)]


def test_importing_loads_no_framework_and_shows_no_llvm():
    code = """import attile, ctypes, sys
assert not {"numpy", "torch"} & sys.modules.keys()
library = ctypes.CDLL(attile._core.__file__)
assert hasattr(library, "_ZN6attile11synchronizeEv") and not hasattr(library, "_ZN4llvm4errsEv")"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


differentiable = attile.differentiable(attention.forward, attention.backward, wrt=("q", "k", "v"))


@pytest.mark.parametrize("backend", [Backend(name).param() for name in ("interpreter", "gpu")])
def test_differentiable(backend):
    q, k, v = (x.requires_grad_() for x in inputs(backend, torch.bfloat16, 200, 301, 64))
    out, lse = differentiable(q, k, v, 0.125, causal=True)
    with pytest.raises(ValueError, match="cannot differentiate 'lse'"):
        lse.sum().backward(retain_graph=True)
    out.sum().backward()
    assert_gradients_accurate([q.grad, k.grad, v.grad], *expected_gradients(q, k, v, torch.ones_like(out), causal=True))


def test_backward_keeps_its_own_tile_sizes_and_no_other_default():
    pair = attile.parse("""
@kernel
def forward(x, POWER: Const = 1, M: Const = 8):
    y = zeros(x.shape, f32)
    return y

@kernel
def backward(dy, POWER: Const = 1, M: Const = 4):
    dx = empty(dy.shape, f32)
    for part in grid(tiles(dy.shape[0], M)):
        dx[part] = dy[part] * (100 * POWER + M)
    return dx
""")
    x = torch.ones(1, requires_grad=True)
    attile.differentiable(pair.forward, pair.backward, "x")(x, POWER=3, M=16).backward()
    assert x.grad == 304


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2], ids=str)
def test_the_host_rounds_what_it_fills_a_tensor_with(dtype):
    fill = attile.parse("@kernel\ndef fill(x: float, dtype: Const):\n    return full(1, x, dtype)").fill
    limits = ml_dtypes.finfo(dtype)
    edges = [float(x) for x in (0, 1, limits.smallest_subnormal, limits.smallest_normal, limits.max, np.inf, np.nan)]
    factors = [-1, 0.5, 0.75, 1.5, 2, *(1 + float(limits.eps) * step for step in (-0.25, 0.25, 0.5, 1.5))]
    with np.errstate(over="ignore"):
        for x in np.float32(np.outer(edges, factors)).flat:
            assert repr(fill(float(x), dtype)[0]) == repr(dtype(x))
