"""Families of inputs that have broken other implementations of attention."""

import attile
import numpy as np
import oracle
import pytest
import torch
from attention_cases import Draw, check
from support import Backend
from test_example_kernels import inputs
from torch import bfloat16 as bf16
from torch import float16 as f16
from torch import float32 as f32
from torch.utils.checkpoint import checkpoint


def starts(backend, lengths):
    return backend.tensor([sum(lengths[:b]) for b in range(len(lengths) + 1)], torch.int32)


def packed(backend, q_rooms, kv_rooms):
    q, k, v = (x[0] for x in inputs(backend, bf16, sum(q_rooms), sum(kv_rooms), 64, batch=1))
    return (
        q,
        k,
        v,
        {"layout": "thd", "cu_seqlens_q": starts(backend, q_rooms), "cu_seqlens_kv": starts(backend, kv_rooms)},
    )


# Nothing to see


@pytest.mark.parametrize("q_rooms", [[0, 70, 5], [70, 5, 0], [70, 0, 5], [0, 0, 0]], ids=str)
def test_empty_sequences(backend, q_rooms):
    q, k, v, options = packed(backend, q_rooms, [9, 0, 130])
    check(backend, q, k, v, causal=True, **options)


@pytest.mark.parametrize(("batch", "queries", "keys"), [(0, 70, 70), (2, 0, 70), (2, 70, 0), (2, 300, 100)])
def test_empty_tensors_and_more_queries_than_keys(backend, batch, queries, keys):
    out, dq, *_ = check(backend, *inputs(backend, bf16, queries, keys, 64, batch=batch), causal=True)
    assert not out[:, : queries - keys].any()
    assert not dq[:, : queries - keys].any()


@pytest.mark.parametrize("name", ["mask", "bias"])
def test_hidden_rows_and_hidden_first_tiles(backend, name):
    seen = torch.ones(140, 400, dtype=torch.bool, device=backend.device)
    seen[5], seen[6, :300], seen[7, 100:], seen[128:, :256] = False, False, False, False
    out, *_ = check(
        backend, *inputs(backend, bf16, 140, 400, 64), **{name: seen if name == "mask" else seen.float().log()}
    )
    assert not out[:, 5].any()


# Garbage in unused memory


@pytest.mark.parametrize("layout", ["bshd", "thd"])
@pytest.mark.parametrize("garbage", [torch.nan, torch.inf])
def test_padding_and_gaps_change_nothing(backend, layout, garbage):
    q, k, v = inputs(backend, bf16, 150, 200, 64, batch=3)
    dout = torch.randn_like(q)
    q_lengths, kv_lengths = backend.tensor([150, 0, 77], torch.int32), backend.tensor([130, 60, 1], torch.int32)
    options = {"q_lengths": q_lengths, "kv_lengths": kv_lengths, "layout": layout, "deterministic": True}
    if layout == "thd":
        options |= {"cu_seqlens_q": starts(backend, [150] * 3), "cu_seqlens_kv": starts(backend, [200] * 3)}

    def results():
        views = [x.flatten(0, 1) if layout == "thd" else x for x in (q, k, v, dout)]
        return check(backend, *views[:3], dout=views[3], **options)

    clean = results()
    for x, lengths in (q, q_lengths), (dout, q_lengths), (k, kv_lengths), (v, kv_lengths):
        x[torch.arange(x.shape[1], device=x.device) >= lengths[:, None]] = garbage
    assert all(map(torch.equal, results(), clean))


def test_the_next_packed_sequence_changes_nothing(backend):
    q, k, v, options = packed(backend, [70, 100], [90, 100])
    dout = torch.randn_like(q)
    clean = check(backend, q, k, v, dout=dout, deterministic=True, **options)
    q[70:], dout[70:], k[90:], v[90:] = torch.nan, torch.nan, torch.nan, torch.nan
    with backend.active():
        out = attile.attention(*(x.requires_grad_() for x in (q, k, v)), deterministic=True, **options)
        dirty = out, *torch.autograd.grad(out, (q, k, v), dout)
    for actual, wanted, length in zip(dirty, clean, [70, 70, 90, 90], strict=True):
        assert torch.equal(actual[:length], wanted[:length])


@pytest.mark.parametrize("page", [5, 16, 256])
def test_a_pages_tail_changes_nothing(backend, page):
    q, k, v = inputs(backend, bf16, 2, page, 64, batch=6)
    k[[1, 3]], v[[1, 3]], k[0, 3:], v[0, 3:], k[2, 1:], v[2, 1:] = [torch.nan] * 6
    table, lengths = (
        backend.tensor([[4, 0, 1], [5, 2, 99]], torch.int32),
        backend.tensor([page + 3, page + 1], torch.int32),
    )
    check(backend, q[:2], k, v, page_table=table, kv_lengths=lengths, causal=True)


def test_documents_longer_than_a_warp_of_tiles(backend):
    q, k, v = inputs(backend, bf16, 16, 1500, 64, heads=2, batch=1)
    documents = backend.tensor([[0] * 600 + [1] * 20 + [2] * 880], torch.int32)
    options = {"q_segments": torch.ones_like(documents[:, :16]), "kv_segments": documents, "tile": (64, 16)}
    check(backend, q, k, v, **options)


@pytest.mark.parametrize("size", [2.0**-80, 1.0, 2.0**80])
def test_queries_of_any_size_against_an_8_bit_cache(backend, size):
    q, k, v = inputs(backend, bf16, 2, 200, 64, batch=1)
    q[:, 0] = 0
    check(backend, q * size, *(x.to(torch.float8_e4m3fn) for x in (k, v)), scale=0.125 / size)


# Strides

VIEWS = {
    "transposed": lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
    "sliced": lambda x: torch.cat([x, x], 2)[:, :, 1 : x.shape[2] + 1],
    "expanded": lambda x: x[:1, :, :1].expand_as(x),
    "offset": lambda x: torch.cat([x.new_zeros(1), x.flatten()])[1:].view_as(x),
}


@pytest.mark.parametrize("view", VIEWS)
def test_strides(backend, view):
    q, k, v = map(VIEWS[view], inputs(backend, bf16, 140, 150, 64))
    check(backend, q, k, v, dout=VIEWS[view](torch.randn_like(q)), causal=True)


def test_the_gradient_of_a_sum(backend):
    q, k, v = inputs(backend, bf16, 140, 150, 64)
    check(backend, q, k, v, dout=q.new_ones(()).expand_as(q), causal=True)


def test_numpy_with_negative_strides():
    q, k, v = np.random.default_rng(0).normal(size=(3, 2, 70, 2, 16)).astype(np.float32)[:, ::-1, ::-1, :, ::-1]
    out = attile.attention(q, k, v, causal=True)
    assert np.array_equal(out, attile.attention(*(torch.from_numpy(x.copy()) for x in (q, k, v)), causal=True))


# Size


@pytest.mark.parametrize("backend", [Backend(name).param() for name in ("interpreter", "schedule", "gpu")])
def test_offsets_past_32_bits(backend):
    # On a CPU, pages that are never touched take no memory.
    memory = torch.empty(2**31 + 2**20, dtype=bf16, device=backend.device)
    q, k, v = (memory[n << 16 :].as_strided((2, 70, 2, 64), (2**31, 128, 64, 1)).normal_() for n in range(3))
    check(backend, q, k, v, causal=True)


@pytest.mark.parametrize("backend", [Backend(name).param() for name in ("interpreter", "gpu")])
def test_more_heads_than_a_grid_axis_holds(backend):
    q, k, v = inputs(backend, bf16, 2, 3, 8, heads=33000, kv_heads=33000)
    check(backend, q, k, v, tile=(8, 8))


@pytest.mark.parametrize("queries", [1, 63, 64, 65, 127, 128, 129])
def test_lengths_around_a_tile(backend, queries):
    for keys in 1, 127, 128, 129:
        check(backend, *inputs(backend, bf16, queries, keys, 64, batch=1), causal=True)


@pytest.mark.parametrize(("dim", "value_dim"), [*((d, d) for d in (8, 40, 72, 80, 96, 112, 160)), (576, 512)])
def test_head_sizes(backend, dim, value_dim):
    check(backend, *inputs(backend, bf16, 130, 140, dim, value_dim, heads=2, kv_heads=1, batch=1), causal=True)


@pytest.mark.parametrize("group", [3, 5, 6, 7])
@pytest.mark.parametrize("queries", [1, 70])
def test_groups(backend, group, queries):
    check(backend, *inputs(backend, bf16, queries, 140, 64, heads=2 * group, batch=1), causal=True)


# Extreme scores


@pytest.mark.parametrize("dtype", [bf16, f16, f32], ids=str)
@pytest.mark.parametrize("scores", ["low", "high", "rising", "late spike"])
def test_extreme_scores(backend, dtype, scores):
    q, k, v = inputs(backend, dtype, 70, 333, 64, batch=1)
    at = torch.arange(333, device=backend.device)
    wanted = {"low": at * 0 - 1e4, "high": at * 0 + 1e4, "rising": at * 0.5, "late spike": (at == 2) * 90}[scores]
    size = 200 if scores in ("low", "high") else 8
    q[..., 0], k[..., 0] = size, 4 * wanted[:, None] / size
    check(backend, q, k, v, scale=0.25, causal=True)


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="dout · out carries the rounding of out; see Accuracy")
@pytest.mark.parametrize(("dtype", "in_q", "in_k", "keys"), [(bf16, 8, 5000, slice(None)), (f32, 200, 1.8, 2)], ids=str)
def test_gradients_with_one_huge_feature(dtype, in_q, in_k, keys):
    backend = Backend("interpreter")
    q, k, v = inputs(backend, dtype, 70, 333, 64, batch=1)
    q[..., 0], k[..., 0] = in_q, 0
    k[:, keys, :, 0] = in_k
    check(backend, q, k, v, scale=0.25, causal=True)


@pytest.mark.parametrize("dtype", [bf16, f16, f32], ids=str)
def test_a_bias_that_swallows_a_row(backend, dtype):
    q, k, v = inputs(backend, dtype, 70, 150, 64, batch=1)
    bias = torch.zeros(70, 150, dtype=dtype, device=backend.device)
    bias[:3], bias[:, :20] = torch.finfo(dtype).min, torch.finfo(dtype).min
    check(backend, q, k, v, bias=bias)


# Conventions


@pytest.mark.parametrize(
    ("queries", "options", "seen"),
    [
        (4, {"causal": True}, [(0, 2), (0, 3), (0, 4), (0, 5)]),
        (4, {"causal": True, "offset": 0}, [(0, 0), (0, 1), (0, 2), (0, 3)]),
        (4, {"causal": True, "offset": -2}, [None, None, (0, 0), (0, 1)]),
        (1, {"causal": True}, [(0, 5)]),
        (3, {"window": (0, 0)}, [(3, 3), (4, 4), (5, 5)]),
        (3, {"window": (1, None)}, [(2, 5), (3, 5), (4, 5)]),
        (3, {"window": (None, 1), "offset": 0}, [(0, 1), (0, 2), (0, 3)]),
        (3, {"window": (2**40, 2**31)}, [(0, 5)] * 3),
    ],
    ids=str,
)
def test_which_keys_a_query_sees(backend, queries, options, seen):
    # With q = 0 and v[j] = j + 1, a row's output is the mean of the positions that it sees.
    q, k, v = (torch.zeros(1, length, 1, 64, dtype=f16, device=backend.device) for length in (queries, 6, 6))
    v += torch.arange(1, 7, device=backend.device)[:, None, None]
    with backend.active():
        out = attile.attention(q, k, v, **options)
    assert out[0, :, 0, 0].tolist() == [sum(ends) / 2 + 1 if ends else 0 for ends in seen]


def test_alibi_with_unequal_lengths(backend):
    options = {
        "alibi_slopes": backend.tensor([0.5, 0.25, 0.1, 0.01]),
        "kv_lengths": backend.tensor([200, 90], torch.int32),
    }
    check(backend, *inputs(backend, bf16, 70, 200, 64), causal=True, **options)


@pytest.mark.parametrize("splits", [1, 3, 40])
def test_a_sink_counts_once_among_splits(backend, splits):
    check(backend, *inputs(backend, bf16, 1, 700, 64), sinks=backend.tensor([7.0, 9, -3, 0]), splits=splits)


def test_a_sequence_does_not_depend_on_its_batch(backend):
    for queries, options in (70, {}), (1, {"deterministic": True}):
        q, k, v = inputs(backend, bf16, queries, 1100, 64, batch=3)
        with backend.active():
            assert torch.equal(
                attile.attention(q, k, v, **options)[1:2], attile.attention(q[1:2], k[1:2], v[1:2], **options)
            )


@pytest.mark.parametrize("place", [Backend(name).param() for name in ("interpreter", "simulator", "gpu")])
@pytest.mark.parametrize("scale", [0.125, -0.125, 0.0])
def test_a_row_does_not_depend_on_the_height_of_its_tile(place, scale):
    """The rest of the batch can change that height."""
    q, k, v = inputs(place, bf16, 400, 430, 64, batch=1)
    with place.active():
        first, *others = (
            attile.attention(q, k, v, causal=True, scale=scale, tile=(rows, 128), return_lse=True)
            for rows in (64, 128, 192)
        )
    for other in others:
        assert all(map(torch.equal, first, other))


@pytest.mark.parametrize("queries", [2, 130])
@pytest.mark.parametrize("narrow_queries", [False, True])
def test_e4m3(backend, queries, narrow_queries):
    wide = dict(zip("qkv", inputs(backend, bf16, queries, 300, 128), strict=True))
    narrow = dict(wide)
    for name in "qkv" if narrow_queries else "kv":
        scale = narrow[f"{name}_scale"] = backend.random(wide[name].shape[2]).abs() / 50 + 0.02
        narrow[name] = (wide[name] / scale[:, None]).to(torch.float8_e4m3fn)
        wide[name] = narrow[name].float() * scale[:, None]
    with backend.active():
        out = attile.attention(**narrow, causal=True)
    with torch.device(backend.device):
        truth = oracle.attention(**wide, causal=True)
    attile.testing.assert_close(out, truth, e4m3=True)


# Dropout


def test_dropout_masks_are_fair_and_independent(backend):
    with backend.active():
        mask, other = (attile.dropout_mask(2, 2, 200, 250, 0.25, seed, backend.random(1)) for seed in (1, 2))
    assert np.array_equal(mask.cpu(), attile.dropout_mask(2, 2, 200, 250, 0.25, 1))
    assert abs(mask.float().mean() - 0.75) < 0.005
    for a, b in (mask[0], mask[1]), (mask[:, 0], mask[:, 1]), (mask, other), (mask[..., 1:], mask[..., :-1]):
        assert abs((a & b).float().mean() - 0.75**2) < 0.008


def test_dropout_differs_between_layers_and_survives_checkpointing(backend):
    q, k, v = (x.requires_grad_() for x in inputs(backend, bf16, 70, 70, 64))

    def layer(q):
        return attile.attention(q, k, v, dropout=0.5, deterministic=True)

    gradients = []
    with backend.active():
        assert not torch.equal(layer(q), layer(q))
        for call in layer, lambda q: checkpoint(layer, q, use_reentrant=False):
            torch.manual_seed(1)
            gradients.append(torch.autograd.grad(call(call(q)).square().sum(), (q, k, v)))
    assert all(map(torch.equal, *gradients))


@pytest.mark.gpu
def test_a_graph_replays_with_new_lengths_and_a_new_mask():
    q, k, v = torch.randn(3, 2, 200, 4, 64, dtype=bf16, device="cuda")
    lengths, graph = torch.tensor([200, 200], dtype=torch.int32, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out, dropped = attile.attention(q, k, v, kv_lengths=lengths), attile.attention(q, k, v, dropout=0.5)
    graph.replay()
    first = dropped.clone()
    lengths[1] = 33
    graph.replay()
    assert torch.equal(out, attile.attention(q, k, v, kv_lengths=lengths))
    assert not torch.equal(dropped, first)


@pytest.mark.parametrize("dtype", [bf16, torch.float8_e4m3fn], ids=str)
def test_long_queries_on_few_key_heads(backend, dtype):
    """Query heads then add to dk and dv by themselves, and 8-bit values are widened beforehand."""
    q, k, v = inputs(backend, bf16, 520, 130, 64, heads=3, kv_heads=1)
    if dtype == bf16:
        check(backend, q, k, v, causal=True, offset=0, kv_lengths=backend.tensor([129] * len(q)))
    else:
        narrow = [x.to(dtype) for x in (k, v)]
        with backend.active():
            assert torch.equal(
                attile.attention(q, *narrow), attile.attention(q, *(x.to(bf16) for x in narrow), tile=(128, 128))
            )


def test_a_bias_that_a_rows_keys_share_has_no_gradient(backend):
    q, k, v = inputs(backend, bf16, 150, 100, 64)
    dbias = check(backend, q, k, v * 8, bias=backend.random(150, 1))[-1]
    assert dbias.abs().max() < 1e-2


def test_the_schedulers_records_fit_beside_full_shared_memory():
    where = Backend("schedule")
    check(where, **Draw(where, 122).arguments)


@pytest.mark.parametrize(("dim", "most"), [(64, 320), (128, 640)])
@pytest.mark.parametrize("more", [0, 1])
def test_gradients_on_both_sides_of_having_few_keys(backend, dim, most, more):
    q, k, v = inputs(backend, bf16, 150, most + more, dim, batch=1)
    check(backend, q, k, v, through_lse=True)
    lse = torch.empty(1, q.shape[2], 150, device=q.device)
    compiled = attile.library("attention").backward.compile(q, k, v, q, lse, None, q, arch="sm_90a")
    assert ("cp.reduce" in compiled.ptx) == bool(more)
