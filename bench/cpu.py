"""Times the interpreter beside PyTorch on this CPU, and checks that their results agree."""

import argparse
import dataclasses
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

import attile

ROOT = Path(__file__).parent.parent
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
# Two implementations round differently. This is the most that they may differ, as a share of the norm.
TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}

Call = Callable[[], tuple[torch.Tensor, ...]]


@dataclasses.dataclass(frozen=True)
class Contest:
    ours: Call
    theirs: Call
    flops: float
    # What `ours` must agree with, if `theirs` draws other random numbers.
    reference: Call | None = None


@dataclasses.dataclass(frozen=True)
class Attention:
    batch: int
    queries: int
    keys: int
    heads: int
    dim: int
    causal: bool = True
    # The layout in memory, if both sides have the same. Otherwise each has the one that it prefers.
    layout: str | None = None

    def contest(self, dtype: torch.dtype, backward: bool) -> Contest:
        kernels = attile.load(ROOT / "examples/attention.tile")
        forward_kernel, backward_kernel = kernels.forward, kernels.backward
        lengths = (self.queries, self.keys, self.keys, self.queries)
        q, k, v, dout = (torch.randn(self.batch, n, self.heads, self.dim).to(dtype) for n in lengths)
        *inputs, upstream = (x.transpose(1, 2) for x in (q, k, v, dout))
        if self.layout != "bshd":
            *inputs, upstream = (x.contiguous() for x in (*inputs, upstream))
        if self.layout == "bhsd":
            q, k, v = (x.transpose(1, 2) for x in inputs)
        inputs = [x.detach().requires_grad_(backward) for x in inputs]
        options = {"scale": self.dim**-0.5, "causal": self.causal}

        def ours() -> tuple[torch.Tensor, ...]:
            out, lse = forward_kernel(q, k, v, **options)
            results = backward_kernel(q, k, v, out, lse, dout, **options) if backward else (out,)
            return tuple(x.transpose(1, 2) for x in results)

        def theirs() -> tuple[torch.Tensor, ...]:
            out = functional.scaled_dot_product_attention(*inputs, is_causal=self.causal)
            return torch.autograd.grad(out, inputs, upstream) if backward else (out,)

        pairs = self.queries * (self.keys + 1) / 2 if self.causal else self.queries * self.keys
        return Contest(ours, theirs, 4 * self.batch * self.heads * pairs * self.dim * (3.5 if backward else 1))


def variant(name: str, dtype: torch.dtype, backward: bool) -> Contest:
    """attile.attention with one option, on the very tensors that PyTorch gets."""
    batch, queries, keys, heads, kv_heads, dim = (
        (4, 1, 4096, 32, 8, 128) if name == "decode" else (1, 1024, 1024, 8, 8, 64)
    )
    q, dout = (torch.randn(batch, heads, queries, dim).to(dtype) for _ in range(2))
    k, v = (torch.randn(batch, kv_heads, keys, dim).to(dtype) for _ in range(2))
    inputs = [x.requires_grad_(backward) for x in (q, k, v)]
    bias, mask = torch.randn(1, heads, queries, keys).to(dtype), torch.rand(queries, keys) < 0.5
    options: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
        "causal": ({"causal": True}, {"is_causal": True}),
        "bias": ({"bias": bias}, {"attn_mask": bias}),
        "mask": ({"mask": mask}, {"attn_mask": mask}),
        "dropout": ({"dropout": 0.125, "seed": 1}, {"dropout_p": 0.125}),
        "decode": ({}, {"enable_gqa": True}),
    }
    ours, theirs = options[name]

    def passes(forward: Callable[[], torch.Tensor]) -> Call:
        return lambda: torch.autograd.grad(forward(), inputs, dout) if backward else (forward(),)

    def dropped() -> torch.Tensor:
        weights = (q.float() @ k.float().mT * dim**-0.5).softmax(-1)
        kept = attile.dropout_mask(batch, heads, queries, keys, 0.125, 1, like=q)
        return (weights * kept / 0.875 @ v.float()).to(dtype)

    return Contest(
        passes(lambda: attile.attention(q, k, v, layout="bhsd", **ours)),
        passes(lambda: functional.scaled_dot_product_attention(q, k, v, **theirs)),
        4 * batch * heads * queries * keys * dim * (3.5 if backward else 1) / (2 if name == "causal" else 1),
        passes(dropped) if name == "dropout" else None,
    )


def linear(tokens: int, inputs: int, outputs: int, dtype: torch.dtype) -> Contest:
    kernel = attile.load(ROOT / "kernels/linear.tile").linear
    x, weight = torch.randn(tokens, inputs).to(dtype), torch.randn(outputs, inputs).to(dtype)
    return Contest(lambda: (kernel(x, weight),), lambda: (functional.linear(x, weight),), 2 * tokens * inputs * outputs)


ATTENTION = {
    "4096x8x128": Attention(1, 4096, 4096, 8, 128),
    "1024x8x64": Attention(2, 1024, 1024, 8, 64),
    "dense-1024x8x128": Attention(1, 1024, 1024, 8, 128, causal=False),
    "1000x4x256": Attention(1, 1000, 1000, 4, 256),
    "300x12x80": Attention(4, 300, 300, 12, 80),
    "77x16x40": Attention(8, 77, 77, 16, 40),
    "256x2x64": Attention(2, 256, 256, 2, 64),
    "decode-bhsd": Attention(4, 1, 4096, 16, 128, causal=False, layout="bhsd"),
    "decode-bshd": Attention(4, 1, 4096, 16, 128, causal=False, layout="bshd"),
}
VARIANTS = ("causal", "bias", "mask", "dropout", "decode")
LINEAR = {"2048x2048x2048": (2048, 2048, 2048), "1000x768x3000": (1000, 768, 3000)}


def contests(pattern: str) -> Iterator[tuple[str, Contest]]:
    for suffix, dtype in DTYPES.items():
        for name, shape in ATTENTION.items():
            for passes in ("forward", "both") if shape.queries > 1 else ("forward",):
                if re.search(pattern, title := f"{passes} {name} {suffix}"):
                    yield title, shape.contest(dtype, passes == "both")
        for name in VARIANTS:
            for passes in ("forward",) if name == "decode" else ("forward", "both"):
                if re.search(pattern, title := f"{passes} library-{name} {suffix}"):
                    yield title, variant(name, dtype, passes == "both")
        for name, sizes in LINEAR.items():
            if re.search(pattern, title := f"linear {name} {suffix}"):
                yield title, linear(*sizes, dtype)


def race(contest: Contest, seconds: float) -> list[float]:
    """The two take turns, and the shortest time of each counts. The first turn's results are compared."""
    calls = (contest.ours, contest.theirs)
    for ours, theirs in zip(contest.ours(), (contest.reference or contest.theirs)(), strict=True):
        error = (ours.double() - theirs.double()).norm() / theirs.double().norm()
        if not error <= TOLERANCES[theirs.dtype]:
            raise SystemExit(f"the results differ by {error:.2e} of their norm")
    best = [float("inf")] * 2
    deadline = time.perf_counter() + seconds
    while True:
        for side, call in enumerate(calls):
            start = time.perf_counter()
            call()
            best[side] = min(best[side], time.perf_counter() - start)
        if time.perf_counter() > deadline:
            return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the rows that match, such as 'forward.*bf16'")
    parser.add_argument("--seconds", type=float, default=1.0, help="how long each row takes turns for")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
    print(f"{'':34}{'attile ms':>10}{'GFLOP/s':>9}{'PyTorch ms':>12}{'GFLOP/s':>9}{'ratio':>7}")
    for title, contest in contests(arguments.pattern):
        ours, theirs = race(contest, arguments.seconds)
        work = contest.flops / 1e9
        print(
            f"{title:34}{ours * 1e3:10.2f}{work / ours:9.0f}{theirs * 1e3:12.2f}{work / theirs:9.0f}{theirs / ours:7.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
