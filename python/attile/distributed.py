"""Context-parallel attention on torch.distributed: each process holds a part of every sequence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import torch
import torch.distributed as dist
from torch import Tensor

from attile._frameworks import Named, autocast
from attile.errors import ArgumentValueError
from attile.kernels import library
from attile.language import where
from attile.operations import AttentionOptions, attention, draw_seed, merge

__all__ = ["all_to_all_attention", "ring_attention", "ring_tokens"]

Group = dist.ProcessGroup | None


def _position(i: Any, chunk: Any, rank: Any, size: Any) -> Any:
    """Where the `i`th of a process's tokens is in its sequence. This is in the kernel language, and so is `_sees`."""
    return i + where(i < chunk, rank * chunk, (2 * size - 2 - rank) * chunk)


def _sees(b: Any, h: Any, i: Any, j: Any, chunks: Any, rank: Any, source: Any, size: Any, window: Any) -> Any:
    chunk = int(chunks[b])
    query, key = _position(i, chunk, rank, size), _position(j, chunk, source, size)
    left, right = window
    return (left is None or key >= query - left) & (right is None or key <= query + right)


def ring_tokens(length: int | Tensor, group: Group = None) -> Tensor:
    """The indices of the tokens that this process must hold for `ring_attention`, in order.

    `length` is that of the padded sequences, or the `cu_seqlens` of packed ones. Each sequence is cut into twice as
    many chunks as there are processes, and process `r` has the `r`th from each end, which balances a causal mask.
    """
    rank, size = dist.get_rank(group), dist.get_world_size(group)
    starts = torch.tensor([0, length]) if isinstance(length, int) else length.long()
    lengths = starts.diff()
    if (lengths % (2 * size)).any():
        raise ArgumentValueError(f"lengths of {lengths.tolist()} are not all multiples of {2 * size}; pad them")
    owner = torch.repeat_interleave(lengths // size)
    i = torch.arange(len(owner), device=starts.device) - (starts[owner] - starts[0]) // size
    chunk = lengths[owner] // (2 * size)
    return starts[owner] + i + torch.where(i < chunk, rank, 2 * size - 2 - rank) * chunk


@dataclass(frozen=True)
class Ring:
    """One process's calls of attention, one for the keys of each process."""

    rank: int
    size: int
    # For each sequence: the tokens in one of its chunks, and those that are not padding.
    chunks: Tensor
    lengths: Tensor | None
    window: tuple[int | None, int | None]
    options: Named

    def source(self, step: int) -> int:
        return (self.rank - step) % self.size

    def held(self, rank: int) -> Tensor | None:
        """How many of each sequence's tokens in process `rank` are not padding. They come first."""
        if self.lengths is None:
            return None
        early, late = (self.lengths - place * self.chunks for place in (rank, 2 * self.size - 1 - rank))
        return early.clamp(min=0).minimum(self.chunks) + late.clamp(min=0).minimum(self.chunks)

    def options_of(self, step: int) -> Named:
        source = self.source(step)
        options: Named = self.options | {"q_lengths": self.held(self.rank), "kv_lengths": self.held(source)}
        if self.window != (None, None):
            options |= {"keep": _sees, "keep_args": (self.chunks, self.rank, source, self.size, self.window)}
        if options["dropout"]:
            options["seed"] = options["seed"] ^ (self.rank * self.size + source) * 0x9E3779B97F4A7C15 % 2**63
        return options


def _pass_on(tensors: Sequence[Tensor], group: Group) -> Callable[[], list[Tensor]]:
    """Starts to send `tensors` to the next process. The result waits for those of the previous one."""
    rank, size = dist.get_rank(group), dist.get_world_size(group)
    if size == 1:
        return lambda: [*tensors]
    sent = [x.contiguous() for x in tensors]
    received = [torch.empty_like(x) for x in sent]
    transfers = [dist.P2POp(dist.isend, x, group=group, group_peer=(rank + 1) % size) for x in sent]
    transfers += [dist.P2POp(dist.irecv, x, group=group, group_peer=(rank - 1) % size) for x in received]
    requests = dist.batch_isend_irecv(transfers)

    def wait() -> list[Tensor]:
        for request in requests:
            request.wait()
        sent.clear()
        return received

    return wait


class _RingAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, ring: Ring, group: Group, q: Tensor, k: Tensor, v: Tensor, sinks: Tensor | None) -> Any:
        theirs, parts = [k, v], []
        for step in range(ring.size):
            arrival = _pass_on(theirs, group) if step + 1 < ring.size else list
            options: Named = ring.options_of(step) | {"out_dtype": torch.float32, "sinks": None if step else sinks}
            parts.append(attention(q, *theirs, return_lse=True, **options))
            if step:
                parts = [merge(*zip(*parts, strict=True), layout=options["layout"])]
            theirs = arrival()
        out, lse = parts[0][0].to(q.dtype), parts[0][1]
        ctx.save_for_backward(q, k, v, sinks, out, lse)
        ctx.ring, ctx.group = ring, group
        return out, lse

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dout: Tensor, dlse: Tensor) -> Any:
        # With the whole's `out` and `lse`, each part's backward pass gives its exact share of the gradients.
        ring, (q, k, v, sinks, out, lse), dout = ctx.ring, ctx.saved_tensors, dout.contiguous()
        theirs, dq, dsinks = [k, v], torch.zeros_like(q, dtype=torch.float32), None
        sums = [x.new_zeros(x.shape, dtype=torch.float32) for x in (k, v)].copy
        for step in range(ring.size):
            arrival = _pass_on(theirs, ctx.group) if step + 1 < ring.size else list
            options = ring.options_of(step) | ({} if step else {"sinks": sinks, "sinks_grad": True})
            share, dk, dv, _, own, _ = library("attention").backward(q, *theirs, out, lse, None, dout, dlse, **options)
            dq += share
            dsinks = dsinks if step else own
            # The sums of dk and dv follow their keys a step behind, and so end where those began.
            sums = _pass_on([total.add_(x) for total, x in zip(sums(), (dk, dv), strict=True)], ctx.group)
            theirs = arrival()
        return None, None, *(x.to(q.dtype) for x in (dq, *sums())), dsinks


def ring_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    group: Group = None,
    *,
    causal: bool = False,
    window: tuple[int | None, int | None] | None = None,
    lengths: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    dropout: float = 0.0,
    seed: int | Tensor | None = None,
    deterministic: bool = False,
    return_lse: bool = False,
) -> Any:
    """Self-attention of the tokens that `ring_tokens` gives this process, while keys and values go round the ring.

    Tensors are [batch, tokens, heads, dim], or [tokens, heads, dim] with `cu_seqlens`. That and `lengths` describe the
    whole sequences. The other options are those of `attile.attention`.
    """
    rank, size = dist.get_rank(group), dist.get_world_size(group)
    tensors = {"q": q, "k": k, "v": v}
    autocast(tensors, ("q", "k", "v"))
    if q.dim() != (4 if cu_seqlens is None else 3) or q.shape[:-2] != k.shape[:-2] or q.shape[-3] % 2:
        raise ArgumentValueError(
            f"q has shape {tuple(q.shape)} and k {tuple(k.shape)}, but both must hold the tokens of ring_tokens"
        )
    if dropout:
        seed = draw_seed(q) if seed is None else seed.long() if isinstance(seed, Tensor) else seed
    options: Named = {"layout": "bshd", "scale": scale, "softcap": softcap, "deterministic": deterministic}
    options |= {"dropout": dropout, "seed": seed}
    if cu_seqlens is None:
        chunks = q.new_full(q.shape[:1], q.shape[1] // 2, dtype=torch.int32)
    else:
        torch._assert_async((cu_seqlens % (2 * size) == 0).all(), f"cu_seqlens must be multiples of {2 * size}")
        own = cu_seqlens // size
        chunks = own.diff() // 2
        options |= {"layout": "thd", "cu_seqlens_q": own, "cu_seqlens_kv": own}
    left, right = window or (None, None)
    ring = Ring(rank, size, chunks, lengths, (left, min(right or 0, 0) if causal else right), options)
    out, lse = _RingAttention.apply(ring, group, *tensors.values(), sinks)
    return (out, lse) if return_lse else out


class _Exchange(torch.autograd.Function):
    """Shares out the axis `scattered` among the processes, and joins what they hold along `gathered`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, scattered: int, gathered: int, group: Group) -> Tensor:
        ctx.inverse = gathered, scattered, group
        sent = x.unflatten(scattered, (dist.get_world_size(group), -1)).movedim(scattered, 0).contiguous()
        received = torch.empty_like(sent)
        dist.all_to_all_single(received, sent, group=group)
        return received.movedim(0, gathered).flatten(gathered, gathered + 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return _Exchange.apply(gradient, *ctx.inverse), None, None, None


# The axis of each option that may have an entry for each head.
_HEAD_AXES = {"mask": -3, "bias": -3, "alibi_slopes": -1, "sinks": -1, "head_ids": -1}


def all_to_all_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    group: Group = None,
    *,
    return_lse: bool = False,
    **options: Unpack[AttentionOptions],
) -> Any:
    """`attile.attention` of tensors whose tokens are cut into equal, consecutive parts, one for each process.

    The processes trade their tokens for a share of the heads, and back. The options describe the whole.
    """
    rank, size, layout = dist.get_rank(group), dist.get_world_size(group), options.get("layout", "bshd")
    if "h" not in layout or not q.dim() == k.dim() == v.dim() == len(layout):
        raise ArgumentValueError(f"q, k and v have {q.dim()}, {k.dim()} and {v.dim()} axes, but layout is '{layout}'")
    if options.get("page_table") is not None:
        raise ArgumentValueError("a page_table's pool cannot be cut by tokens")
    tokens, heads = layout.replace("t", "s").index("s"), layout.index("h")
    count, kv_count = q.shape[heads], k.shape[heads]
    if count % size or (kv_count % size and size % kv_count):
        raise ArgumentValueError(f"{count} query and {kv_count} key heads do not divide among {size} processes")
    if kv_count < size:
        k, v = (x.repeat_interleave(size // kv_count, heads) for x in (k, v))

    own: Named = {**options}
    if own.get("head_ids") is None and any(own.get(name) for name in ("dropout", "score", "keep")):
        own["head_ids"] = torch.arange(count, dtype=torch.int32, device=q.device)
    for name, axis in _HEAD_AXES.items():
        if (x := own.get(name)) is not None and x.dim() >= -axis and x.shape[axis] != 1:
            if x.shape[axis] != count:
                raise ArgumentValueError(f"{name} has shape {tuple(x.shape)}, but q has {count} heads")
            own[name] = x.chunk(size, axis)[rank]
    out, lse = attention(*(_Exchange.apply(x, heads, tokens, group) for x in (q, k, v)), return_lse=True, **own)
    out = _Exchange.apply(out, tokens, heads, group)
    return (out, _Exchange.apply(lse, lse.dim() - 1, lse.dim() - 2, group)) if return_lse else out
