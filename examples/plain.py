"""Attention as it is written without a kernel, which the other examples check themselves against."""

import argparse
from collections.abc import Callable, Sequence

import torch

Tensor = torch.Tensor


def chosen_device(description: str | None) -> str:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cpu", help="cpu or cuda")
    return parser.parse_args().device


def attention(q: Tensor, k: Tensor, v: Tensor, seen: Tensor, score: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """On [batch, tokens, heads, dim]. `seen` broadcasts to the scores, which `score` makes of the products."""
    return apply(weights(q, k, seen, score), v)


def weights(q: Tensor, k: Tensor, seen: Tensor, score: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    products = torch.einsum("bihd,bjhd->bhij", q, k.repeat_interleave(q.shape[2] // k.shape[2], 2))
    products = products.to(torch.promote_types(q.dtype, torch.float32))
    scores = score(products) if score else products * q.shape[3] ** -0.5
    return scores.masked_fill(~seen, torch.finfo(scores.dtype).min).softmax(-1) * seen


def apply(weights: Tensor, v: Tensor) -> Tensor:
    return torch.einsum("bhij,bjhd->bihd", weights.to(v.dtype), v.repeat_interleave(weights.shape[1] // v.shape[2], 2))


def compare(
    label: str, fused: Callable[..., Tensor], plain: Callable[..., Tensor], inputs: Sequence[Tensor], backward: bool
) -> bool:
    """Whether `fused` is about as close as `plain` to what `plain` gives in float64, and its gradients too."""
    dtype = inputs[0].dtype

    def run(function: Callable[..., Tensor], precision: torch.dtype) -> list[Tensor]:
        leaves = [x.detach().to(precision).requires_grad_(backward) for x in inputs]
        out = function(*leaves)
        upstream = torch.arange(out.numel(), device=out.device).view(out.shape).sin().to(dtype).to(precision)
        return [out.detach(), *(torch.autograd.grad(out, leaves, upstream) if backward else ())]

    passed, last_places = True, (16 if dtype == torch.float32 else 2) * torch.finfo(dtype).eps
    for i, results in enumerate(zip(run(fused, dtype), run(plain, dtype), run(plain, torch.float64), strict=True)):
        error, plain_error = ((x - results[2]).abs().max().item() for x in results[:2])
        good = error <= (3 if i else 2) * plain_error + last_places * results[2].abs().max().item()
        what = f"gradient {i}" if i else "output"
        print(f"{label:40} {what:11} error {error:.1e}, plain {plain_error:.1e}  {'ok' if good else 'WRONG'}")
        passed &= good
    return passed
