"""Grok-1's attention, as Praxis asks Transformer Engine for it: 48 query and 8 key heads of 128 in bf16, a cap of 30,
a bias before or after the scale, and dropout. Q, K and V are apart or fused; slices of a fused tensor are not copied.
"""

import sys
from collections.abc import Callable, Sequence

import attile
import plain
import torch

Tensor = torch.Tensor
BATCH, TOKENS, HEADS, KV_HEADS, DIM = 2, 96, 48, 8, 128
CAP, DROPOUT, SEED = 30.0, 0.1, 1234


def check(
    label: str, tensors: list[Tensor], split: Callable[..., Sequence[Tensor]], padded: bool, bias_at: str
) -> bool:
    bias = torch.randn(1, HEADS, TOKENS, TOKENS, dtype=torch.bfloat16)
    lengths = torch.tensor([TOKENS, 57], dtype=torch.int32)

    def fused(bias: Tensor, *tensors: Tensor) -> Tensor:
        masking = {"q_lengths": lengths, "kv_lengths": lengths} if padded else {"causal": True}
        return attile.attention(
            *split(*tensors), softcap=CAP, bias=bias, bias_at=bias_at, dropout=DROPOUT, seed=SEED, **masking
        )

    def unfused(bias: Tensor, *tensors: Tensor) -> Tensor:
        def score(products: Tensor) -> Tensor:
            scores = (products + bias) * DIM**-0.5 if bias_at == "before_scale" else products * DIM**-0.5 + bias
            return CAP * torch.tanh(scores / CAP)

        q, k, v = split(*tensors)
        i, j, length = torch.arange(TOKENS)[:, None], torch.arange(TOKENS), lengths[:, None, None, None]
        weights = plain.weights(q, k, (i < length) & (j < length) if padded else j <= i, score)
        return plain.apply(
            weights * attile.dropout_mask(*weights.shape, DROPOUT, SEED, like=lengths) / (1 - DROPOUT), v
        )

    return plain.compare(label, fused, unfused, [bias, *tensors], backward=True)


def main() -> int:
    def random(*shape: int) -> Tensor:
        return torch.randn(BATCH, TOKENS, *shape, DIM, dtype=torch.bfloat16)

    torch.manual_seed(0)
    with torch.device(plain.chosen_device(__doc__)):
        q, k, v, kv, qkv = random(HEADS), random(KV_HEADS), random(KV_HEADS), random(2, KV_HEADS), random(3, HEADS)
        passed = [
            check("apart, causal", [q, k, v], lambda q, k, v: (q, k, v), False, "after_scale"),
            check("K and V fused (BS2HD), padded", [q, kv], lambda q, kv: (q, *kv.unbind(2)), True, "before_scale"),
            check("all fused (BS3HD), causal", [qkv], lambda qkv: qkv.unbind(2), False, "after_scale"),
        ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
