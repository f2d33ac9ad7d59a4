"""`attile.torch`: against PyTorch's own attention, and against what flash-attn documents."""

import oracle
import pytest
import torch
from attile import torch as drop_ins
from support import assert_accurate, assert_gradients_accurate
from test_attention_interface import differentiated
from torch import bfloat16 as bf16
from torch.nn.attention.bias import causal_lower_right


def random(device, *shapes):
    return [torch.randn(shape).to(device, bf16) for shape in shapes]


def check(function, reference, tensors):
    dout = torch.randn_like(function(*tensors))
    actual = differentiated(function, tensors, dout)
    with dout.device:
        truth, plain = (differentiated(reference, tensors, dout, p) for p in (torch.float64, bf16))
    assert_accurate(actual[0], truth[0], plain[0])
    assert_gradients_accurate(actual[1:], truth[1:], plain[1:])


@pytest.mark.parametrize(
    ("q", "kv", "mask", "options"),
    [
        ((2, 4, 30), (2, 4, 50), None, {"is_causal": True, "scale": 0.3}),
        ((2, 4, 30), (2, 2, 50), (2, 1, 30, 50), {"enable_gqa": True}),
        ((2, 4, 30), (1, 1, 50), (30, 50), {}),
        ((2, 1, 30), (2, 4, 50), None, {}),
        ((30,), (50,), (30, 50), {}),
        ((3, 30), (3, 50), (3, 1, 50), {}),
        ((2, 3, 4, 30), (3, 4, 50), (2, 1, 1, 30, 50), {}),
    ],
)
def test_sdpa(device, q, kv, mask, options):
    tensors = random(device, (*q, 64), (*kv, 64), (*kv, 32))
    options = options | {"attn_mask": mask and torch.rand(mask, device=device) > 0.5}
    both = drop_ins.scaled_dot_product_attention, math_sdpa
    check(*(lambda *tensors, f=f: f(*tensors, **options) for f in both), tensors)


def math_sdpa(*args, **kwargs):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return torch.nn.functional.scaled_dot_product_attention(*args, **kwargs)


def test_sdpa_differentiates_a_float_mask_and_keeps_the_querys_layout(device):
    tensors = [x.transpose(1, 2) for x in random(device, *[(2, 40, 4, 64)] * 3)] + random(device, (4, 40, 40))
    check(drop_ins.scaled_dot_product_attention, math_sdpa, tensors)
    assert drop_ins.scaled_dot_product_attention(*tensors).transpose(1, 2).is_contiguous()


def test_sdpa_takes_a_causal_bias():
    tensors, seen = random("cpu", (1, 2, 5, 8), (1, 2, 9, 8), (1, 2, 9, 8)), torch.ones(5, 9, dtype=torch.bool).tril(4)
    sdpa = drop_ins.scaled_dot_product_attention
    assert torch.equal(sdpa(*tensors, causal_lower_right(5, 9)), sdpa(*tensors, seen))


def test_flash_attn_func(device):
    tensors, slopes = random(device, (2, 90, 4, 64), (2, 70, 2, 64), (2, 70, 2, 64)), torch.rand(4, device=device)
    options = {"causal": True, "softcap": 10.0, "alibi_slopes": slopes}
    check(
        lambda *tensors: drop_ins.flash_attn_func(*tensors, 0.0, 0.2, window_size=(20, -1), **options),
        lambda q, k, v: oracle.attention(q, k, v, scale=0.2, window=(20, None), precision=q.dtype, **options),
        tensors,
    )
    _, lse, _ = drop_ins.flash_attn_func(*tensors, causal=True, return_attn_probs=True)
    assert (lse[..., :20] == torch.inf).all()
    assert lse[..., 20:].isfinite().all()


def test_flash_attn_varlen_func(device):
    starts = [torch.tensor(x, dtype=torch.int32, device=device) for x in ([0, 30, 30, 100], [0, 50, 60, 130])]
    packed = {"layout": "thd", "cu_seqlens_q": starts[0], "cu_seqlens_kv": starts[1], "causal": True}
    check(
        lambda *tensors: drop_ins.flash_attn_varlen_func(*tensors, *starts, 70, 70, causal=True),
        lambda q, k, v: oracle.attention(q, k, v, precision=q.dtype, **packed),
        random(device, (100, 4, 64), (130, 2, 64), (130, 2, 64)),
    )


def test_flash_attn_varlen_func_reads_pages():
    q, k, v = torch.randn(5, 2, 16), *torch.randn(2, 3, 16, 2, 16)
    starts, table = torch.tensor([[0, 2, 5], [0, 20, 27]]), torch.tensor([[2, 0], [1, 1]])
    joined = [torch.cat([x[2], x[0, :4], x[1, :7]]) for x in (k, v)]
    paged = drop_ins.flash_attn_varlen_func(q, k, v, *starts, 3, 20, block_table=table)
    torch.testing.assert_close(paged, drop_ins.flash_attn_varlen_func(q, *joined, *starts, 3, 20))


def rotated(x, positions, cos, sin):
    turn = torch.complex(cos, sin)[positions][:, :, None]
    return torch.view_as_real(torch.view_as_complex(x.float().unflatten(-1, (-1, 2))) * turn).flatten(-2).to(x.dtype)


@pytest.mark.parametrize("where", ["rows", "cache_batch_idx", "block_table"])
def test_flash_attn_with_kvcache(device, where):
    q, k, v, k_cache, v_cache = random(device, (2, 3, 4, 64), *[(2, 3, 2, 64)] * 2, *[(3, 64, 2, 64)] * 2)
    with torch.device(device):
        lengths, left = torch.tensor([[40, 7], [5, 0]], dtype=torch.int32)
        rows = torch.tensor([0, 1] if where == "rows" else [2, 0], dtype=torch.int32)
        angles, positions = torch.randn(64, 32), lengths[:, None] + torch.arange(3)
        keys, values = k_cache[rows], v_cache[rows]
        keys[[[0], [1]], positions], values[[[0], [1]], positions] = (
            rotated(k, positions, angles.cos(), angles.sin()),
            v,
        )
        seen = {"kv_lengths": lengths + 3, "mask": torch.arange(64) >= left[:, None, None, None], "causal": True}
        query = rotated(q, positions, angles.cos(), angles.sin())
        truth, plain = (oracle.attention(query, keys, values, precision=p, **seen) for p in (torch.float64, bf16))
        table = 4 * rows[:, None] + torch.arange(4)

    caches = [x.view(12, 16, 2, 64) if where == "block_table" else x for x in (k_cache, v_cache)]
    options = {"rows": {}, "cache_batch_idx": {where: rows}, "block_table": {where: table}}[where]
    decode = drop_ins.flash_attn_with_kvcache
    if where == "block_table":
        decode = torch.compile(decode, fullgraph=True, backend="aot_eager")
    out = decode(q, *caches, k, v, angles.cos(), angles.sin(), lengths, cache_leftpad=left, causal=True, **options)
    assert_accurate(out, truth, plain)
    torch.testing.assert_close((k_cache[rows], v_cache[rows]), (keys, values))


X = torch.zeros(2, 4, 4, 8)
NESTED = torch.nested.nested_tensor_from_jagged(X[0], torch.tensor([0, 1, 4]))
ROTARY = {"rotary_cos": X[0, 0], "rotary_sin": X[0, 0]}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: drop_ins.scaled_dot_product_attention(X, X[:, :2], X[:, :2]), "needs enable_gqa"),
        (lambda: drop_ins.scaled_dot_product_attention(NESTED, NESTED, NESTED), "nested tensors"),
        (lambda: drop_ins.flash_attn_func(X, X, X, 0.1, return_attn_probs=True), "never stored"),
        (lambda: drop_ins.flash_attn_with_kvcache(X, X, X, X, X), "need cache_seqlens"),
        (lambda: drop_ins.flash_attn_with_kvcache(X, X, X, **ROTARY), "need k"),
        (lambda: drop_ins.flash_attn_with_kvcache(X, X, X, X, X, cache_seqlens=0, **ROTARY), "needs causal"),
    ],
)
def test_what_is_not_honoured_is_an_error(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
