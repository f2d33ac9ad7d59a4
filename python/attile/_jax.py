"""Every operation as a call of XLA's foreign function interface, which python/Xla.cpp serves.

From the outside in, a call is a `custom_vjp`, a `custom_vmap`, a `custom_partitioning` and an `ffi_call`.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.custom_derivatives import SymbolicZero
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import NamedSharding

from attile import _core
from attile._frameworks import Named, is_tensor, leaves, map_leaves
from attile._jax_axes import Shape, choose_specs, labels_of, sharding_rule
from attile._tracing import FORMAT, Trace
from attile._values import dtype_in
from attile.autograd import Recipe, operation_of
from attile.errors import ArgumentTypeError, ArgumentValueError
from attile.functions import sketch_arguments, unsketch

Arrays = Sequence[jax.Array]

for _platform, _handler in _core.xla_handlers.items():
    jax.ffi.register_ffi_target("attile", _handler, platform=_platform)


@dataclass(frozen=True)
class _Call:
    """All of a call but its arrays."""

    recipe: Recipe
    sketches: tuple[tuple[str, Any], ...]
    # The parameter that each array is given for.
    owners: tuple[str, ...]
    # How many leading axes `vmap` has added to every array.
    mapped: int = 0

    def arguments(self, arrays: Sequence[Any]) -> Named:
        holes = {"tensor": iter(arrays)}
        return {name: unsketch(drawn, holes) for name, drawn in self.sketches}

    @property
    def written(self) -> list[int]:
        """The InOut arrays, in the order of the parameters."""
        names = [name for _, name in operation_of(self.recipe).version.mutated]
        return [place for name in names for place, owner in enumerate(self.owners) if owner == name]

    def specs(self, arrays: Arrays) -> Named:
        return self.arguments([_core.TensorSpec(x.shape[self.mapped :], x.dtype) for x in arrays])

    def trace(self, arrays: Arrays) -> Trace:
        device = jax.local_devices()[0]
        gpu = device.local_hardware_id if device.platform == "gpu" else -1
        return Trace(operation_of(self.recipe), self.specs(arrays), gpu)

    def results(self, trace: Trace, arrays: Arrays) -> list[Any]:
        """The new arrays, then the InOut ones."""
        outer = jnp.broadcast_shapes(*(x.shape[: self.mapped] for x in arrays))
        made = [jax.ShapeDtypeStruct(outer + x.shape, dtype_in("numpy", x.dtype)) for x in trace.returned.made]
        return made + [jax.ShapeDtypeStruct(arrays[place].shape, arrays[place].dtype) for place in self.written]

    def axes(self, arrays: Arrays) -> tuple[list[str], list[Shape]]:
        """The labels and the shapes of the arrays, and then of the results."""
        trace = self.trace(arrays)
        shapes = [x.shape for x in (*arrays, *self.results(trace, arrays))]
        names = [*self.owners, *trace.returned.made_names, *(self.owners[place] for place in self.written)]
        ranks = [len(shape) - self.mapped for shape in shapes]
        outer = "".join(map(str, range(self.mapped)))
        return [outer + x for x in labels_of(trace.operation.name, self.specs(arrays), names, ranks)], shapes


def _on_one_device(call: _Call, *arrays: jax.Array) -> list[jax.Array]:
    trace = call.trace(arrays)
    text = repr((FORMAT, trace.operation.name, call.sketches))
    _core.register_xla_call(text, trace.operation.version.native, call.specs(arrays))
    results, made, mentions = call.results(trace, arrays), len(trace.returned.made), trace.mentions
    aliases = {place: len(mentions) + i for i, place in enumerate(call.written)}
    function = jax.ffi.ffi_call("attile", [results[i] for i in mentions] + results[made:], input_output_aliases=aliases)
    found = function(*arrays, call=text, results=len(mentions), mapped=call.mapped)
    # The kernel writes an array that it returns twice to the later place.
    latest = dict(zip(mentions, found, strict=False))
    return [*(latest[i] for i in range(made)), *found[len(mentions) :]]


def _on_each_device(call: _Call, summed: Sequence[tuple[str, ...]], *arrays: jax.Array) -> list[jax.Array]:
    results = _on_one_device(call, *arrays)
    return [jax.lax.psum(x, axes) if axes else x for x, axes in zip(results, summed, strict=True)]


def _spec_of(x: Any, mesh: Any) -> Any:
    if isinstance(x.sharding, NamedSharding):
        return x.sharding.spec
    from jax._src.sharding_impls import parse_flatten_op_sharding

    return parse_flatten_op_sharding(x.sharding._to_xla_hlo_sharding(x.ndim), mesh)[0]


def _partitioned(call: _Call, *arrays: jax.Array) -> list[jax.Array]:
    (labels, shapes), count = call.axes(arrays), len(arrays)
    shardings = [jax.typeof(x).sharding for x in arrays]
    if typed := [sharding for sharding in shardings if any(sharding.spec)]:
        # The arrays' types say how they are divided.
        mesh = typed[0].mesh
        specs, summed = choose_specs(labels, shapes, [sharding.spec for sharding in shardings], mesh)
        function = functools.partial(_on_each_device, call, summed[count:])
        placed = [jax.reshard(x, NamedSharding(mesh, spec)) for x, spec in zip(arrays, specs, strict=False)]
        options: Named = {
            "in_specs": tuple(specs[:count]),
            "out_specs": specs[count:],
            "axis_names": {name for spec in specs for name in leaves([*spec]) if name},
        }
        return [*jax.shard_map(function, mesh=mesh, check_vma=False, **options)(*placed)]
    current = jax.sharding.get_abstract_mesh()
    if current.manual_axes or not "".join(labels).strip("."):
        return _on_one_device(call, *arrays)

    def partition(mesh: Any, operands: Any, _results: Any) -> Any:
        # JAX knows no mesh here if only `set_mesh` named one, and none of the program's arguments.
        mesh = current if mesh.empty else mesh
        specs, summed = choose_specs(labels, shapes, [_spec_of(x, mesh) for x in operands], mesh)
        placed = [NamedSharding(mesh, spec) for spec in specs]
        return mesh, functools.partial(_on_each_device, call, summed[count:]), placed[count:], tuple(placed[:count])

    operation = custom_partitioning(lambda *arrays: _on_one_device(call, *arrays))
    rule, sizes = sharding_rule(labels, shapes, count)
    operation.def_partition(partition, sharding_rule=rule, **sizes)
    return [*operation(*arrays)]


def _batch_axes(call: _Call, arrays: Arrays, batched: Sequence[bool]) -> list[int | None] | None:
    """Each array's and result's batch axis, if `vmap`'s axis can join that without copying anything large."""
    if any(any(jax.typeof(x).sharding.spec) for x in arrays):
        # Two axes cannot be joined if their types divide both.
        return None
    labels, shapes = call.axes([x[0] if moves else x for x, moves in zip(arrays, batched, strict=True)])
    if call.mapped or "b" not in labels[len(arrays)]:
        return None
    batch = shapes[len(arrays)][labels[len(arrays)].index("b")]
    axes = [letters.index("b") if "b" in letters else None for letters in labels]
    for place, (axis, shape) in enumerate(zip(axes, shapes, strict=True)):
        moves = place >= len(arrays) or batched[place]
        if (axis is None or shape[axis] != batch) if moves else (axis is not None and len(shape) > 2):
            return None
    return [None if axis is None or shape[axis] != batch else axis for axis, shape in zip(axes, shapes, strict=True)]


@functools.lru_cache(maxsize=4096)
def _compiled(call: _Call) -> Any:
    """From the arrays to the new ones and the InOut ones."""
    function = jax.custom_batching.custom_vmap(functools.partial(_partitioned, call))

    @function.def_vmap
    def rule(size: int, batched: Sequence[bool], *arrays: jax.Array) -> Any:
        axes = _batch_axes(call, arrays, batched) if size else None
        operands = [x if moves else x[None] for x, moves in zip(arrays, batched, strict=True)]

        def repeated(x: jax.Array) -> jax.Array:
            return jnp.broadcast_to(x, (size, *x.shape[1:]))

        if axes is None:
            operands = [repeated(x) if place in call.written else x for place, x in enumerate(operands)]
            results = _compiled(replace(call, mapped=call.mapped + 1))(*operands)
            return results, [True] * len(results)
        joined = [
            x[0] if axis is None else jax.lax.collapse(jnp.moveaxis(repeated(x), 0, axis), axis, axis + 2)
            for x, axis in zip(operands, axes, strict=False)
        ]
        results = [
            jnp.moveaxis(x.reshape(*x.shape[:axis], size, x.shape[axis] // size, *x.shape[axis + 1 :]), axis, 0)
            for x, axis in zip(_compiled(call)(*joined), axes[len(arrays) :], strict=True)
            if axis is not None
        ]
        return results, [True] * len(results)

    def attile(*arrays: jax.Array) -> Any:
        return function(*arrays)

    return jax.jit(attile)


def _varying(arrays: Arrays, like: Arrays) -> list[jax.Array]:
    """Inside `shard_map`, marks `arrays` as varying along every axis that one of `like` does."""
    axes = frozenset().union(*(jax.typeof(x).manual_axis_type.varying for x in like))
    missing = [tuple(sorted(axes - jax.typeof(x).manual_axis_type.varying)) for x in arrays]
    return [jax.lax.pcast(x, own, to="varying") if own else x for x, own in zip(arrays, missing, strict=True)]


def _differentiable(call: _Call, names: Sequence[str]) -> Any:
    """Like `_compiled`, with gradients. `names` are those of the new arrays."""
    operation = operation_of(call.recipe)
    # Operations that share a kernel share its compiled program.
    compiled = _compiled(replace(call, recipe=("kernel", operation.name)))

    def primal(*arrays: jax.Array) -> list[jax.Array]:
        return _varying(compiled(*arrays), arrays)

    if not operation.wrt:
        return lambda *arrays: primal(*map(jax.lax.stop_gradient, arrays))

    def needs_of(marks: Sequence[Any]) -> Named:
        wanted = call.arguments([{"wanted"} if mark is not None else set() for mark in marks])
        return dict(map_leaves(lambda leaf: leaf == {"wanted"}, wanted))

    def forward(*primals: Any) -> Any:
        arrays = [x.value for x in primals]
        # Which arrays need gradients is passed on in the structure of a tree.
        marks = [() if x.perturbed else None for x in primals]
        operation.check_needs(needs_of(marks), "use jax.lax.stop_gradient")
        if call.written:
            raise ArgumentValueError("JAX cannot differentiate a kernel that has an InOut argument")
        saved = [f"attile_{name.replace('lse_rest', 'lse')}" for name in names]
        results = [*map(checkpoint_name, primal(*arrays), saved)]
        return results, (arrays, results, marks)

    def backward(residuals: Any, cotangents: Sequence[Any]) -> Any:
        arrays, results, marks = residuals
        upstream = {}
        for name, result, cotangent in zip(names, results, cotangents, strict=True):
            if not isinstance(cotangent, SymbolicZero) and name not in operation.inner:
                upstream[name] = cotangent
            elif name in operation.required:
                upstream[name] = jnp.zeros_like(result)
        arguments = call.arguments(arrays)
        kept = operation.keep(arguments | dict(zip(names, results, strict=True)))
        gradients = operation.gradients(kept, upstream, needs_of(marks))
        pairs = zip(gradients, leaves(arguments), strict=True)
        return tuple(_typed_like(gradient, leaf) for gradient, leaf in pairs if is_tensor(leaf))

    function = jax.custom_vjp(primal)
    function.defvjp(forward, backward, symbolic_zeros=True)
    return function


def _typed_like(gradient: jax.Array | None, x: jax.Array) -> jax.Array | None:
    if gradient is None:
        return None
    sharding = jax.typeof(x).sharding
    gradient = gradient.astype(x.dtype)
    return jax.reshard(gradient, sharding) if sharding.mesh.explicit_axes else gradient


def _split(recipe: Recipe, arguments: Named) -> tuple[_Call, list[jax.Array]]:
    arrays, owners = [], []

    def take(name: str, value: Any) -> Any:
        if not is_tensor(value):
            return None
        value = jnp.asarray(value)
        if jnp.issubdtype(value.dtype, jax.dtypes.prng_key) or (name == "seed" and value.dtype == jnp.uint32):
            value = jax.random.bits(value, (2,), jnp.uint32).view(jnp.int32)
        try:
            _core.TensorSpec((), value.dtype)
        except ArgumentTypeError:
            raise ArgumentTypeError(
                f"'{name}' has elements of type {value.dtype}, which a kernel cannot take"
            ) from None
        arrays.append(value)
        owners.append(name)
        return ("tensor",)

    sketches = sketch_arguments(arguments, take)
    return _Call(recipe, sketches, tuple(owners)), arrays


def _with_ids(arguments: Named) -> Named:
    """Attention's `b` and `h` as arrays, so that a device that has a part of them knows which."""
    call, arrays = _split(("attention",), arguments)
    *batch, heads, _ = call.trace(arrays).returned.made[1].shape
    ids = {"head_ids": jnp.arange(heads, dtype=jnp.int32)}
    if batch:
        ids["batch_ids"] = jnp.arange(batch[0], dtype=jnp.int32)
    return arguments | {name: own for name, own in ids.items() if arguments.get(name) is None}


def run(recipe: Recipe, arguments: Named) -> tuple[Any, list[str]]:
    """The operation's result followed by its InOut arrays, and the name of each array in the result."""
    if recipe == ("attention",) and any(arguments.get(name) for name in ("dropout", "score", "keep")):
        arguments = _with_ids(arguments)
    call, arrays = _split(recipe, arguments)
    returned = call.trace(arrays).returned
    arrays, made, written = _varying(arrays, arrays), len(returned.made), call.written
    results = _differentiable(call, returned.made_names)(*arrays) if made or written else []
    for place, array in zip(written, results[made:], strict=True):
        arrays[place] = array
    result = returned.assemble(arrays, results[:made])
    if written:
        before = () if result is None else result if isinstance(result, tuple) else (result,)
        result = (*before, *results[made:])
    return result, returned.names


def apply(recipe: Recipe, arguments: Named) -> Any:
    return run(recipe, arguments)[0]
