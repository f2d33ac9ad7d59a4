"""A PyTorch attention layer with T5's learned relative bias, in one compiled graph.

With PyTorch's own attention, or attile's drop-in for it, the bias is a [heads, queries, keys] tensor. As a `score`
function it takes no memory, and its table still gets a gradient.
"""

import sys
from collections.abc import Callable

import attile
import attile.torch
import plain
import torch

Tensor = torch.Tensor
BATCH, TOKENS, HEADS, DIM = 2, 100, 4, 64


@attile.function
def relative(s: Tensor, b: int, h: int, i: Tensor, j: Tensor, table: Tensor) -> Tensor:
    return s + table[h, i - j]


def with_a_score(qkv: Tensor, table: Tensor) -> Tensor:
    return attile.attention(qkv, causal=True, score=relative, score_args=(table,))


def with_a_mask(attention: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def layer(qkv: Tensor, table: Tensor) -> Tensor:
        positions = torch.arange(TOKENS, device=qkv.device)
        distance = positions[:, None] - positions
        bias = table[:, distance].masked_fill(distance < 0, -torch.inf)
        return attention(*qkv.transpose(1, 3).unbind(2), bias).transpose(1, 2)

    return layer


def main() -> int:
    device = plain.chosen_device(__doc__)
    torch.manual_seed(0)
    original = with_a_mask(torch.nn.functional.scaled_dot_product_attention)
    drop_in = with_a_mask(attile.torch.scaled_dot_product_attention)
    shapes = (BATCH, TOKENS, 3, HEADS, DIM), (HEADS, TOKENS)
    inputs = [torch.randn(shape).to(device, torch.bfloat16) for shape in shapes]
    passed = plain.compare("a score, compiled", torch.compile(with_a_score, fullgraph=True), original, inputs, True)
    passed &= plain.compare("the drop-in", drop_in, original, inputs, True)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
