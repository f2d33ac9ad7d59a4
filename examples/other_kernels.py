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
        return torch.cat([low * cos - high * sin, low * sin + high * cos], -1)

    tensors = rotated(q), rotated(k), v.transpose(1, 2)
    return functional.scaled_dot_product_attention(*tensors, is_causal=True, scale=scale).transpose(1, 2)


def norm_linear(x: Tensor, gain: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x, gain.shape, gain, 1e-6) @ weight.T


IN_PYTORCH: dict[str, Callable[..., Tensor]] = {
    f.__name__: f for f in (gated_linear, block_sparse, rotary, norm_linear)
}


def arguments(name: str, batch: int, tokens: int, heads: int, dim: int) -> tuple[Any, ...]:
    q, k, v, noise = torch.randn(4, batch, tokens, heads, dim).bfloat16()
    if name == "gated_linear":
        return q, k, v, functional.logsigmoid(noise) / 16
    if name == "block_sparse":
        count = tokens // 128
        return q, k, v, torch.rand(heads, count, count).argsort()[..., : 1 + count // 3].int(), dim**-0.5
    if name == "rotary":
        angles = torch.arange(tokens)[:, None] * 1e4 ** -torch.linspace(0, 1, dim // 2)
        return q, k, v, angles.cos().bfloat16(), angles.sin().bfloat16(), dim**-0.5
    features = heads * dim
    return q.view(-1, features), torch.randn(features).bfloat16(), torch.randn(3 * features, features).bfloat16()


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
