"""The GPU's workloads, each with the fastest way that PyTorch offers to do the same."""

import dataclasses
import functools
import itertools
import os
import random
import runpy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import attile
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, flex_attention, sdpa_kernel

ROOT = Path(__file__).parents[1]
BACK_ENDS = {
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "FA2": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}
Forward = Callable[[], torch.Tensor]


@dataclasses.dataclass
class Contest:
    """The first of `ours` is compared with the fastest of `theirs`."""

    ours: dict[str, Forward]
    theirs: dict[str, Forward]
    # Of the forward pass: operations on visible pairs, or bytes of keys and values.
    work: float
    inputs: tuple[torch.Tensor, ...] = ()
    unit: str = "TFLOP/s"
    # How far apart the results may be, as a fraction of their norm.
    tolerance: float = 2**-6
    # What `ours` must agree with, if `theirs` draw other random numbers.
    reference: Forward | None = None


@dataclasses.dataclass
class Problem:
    batch: int
    queries: int
    heads: int
    dim: int
    kv_heads: int = 0
    value_dim: int = 0
    keys: int = 0
    dtype: torch.dtype = torch.bfloat16

    def __post_init__(self) -> None:
        self.kv_heads, self.value_dim = self.kv_heads or self.heads, self.value_dim or self.dim
        self.keys = self.keys or self.queries

    @functools.cached_property
    def qkv(self) -> tuple[torch.Tensor, ...]:
        keys = self.keys, self.kv_heads
        shapes = (self.queries, self.heads, self.dim), (*keys, self.dim), (*keys, self.value_dim)
        return tuple(torch.randn(self.batch, *shape, dtype=self.dtype, requires_grad=True) for shape in shapes)

    def contest(self, theirs: dict[str, Forward], pairs: float, **options: Any) -> Contest:
        ours = {"attile": lambda: attile.attention(*self.qkv, **options)}
        return Contest(ours, theirs, 2 * self.batch * self.heads * pairs * (self.dim + self.value_dim), self.qkv)

    def pairs(self, causal: bool) -> float:
        return self.queries * self.keys / (1 + causal)

    def by_head(self, function: Callable[..., Any], **options: Any) -> Forward:
        tensors = [x.transpose(1, 2) for x in self.qkv]
        return lambda: function(*tensors, enable_gqa=self.heads != self.kv_heads, **options).transpose(1, 2)

    def sdpa(self, names: str, **options: Any) -> dict[str, Forward]:
        call = self.by_head(functional.scaled_dot_product_attention, **options)
        return {name: sdpa_kernel(BACK_ENDS[name])(call) for name in names.split()}

    def flex(self, keep: Callable[..., Any], score: Callable[..., Any] | None = None) -> dict[str, Forward]:
        mask = flex_attention.create_block_mask(keep, None, None, self.queries, self.keys)
        compiled = torch.compile(flex_attention.flex_attention, dynamic=False)
        return {"FlexAttention": self.by_head(compiled, score_mod=score, block_mask=mask)}


def plain(problem: Problem, causal: bool, peers: str = "cuDNN") -> Contest:
    contest = problem.contest(problem.sdpa(peers, is_causal=causal), problem.pairs(causal), causal=causal)
    if problem.dtype == torch.float32:
        contest.tolerance = 2**-16
    return contest


def with_example(problem: Problem, causal: bool) -> Contest:
    contest, example = plain(problem, causal), attile.load(ROOT / "examples/attention.tile")
    operation = attile.differentiable(example.forward, example.backward, wrt=("q", "k", "v"))
    contest.ours["attention.tile"] = lambda: operation(*problem.qkv, problem.dim**-0.5, causal)[0]
    return contest


def softcap() -> Contest:
    problem = Problem(1, 8192, 48, 128, kv_heads=8)
    theirs = problem.flex(lambda b, h, i, j: j <= i, lambda s, b, h, i, j: 30 * torch.tanh(s / 30))
    return problem.contest(theirs, problem.pairs(True), causal=True, softcap=30)


def window() -> Contest:
    problem = Problem(2, 8192, 32, 128, kv_heads=8)
    theirs = problem.flex(lambda b, h, i, j: (j <= i) & (i - j < 1024))
    return problem.contest(theirs, 8192 * 1024 - 1024 * 1023 / 2, window=(1023, 0))


def packed(dim: int) -> Contest:
    draw = random.Random(0)
    lengths = [draw.randint(64, 2048) for _ in range(16)]
    problem = Problem(1, sum(lengths), 16, dim, value_dim=128)
    starts = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32)
    q, k, v = (x.detach()[0].requires_grad_() for x in problem.qkv)

    def flash() -> torch.Tensor:
        wide = functional.pad(v, (0, dim - 128)) if dim > 128 else v
        out = torch.ops.aten._flash_attention_forward(q, k, wide, starts, starts, 2048, 2048, 0.0, True, False)[0]
        return out[..., :128] if dim > 128 else out

    ours = functools.partial(attile.attention, q, k, v, layout="thd", cu_seqlens_q=starts, cu_seqlens_kv=starts)
    work = 16 * sum(n * (n + 1) for n in lengths) * (dim + 128)
    return Contest({"attile": lambda: ours(causal=True)}, {"FA2": flash}, work, (q, k, v))


def bias() -> Contest:
    problem, terms = Problem(4, 4096, 16, 128), torch.randn(1, 16, 4096, 4096, dtype=torch.bfloat16)
    return problem.contest(problem.sdpa("cuDNN", attn_mask=terms), problem.pairs(False), bias=terms)


def portable() -> Contest:
    contest = plain(Problem(2, 8192, 16, 128), True, "FA2")
    contest.ours["attile"] = mock.patch.dict(os.environ, ATTILE_OFFLOAD="sm_80")(contest.ours["attile"])
    return contest


def dropout() -> Contest:
    problem = Problem(4, 4096, 16, 128)
    theirs = problem.sdpa("cuDNN", is_causal=True, dropout_p=0.1)
    contest = problem.contest(theirs, problem.pairs(True), causal=True, dropout=0.1, seed=1)

    def reference() -> torch.Tensor:
        q, k, v = (x.transpose(1, 2) for x in problem.qkv)
        weights = (q @ k.mT * 128**-0.5 + torch.full((4096, 4096), -torch.inf, dtype=q.dtype).triu(1)).softmax(-1)
        return (weights * attile.dropout_mask(4, 16, 4096, 4096, 0.1, 1, like=q) @ v).transpose(1, 2) / 0.9

    contest.reference = reference
    return contest


def custom(kind: str) -> Contest:
    problem = Problem(2, 8192, 16, 128)
    slopes, document = 2 ** -(torch.arange(1, 17) / 2), (torch.arange(8192) / 8192 * 3).square().int()

    table, bias = torch.randn(16, 16384), torch.randn(8192, 8192, dtype=torch.bfloat16)
    blocks = (torch.rand(64, 64) < 0.3) | torch.eye(64, dtype=torch.bool)
    scores = {
        "alibi": lambda s, b, h, i, j: s + slopes[h] * (j - i),
        "relative": lambda s, b, h, i, j: s + table[h, i - j + 8192],
        "lookup": lambda s, b, h, i, j: s + bias[i, j],
    }
    keeps = {
        "causal": lambda b, h, i, j: j <= i,
        "prefix": lambda b, h, i, j: (j <= i) | (j < 2000),
        "documents": lambda b, h, i, j: (j <= i) & (document[i] == document[j]),
        "sinks": lambda b, h, i, j: (j <= i) & ((i - j < 1024) | (j < 4)),
        "blocks": lambda b, h, i, j: (j <= i) & blocks[i // 128, j // 128],
    }
    keep, score, index = keeps.get(kind, keeps["causal"]), scores.get(kind), torch.arange(8192)
    pairs = keep(0, 0, index[:, None], index).sum().item()
    return problem.contest(problem.flex(keep, score), pairs, keep=keep, score=score)


def variation(contest: Contest, call: Forward, tolerance: float = 2**-6) -> Contest:
    """`call` against our own way to do `contest`."""
    theirs = {"attile, plain": contest.ours["attile"]}
    return dataclasses.replace(contest, ours={"attile": call}, theirs=theirs, tolerance=tolerance)


def fp8() -> Contest:
    problem = Problem(2, 8192, 16, 128)
    narrow = [x.detach().to(torch.float8_e4m3fn) for x in problem.qkv]
    problem.qkv = tuple(x.to(torch.bfloat16) for x in narrow)
    return variation(plain(problem, False), lambda: attile.attention(*narrow), 0.05)


def deterministic() -> Contest:
    problem = Problem(2, 8192, 16, 128)
    return variation(plain(problem, True), lambda: attile.attention(*problem.qkv, causal=True, deterministic=True))


def decode(batch: int, keys: int) -> Contest:
    problem = Problem(batch, 1, 32, 128, kv_heads=8, keys=keys)
    return dataclasses.replace(plain(problem, False), work=2 * problem.qkv[1].nbytes, unit="TB/s")


def paginate(caches: tuple[torch.Tensor, ...], page: int) -> tuple[list[torch.Tensor], dict[str, torch.Tensor]]:
    """Pools of shuffled pages, and the options that say where each sequence's are."""
    batch, keys = caches[0].shape[:2]
    order = torch.randperm(batch * keys // page)
    pools = [x.detach().unflatten(1, (-1, page)).flatten(0, 1)[order] for x in caches]
    lengths = torch.full((batch,), keys, dtype=torch.int32)
    return pools, {"page_table": order.argsort().view(batch, -1).int(), "kv_lengths": lengths}


def decode_paged(dtype: torch.dtype, page: int = 16) -> Contest:
    contest = decode(64, 8192)
    pools, options = paginate(contest.inputs[1:], page)
    k, v = (x.to(dtype) for x in pools)
    return variation(contest, lambda: attile.attention(contest.inputs[0], k, v, **options), 0.05)


def decode_mla() -> Contest:
    q, k = torch.randn(64, 1, 128, 576, dtype=torch.bfloat16), torch.randn(64, 8192, 1, 576, dtype=torch.bfloat16)
    (pool,), options = paginate((k,), 64)

    def products() -> torch.Tensor:
        """It is given the keys already gathered from their pages."""
        weights = (q[:, 0] * 576**-0.5 @ k[:, :, 0].mT).softmax(-1)
        return (weights @ k[:, :, 0, :512])[:, None]

    ours = {"attile": lambda: attile.attention(q, pool, pool[..., :512], **options)}
    return Contest(ours, {"cuBLAS and softmax": products}, k.nbytes, unit="TB/s")


def linear() -> Contest:
    x, weight = torch.randn(2, 8192, 8192, dtype=torch.bfloat16)
    kernel = attile.load(ROOT / "kernels/linear.tile").linear
    return Contest({"attile": lambda: kernel(x, weight)}, {"cuBLAS": lambda: x @ weight.T}, 2 * 8192**3)


def other_kernel(name: str, *sizes: int, work: float, unit: str = "TFLOP/s") -> Contest:
    example = runpy.run_path(str(ROOT / "examples/other_kernels.py"))
    given, kernel = example["arguments"](name, *sizes), getattr(example["kernels"], name)
    compiled = torch.compile(example["IN_PYTORCH"][name])
    return Contest({"attile": lambda: kernel(*given)}, {"torch.compile": lambda: compiled(*given)}, work, unit=unit)


BOTH_PASSES: dict[str, Callable[[], Contest]] = {
    "dense-8k": lambda: with_example(Problem(2, 8192, 16, 128), False),
    "causal-8k": lambda: with_example(Problem(2, 8192, 16, 128), True),
    "dense-1k": lambda: with_example(Problem(16, 1024, 16, 128), False),
    "causal-1k": lambda: with_example(Problem(16, 1024, 16, 128), True),
    "grok": lambda: with_example(Problem(1, 8192, 48, 128, kv_heads=8), True),
    "causal-d64": lambda: plain(Problem(2, 8192, 32, 64), True),
    "causal-d256": lambda: plain(Problem(2, 8192, 8, 256), True),
    "softcap": softcap,
    "window": window,
    "packed": lambda: packed(128),
    "packed-192/128": lambda: packed(192),
    "bias": bias,
    "dropout": dropout,
    "f32": lambda: plain(Problem(8, 2048, 16, 64, dtype=torch.float32), False, "efficient"),
    **{
        f"custom-{kind}": functools.partial(custom, kind)
        for kind in ("alibi", "relative", "lookup", "prefix", "documents", "sinks", "blocks")
    },
}
FORWARD = BOTH_PASSES | {
    "causal-192/128": lambda: plain(Problem(2, 8192, 16, 192, value_dim=128), True),
    "fp8": fp8,
    "sm_80": portable,
    "decode-wide": lambda: decode(64, 8192),
    "decode-long": lambda: decode(1, 131072),
    "decode-paged": lambda: decode_paged(torch.bfloat16),
    "decode-paged-fp8": lambda: decode_paged(torch.float8_e4m3fn),
    "decode-paged-1": lambda: decode_paged(torch.bfloat16, page=1),
    "decode-mla": decode_mla,
    "linear": linear,
    "gated-linear": lambda: other_kernel("gated_linear", 32, 512, 16, 64, work=8 * 2**18 * 64**2),
    "block-sparse": lambda: other_kernel("block_sparse", 2, 4096, 16, 128, work=4 * 2**17 * 11 * 128**2),
    "rotary": lambda: other_kernel("rotary", 4, 4096, 16, 128, work=2 * 2**18 * 4096 * 128),
    "norm-linear": lambda: other_kernel("norm_linear", 2, 4096, 16, 128, work=6 * 8192 * 2048**2),
    "by-hand": lambda: other_kernel("by_hand", 2, 8192, 16, 128, work=2 * 2**18 * 8192 * 128),
    "token-sparse": lambda: other_kernel("token_sparse", 1, 4096, 64, 128, work=4 * 2**18 * 512 * 128),
    "block-scores": lambda: other_kernel("block_scores", 2, 4096, 16, 128, work=2 * 2**17 * 4096 * 128),
    "rotary-pairs": lambda: other_kernel("rotary_pairs", 4, 8192, 16, 128, work=4 * 2**26, unit="TB/s"),
    "rms-norm": lambda: other_kernel("rms_norm", 2, 8192, 32, 128, work=4 * 2**26, unit="TB/s"),
    "running-gates": lambda: other_kernel("running_gates", 4, 8192, 16, 128, work=6 * 2**26, unit="TB/s"),
}
BACKWARD = BOTH_PASSES | {"deterministic": deterministic}


def random_shapes(count: int, seed: int) -> Iterator[tuple[str, Callable[[], Contest]]]:
    """Lengths from 100 to 30,000, with about as many tokens as a training step gives one GPU."""
    draw = random.Random(seed)
    for _ in range(count):
        length, dim = round(100 * 300 ** draw.random()), draw.choice([32, 40, 64, 80, 96, 112, 128, 160, 192, 256])
        kv_heads, group, causal = draw.choice([2, 4, 8]), draw.choice([1, 2, 3, 4, 7]), draw.random() < 0.5
        sizes = max(16384 // length, 1), length, kv_heads * group, dim, kv_heads
        name = "{}x{}x{}x{}-kv{}".format(*sizes) + "-causal" * causal
        yield name, lambda sizes=sizes, causal=causal: plain(Problem(*sizes), causal, "cuDNN FA2")
