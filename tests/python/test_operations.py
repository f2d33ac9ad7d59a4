"""Every operation of the language on every back end, against PyTorch. Tiles have odd sizes on purpose."""

import functools

import attile
import pytest
import torch
from support import assemble
from torch import bfloat16 as bf16
from torch import float16 as f16
from torch import float32 as f32
from torch import int32 as i32
from torch import int64 as i64

# The language's names, for Python to evaluate the same expressions with.
TORCH = vars(torch) | {
    "f32": f32,
    "f16": f16,
    "bf16": bf16,
    "f8e4m3": torch.float8_e4m3fn,
    "f8e5m2": torch.float8_e5m2,
    "i8": torch.int8,
    "i32": i32,
    "i64": i64,
    "zeros": lambda shape, dtype: torch.zeros(shape, dtype=dtype),
    "full": lambda shape, value, dtype: torch.full(shape, value, dtype=dtype),
}


@functools.cache
def build(parameters, body):
    lines = "".join(f"    {line}\n" for line in body.strip("\n").splitlines())
    return attile.parse(f"from attile.language import *\n@kernel\ndef tested({parameters}):\n{lines}").tested


def evaluate(expression, **tensors):
    """`expression` is one text for both languages, or else the kernel's and PyTorch's."""
    text = expression if isinstance(expression, str) else expression[1]
    return eval(text, TORCH | {name: tensor.cpu() for name, tensor in tensors.items()})


def spell(expression):
    return expression if isinstance(expression, str) else expression[0]


def check_elementwise(backend, expressions, a, b, result, **tolerance):
    stores = "".join(f"    out[{i}, rows, cols] = {spell(e)}\n" for i, e in enumerate(expressions))
    kernel = build(
        "x, y, out: InOut",
        "for rows, cols in grid(tiles(x.shape[0], 24), tiles(x.shape[1], 40)):\n"
        f"    a, b = x[rows, cols], y[rows, cols]\n{stores}",
    )
    out = torch.zeros(len(expressions), *a.shape, dtype=result, device=backend.device)
    backend.run(kernel, a.to(backend.device), b.to(backend.device), out)
    for actual, expression in zip(out.cpu(), expressions, strict=True):
        wanted = evaluate(expression, a=a, b=b).to(result)
        label = functools.partial("{}: {}".format, spell(expression))
        torch.testing.assert_close(actual, wanted, equal_nan=True, msg=label, **tolerance)


EXACT = {"rtol": 0, "atol": 0}


def floats(dtype=f32, special=False):
    x = torch.randn(50, 93) * 3
    if special:
        x.view(-1)[torch.randperm(x.numel())[:1000]] = torch.tensor([torch.nan, torch.inf, -torch.inf, 0, 1] * 200)
    return x.to(dtype)


@pytest.mark.parametrize("dtype", [f32, f16, bf16], ids=str)
def test_float_arithmetic_rounds_as_pytorch_does(backend, dtype):
    expressions = ["a + b", "a - b", "a * b", "-a", "abs(a)", "minimum(a, b)", "maximum(a, b)", "a * 2", "1 - a"]
    expressions += ["where(a > b, a, b)", "where(isnan(a), 0.0, a)", "where(a < 0, -inf, b)"]
    check_elementwise(backend, expressions, floats(dtype, True), floats(dtype, True), dtype, **EXACT)


@pytest.mark.parametrize("dtype", [f32, bf16], ids=str)
def test_float_functions(backend, dtype):
    expressions = [
        f"{name}(a)" for name in ["exp", "exp2", "log", "log2", "sigmoid", "sqrt", "rsqrt", "erf", "sin", "cos"]
    ]
    expressions += ["a / b", "a ** 2"]
    tolerance = {"rtol": max(1e-5, torch.finfo(dtype).eps), "atol": 2e-6}
    check_elementwise(backend, expressions, floats(dtype, True), floats(dtype), dtype, **tolerance)


def test_tanh(backend):
    # A GPU's own instruction is good to 11 bits.
    check_elementwise(backend, ["tanh(a)"], floats(special=True), floats(), f32, rtol=2**-10, atol=1e-6)


def test_floats_divide_as_in_python(backend):
    a, b = (floats() * 4).round() / 4, torch.tensor([-2, 0.5, 4]).repeat(50, 31)
    check_elementwise(backend, ["a // b", "a % b"], a, b, f32, **EXACT)


@pytest.mark.parametrize("dtype", [f32, bf16, i32, i64], ids=str)
def test_comparisons(backend, dtype):
    a, b = (floats(special=dtype.is_floating_point).round().to(dtype) for _ in range(2))
    expressions = ["a < b", "a <= b", "a > b", "a >= b", "a == b", "a != b", "a > 0.5"]
    expressions += ["isnan(a)", "isinf(a)"] * dtype.is_floating_point
    check_elementwise(backend, expressions, a, b, torch.bool)


@pytest.mark.parametrize("dtype", [torch.int8, i32, i64], ids=str)
def test_integers_wrap_and_floor(backend, dtype):
    a = torch.randint(torch.iinfo(dtype).min + 1, torch.iinfo(dtype).max, (50, 93), dtype=dtype)
    b = torch.randint(-60, 60, (50, 93), dtype=dtype) * 2 + 1
    expressions = [
        "a + a",
        "a - b",
        "a * b",
        "a // b",
        "a % b",
        "a // 4",
        "a % 8",
        "-a",
        "~a",
        "abs(a)",
        "a & b",
        "a | b",
    ]
    expressions += ["a ^ b", "a << 3", "a >> 2", "a >> (b & 7)", "minimum(a, b)", "maximum(a, b)"]
    check_elementwise(backend, expressions, a, b, dtype, **EXACT)


def test_bools(backend):
    expressions = ["a & b", "a | b", "a ^ b", "~a", "a == b", "where(a, b, ~b)"]
    check_elementwise(backend, expressions, floats() > 0, floats() > 0, torch.bool)


def test_conversions(backend):
    expressions = [f"a.to({name}).to(f32)" for name in ["f16", "bf16", "f8e4m3", "f8e5m2", "i8", "i32", "i64", "bool"]]
    expressions += ["b.to(f32)", "b.to(bf16).to(f32)", "b.to(i8).to(f32)", "(a > 0).to(f16).to(f32)", "a + b"]
    expressions += ["a.to(f16) + a.to(bf16)", "b / 4"]
    check_elementwise(backend, expressions, floats(), torch.randint(-1000, 1000, (50, 93), dtype=i32), f32, **EXACT)


LAYOUTS = {
    "dense": lambda x: x[:37, :80].contiguous(),
    "sliced": lambda x: x[3:40, 16:80],
    "unaligned": lambda x: x[3:40, 1:78],
    "transposed": lambda x: x.T,
    "stepped": lambda x: x[::2, ::3],
}
COPY = "for rows, cols in grid(tiles(x.shape[0], 16), tiles(x.shape[1], 48)):\n    out[rows, cols] = x[rows, cols]"


@pytest.mark.parametrize(
    ("layout", "dtype"),
    [(layout, bf16) for layout in LAYOUTS]
    + [(layout, t) for layout in ["sliced", "unaligned"] for t in [torch.bool, torch.float8_e4m3fn, f32, i64]],
    ids=str,
)
def test_loads_and_stores_keep_to_their_views(backend, layout, dtype):
    source, target = (backend.random(48, 96).relu().mul(9).to(dtype) for _ in range(2))
    wanted = target.float()
    LAYOUTS[layout](wanted).copy_(LAYOUTS[layout](source.float()))
    view = LAYOUTS[layout](target)
    backend.run(build("x, out: InOut", COPY), LAYOUTS[layout](source), view)
    assert torch.equal(view.float(), LAYOUTS[layout](source.float()))
    assert torch.equal(target.float(), wanted)


def test_an_expanded_tensor(backend):
    for x in backend.random(1, 64).expand(20, 64), backend.random(20, 1).expand(20, 64):
        out = torch.zeros(20, 64, device=backend.device)
        backend.run(build("x, out: InOut", COPY), x, out)
        assert torch.equal(out, x)


# Each tile is a whole `a` of the shape given, so these are about moving and combining elements.
WHOLE_TILES = {
    "vector": (
        (77,),
        ["a[3:40]", "a[::2]", ("a[::-1]", "a.flip(0)"), "a[5]", "a[:, None] - a[None, :]", "a.reshape(7, 11)"],
    ),
    "making": ((12,), ["a + arange(12)", "a + zeros((3, 12), f32)", "a * full((5, 1), 2.5, f32)", "arange(3, 9)"]),
    "slices": ((20, 36), ["a[2:17, 1::3]", "a[:, :18] * a[:, 18:]", "a[3]", "a[:, 7]", "a[-1, -2]"]),
    "transposes": (
        (20, 36),
        ["a.T", "a.T[:20] + a[:, :20]", "a.reshape(36, 20)", "a.reshape(720)", "a.reshape(4, 5, 36)"],
    ),
    "joins": (
        (20, 36),
        ["concat((a, -a[:7]), 0)", "concat((a[:, 18:], a), 1)", "stack((a, -a), 0)", "stack((a, -a), 2)"],
    ),
    "broadcasts": ((20, 36), ["a - a[0][None, :]", "a * a[:, 0][:, None]", "a[:, None, :] + a[:3][None, :, :]"]),
    "sums": (
        (20, 36),
        ["a.sum(0)", "a.sum(1)", "a.sum()", "a - a.sum(1)[:, None]", "a.to(i32).sum(1)", "(a > 0).sum(0)"],
    ),
    "extremes": (
        (70, 130),
        [("a.max(0)", "a.amax(0)"), ("a.max(1)", "a.amax(1)"), ("a.min(-1)", "a.amin(1)"), "a.min()"],
    ),
    "any": ((20, 36), ["(a > 9).any()", "(a > 99).any()", "(a > -99).all()", "(a > 0).all()", "(a > 6).any(1)"]),
    "cumsums": ((20, 36), ["a.cumsum(0)", "a.cumsum(1)", "a[0].to(i32).cumsum(0)"]),
    "cubes": ((3, 10, 14), ["a * 2", "a.sum(0)", "a.sum(1)", ("a.max(2)", "a.amax(2)"), "a[1]", "a.reshape(30, 14)"]),
    "big": ((128, 128), ["a.T", "a.sum(0)", "a.sum(1)", ("a - a.max(1)[:, None]", "a - a.amax(1)[:, None]")]),
}


def whole_tile_call(name, device):
    shape, expressions = WHOLE_TILES[name]
    x = (torch.randn(3, *shape) * 3).round()
    wanted = [torch.stack([evaluate(expression, a=a).float() for a in x]) for expression in expressions]
    stores = "".join(f"    out{n}[i] = {spell(expression)}\n" for n, expression in enumerate(expressions))
    outputs = ", ".join(f"out{n}: InOut" for n in range(len(expressions)))
    kernel = build(f"x, {outputs}", f"for i in grid(x.shape[0]):\n    a = x[i]\n{stores}")
    return kernel, [x.to(device), *(torch.full_like(one, 99, device=device) for one in wanted)], wanted


@pytest.mark.parametrize("name", WHOLE_TILES)
def test_whole_tiles(backend, name):
    kernel, arguments, wanted = whole_tile_call(name, backend.device)
    backend.run(kernel, *arguments)
    for actual, one, expression in zip(arguments[1:], wanted, WHOLE_TILES[name][1], strict=True):
        assert torch.equal(actual.cpu(), one), spell(expression)


@pytest.mark.parametrize("name", WHOLE_TILES)
def test_whole_tiles_assemble(tmp_path, name):
    kernel, arguments, _ = whole_tile_call(name, "cpu")
    assert "Compiling entry function" in assemble(kernel.compile(*arguments).ptx, tmp_path)


@pytest.mark.parametrize(
    ("product", "m", "n", "k", "dtype"),
    [
        ("a @ b", 64, 64, 64, bf16),
        ("a @ b", 128, 80, 48, f16),
        ("a @ b", 5, 7, 3, bf16),
        ("a @ b", 100, 264, 72, bf16),
        ("a @ b", 256, 32, 128, f16),
        ("a @ b", 33, 40, 50, f32),
        ("a @ b", 64, 64, 64, f32),
        ("a @ b", 64, 32, 64, torch.float8_e4m3fn),
        ("a @ b", 20, 24, 40, torch.float8_e5m2),
        ("dot(a, b, tf32=True)", 64, 48, 32, f32),
        ("(b.T @ a.T).T", 64, 128, 32, bf16),
        ("(a + a - a) @ (b + b - b)", 128, 64, 64, bf16),
        ("a[:, :32] @ b[:32] + a[:, 32:] @ b[32:]", 64, 64, 96, f16),
    ],
    ids=str,
)
def test_products(backend, product, m, n, k, dtype):
    # Small integers are exact in every type, so any order of summation gives the same bits.
    x, y = (torch.randint(-4, 5, (3, *shape)).to(dtype).to(backend.device) for shape in [(m, k), (k, n)])
    kernel = build(
        "x, y",
        "out = empty((x.shape[0], x.shape[1], y.shape[2]), f32)\n"
        f"for i in grid(x.shape[0]):\n    a, b = x[i], y[i]\n    out[i] = {product}\nreturn out",
    )
    assert torch.equal(backend.run(kernel, x, y).double(), x.double() @ y.double())


def test_an_f32_product_keeps_f32_accuracy(backend):
    x, y = backend.random(1, 64, 96), backend.random(1, 96, 64)
    kernel = build("x, y", "out = empty((1, 64, 64), f32)\nfor i in grid(1):\n    out[i] = x[i] @ y[i]\nreturn out")
    truth = x.double() @ y.double()
    assert (backend.run(kernel, x, y) - truth).abs().max() < 16 * torch.finfo(f32).eps * truth.abs().max()
