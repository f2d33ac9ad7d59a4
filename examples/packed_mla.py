"""Transformer Engine's packed MLA case: causal sequences end to end, with Q and K of 128 and an unpadded V of 64."""

import sys

import attile
import plain
import torch

Tensor = torch.Tensor


def main() -> int:
    torch.manual_seed(0)
    with torch.device(plain.chosen_device(__doc__)):
        starts = torch.tensor([0, 5, 19, 32], dtype=torch.int32)
        inputs = [torch.randn(32, 4, dim, dtype=torch.bfloat16) for dim in (128, 128, 64)]

        def fused(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            return attile.attention(q, k, v, layout="thd", cu_seqlens_q=starts, cu_seqlens_kv=starts, causal=True)

        def unfused(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            sequence = torch.bucketize(torch.arange(32), starts, right=True)
            return plain.attention(q[None], k[None], v[None], (sequence[:, None] == sequence).tril())[0]

        return 0 if plain.compare("32 tokens in 3 sequences", fused, unfused, inputs, backward=True) else 1


if __name__ == "__main__":
    sys.exit(main())
