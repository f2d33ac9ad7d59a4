"""The problems of bench/cpu.py, and each contestant's way to solve them."""

import dataclasses
import functools
import itertools
import os
import runpy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import attile
import torch
from torch import Tensor
from torch.nn import functional

# The other two compilers read these when they are imported.
os.environ |= {"TRITON_INTERPRET": "1", "JAX_PLATFORMS": "cpu"}

import jax
import triton
import triton.language as tl
from jax.experimental.pallas.ops.gpu import attention as pallas

ROOT = Path(__file__).parent.parent
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}

# Returns the output, or the gradients, as [batch, heads, sequence, dim].
Call = Callable[[], tuple[Tensor, ...]]


@dataclasses.dataclass(frozen=True)
class Contest:
    calls: dict[str, Call]
    flops: float
    # What attile must agree with, if PyTorch draws other random numbers.
    reference: Call | None = None


@triton.jit
def causal_in_triton(q, k, v, out, scale, length: tl.constexpr, dim: tl.constexpr, size: tl.constexpr):  # noqa: ANN001, ANN201
    here, first = tl.arange(0, size), tl.program_id(1) * size
    box = tl.program_id(0) * length * dim + here[:, None] * dim + tl.arange(0, dim)[None, :]
    query = tl.load(q + box + first * dim) * scale
    shift, total = tl.full((size,), float("-inf"), tl.float32), tl.zeros((size,), tl.float32)
    acc = tl.zeros((size, dim), tl.float32)
    for start in tl.static_range(0, length, size):
        if start <= first:
            scores = tl.dot(query, tl.trans(tl.load(k + box + start * dim)))
            scores = tl.where(start + here[None, :] <= first + here[:, None], scores, float("-inf"))
            moved = tl.maximum(shift, tl.max(scores, 1))
            weights, fade = tl.exp(scores - moved[:, None]), tl.exp(shift - moved)
            acc = tl.dot(weights, tl.load(v + box + start * dim), acc * fade[:, None])
            shift, total = moved, total * fade + tl.sum(weights, 1)
    tl.store(out + box + first * dim, acc / total[:, None])


def with_triton(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor]:
    (batch, heads, length, dim), out = q.shape, torch.empty_like(q)
    causal_in_triton[batch * heads, length // 128](q, k, v, out, dim**-0.5, length, dim, 128)
    return (out,)


def with_pallas(tensors: list[Tensor], backward: bool, cold: bool) -> Call:
    """Pallas's own causal kernel, on [batch, sequence, heads, dim]. If `cold`, its first call compiles."""
    *inputs, dout = map(jax.dlpack.from_dlpack, tensors)
    attend = functools.partial(
        pallas.mha, segment_ids=None, sm_scale=dout.shape[3] ** -0.5, causal=True, interpret=True
    )
    run = jax.jit(lambda dout, *inputs: jax.vjp(attend, *inputs)[1](dout) if backward else (attend(*inputs),))
    if not cold:
        run = run.lower(dout, *inputs).compile()
    return lambda: tuple(torch.from_dlpack(x).transpose(1, 2) for x in jax.block_until_ready(run(dout, *inputs)))


@dataclasses.dataclass(frozen=True)
class Attention:
    batch: int
    length: int
    heads: int
    dim: int
    # "causal", "dense", "bias", "mask", "dropout", "packed" or "decode".
    kind: str = "causal"
    group: int = 1
    # Whether Pallas and Triton take part.
    peers: bool = False

    def contest(self, dtype: torch.dtype, backward: bool, cold: bool = False) -> Contest:
        """PyTorch and `attile.attention` get the very same tensors. The rest get copies in their own layout."""
        batch, keys, heads, dim, kind = self.batch, self.length, self.heads, self.dim, self.kind
        queries, causal = 1 if kind == "decode" else keys, kind in ("causal", "packed")
        q, dout = (torch.randn(batch, heads, queries, dim).to(dtype) for _ in range(2))
        k, v = (torch.randn(batch, heads // self.group, keys, dim).to(dtype) for _ in range(2))
        copies = [x.transpose(1, 2).contiguous() for x in (q, k, v, dout)]
        inputs = [x.requires_grad_(backward) for x in (q, k, v)]
        ours: dict[str, Any] = {"causal": causal}
        theirs: dict[str, Any] = {"is_causal": causal, "enable_gqa": self.group > 1}
        if kind == "bias":
            ours["bias"] = theirs["attn_mask"] = torch.randn(1, heads, queries, keys).to(dtype)
        if kind == "mask":
            ours["mask"] = theirs["attn_mask"] = torch.rand(queries, keys) < 0.5
        if kind == "dropout":
            ours |= {"dropout": 0.125, "seed": 1}
            theirs["dropout_p"] = 0.125
        lengths = [keys * share // 32 - share for share in (1, 9, 2, 5, 12, 3)] if kind == "packed" else []
        lengths.append(keys - sum(lengths))
        starts = torch.tensor([0, *itertools.accumulate(lengths)])

        def passes(forward: Callable[[], Tensor]) -> Call:
            return lambda: torch.autograd.grad(forward(), inputs, dout) if backward else (forward(),)

        def library() -> Tensor:
            if kind != "packed":
                return attile.attention(q, k, v, layout="bhsd", **ours)
            packed = (x.squeeze(0).transpose(0, 1) for x in inputs)
            out = attile.attention(*packed, layout="thd", cu_seqlens_q=starts, cu_seqlens_kv=starts, **ours)
            return out.transpose(0, 1)[None]

        def pytorch() -> Tensor:
            if kind != "packed":
                return functional.scaled_dot_product_attention(q, k, v, **theirs)
            sequences = zip(*(x.split(lengths, 2) for x in inputs), strict=True)
            return torch.cat([functional.scaled_dot_product_attention(*one, **theirs) for one in sequences], 2)

        def dropped() -> Tensor:
            weights = (q.float() @ k.float().mT * dim**-0.5).softmax(-1)
            kept = attile.dropout_mask(batch, heads, queries, keys, 0.125, 1, like=q)
            return (weights * kept / 0.875 @ v.float()).to(dtype)

        kernels, options = attile.load(ROOT / "examples/attention.tile"), {"scale": dim**-0.5, "causal": causal}

        def kernel() -> tuple[Tensor, ...]:
            out, lse = kernels.forward(*copies[:3], **options)
            results = kernels.backward(*copies[:3], out, lse, copies[3], **options) if backward else (out,)
            return tuple(x.transpose(1, 2) for x in results)

        calls = {"PyTorch": passes(pytorch), "attile.attention": passes(library)}
        if kind in ("causal", "dense", "decode"):
            calls[".tile file"] = kernel
        if self.peers:
            calls["Pallas"] = with_pallas(copies, backward, cold)
        if self.peers and dtype == torch.float32 and not backward and keys <= 1024:
            calls["Triton"] = functools.partial(with_triton, q, k, v)
        pairs = sum(n * (n + 1) / 2 for n in lengths) if causal else queries * keys
        flops = 4 * batch * heads * pairs * dim * (3.5 if backward else 1)
        return Contest(calls, flops, passes(dropped) if kind == "dropout" else None)


def linear(tokens: int, inputs: int, outputs: int) -> Contest:
    kernel = attile.load(ROOT / "kernels/linear.tile").linear
    x, weight = torch.randn(tokens, inputs), torch.randn(outputs, inputs)
    calls: dict[str, Call] = {
        "PyTorch": lambda: (functional.linear(x, weight),),
        ".tile file": lambda: (kernel(x, weight),),
    }
    return Contest(calls, 2 * tokens * inputs * outputs)


def other_kernels(dtype: torch.dtype) -> Iterator[tuple[str, Contest]]:
    """Each of examples/other_kernels.tile, beside its plain program in eager PyTorch."""
    example = runpy.run_path(str(ROOT / "examples/other_kernels.py"))
    for name, plain in example["IN_PYTORCH"].items():
        given = example["arguments"](name, 1, 1024, 8, 128)
        given = [x.to(dtype) if torch.is_tensor(x) and x.is_floating_point() else x for x in given]
        ways = {"PyTorch": plain, ".tile file": getattr(example["kernels"], name)}
        yield name, Contest({way: lambda run=run, given=given: (run(*given),) for way, run in ways.items()}, 0)


ATTENTION = (
    Attention(1, 4096, 8, 128, peers=True),
    Attention(2, 1024, 8, 64, peers=True),
    Attention(1, 1000, 4, 256),
    Attention(4, 300, 12, 80),
    Attention(8, 77, 16, 40),
    *(Attention(1, 1024, 8, 64, kind) for kind in ("dense", "bias", "mask", "dropout")),
    Attention(1, 2048, 8, 64, "packed"),
    Attention(2, 4096, 16, 128, "decode"),
    Attention(4, 4096, 32, 128, "decode", group=4),
)


def contests() -> Iterator[tuple[tuple[str, str, str], Callable[[], Contest]]]:
    """The problem, the passes and the type of each row, and what sets it up."""
    for one in ATTENTION:
        title = f"{one.kind} {one.batch}x{one.length}x{one.heads}x{one.dim}" + " grouped" * (one.group > 1)
        for passes, name in itertools.product(("forward",) if one.kind == "decode" else ("forward", "both"), DTYPES):
            yield (title, passes, name), functools.partial(one.contest, DTYPES[name], passes == "both")
    for sizes in (2048, 2048, 2048), (1000, 768, 3000):
        yield ("linear " + "x".join(map(str, sizes)), "forward", "f32"), functools.partial(linear, *sizes)
