"""The errors of `attile.attention`, users' functions, and the operations beside it."""

import attile
import oracle
import pytest
import torch
from attention_cases import check
from attile.language import tanh, where
from support import assert_accurate, assert_gradients_accurate
from test_example_kernels import inputs
from torch import bfloat16 as bf16


def zeros(*shape, dtype=torch.float32):
    return torch.zeros(shape, dtype=dtype)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"q": zeros(3, 5, 4, 16)}, ValueError, "q has a batch of 3, k of 2"),
        ({"v": zeros(2, 7, 1, 16)}, ValueError, "k has 2 heads, v has 1"),
        ({"v": zeros(2, 8, 2, 16)}, ValueError, "k has a length of 7, v of 8"),
        ({"q": zeros(2, 5, 4, 8)}, ValueError, "q has a head size of 8, k of 16"),
        ({"q": zeros(2, 5, 3, 16)}, ValueError, "q's 3 heads do not divide among k's 2"),
        ({"q": zeros(5, 4, 16)}, ValueError, r"q has shape \(5, 4, 16\)"),
        ({"v": zeros(2, 7, 2, 16, dtype=bf16)}, TypeError, "f32, f32 and bf16"),
        ({"v": zeros(2, 7, 2, 16, dtype=torch.float64)}, TypeError, "'v' has elements of type torch.float64"),
        ({"v": None}, TypeError, "v must be a tensor"),
        ({"mask": zeros(5, 6, dtype=torch.bool)}, ValueError, r"mask has shape \(5, 6\).*\(2, 4, 5, 7\)"),
        ({"bias": zeros(3, 5, 7)}, ValueError, r"bias has shape \(3, 5, 7\).*\(2, 4, 5, 7\)"),
        ({"mask": zeros(5, 7)}, TypeError, "mask must hold bools, not f32"),
        ({"bias": zeros(5, 7, dtype=torch.bool)}, TypeError, "bias must hold floats, not bool"),
        ({"dropout": 1.0}, ValueError, "dropout is 1"),
        ({"dropout": -0.5}, ValueError, "dropout is -0.5"),
        ({"softcap": 0}, ValueError, "softcap is 0"),
        ({"softcap": -2.0}, ValueError, "softcap is -2"),
        ({"layout": "bsdh"}, ValueError, "layout is 'bsdh'"),
        ({"casual": True}, TypeError, "no parameter 'casual'"),
        ({"alibi_slopes": zeros(4).requires_grad_()}, ValueError, "'alibi_slopes' requires a gradient"),
    ],
)
def test_errors_name_the_argument_and_its_values(changes, error, message):
    arguments = {"q": zeros(2, 5, 4, 16), "k": zeros(2, 7, 2, 16), "v": zeros(2, 7, 2, 16)} | changes
    with pytest.raises(error, match=message) as caught:
        attile.attention(**arguments)
    assert isinstance(caught.value, attile.Error)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kv_lengths": [70, 71]}, r"kv_lengths\[1\] is 71"),
        ({"q_lengths": [-1, 70]}, r"q_lengths\[0\] is -1"),
        ({"cu_seqlens_q": [0, 80, 60, 140], "cu_seqlens_kv": [0, 5, 6, 7]}, "fall|80:60"),
        ({"cu_seqlens_q": [0, 5, 6, 7], "cu_seqlens_kv": [0, 5, 6, 141]}, "6:141"),
        ({"page_table": [[0], [2]], "kv_lengths": [5, 5]}, "2"),
    ],
    ids=["long", "negative", "falling", "past the end", "page"],
)
def test_bad_values_in_memory(backend, options, message):
    tensors = inputs(backend, bf16, 70, 70, 64)
    options = {name: backend.tensor(value, torch.int32) for name, value in options.items()}
    if "cu_seqlens_q" in options:
        tensors, options["layout"] = [x.flatten(0, 1) for x in tensors], "thd"
    with pytest.raises(attile.Error, match=f"error: .*({message}).*\n.+\n *\\^"), backend.active():
        attile.attention(*tensors, **options)


@pytest.mark.parametrize("place", [0, 37, 69])
def test_a_bad_page_anywhere_in_a_long_table(backend, place):
    q, k, v = inputs(backend, bf16, 1, 16, 64, batch=1)
    table = backend.tensor([[7 * (n == place) for n in range(70)]], torch.int32)
    lengths = backend.tensor([70 * 16], torch.int32)
    with pytest.raises(attile.Error, match="index 7 is outside axis 0"), backend.active():
        attile.attention(q, k, v, page_table=table, kv_lengths=lengths, tile=(64, 16), splits=1)


def test_a_score_captures_tensors_and_gets_their_gradients(backend):
    q, k, v = inputs(backend, bf16, 70, 90, 64)
    table, documents = backend.random(4, 160).requires_grad_(), backend.tensor([0] * 40 + [1] * 50, torch.int32)

    def score(s, b, h, i, j):
        return where(j > 3, 5 * tanh(s / 5), s) + table[h, i - j + 90]

    def keep(b, h, i, j):
        return documents[i] == documents[j]

    with backend.active():
        out = attile.attention(q, k, v, score=score, keep=keep)
        actual = out, *torch.autograd.grad(out.sum(), table)
    expected = []
    for precision in torch.float64, bf16:
        with q.device:
            options = {"score": lambda s, b, h, i, j: torch.where(j > 3, 5 * (s / 5).tanh(), s) + table[h, i - j + 90]}
            out = oracle.attention(q, k, v, keep=keep, precision=precision, **options)
        expected.append((out, *torch.autograd.grad(out.sum(), table)))
    assert_accurate(actual[0], expected[0][0], expected[1][0])
    assert_accurate(actual[1], expected[0][1], expected[1][1], factor=3, dtype=bf16)


def test_what_a_score_reads_at_a_hidden_pair_never_faults(backend):
    # Above the diagonal this index is negative, which the oracle wraps and a kernel may not.
    options = {"score": lambda s, b, h, i, j, table: s + table[i - j], "score_args": (backend.random(150),)}
    check(backend, *inputs(backend, bf16, 150, 150, 64), causal=True, **options)


def test_an_error_in_a_score_shows_the_users_line():
    with pytest.raises(attile.SourceError, match=r"test_attention_interface\.py:\d+:\d+: error: .*\n.*s @ nothing"):
        attile.attention(*[zeros(1, 5, 1, 8)] * 3, score=lambda s, b, h, i, j: s @ nothing)  # noqa: F821


def test_autograd_notices_an_overwritten_mask():
    q, mask = zeros(1, 5, 1, 8).requires_grad_(), zeros(5, 5, dtype=torch.bool)
    out = attile.attention(q, q, q, mask=mask)
    mask.fill_(True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_memory_does_not_grow_as_queries_times_keys():
    def workspaces(tokens):
        x, lse = attile.TensorSpec((1, tokens, 8, 128), bf16), attile.TensorSpec((1, 8, tokens), torch.float32)
        kernels, options = attile.library("attention"), {"causal": True, "dropout": 0.1, "seed": 1, "softcap": 30}
        forward = kernels.forward.workspace_bytes(x, x, x, **options)
        return forward, kernels.backward.workspace_bytes(x, x, x, x, lse, None, x, **options)

    assert workspaces(131072) == (0, 4 * workspaces(32768)[1])


def differentiated(function, tensors, dout, precision=None):
    leaves = [x.detach().to(precision or x.dtype).requires_grad_() for x in tensors]
    out = function(*leaves)
    return out, *torch.autograd.grad(out, leaves, dout.to(out.dtype))


def check_both_passes(backend, function, reference, tensors, dout):
    with backend.active():
        actual = differentiated(function, tensors, dout)
    with dout.device:
        truth, plain = (differentiated(reference, tensors, dout, p) for p in (torch.float64, dout.dtype))
    assert_accurate(actual[0], truth[0], plain[0])
    assert_gradients_accurate(actual[1:], truth[1:], plain[1:])


def test_merged_parts_are_the_whole(backend):
    def in_parts(q, k, v):
        # The first rows see nothing of the last part.
        options = {"causal": True, "return_lse": True}
        parts = [
            attile.attention(q, k[:, a:b], v[:, a:b], offset=130 - a, **options)
            for a, b in [(0, 90), (90, 150), (150, 200)]
        ]
        return attile.merge(*zip(*parts, strict=True))[0]

    def whole(q, k, v):
        return oracle.attention(q, k, v, causal=True, precision=q.dtype)

    q, k, v = inputs(backend, bf16, 70, 200, 64)
    check_both_passes(backend, in_parts, whole, (q, k, v), torch.randn_like(q))


@pytest.mark.parametrize("dtype", [torch.float32, bf16], ids=str)
def test_multi_head_attention(backend, dtype):
    data = [backend.random(2, tokens, features, dtype=dtype) for tokens, features in [(70, 48), (90, 40), (90, 24)]]
    weights = [backend.random(*shape, dtype=dtype) / 8 for shape in [(96, 48), (96, 40), (48, 24), (56, 48)]]
    options = {"causal": True, "kv_lengths": backend.tensor([90, 75], torch.int32)}

    def reference(query, key, value, wq, wk, wv, wo):
        heads = [(x @ w.T).unflatten(2, (3, -1)) for x, w in [(query, wq), (key, wk), (value, wv)]]
        return oracle.attention(*heads, precision=query.dtype, **options).flatten(2) @ wo.T

    def function(*tensors):
        return attile.multi_head_attention(*tensors, 3, **options)

    check_both_passes(backend, function, reference, data + weights, backend.random(2, 70, 56, dtype=dtype))


def test_decoding_from_a_cache(backend):
    q, k, v = inputs(backend, bf16, 40, 40, 64)
    k_cache, v_cache = torch.full((2, 2, 64, 2, 64), torch.nan, dtype=bf16, device=backend.device)
    lengths = backend.tensor([0, 0], torch.int32)
    for new in slice(0, 38), slice(38, 39), slice(39, 40):
        with backend.active():
            attile.append_to_cache(k_cache, v_cache, k[:, new], v[:, new], lengths)
        lengths.fill_(new.stop)
        assert torch.equal(k_cache[:, : new.stop], k[:, : new.stop])
        assert torch.equal(v_cache[:, : new.stop], v[:, : new.stop])
        check(backend, q[:, new], k_cache, v_cache, kv_lengths=lengths, causal=True, gradients=False)


@pytest.mark.parametrize(("layout", "count"), [("bshd", 3), ("bhsd", 2)])
def test_a_fused_tensor_is_its_slices(layout, count):
    axis = layout.index("h")
    tensors = [torch.randn(2, 9, 9, 8)] * (3 - count) + [torch.randn(count, 2, 9, 9, 8).movedim(0, axis)]
    dout = torch.randn(2, 9, 9, 8)
    actual = differentiated(lambda *x: attile.attention(*x, layout=layout), tensors, dout)
    sliced = differentiated(lambda *x: attile.attention(*x[:-1], *x[-1].unbind(axis), layout=layout), tensors, dout)
    torch.testing.assert_close(actual, sliced)


@pytest.mark.parametrize("queries", [1, 70])
def test_ids_make_a_share_of_the_batch_and_heads_match_the_whole(backend, queries):
    def attend(q, k, v, **ids):
        functions = {"score": lambda s, b, h, i, j: s * (b + h) / 4, "keep": lambda b, h, i, j: j != b + 2 * h}
        return attile.attention(q, k, v, dropout=0.5, seed=3, **functions, **ids)

    def share(x):
        return x[1:, :, x.shape[2] // 2 :]

    tensors, ids = inputs(backend, bf16, queries, 70, 64), {"batch_ids": [1], "head_ids": [2, 3]}
    ids = {name: backend.tensor(value, torch.int32) for name, value in ids.items()}
    with backend.active():
        whole = differentiated(attend, tensors, tensors[0])
        part = differentiated(lambda *x: attend(*x, **ids), [*map(share, tensors)], share(tensors[0]))
    torch.testing.assert_close(part, [*map(share, whole)])
