"""The library's kernels as Python functions. Every check and every choice is in the kernels' own host parts."""

import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, TypedDict, Unpack

from attile import _core
from attile.autograd import Named, is_recorded, record
from attile.functions import Function, resolve
from attile.kernels import library

# A NumPy array or a PyTorch tensor.
Tensor = Any


class AttentionOptions(TypedDict, total=False):
    layout: str
    scale: float | None
    causal: bool
    window: tuple[int | None, int | None] | None
    offset: int | Tensor | None
    q_lengths: Tensor | None
    kv_lengths: Tensor | None
    cu_seqlens_q: Tensor | None
    cu_seqlens_kv: Tensor | None
    page_table: Tensor | None
    key_ranges: Tensor | None
    q_segments: Tensor | None
    kv_segments: Tensor | None
    mask: Tensor | None
    keep: Callable[..., Any] | None
    keep_args: Sequence[Any]
    bias: Tensor | None
    bias_at: str
    softcap: float | None
    alibi_slopes: Tensor | None
    sinks: Tensor | None
    score: Callable[..., Any] | None
    score_args: Sequence[Any]
    dropout: float
    seed: int | Tensor | None
    q_scale: float | Tensor | None
    k_scale: float | Tensor | None
    v_scale: float | Tensor | None
    deterministic: bool
    splits: int | None
    tf32: bool
    tile: tuple[int, int] | None
    out_dtype: Any


def _draw_seed(like: Tensor) -> Any:
    torch = sys.modules.get("torch")
    if torch and isinstance(like, torch.Tensor):
        # Drawn on the device, it differs between a graph's replays, and repeats under activation checkpointing.
        return torch.randint(2**63 - 1, (1,), device=like.device)
    import numpy as np

    return np.random.randint(2**63 - 1)


def _upstream(gradient: Tensor | None, result: Tensor) -> Tensor:
    if gradient is None:
        return result.new_zeros(result.shape)
    # The gradient of `result.sum()` has no rows to copy, so a GPU would take its slower route.
    return gradient if gradient.stride(-1) == 1 else gradient.contiguous()


def _attention_forward(arguments: Named) -> tuple[Any, Named]:
    shared = _core.is_prefix(arguments["v"], arguments["k"])
    out, lse, lse_rest = library("attention").forward(**arguments, v_in_k=shared)
    return (out, lse), arguments | {"out": out, "lse": lse, "lse_rest": lse_rest}


def _attention_backward(kept: Named, upstream: tuple[Any, ...], needs: Named) -> Named:
    gradients = library("attention").backward(
        **{name: value for name, value in kept.items() if name not in ("splits", "out_dtype")},
        dout=_upstream(upstream[0], kept["out"]),
        dlse=upstream[1],
        bias_grad=needs.get("bias", False),
        sinks_grad=needs.get("sinks", False),
        score_grads=needs.get("score_args", ()),
    )
    return dict(zip(_ATTENTION_GRADIENTS, gradients, strict=True))


_ATTENTION_GRADIENTS = "q", "k", "v", "bias", "sinks", "score_args"


def attention(q: Tensor, k: Tensor, v: Tensor, *, return_lse: bool = False, **options: Unpack[AttentionOptions]) -> Any:
    """softmax(q kᵀ · scale) v, on [batch, sequence, heads, dim] tensors unless `layout` says otherwise.

    Every option combines with every other; docs/attention.md describes them. With `return_lse` the result is
    `(out, lse)`. PyTorch can differentiate both, by q, k, v, `bias`, `sinks` and the tensors that `score` reads.
    """
    arguments: Named = {"q": q, "k": k, "v": v, **options}
    for name in "score", "keep":
        if isinstance(arguments.get(name), Function | types.FunctionType):
            arguments[name], captured = resolve(arguments[name])
            arguments[f"{name}_args"] = (*arguments.get(f"{name}_args", ()), *captured.values())
    if arguments.get("dropout") and arguments.get("seed") is None:
        arguments["seed"] = _draw_seed(q)
    if is_recorded(*arguments.values()):
        results = record(_attention_forward, _attention_backward, arguments, _ATTENTION_GRADIENTS)
    else:
        results = _attention_forward(arguments)[0]
    return results if return_lse else results[0]


def dropout_mask(
    batch: int, heads: int, queries: int, keys: int, dropout: float, seed: int | Tensor, like: Tensor | None = None
) -> Tensor:
    """The weights that `attention` keeps, as a bool [batch, heads, queries, keys] of the kind and device of `like`."""
    return library("attention").dropout_mask(batch, heads, queries, keys, dropout, seed, like)


def _merge_forward(arguments: Named) -> tuple[Any, Named]:
    out, lse = library("merge").merge(**arguments)
    return (out, lse), arguments | {"out": out, "lse": lse}


def _merge_backward(kept: Named, upstream: tuple[Any, ...], _needs: Named) -> Named:
    outs, lses = library("merge").merge_backward(**kept, dout=_upstream(upstream[0], kept["out"]), dlse=upstream[1])
    return {"outs": outs, "lses": lses}


def merge(outs: Sequence[Tensor], lses: Sequence[Tensor], *, layout: str = "bshd") -> Any:
    """Combines the results of attention over disjoint sets of keys into `(out, lse)`, differentiably."""
    arguments: Named = {"outs": tuple(outs), "lses": tuple(lses), "layout": layout}
    if is_recorded(*arguments.values()):
        return record(_merge_forward, _merge_backward, arguments, ("outs", "lses"))
    return _merge_forward(arguments)[0]


_DATA, _WEIGHTS = ("query", "key", "value"), ("wq", "wk", "wv", "wo")


def _multi_head_forward(arguments: Named) -> tuple[Any, Named]:
    y, *inner = library("multi_head").forward(**arguments)
    return y, arguments | dict(zip(("q", "k", "v", "out", "lse"), inner, strict=True))


def _multi_head_backward(kept: Named, upstream: tuple[Any, ...], needs: Named) -> Named:
    if upstream[0] is None:
        return dict.fromkeys(_DATA + _WEIGHTS)
    weights = {name: kept[name].new_zeros(kept[name].shape) for name in _WEIGHTS if needs[name]}
    buffers = {f"d{name}": buffer for name, buffer in weights.items()}
    data = library("multi_head").backward(**kept, dy=_upstream(upstream[0], upstream[0]), **buffers)
    return dict(zip(_DATA, data, strict=True)) | weights


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    wq: Tensor,
    wk: Tensor,
    wv: Tensor,
    wo: Tensor,
    heads: int,
    **options: Any,
) -> Tensor:
    """Projects [batch, sequence, features] tensors, attends, and projects the result. Weights are [outputs, inputs].

    The options are `scale`, `causal`, `q_lengths`, `kv_lengths` and `key_ranges`, as in `attention`.
    """
    tensors = query, key, value, wq, wk, wv, wo
    arguments = dict(zip(_DATA + _WEIGHTS, tensors, strict=True), heads=heads, **options)
    if is_recorded(*tensors):
        return record(_multi_head_forward, _multi_head_backward, arguments, _DATA + _WEIGHTS)
    return _multi_head_forward(arguments)[0]


def append_to_cache(k_cache: Tensor, v_cache: Tensor, k: Tensor, v: Tensor, lengths: Tensor, **options: Any) -> Any:
    """Writes `k` and `v` into the caches after the `lengths` tokens that are there. See docs/attention.md."""
    return library("cache").append(k_cache, v_cache, k, v, lengths, **options)
