"""examples/attention.tile and kernels/linear.tile against the oracle, on every back end."""

import attile
import oracle
import pytest
import torch
from support import ATTENTION, LINEAR, assert_accurate, assert_gradients_accurate, edited
from torch import bfloat16 as bf16
from torch import float16 as f16
from torch import float32 as f32

attention = attile.load(ATTENTION)
linear = attile.load(LINEAR).linear


def inputs(backend, dtype, queries, keys, dim, value_dim=None, heads=4, kv_heads=2, batch=2):
    shapes = (queries, heads, dim), (keys, kv_heads, dim), (keys, kv_heads, value_dim or dim)
    return [backend.random(batch, *shape, dtype=dtype) for shape in shapes]


def expected(q, k, v, **options):
    """The truth, and plain attention: each an output and an lse."""
    with q.device:
        return [oracle.attention(q, k, v, return_lse=True, precision=p, **options) for p in (torch.float64, q.dtype)]


def check_forward(results, q, k, v, **options):
    for one in zip(results, *expected(q, k, v, **options), strict=True):
        assert_accurate(*one)


@pytest.mark.parametrize("causal", [False, True], ids=["dense", "causal"])
@pytest.mark.parametrize("dtype", [bf16, f16], ids=["bf16", "f16"])
@pytest.mark.parametrize(("dim", "value_dim", "tile"), [(64, 64, 128), (128, 128, 128), (256, 256, 64), (192, 128, 96)])
def test_forward(backend, dim, value_dim, tile, dtype, causal):
    # One specialisation serves every length.
    for queries, keys in (300, 421), (129, 127), (1, 1):
        q, k, v = inputs(backend, dtype, queries, keys, dim, value_dim)
        results = backend.run(attention.forward, q, k, v, dim**-0.5, causal, N=tile)
        check_forward(results, q, k, v, causal=causal)


@pytest.mark.parametrize(("dim", "value_dim"), [(256, 256), (192, 128)])
def test_forward_with_default_tiles_too_big_for_the_pipeline(backend, dim, value_dim):
    q, k, v = inputs(backend, bf16, 200, 300, dim, value_dim, batch=1)
    check_forward(backend.run(attention.forward, q, k, v, 0.07, True), q, k, v, scale=0.07, causal=True)


@pytest.mark.parametrize("causal", [False, True], ids=["dense", "causal"])
@pytest.mark.parametrize(("dim", "value_dim"), [(64, 64), (128, 128), (256, 256), (192, 128)])
def test_forward_in_f32(dim, value_dim, causal):
    q, k, v = (torch.randn(2, *shape) for shape in [(300, 6, dim), (421, 2, dim), (421, 2, value_dim)])
    check_forward(attention.forward(q, k, v, dim**-0.5, causal), q, k, v, causal=causal)


@pytest.mark.parametrize(("dim", "rows", "cols"), [(40, 64, 48), (72, 192, 80), (96, 50, 30)])
def test_forward_with_odd_sizes(backend, dim, rows, cols):
    q, k, v = inputs(backend, bf16, 210, 170, dim, heads=3, kv_heads=1, batch=1)
    results = backend.run(attention.forward, q, k, v, -0.1, True, M=rows, N=cols)
    check_forward(results, q, k, v, scale=-0.1, causal=True)


def test_forward_on_views(backend):
    fused = backend.random(2, 3, 4, 200, 64, dtype=bf16)
    q, k, v = fused.transpose(2, 3).unbind(1)
    check_forward(backend.run(attention.forward, q, k, v, 0.125), q, k, v)
    shared = k[:1].expand(2, -1, -1, -1)
    check_forward(backend.run(attention.forward, q, shared, v, 0.125), q, shared, v)
    shifted = backend.random(2, 200, 4, 65, dtype=bf16)[..., 1:]
    check_forward(backend.run(attention.forward, shifted, shifted, v, 0.125), shifted, shifted, v)


@pytest.mark.parametrize(("batch", "queries", "keys"), [(0, 5, 5), (2, 0, 5), (2, 5, 0)])
def test_forward_with_nothing_to_see(backend, batch, queries, keys):
    out, lse = backend.run(attention.forward, *inputs(backend, bf16, queries, keys, 64, batch=batch), 0.125)
    assert out.shape == (batch, queries, 4, 64)
    assert (out == 0).all()
    assert (lse == -torch.inf).all()


@pytest.mark.parametrize("dtype", [bf16, f16], ids=["bf16", "f16"])
@pytest.mark.parametrize("scores", ["low", "high", "rising", "spike"])
def test_forward_with_extreme_scores(backend, dtype, scores):
    q, k, v = inputs(backend, dtype, 130, 700, 64, batch=1)
    position = torch.arange(700, device=backend.device)
    bias = {
        "low": position * 0 - 1e4,
        "high": position * 0 + 1e4,
        "rising": position * 0.5,
        "spike": (position == 3) * 90,
    }
    q[..., 0], k[..., 0] = 4, bias[scores][:, None]
    check_forward(backend.run(attention.forward, q, k, v, 0.25), q, k, v, scale=0.25)


@pytest.mark.parametrize("causal", [False, True], ids=["dense", "causal"])
@pytest.mark.parametrize(("dim", "dtype"), [(64, bf16), (64, f16), (128, bf16), (128, f16)], ids=str)
def test_backward(backend, dim, dtype, causal):
    for queries, keys in (200, 301), (140, 70):
        q, k, v = inputs(backend, dtype, queries, keys, dim)
        dout = backend.random(*q.shape, dtype=dtype)
        out, lse = backend.run(attention.forward, q, k, v, dim**-0.5, causal)
        gradients = backend.run(attention.backward, q, k, v, out, lse, dout, dim**-0.5, causal)
        assert_gradients_accurate(gradients, *expected_gradients(q, k, v, dout, causal=causal))


def expected_gradients(q, k, v, dout, **options):
    both = []
    for precision in torch.float64, q.dtype:
        leaves = [x.detach().to(precision).requires_grad_() for x in (q, k, v)]
        with q.device:
            out = oracle.attention(*leaves, precision=precision, **options)
        both.append(torch.autograd.grad(out, leaves, dout.to(precision)))
    return both


@pytest.mark.parametrize("dim", [64, 128])
def test_backward_in_f32(dim):
    q, k, v, dout = (torch.randn(2, *shape, dim) for shape in [(200, 4), (301, 2), (301, 2), (200, 4)])
    gradients = attention.backward(q, k, v, *attention.forward(q, k, v, 0.1, True), dout, 0.1, True)
    assert_gradients_accurate(gradients, *expected_gradients(q, k, v, dout, scale=0.1, causal=True))


@pytest.mark.parametrize("biased", [False, True], ids=["plain", "biased"])
@pytest.mark.parametrize("dtype", [bf16, f16, f32], ids=["bf16", "f16", "f32"])
def test_linear(backend, dtype, biased):
    for tokens, features, outputs in (300, 200, 520), (5, 67, 3):
        x, weight = backend.random(tokens, features, dtype=dtype), backend.random(outputs, features, dtype=dtype)
        operands = [x, weight, *[backend.random(outputs, dtype=dtype)] * biased]
        truth = torch.nn.functional.linear(*(operand.double() for operand in operands))
        assert_accurate(backend.run(linear, *operands), truth, torch.nn.functional.linear(*operands))


def test_a_cap_needs_only_an_edit(backend):
    capped = edited(ATTENTION, "step(scores,", "step(30 * tanh(scores / 30),").forward
    q, k, v = inputs(backend, bf16, 300, 421, 128)
    check_forward(backend.run(capped, q, k, v, 2.0, True), q, k, v, scale=2.0, causal=True, softcap=30)


WINDOW = (
    "    if causal:\n",
    "    keep = keep & (cols.index[None, :] >= rows.index[:, None] + offset - 100)\n    if causal:\n",
)


def test_a_window_needs_only_an_edit(backend):
    q, k, v = inputs(backend, bf16, 600, 700, 128, batch=1)
    results = backend.run(edited(ATTENTION, *WINDOW).forward, q, k, v, 0.1, True)
    check_forward(results, q, k, v, scale=0.1, causal=True, window=(100, None))


def test_a_window_skips_its_dead_tiles(backend):
    # A tile that was computed and masked would turn these into NaN, as zero times NaN.
    q, k, v = inputs(backend, bf16, 128, 1024, 128, batch=1)
    poisoned = v.clone()
    poisoned[:, :768] = torch.nan
    results = backend.run(edited(ATTENTION, *WINDOW).forward, q, k, poisoned, 0.1, True)
    check_forward(results, q, k, v, scale=0.1, causal=True, window=(100, None))


SEQUENCE = attile.parse("""
from attile.language import *

@kernel
def attend(q, k, v, out: InOut, bounds):
    for h, n in grid(q.shape[1], 2):
        start, stop = bounds[0], bounds[1]
        keys, values = k[start:stop], v[start:stop]
        rows = span(n * 128, 128, stop - start)
        query = q[start:stop][rows, h, :]
        softmax, acc = Softmax(128, v.dtype), zeros((128, 64), f32)
        for cols in tiles(stop - start, 64):
            keep = rows.valid[:, None] & cols.valid[None, :]
            weights, acc = softmax.step(query @ keys[cols, h, :].T * 0.125, acc, keep)
            acc += weights.to(v.dtype) @ values[cols, h, :]
        out[start:stop][rows, h, :] = softmax.normalize(acc)
""")


@pytest.mark.parametrize(("start", "stop"), [(37, 237), (0, 1), (250, 300), (9, 9)])
def test_a_view_touches_nothing_outside_itself(backend, start, stop):
    q, k, v = (backend.random(300, 2, 64, dtype=bf16) for _ in range(3))
    for x in q, k, v:
        x[:start], x[stop:] = torch.nan, torch.nan
    out = torch.full_like(q, 7)
    backend.run(SEQUENCE.attend, q, k, v, out, backend.tensor([start, stop], torch.int32))
    truth, plain = expected(*(x[None, start:stop] for x in (q, k, v)))
    assert_accurate(out[None, start:stop], truth[0], plain[0])
    assert (out[:start] == 7).all()
    assert (out[stop:] == 7).all()
