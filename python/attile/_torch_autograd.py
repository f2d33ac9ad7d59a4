"""An Operation under PyTorch's autograd. Eager calls and the custom operators share this."""

from collections.abc import Sequence
from typing import Any

import torch

from attile._frameworks import Named, leaves, map_leaves
from attile._tracing import Returned
from attile.autograd import Operation

_SAVED = object()


def remember(ctx: Any, operation: Operation, arguments: Named, names: Sequence[str], made: Sequence[Any]) -> None:
    ctx.operation = operation
    ctx.needs = map_leaves(lambda leaf: isinstance(leaf, torch.Tensor) and leaf.requires_grad, arguments)
    operation.check_needs(ctx.needs, "detach it")
    ctx.is_tensor = [isinstance(leaf, torch.Tensor) for leaf in leaves(arguments)]
    ctx.results = [(name, x.shape, x.dtype, x.device) for name, x in zip(names, made, strict=True)]

    # Only autograd may hold the tensors, so that it can check them, move them or recompute them.
    saved = []

    def hide(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        saved.append(leaf)
        return _SAVED

    ctx.kept = map_leaves(hide, operation.keep(arguments | dict(zip(names, made, strict=True))))
    ctx.save_for_backward(*saved)
    ctx.mark_non_differentiable(*[x for name, x in zip(names, made, strict=True) if name in operation.inner])
    ctx.set_materialize_grads(False)


@torch.autograd.function.once_differentiable
def pull_back(ctx: Any, *given: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
    """The gradient of each tensor among the arguments, from those of the new tensors."""
    operation, saved, upstream = ctx.operation, iter(ctx.saved_tensors), {}
    for (name, shape, dtype, device), gradient in zip(ctx.results, given, strict=True):
        if gradient is None:
            if name in operation.required:
                upstream[name] = torch.zeros(shape, dtype=dtype, device=device)
        elif name not in operation.accepted and type(gradient) is not torch.Tensor:
            # A compiled graph is given zeros for each of its results that nothing differentiates.
            torch._assert_async((gradient == 0).all(), operation.refusal(name))
        else:
            # The gradient of `result.sum()` has no rows to copy, so a GPU would take its slower route.
            upstream[name] = gradient if gradient.stride()[-1:] == (1,) else gradient.contiguous()
    kept = map_leaves(lambda leaf: next(saved) if leaf is _SAVED else leaf, ctx.kept)
    gradients = operation.gradients(kept, upstream, ctx.needs)
    return tuple([gradient for gradient, wanted in zip(gradients, ctx.is_tensor, strict=True) if wanted])


class Attile(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Operation, Named, Returned], *_tensors: torch.Tensor) -> Any:
        operation, arguments, returned = call
        made = returned.release()
        remember(ctx, operation, arguments, returned.made_names, made)
        return tuple(made)

    @staticmethod
    def backward(ctx: Any, *upstream: torch.Tensor | None) -> Any:
        return None, *pull_back(ctx, *upstream)


def record(operation: Operation, arguments: Named) -> Any:
    """Calls `operation` on real tensors, and has autograd record that."""
    tensors = [leaf for leaf in leaves(arguments) if isinstance(leaf, torch.Tensor)]
    returned = Returned(*operation.forward(dict(arguments)), tensors)
    return returned.assemble(tensors, Attile.apply((operation, arguments, returned), *tensors))
