"""The kernels around attention: merging, the cache, and the projections."""

import attile
import oracle
import pytest
import torch
from support import ROOT, assert_accurate, assert_gradients_accurate

attention, merge, cache, multi_head = (
    attile.load(ROOT / f"kernels/{name}.tile") for name in ["attention", "merge", "cache", "multi_head"]
)
e4m3 = torch.float8_e4m3fn


def test_merging_disjoint_keys_is_attention_over_all():
    q, k, v = (torch.randn(2, length, 3, 8, dtype=torch.float64) for length in (40, 30, 30))
    # The first rows see no key at all, and the next ones only the first part's.
    parts = [
        oracle.attention(q, k[:, a:b], v[:, a:b], causal=True, offset=-10 - a, return_lse=True)
        for a, b in [(0, 7), (7, 20), (20, 30)]
    ]
    outs, lses = ([x.float() for x in side] for side in zip(*parts, strict=True))
    out, lse = merge.merge(outs, lses)
    torch.testing.assert_close((out, lse), [x.float() for x in oracle.attention(q, k, v, causal=True, return_lse=True)])

    dout, dlse = torch.randn_like(out), torch.randn_like(lse)
    douts, dlses = merge.merge_backward(outs, lses, out, lse, dout, dlse)
    assert not torch.stack(douts)[:, :, :10].any()
    assert not torch.stack(dlses)[..., :10].any()
    values, logs = torch.stack(outs)[:, :, 10:].requires_grad_(), torch.stack(lses)[..., 10:].requires_grad_()
    merged = (logs.softmax(0).transpose(2, 3)[..., None] * values).sum(0)
    wanted = torch.autograd.grad((merged, logs.logsumexp(0)), (values, logs), (dout[:, 10:], dlse[..., 10:]))
    torch.testing.assert_close((torch.stack(douts)[:, :, 10:], torch.stack(dlses)[..., 10:]), wanted)


def rotated(x, angles, interleaved):
    """`x` is [tokens, heads, dim], and `angles` [tokens, pairs]."""
    pairs, x = angles.shape[1], x.clone()
    first, second = (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2))
    if not interleaved:
        first, second = slice(0, pairs), slice(pairs, 2 * pairs)
    turned = torch.complex(x[..., first], x[..., second]) * torch.exp(1j * angles[:, None])
    x[..., first], x[..., second] = turned.real, turned.imag
    return x


@pytest.mark.parametrize(("interleaved", "pairs"), [(False, 8), (True, 8), (False, 3), (True, 3)])
@pytest.mark.parametrize("form", ["dense", "packed and paged"])
def test_appending_to_a_cache(form, interleaved, pairs):
    before, new = [5, 0, 20], [19, 0, 1]
    q, k, v = torch.randn(3, 19, 4, 16), torch.randn(3, 19, 2, 16), torch.randn(3, 19, 2, 6)
    keys, values, angles = torch.randn(3, 25, 2, 16), torch.randn(3, 25, 2, 6), torch.randn(25, pairs)
    wanted = keys.clone(), values.clone(), torch.zeros_like(q)
    for b, (start, count) in enumerate(zip(before, new, strict=True)):
        positions = slice(start, start + count)
        wanted[0][b, positions] = rotated(k[b, :count], angles[positions], interleaved)
        wanted[1][b, positions] = v[b, :count]
        wanted[2][b, :count] = rotated(q[b, :count], angles[positions], interleaved)

    options = {"lengths": torch.tensor(before), "cos": angles.cos(), "sin": angles.sin(), "interleaved": interleaved}
    if form == "dense":
        q = cache.append(keys, values, k, v, q=q, new_lengths=torch.tensor(new), **options)
        torch.testing.assert_close((keys, values, q), wanted)
        return

    def pack(x):
        return torch.cat([x[b, :count] for b, count in enumerate(new)])

    table = torch.randperm(15).view(3, 5)
    pools = [x.view(15, 5, 2, -1)[table.flatten().argsort()] for x in (keys, values)]
    options |= {"layout": "thd", "cu_seqlens": torch.tensor([0, 19, 19, 20]), "page_table": table}
    q = cache.append(*pools, pack(k), pack(v), q=pack(q), **options)
    torch.testing.assert_close((*(pool[table].flatten(1, 2) for pool in pools), q), (*wanted[:2], pack(wanted[2])))


def test_a_full_cache_is_refused():
    keys, new = torch.zeros(2, 4, 1, 8), torch.ones(2, 2, 1, 8)
    with pytest.raises(ValueError, match="sequence 1 has 3 tokens and gets 2, but the cache holds 4"):
        cache.append(keys, keys.clone(), new, new, torch.tensor([0, 3]))
    assert not keys[1].any()


@pytest.mark.parametrize("queries", [1, 100])
@pytest.mark.parametrize("q_dtype", [torch.bfloat16, e4m3], ids=str)
def test_a_cache_of_e4m3(q_dtype, queries):
    q, k, v = torch.randn(2, queries, 4, 32), torch.randn(2, 300, 2, 32), torch.randn(2, 300, 2, 32)
    keys, values = torch.zeros_like(k, dtype=e4m3), torch.zeros_like(v, dtype=e4m3)
    scales = {"k_scale": torch.tensor([0.02, 0.05]), "v_scale": 0.03}
    cache.append(keys, values, k, v, torch.tensor([0, 0]), **scales)
    true_k, true_v = keys.double() * scales["k_scale"][:, None], values.double() * 0.03
    torch.testing.assert_close((true_k.float(), true_v.float()), (k, v), rtol=2**-4, atol=1e-4)

    q = q.to(q_dtype)
    factor = torch.rand(4) + 0.5 if q_dtype == e4m3 else None
    out = attention.forward(q, keys, values, causal=True, q_scale=factor, **scales)[0]
    truth = oracle.attention(q.double() * (1 if factor is None else factor[:, None]), true_k, true_v, causal=True)
    assert out.dtype == torch.bfloat16
    assert (out - truth).norm() < 0.05 * truth.norm()


def test_values_that_are_part_of_the_keys():
    q, k = torch.randn(2, 1, 128, 576).bfloat16(), torch.randn(2, 100, 1, 576).bfloat16()
    out = attention.forward(q, k, torch.full_like(k[..., :512], torch.nan), v_in_k=True)[0]
    assert_accurate(out, *(oracle.attention(q, k, k[..., :512], precision=p) for p in (torch.float64, q.dtype)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_multi_head_attention(dtype):
    heads, lengths = 3, {"q_lengths": torch.tensor([37, 5]), "kv_lengths": torch.tensor([20, 50])}
    inputs = [torch.randn(shape).to(dtype) for shape in [(2, 37, 20), (2, 50, 70), (2, 50, 9)]]
    weights = [(torch.randn(shape) / shape[1] ** 0.5).to(dtype) for shape in [(24, 20), (24, 70), (210, 9), (11, 210)]]
    dy = torch.randn(2, 37, 11).to(dtype)

    def reference(precision):
        leaves = [x.to(precision).clone().requires_grad_() for x in inputs + weights]
        q, k, v = ((x @ w.T).unflatten(2, (heads, -1)) for x, w in zip(leaves[:3], leaves[3:6], strict=True))
        y = oracle.attention(q, k, v, causal=True, precision=precision, **lengths).flatten(2) @ leaves[6].T
        return y, torch.autograd.grad(y, leaves, dy.to(precision))

    truth, plain = reference(torch.float64), reference(dtype)
    inputs[0][1, 5:] = inputs[1][0, 20:] = inputs[2][0, 20:] = dy[1, 5:] = torch.nan
    y, *saved = multi_head.forward(*inputs, *weights, heads, causal=True, **lengths)
    assert_accurate(y, truth[0], plain[0])
    sums = [torch.ones(w.shape) for w in weights]
    gradients = multi_head.backward(*inputs, *weights, heads, *saved, dy, *sums, causal=True, **lengths)
    assert_gradients_accurate([*gradients, *((total - 1).to(dtype) for total in sums)], truth[1], plain[1])
