"""Checks each kernel of other_kernels.tile against the same computation in PyTorch."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attile
import torch
from attile.testing import assert_close
from torch import Tensor
from torch.nn import functional

kernels = attile.load(Path(__file__).with_suffix(".tile"))


def gated_linear(q: Tensor, k: Tensor, v: Tensor, gate: Tensor) -> Tensor:
    chunks = [x.transpose(1, 2).split(64, 2) for x in (q, k, v, gate)]
    state, outs = q.new_zeros(len(q), q.shape[2], q.shape[3], v.shape[3]), []
    for query, key, value, gates in zip(*chunks, strict=True):
        faded = gates.cumsum(2)
        query, key = query * faded.exp(), key * (-faded).exp()
        outs.append(query @ state + (query @ key.mT).tril() @ value)
        state = (state + key.mT @ value) * faded[:, :, -1, :, None].exp()
    return torch.cat(outs, 2).transpose(1, 2)


def block_sparse(q: Tensor, k: Tensor, v: Tensor, blocks: Tensor, scale: float) -> Tensor:
    q, k, v = (x.transpose(1, 2).unflatten(2, (-1, 128)) for x in (q, k, v))
    k, v = (x[:, torch.arange(len(blocks), device=x.device)[:, None, None], blocks].flatten(3, 4) for x in (k, v))
    out = functional.scaled_dot_product_attention(*(x.flatten(1, 2) for x in (q, k, v)), scale=scale)
    return out.unflatten(1, q.shape[1:3]).flatten(2, 3).transpose(1, 2)


def rotary(q: Tensor, k: Tensor, v: Tensor, cos: Tensor, sin: Tensor, scale: float) -> Tensor:
    def rotated(x: Tensor) -> Tensor:
        low, high = x.transpose(1, 2).chunk(2, -1)
        return torch.cat([low * cos - high * sin, low * sin + high * cos], -1).transpose(1, 2)

    return by_hand(rotated(q), rotated(k), v, scale)


def norm_linear(x: Tensor, gain: Tensor, weight: Tensor) -> Tensor:
    return rms_norm(x, gain) @ weight.T


def by_hand(q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
    tensors = (x.transpose(1, 2) for x in (q, k, v))
    return functional.scaled_dot_product_attention(*tensors, is_causal=True, scale=scale).transpose(1, 2)


def token_sparse(q: Tensor, k: Tensor, v: Tensor, picks: Tensor, scale: float) -> Tensor:
    k, v = (x[torch.arange(len(x), device=x.device)[:, None, None], picks] for x in (k, v))
    return functional.scaled_dot_product_attention(q, k, v, scale=scale)


def block_scores(q: Tensor, k: Tensor) -> Tensor:
    return (q.transpose(1, 2) @ k.permute(0, 2, 3, 1)).unflatten(3, (-1, 32)).amax(4)


def rotary_pairs(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    even, odd, cos, sin = x[..., ::2], x[..., 1::2], cos[:, None], sin[:, None]
    return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(3)


def rms_norm(x: Tensor, gain: Tensor) -> Tensor:
    return functional.rms_norm(x, gain.shape, gain, 1e-6)


def running_gates(gate: Tensor) -> Tensor:
    return gate.unflatten(1, (-1, 64)).cumsum(2, dtype=torch.promote_types(gate.dtype, torch.float32)).flatten(1, 2)


IN_PYTORCH: dict[str, Callable[..., Tensor]] = {
    f.__name__: f
    for f in (
        *(gated_linear, block_sparse, rotary, norm_linear, by_hand),
        *(token_sparse, block_scores, rotary_pairs, rms_norm, running_gates),
    )
}


def arguments(name: str, batch: int, tokens: int, heads: int, dim: int) -> tuple[Any, ...]:
    q, k, v, noise = torch.randn(4, batch, tokens, heads, dim).bfloat16()
    gate, scale, blocks = functional.logsigmoid(noise) / 16, dim**-0.5, tokens // 128
    angles = torch.arange(tokens)[:, None] * 1e4 ** -torch.linspace(0, 1, dim // 2)
    cos, sin = angles.cos().bfloat16(), angles.sin().bfloat16()
    x, gain = q.flatten(2).flatten(0, 1), torch.randn(heads * dim).bfloat16()
    makers: dict[str, Callable[[], tuple[Any, ...]]] = {
        "gated_linear": lambda: (q, k, v, gate),
        "block_sparse": lambda: (
            q,
            k,
            v,
            torch.rand(heads, blocks, blocks).argsort()[..., : 1 + blocks // 3].int(),
            scale,
        ),
        "rotary": lambda: (q, k, v, cos, sin, scale),
        "norm_linear": lambda: (x, gain, torch.randn(3 * len(gain), len(gain)).bfloat16()),
        "by_hand": lambda: (q, k, v, scale),
        "token_sparse": lambda: (
            q,
            k[:, :, 0],
            v[:, :, 0],
            torch.randint(tokens, (batch, tokens, tokens // 8)).int(),
            scale,
        ),
        "block_scores": lambda: (q, k),
        "rotary_pairs": lambda: (q, cos, sin),
        "rms_norm": lambda: (x, gain),
        "running_gates": lambda: (gate,),
    }
    return makers[name]()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    for name, plain in IN_PYTORCH.items():
        with torch.device(device):
            given = arguments(name, 1, 384, 2, 64)
        exact = [x.double() if torch.is_tensor(x) and x.is_floating_point() else x for x in given]
        assert_close(getattr(kernels, name)(*given), plain(*exact), plain(*given))
        print(name, "ok")
    return 0


if __name__ == "__main__":
    sys.exit(main())
