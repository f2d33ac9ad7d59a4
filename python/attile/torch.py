"""Drop-ins for PyTorch's and flash-attn's attention, with their signatures and conventions.

Importing this also registers attile's operators, which loading an exported program needs.
"""

import math
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn.attention.bias import CausalBias, CausalVariant

import attile._torch_ops  # noqa: F401
from attile._frameworks import Named
from attile.errors import ArgumentTypeError, ArgumentValueError
from attile.operations import append_to_cache, attention

__all__ = ["flash_attn_func", "flash_attn_varlen_func", "flash_attn_with_kvcache", "scaled_dot_product_attention"]


def _as_four_axes(x: Tensor, batch: tuple[int, ...]) -> Tensor:
    """`x` as [batch, heads, rows, columns]. Its leading axes broadcast to `batch`."""
    x = x[(None,) * (3 - x.dim())] if x.dim() < 3 else x
    return x.expand(*batch, *x.shape[-3:]).reshape(math.prod(batch), *x.shape[-3:])


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """As `torch.nn.functional.scaled_dot_product_attention`, on [..., heads, length, dim] tensors."""
    if query.is_nested or key.is_nested or value.is_nested:
        raise ArgumentTypeError(
            "nested tensors are not supported; give flash_attn_varlen_func their values and offsets"
        )
    options: Named = {"scale": scale, "dropout": dropout_p}
    if is_causal:
        options |= {"causal": True, "offset": 0}
    if isinstance(attn_mask, CausalBias):
        if is_causal:
            raise ArgumentValueError("a CausalBias and is_causal do not go together")
        lower = attn_mask.variant == CausalVariant.LOWER_RIGHT
        options |= {"causal": True, "offset": attn_mask.seq_len_kv - attn_mask.seq_len_q if lower else 0}
        attn_mask = None

    rank = max(query.dim(), key.dim(), value.dim())
    batch = None
    if not (query.dim() == key.dim() == value.dim() == 4 and query.shape[0] == key.shape[0] == value.shape[0]):
        if min(query.dim(), key.dim(), value.dim()) < 2:
            raise ArgumentValueError("query, key and value need at least two axes, (length, dim)")
        batch = torch.broadcast_shapes(query.shape[:-3], key.shape[:-3], value.shape[:-3])
        query, key, value = (_as_four_axes(x, batch) for x in (query, key, value))
        if attn_mask is not None and attn_mask.dim() > 3:
            attn_mask = _as_four_axes(attn_mask, batch)
    heads, key_heads, value_heads = query.shape[1], key.shape[1], value.shape[1]
    if not (heads == key_heads == value_heads or enable_gqa):
        most = max(heads, key_heads, value_heads)
        if any(count not in (1, most) for count in (heads, key_heads, value_heads)):
            raise ArgumentValueError(f"query has {heads} heads and key {key_heads}, which needs enable_gqa=True")
        query = query.expand(-1, most, -1, -1)
        key, value = (x.expand(-1, max(key_heads, value_heads), -1, -1) for x in (key, value))
    if attn_mask is not None:
        options["mask" if attn_mask.dtype == torch.bool else "bias"] = attn_mask

    if query.stride(1) < query.stride(2):
        # Like the original's, the output lies in memory as the query does, so joining its heads copies nothing.
        out = attention(query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2), **options).transpose(1, 2)
    else:
        out = attention(query, key, value, layout="bhsd", **options)
    if batch is not None:
        out = out.reshape((*batch, *out.shape[1:])[-rank:])
    return cast(Tensor, out)


def _flash_options(
    scale: float | None, causal: bool, window_size: tuple[int, int], softcap: float, alibi_slopes: Tensor | None
) -> Named:
    options: Named = {"scale": scale, "causal": bool(causal), "alibi_slopes": alibi_slopes}
    left, right = window_size
    if left >= 0 or right >= 0:
        options["window"] = left if left >= 0 else None, right if right >= 0 else None
    if softcap > 0:
        options["softcap"] = softcap
    return options


def _flash_lse(lse: Tensor) -> Tensor:
    """flash-attn gives +inf to a row that sees nothing."""
    return lse.masked_fill(lse == -math.inf, math.inf)


def _flash_attention(q: Tensor, k: Tensor, v: Tensor, dropout: float, probabilities: bool, options: Named) -> Any:
    if probabilities and dropout:
        raise ArgumentValueError("return_attn_probs with dropout asks for the weights, which are never stored")
    out, lse = attention(q, k, v, dropout=dropout, return_lse=True, **options)
    return (out, _flash_lse(lse), out.new_empty(0)) if probabilities else out


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """As flash-attn 2's, on [batch, length, heads, dim] tensors."""
    options = _flash_options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _flash_attention(q, k, v, dropout_p, return_attn_probs, options | {"deterministic": deterministic})


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """As flash-attn 2's, on [tokens, heads, dim] tensors. Sequences may be of any length, whatever the maxima say."""
    options = _flash_options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    options |= {"layout": "thd", "cu_seqlens_q": cu_seqlens_q, "deterministic": deterministic}
    if block_table is None:
        options["cu_seqlens_kv"] = cu_seqlens_k
    else:
        options |= {"page_table": block_table, "kv_lengths": cu_seqlens_k.diff()}
    return _flash_attention(q, k, v, dropout_p, return_attn_probs, options)


@torch.no_grad()
def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """As flash-attn 2's: writes `k` and `v` into the caches, and attends to those. It has no gradients."""
    options = _flash_options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    if cache_batch_idx is not None:
        if block_table is not None:
            raise ArgumentValueError("cache_batch_idx and block_table do not go together")
        # Each row of the cache is one page.
        block_table = cache_batch_idx[:, None]
    elif block_table is None and len(k_cache) > len(q):
        k_cache, v_cache = k_cache[: len(q)], v_cache[: len(q)]
    if cache_seqlens is None:
        if k is not None:
            raise ArgumentValueError("k and v need cache_seqlens, which says where they go")
        if block_table is not None:
            cache_seqlens = block_table.shape[1] * k_cache.shape[1]
    lengths: Any = cache_seqlens
    if lengths is not None and not isinstance(lengths, Tensor):
        lengths = q.new_full(q.shape[:1], lengths, dtype=torch.int32)

    rotary = rotary_cos is not None or rotary_sin is not None
    if k is not None:
        if rotary and q.shape[1] > 1 and not (causal or "window" in options):
            raise ArgumentValueError("rotary_cos with several queries needs causal or a window_size")
        embedding = {"q": q, "cos": rotary_cos, "sin": rotary_sin, "interleaved": rotary_interleaved} if rotary else {}
        rotated = append_to_cache(k_cache, v_cache, k, v, lengths, page_table=block_table, **embedding)
        q, lengths = rotated if rotary else q, lengths + k.shape[1]
    elif v is not None or rotary:
        raise ArgumentValueError("v, rotary_cos and rotary_sin need k")

    if cache_leftpad is not None:
        options["key_ranges"] = torch.stack([cache_leftpad, torch.full_like(cache_leftpad, 2**31 - 1)], 1)[:, None]
    options |= {"kv_lengths": lengths, "page_table": block_table, "splits": num_splits or None}
    out, lse = attention(q, k_cache, v_cache, return_lse=True, **options)
    return (out, _flash_lse(lse)) if return_softmax_lse else out
