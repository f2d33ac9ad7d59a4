"""The library's kernels as Python functions. Every check and every choice is in the kernels' own host parts."""

import functools
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, TypedDict, Unpack

from attile import _core
from attile._frameworks import Named, autocast, is_compiling, is_tensor, is_torch, leaves
from attile.autograd import Operation, apply, operation_of
from attile.errors import ArgumentValueError
from attile.functions import Function, Reference, identify
from attile.kernels import library

# An array of NumPy, PyTorch or JAX.
Tensor = Any


FORWARD_ONLY = "splits", "out_dtype"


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
    batch_ids: Tensor | None
    head_ids: Tensor | None
    q_scale: float | Tensor | None
    k_scale: float | Tensor | None
    v_scale: float | Tensor | None
    deterministic: bool
    splits: int | None
    tf32: bool
    tile: tuple[int, int] | None
    out_dtype: Any


def draw_seed(like: Tensor) -> Any:
    if is_torch(like):
        # Drawn on the device, it differs between a graph's replays, and repeats under activation checkpointing.
        return sys.modules["torch"].randint(2**63 - 1, (1,), device=like.device)
    import numpy as np

    if is_tensor(like) and not isinstance(like, np.ndarray):
        raise ArgumentValueError("dropout needs a seed, since JAX has no global generator; pass a key as `seed`")
    return np.random.randint(2**63 - 1)


class _Attention(Operation, kind="attention"):
    wrt = "q", "k", "v", "bias", "sinks", "score_args"
    accepted, required, inner = ("out", "lse"), ("out",), ("lse_rest",)

    def __init__(self) -> None:
        super().__init__("attention.forward")

    def forward(self, arguments: Named, memory: tuple[Any, ...] = ()) -> tuple[Any, list[str]]:
        if _core.is_prefix(arguments["v"], arguments["k"]):
            arguments["v_in_k"] = True
        return super().forward(arguments, memory)

    def keep(self, known: Named) -> Named:
        return {"lse_rest": None} | {name: x for name, x in known.items() if name not in FORWARD_ONLY}

    def backward(self, kept: Named, upstream: Named, needs: Named) -> Named:
        gradients = library("attention").backward(
            **kept,
            dout=upstream["out"],
            dlse=upstream.get("lse"),
            bias_grad=needs.get("bias", False),
            sinks_grad=needs.get("sinks", False),
            score_grads=needs.get("score_args", ()),
        )
        return dict(zip(self.wrt, gradients, strict=True))


@functools.cache
def _recorder() -> Any:
    from attile._torch_autograd import AttileAttention

    return AttileAttention.apply


def _record(tensors: tuple[Tensor, ...], options: Named, results: Any) -> Any:
    return _recorder()((options, results), *tensors)


def attention(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    *,
    return_lse: bool = False,
    **options: Unpack[AttentionOptions],
) -> Any:
    """softmax(q kᵀ · scale) v, on [batch, sequence, heads, dim] tensors unless `layout` says otherwise.

    Every option combines with every other; docs/attention.md describes them. With `return_lse` the result is
    `(out, lse)`. Both have gradients, by q, k, v, `bias`, `sinks` and the tensors that `score` reads.
    """
    if options.get("dropout") and options.get("seed") is None:
        options["seed"] = draw_seed(q)
    if not is_compiling():
        native = operation_of(("attention",)).version.native
        results = native.call_plainly((q, k, v), options, _record)  # type: ignore[arg-type]
        if results is not NotImplemented:
            return results[:2] if return_lse else results[0]
    arguments: Named = {"q": q, "k": k, "v": v, **options}
    for name in "score", "keep":
        if name in options and isinstance(arguments[name], (Function, types.FunctionType)):
            function, captured = identify(arguments[name])
            arguments[name] = Reference(function)
            arguments[f"{name}_args"] = (*arguments.get(f"{name}_args", ()), *captured.values())
    autocast(arguments, ("q", "k", "v"))
    results = apply(("attention",), arguments)
    return results[:2] if return_lse else results[0]


def dropout_mask(
    batch: int, heads: int, queries: int, keys: int, dropout: float, seed: int | Tensor, like: Tensor | None = None
) -> Tensor:
    """The weights that `attention` keeps, as a bool [batch, heads, queries, keys] of the kind and device of `like`."""
    sizes = {"batch": batch, "heads": heads, "queries": queries, "keys": keys}
    return apply(("kernel", "attention.dropout_mask"), {**sizes, "dropout": dropout, "seed": seed, "like": like})


class _Merge(Operation, kind="merge"):
    wrt = "outs", "lses"
    accepted, required = ("out", "lse"), ("out",)

    def __init__(self) -> None:
        super().__init__("merge.merge")

    def backward(self, kept: Named, upstream: Named, needs: Named) -> Named:
        gradients = library("merge").merge_backward(**kept, dout=upstream["out"], dlse=upstream.get("lse"))
        return dict(zip(self.wrt, gradients, strict=True))


def merge(outs: Sequence[Tensor], lses: Sequence[Tensor], *, layout: str = "bshd") -> Any:
    """Combines the results of attention over disjoint sets of keys into `(out, lse)`, differentiably."""
    return apply(("merge",), {"outs": tuple(outs), "lses": tuple(lses), "layout": layout})


_DATA, _WEIGHTS = ("query", "key", "value"), ("wq", "wk", "wv", "wo")


class _MultiHead(Operation, kind="multi_head"):
    wrt = _DATA + _WEIGHTS
    accepted = required = ("y",)
    inner = "q", "k", "v", "out", "lse"

    def __init__(self) -> None:
        super().__init__("multi_head.forward")

    def keep(self, known: Named) -> Named:
        return {name: value for name, value in known.items() if name != "y"}

    def backward(self, kept: Named, upstream: Named, needs: Named) -> Named:
        dy = upstream["y"]
        zeros = sys.modules["torch" if is_torch(dy) else "jax.numpy"].zeros_like
        buffers = {name: zeros(kept[name]) for name in _WEIGHTS if needs[name]}
        found = leaves(library("multi_head").backward(**kept, dy=dy, **{f"d{name}": x for name, x in buffers.items()}))
        # JAX returns the buffers after the results.
        return buffers | dict(zip((*_DATA, *buffers), found, strict=False))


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
    autocast(arguments, _DATA + _WEIGHTS)
    return apply(("multi_head",), arguments)[0]


def append_to_cache(k_cache: Tensor, v_cache: Tensor, k: Tensor, v: Tensor, lengths: Tensor, **options: Any) -> Any:
    """Writes `k` and `v` into the caches after the `lengths` tokens that are there. See docs/attention.md."""
    arguments = {"k_cache": k_cache, "v_cache": v_cache, "k": k, "v": v, "lengths": lengths, **options}
    return apply(("kernel", "cache.append"), arguments)
