"""An Operation under PyTorch's autograd. Eager calls and the custom operators share this."""

from collections.abc import Sequence
from typing import Any

import torch

from attile._frameworks import Named, leaves, map_leaves
from attile._tracing import Returned
from attile.autograd import Operation
from attile.kernels import kernel_named
from attile.operations import FORWARD_ONLY

_SAVED = object()


def _in_rows(gradient: torch.Tensor) -> torch.Tensor:
    """The gradient of `result.sum()` has no rows to copy, so a GPU would take its slower route."""
    return gradient if gradient.stride()[-1:] == (1,) else gradient.contiguous()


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
            upstream[name] = _in_rows(gradient)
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


class AttileAttention(torch.autograd.Function):
    """Records a call of attention, just made, in which only q, k and v need gradients.

    That is nearly every call of a training step, and `record` would take the host longer than a small one takes a GPU.
    """

    @staticmethod
    def forward(ctx: Any, call: tuple[Named, Any], q: Any, k: Any, v: Any) -> Any:
        options, results = call
        tensors: Named = {}
        ctx.options = {}
        for name, value in options.items():
            if name not in FORWARD_ONLY:
                (tensors if isinstance(value, torch.Tensor) else ctx.options)[name] = value
        ctx.names = tuple(tensors)
        ctx.save_for_backward(q, k, v, *results, *tensors.values())
        ctx.set_materialize_grads(False)
        return results[:2]

    @staticmethod
    def backward(ctx: Any, dout: Any, dlse: Any) -> Any:
        return (_pull_back_once if torch.is_grad_enabled() else _pull_back_attention)(ctx, dout, dlse)


def _pull_back_attention(ctx: Any, dout: Any, dlse: Any) -> Any:
    saved = ctx.saved_tensors
    dout = torch.zeros_like(saved[3]) if dout is None else _in_rows(dout)
    options = ctx.options | dict(zip(ctx.names, saved[6:], strict=True)) if ctx.names else ctx.options
    return None, *kernel_named("attention.backward")(*saved[:6], dout, dlse, **options)[:3]


_pull_back_once = torch.autograd.function.once_differentiable(_pull_back_attention)
