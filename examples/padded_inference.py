"""Paddle's inference case: [batch, heads, tokens, dim], grouped heads, lengths and an additive mask."""

import sys

import attile
import plain
import torch

Tensor = torch.Tensor


def check(batch: int, tokens: int, heads: int, kv_heads: int, dim: int, dtype: torch.dtype) -> bool:
    inputs = [torch.randn(batch, count, tokens, dim, dtype=dtype) for count in (heads, kv_heads, kv_heads)]
    q_lengths, kv_lengths = torch.randint(tokens // 2, tokens + 1, (2, batch), dtype=torch.int32)
    mask = torch.full((batch, 1, tokens, tokens), -1e4, dtype=dtype).triu(1)

    def fused(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return attile.attention(q, k, v, layout="bhsd", q_lengths=q_lengths, kv_lengths=kv_lengths, bias=mask)

    def unfused(*tensors: Tensor) -> Tensor:
        rows, cols = (torch.arange(tokens) < lengths[:, None, None] for lengths in (q_lengths, kv_lengths))
        seen = rows[..., None] & cols[:, :, None]
        q, k, v = (x.transpose(1, 2) for x in tensors)
        return plain.attention(q, k, v, seen, lambda products: products * dim**-0.5 + mask).transpose(1, 2)

    label = f"{batch} x {tokens} x {heads} ({kv_heads}) x {dim}, {dtype}"
    return plain.compare(label, fused, unfused, inputs, backward=False)


def main() -> int:
    torch.manual_seed(0)
    cases = (1, 64, 8, 2, 16, torch.float32), (3, 64, 16, 2, 32, torch.float16), (2, 32, 8, 2, 128, torch.bfloat16)
    with torch.device(plain.chosen_device(__doc__)):
        passed = [check(*case) for case in cases]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
