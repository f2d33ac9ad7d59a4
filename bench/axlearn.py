"""Runs the grid of AXLearn's tests of its Pallas kernels in the interpreter, and checks every result.

Only attile's calls are timed, compiling included. The parts "forward", "gradients" and "decode" are the 3024 cases
that AXLearn runs on a CPU. It skips "large-decode" there, and dropped "long" as too slow.
"""

import argparse
import dataclasses
import functools
import itertools
import random
import time
from collections.abc import Callable, Iterator
from typing import Any

import attile
import torch
from attile.testing import assert_close
from torch import Tensor

SEED = 7
DTYPES = torch.float16, torch.float32
BIASES = None, "2d", "4d"


class Stopwatch:
    seconds = 0.0

    def __enter__(self) -> None:
        self.seconds -= time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self.seconds += time.perf_counter()


def normal(seed: int, *shape: int) -> Tensor:
    """Values that f16 holds exactly, so that both types share one truth."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).half()


def reference(dtype: torch.dtype, q: Tensor, k: Tensor, v: Tensor, scale: float, bias: Tensor, kept: Any = 1) -> Tensor:
    """Plain attention in `dtype`, on [batch, heads, sequence, dim]. A narrow product sums in f32, then rounds."""
    wide = torch.promote_types(dtype, torch.float32)

    def rounded(x: Tensor) -> Tensor:
        return x.to(dtype).to(wide)

    weights = (rounded(q.to(wide) @ k.to(wide).mT) * scale + bias).softmax(-1) * kept
    return rounded(rounded(weights) @ v.to(wide))


def hiding(bias: Tensor | None, visible: Tensor) -> Tensor:
    return torch.where(visible, 0.0 if bias is None else bias.float(), -torch.inf)


def draw_bias(kind: str | None, *shape: int) -> Tensor | None:
    return None if kind is None else normal(4, *shape[-int(kind[0]) :])


@dataclasses.dataclass(frozen=True)
class Training:
    """The cases that differ only in their tiles and their type."""

    shape: tuple[int, int, int]
    keys: int
    segmented: bool
    dropout: float
    causal: bool
    scale: float
    bias: str | None
    gradients: bool

    def run(self, clock: Stopwatch) -> int:
        (batch, heads, dim), queries = self.shape, 384
        *tensors, dout = (
            normal(seed, batch, n, heads, dim) for seed, n in enumerate((queries, self.keys, self.keys, queries))
        )
        bias = draw_bias(self.bias, batch, heads, queries, self.keys)
        options = {"scale": self.scale, "causal": self.causal, "offset": 0, "dropout": self.dropout, "seed": SEED}
        i, j = torch.arange(queries)[:, None], torch.arange(self.keys)
        visible = (j <= i) | (not self.causal)
        if self.segmented:
            visible &= i // 192 == j // 192
            options["q_segments"] = options["kv_segments"] = (j // 192).int().repeat(batch, 1)
        kept = 1
        if self.dropout:
            kept = attile.dropout_mask(batch, heads, queries, self.keys, self.dropout, SEED, dout) / (1 - self.dropout)

        def results(attend: Callable[..., Tensor], inputs: list[Tensor]) -> tuple[Tensor, tuple[Tensor, ...]]:
            leaves = [x.detach().requires_grad_(self.gradients) for x in inputs]
            out = attend(*leaves)
            return out, torch.autograd.grad(out, leaves, dout.to(out.dtype)) if self.gradients else ()

        def expected(dtype: torch.dtype) -> tuple[Tensor, tuple[Tensor, ...]]:
            def attend(*qkv: Tensor) -> Tensor:
                heads_first = (x.transpose(1, 2) for x in qkv)
                return reference(dtype, *heads_first, self.scale, hiding(bias, visible), kept).transpose(1, 2)

            return results(attend, [x.to(dtype) for x in tensors])

        truth = expected(torch.float64)
        for dtype in DTYPES:
            plain, inputs = expected(dtype), [x.to(dtype) for x in tensors]
            options["bias"] = None if bias is None else bias.to(dtype)
            for size in 64, 128:
                with clock:
                    out, gradients = results(functools.partial(attile.attention, tile=(size, size), **options), inputs)
                assert_close(out, truth[0], plain[0])
                assert_close(gradients, truth[1], plain[1], gradients=True)
        return 4


def training(scales: tuple[float, ...], gradients: bool) -> Iterator[Training]:
    shapes = (1, 1, 64), (2, 2, 64), (1, 1, 128), (2, 2, 128), (1, 8, 128), (2, 8, 128)
    keys = (384, False), (384, True), (512, False)
    for shape, key, *rest in itertools.product(shapes, keys, (0.0, 0.1), (False, True), scales, BIASES):
        yield Training(shape, *key, *rest, gradients)


@dataclasses.dataclass(frozen=True)
class Decode:
    """The cases that share one cache. The reference takes them together, as if they were more queries."""

    shape: tuple[int, int, int, int]
    group: int

    def run(self, clock: Stopwatch) -> int:
        batch, keys, heads, dim = self.shape
        q = normal(0, batch, 1, heads, dim)
        halves = [normal(seed, batch, keys, heads // self.group, dim) for seed in (1, 2)]
        caches = {dtype: [x.to(dtype) for x in halves] for dtype in DTYPES}
        cases = list(itertools.product((1.0, 0.83), BIASES, (0, 111), (None, 16, 127)))
        outs: dict[torch.dtype, list[Tensor]] = {dtype: [] for dtype in DTYPES}
        biases, j = [], torch.arange(keys)
        for scale, kind, padding, window in cases:
            bias, last = draw_bias(kind, batch, heads, 1, keys), keys - padding - 1
            biases.append(hiding(bias, (j <= last) & (j >= last - (window or keys))).expand(batch, heads, 1, keys))
            options = {"scale": scale, "kv_lengths": torch.full((batch,), last + 1), "window": (window, None)}
            for dtype in DTYPES:
                options["bias"] = None if bias is None else bias.to(dtype)
                with clock:
                    outs[dtype].append(attile.attention(q.to(dtype), *caches[dtype], **options))

        def expected(dtype: torch.dtype, b: int) -> Tensor:
            """[heads, cases, dim] for one sequence."""
            k, v = (x[b].transpose(0, 1) for x in halves)
            rows = q[b, 0, :, None].expand(heads, len(cases), dim).reshape(len(k), -1, dim)
            scales = torch.tensor(
                [case[0] for case in cases] * self.group, dtype=torch.promote_types(dtype, torch.float32)
            )
            bias = torch.cat([x[b] for x in biases], 1).view(len(k), -1, keys)
            return reference(dtype, rows, k, v, scales[:, None], bias).view(heads, len(cases), dim)

        truth, *plains = (torch.stack([expected(dtype, b) for b in range(batch)]) for dtype in (torch.float64, *DTYPES))
        for dtype, plain in zip(DTYPES, plains, strict=True):
            for n, out in enumerate(outs[dtype]):
                assert_close({f"out for {cases[n]}": out[:, 0]}, truth[:, :, n], plain[:, :, n])
        return len(cases) * len(DTYPES)


def decode(*shapes: tuple[int, int, int, int]) -> Iterator[Decode]:
    return itertools.starmap(Decode, itertools.product(shapes, (1, 4, 8)))


@dataclasses.dataclass(frozen=True)
class Long:
    """A sliding window over a long sequence. The reference covers one stretch, at random, of each head."""

    shape: tuple[int, int, int, int] = 8, 32768, 4, 256
    window: int = 1024
    stretch: int = 256

    def run(self, clock: Stopwatch) -> int:
        batch, length, heads, dim = self.shape
        *leaves, dout = (torch.randn(self.shape, dtype=torch.bfloat16) for _ in range(4))
        with clock:
            out = attile.attention(*(x.requires_grad_() for x in leaves), causal=True, window=(self.window, 0))
            actual = out, *torch.autograd.grad(out, leaves, dout)
        starts = [0, length - self.stretch, *random.sample(range(length - self.stretch), batch * heads - 2)]
        for start, (b, h) in zip(starts, itertools.product(range(batch), range(heads)), strict=True):
            # All that the stretch's rows see, and all the rows that see it.
            around = torch.arange(max(start - self.window, 0), min(start + self.stretch + self.window, length))
            inside = (around >= start) & (around < start + self.stretch)
            bias = hiding(None, (around <= around[:, None]) & (around >= around[:, None] - self.window))
            expected = []
            for dtype in torch.float64, torch.bfloat16:
                part = [x.detach()[b, around, h].to(dtype).requires_grad_() for x in leaves]
                result = reference(dtype, *part, dim**-0.5, bias)
                gradients = torch.autograd.grad(result, part, dout[b, around, h].to(result.dtype))
                expected.append([x[inside] for x in (result, *gradients)])
            got = [x.detach()[b, around[inside], h] for x in actual]
            assert_close(got[0], *(x[0] for x in expected))
            assert_close(got[1:], *(x[1:] for x in expected), gradients=True)
        return 1


PARTS = {
    "forward": lambda: training((1.0, 0.123), gradients=False),
    "gradients": lambda: training((0.123,), gradients=True),
    "decode": lambda: decode((1, 1024, 32, 64), (1, 444, 16, 64)),
    "large-decode": lambda: decode((8, 1596, 48, 128), (8, 4044, 64, 128)),
    "long": lambda: [Long()],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"some of {', '.join(PARTS)}; by default all")
    parser.add_argument("--sample", type=int, help="run only this many families of cases from each part")
    parser.add_argument("--seed", type=int, default=0, help="chooses the sample")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"there is no part called {unknown.pop()}")
    random.seed(arguments.seed)
    torch.manual_seed(arguments.seed)
    # PyTorch imports its compiler at a process's first backward pass, which is no part of attile's time.
    torch.autograd.grad(one := torch.ones(1, requires_grad=True), one, one)
    print(f"{torch.get_num_threads()} threads\n{'part':14}{'passed':>8}{'seconds':>9}")
    for name in arguments.parts or PARTS:
        families, clock, passed = list(PARTS[name]()), Stopwatch(), 0
        if arguments.sample is not None:
            families = random.sample(families, min(arguments.sample, len(families)))
        for family in families:
            try:
                passed += family.run(clock)
            except AssertionError as error:
                raise SystemExit(f"{family}: {error}") from None
        print(f"{name:14}{passed:8}{clock.seconds:9.1f}", flush=True)


if __name__ == "__main__":
    main()
