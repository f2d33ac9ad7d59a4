"""attile under JAX's transformations, against the same calls from PyTorch, which other tests hold to the oracle."""

import functools
import re
import runpy

import attile
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from support import ATTENTION, ROOT
from test_torch import take_half

jax.config.update("jax_num_cpu_devices", 4)
mine = attile.load(ATTENTION)
attend = attile.differentiable(mine.forward, mine.backward, wrt=("q", "k", "v"))


@pytest.fixture(autouse=True)
def _on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture
def on(device, _on_the_cpu):
    with jax.default_device(jax.devices(device)[0]):
        yield device


def random(*shapes):
    return [torch.randn(shape).numpy() for shape in shapes]


def qkv(batch=2, heads=4, kv_heads=2, outer=()):
    return random(*((*outer, batch, 40, count, 32) for count in (heads, kv_heads, kv_heads)))


def close(actual, expected):
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4), list(actual), list(expected))


def both_passes(function):
    def run(*arrays):
        out, pull_back = jax.vjp(function, *arrays)
        return out, *pull_back(out)

    return run


def in_torch(function, *arrays):
    leaves = [torch.tensor(x, requires_grad=True) for x in arrays]
    out = function(*leaves)
    return [x.detach().numpy() for x in (out, *torch.autograd.grad(out, leaves, out))]


def with_everything(q, k, v, bias, sinks, table):
    """It uses `b` and `h` in every way, and has gradients that the batch shares."""

    def score(s, b, h, i, j):
        return s + table[h, j] * b

    return attile.attention(q, k, v, bias=bias, sinks=sinks, score=score, causal=True, dropout=0.25, seed=7)


def everything(batch=2, heads=4, kv_heads=2):
    return *qkv(batch, heads, kv_heads), *random((heads, 40, 40), (heads,), (heads, 40))


def in_parts(q, k, v):
    parts = [attile.attention(q, k[:, i::2], v[:, i::2], return_lse=True) for i in (0, 1)]
    return attile.merge(*zip(*parts, strict=True))[0]


CASES = {
    "everything": (with_everything, everything),
    "merge": (in_parts, qkv),
    "differentiable": (lambda q, k, v: attend(q, k, v, 0.2, causal=True)[0], qkv),
    "multi_head": (lambda *x: attile.multi_head_attention(*x, 2) / 64, lambda: random(*[(2, 9, 8)] * 3, *[(8, 8)] * 4)),
}


@pytest.mark.parametrize("case", CASES)
def test_jit_and_grad(on, case):
    function, make = CASES[case]
    arrays, compiled = make(), jax.jit(both_passes(function))
    close(compiled(*arrays), in_torch(function, *arrays))
    assert "callback" not in compiled.lower(*arrays).as_text()


def test_eager_calls_take_numpy_beside_jax_and_a_key_as_the_seed(on):
    q, k, v = qkv()
    outs = [attile.attention(jnp.asarray(q), k, v, dropout=0.5, seed=jax.random.key(n)) for n in (0, 0, 1)]
    assert isinstance(outs[0], jax.Array)
    assert [bool((out == outs[0]).all()) for out in outs] == [True, True, False]


def test_inout_is_returned_after_the_results(on):
    x = jnp.arange(12.0)
    same, (half, nothing, again), total = jax.jit(take_half)(x)
    assert (half.tolist(), nothing, again.tolist()) == ([*range(6)], None, [*range(6)])
    assert same.tolist() == total.tolist() == [i + (i < 6) for i in range(12)]
    assert x.tolist() == [*range(12)]
    assert jax.vmap(take_half)(jnp.stack([x, -x]))[2][:, 1].tolist() == [2, 0]


@pytest.mark.parametrize(
    ("function", "in_axes", "joined"),
    [
        (lambda q, k, v, *_: attile.attention(q, k, v, dropout=0.5, seed=1), (0, 0, 0, None, None, None), True),
        (lambda q, k, v, *_: attile.attention(q, k, v), (0, None, None, None, None, None), False),
        (with_everything, (0, 0, 0, None, 0, None), False),
    ],
    ids=["one batch", "shared keys", "everything"],
)
def test_vmap(on, function, in_axes, joined):
    first = everything(batch=1)
    second = [x if axis is None else new for x, new, axis in zip(first, everything(batch=1), in_axes, strict=True)]
    arrays = [a if axis is None else np.stack([a, b]) for a, b, axis in zip(first, second, in_axes, strict=True)]
    mapped, single = jax.jit(jax.vmap(both_passes(function), in_axes)), jax.jit(both_passes(function))
    close(mapped(*arrays), map(np.stack, zip(single(*first), single(*second), strict=True)))
    assert ("mapped = 1" not in mapped.lower(*arrays).as_text()) == joined


def test_grad_of_nested_vmaps():
    q, k, v = qkv(outer=(2, 3))
    twice = jax.vmap(jax.vmap(lambda *x: attend(*x, 0.2)[0], (0, None, 0)))

    def flat(q, k, v):
        shared = k[:, None].expand(-1, 3, -1, -1, -1, -1)
        return attend(*(x.flatten(0, 2) for x in (q, shared, v)), 0.2)[0].view(q.shape)

    close(jax.jit(both_passes(twice))(q, k[:, 0], v), in_torch(flat, q, k[:, 0], v))


def mesh_of(kind):
    return jax.make_mesh((2, 2), ("data", "model"), (kind,) * 2, devices=jax.devices("cpu"))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
@pytest.mark.parametrize("kv_heads", [1, 2])
def test_jit_divides_the_batch_and_the_heads(kind, kv_heads):
    arrays, mesh = everything(4, 4, kv_heads), mesh_of(kind)
    keys = P("data", None, "model" if kv_heads > 1 else None)
    specs = P("data", None, "model"), keys, keys, P("model"), P("model"), P()
    placed = [jax.device_put(x, NamedSharding(mesh, spec)) for x, spec in zip(arrays, specs, strict=True)]
    compiled = jax.jit(both_passes(with_everything)).lower(*placed).compile()
    results = compiled(*placed)
    close(results, in_torch(with_everything, *arrays))
    assert results[0].sharding.is_equivalent_to(placed[0].sharding, 4)
    assert not re.search("all-gather|all-to-all|collective-permute", compiled.as_text())


def test_jit_follows_a_constraint_on_the_current_mesh():
    def layer(q, *rest):
        return with_everything(jax.lax.with_sharding_constraint(q, P("data", None, "model")), *rest)

    arrays = everything()
    with jax.set_mesh(mesh_of(AxisType.Auto)):
        close(jax.jit(both_passes(layer))(*arrays), in_torch(with_everything, *arrays))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_jit_divides_the_axis_of_a_vmap(kind):
    arrays, mapped = qkv(1, outer=(2,)), jax.jit(jax.vmap(attile.attention))
    placed = jax.device_put(arrays, NamedSharding(mesh_of(kind), P("data", None, None, "model")))
    close([mapped(*placed)], [mapped(*arrays)])
    assert "all-gather" not in mapped.lower(*placed).compile().as_text()


def test_jit_gathers_a_divided_sequence():
    arrays, sharding = qkv(), NamedSharding(mesh_of(AxisType.Auto), P("data", "model"))
    close(jax.jit(both_passes(in_parts))(*jax.device_put(arrays, sharding)), in_torch(in_parts, *arrays))


def test_shard_map():
    def layer(q, k, v, bias):
        return attile.attention(q, k, v, bias=bias) + attend(q, k, v, 0.2)[0]

    arrays, spec, mesh = [*qkv(), *random((40, 40))], P("data", None, "model"), mesh_of(AxisType.Auto)
    mapped = jax.shard_map(layer, mesh=mesh, in_specs=(spec, spec, spec, P()), out_specs=spec)
    close(jax.jit(both_passes(mapped))(*arrays), in_torch(layer, *arrays))


@pytest.mark.parametrize(("saved", "forward_calls"), [((), 2), (("attile_out", "attile_lse"), 1)])
def test_a_checkpointing_policy_saves_results_by_name(saved, forward_calls):
    layer = jax.checkpoint(with_everything, policy=jax.checkpoint_policies.save_only_these_names(*saved))
    text = jax.jit(both_passes(layer)).lower(*everything()).compile().as_text()
    assert text.count("attention.forward") == forward_calls


def test_errors():
    q, k, v = map(jnp.asarray, qkv())
    with pytest.raises(attile.ArgumentValueError, match="q has a head size of 32, k of 8"):
        jax.jit(attile.attention)(q, k[..., :8], v)
    with pytest.raises(attile.ArgumentValueError, match="dropout needs a seed"):
        attile.attention(q, k, v, dropout=0.1)
    with pytest.raises(attile.ArgumentTypeError, match="'mask' has elements of type uint8"):
        attile.attention(q, k, v, mask=jnp.ones(40, jnp.uint8))
    with pytest.raises(attile.ArgumentValueError, match="'alibi_slopes' requires a gradient"):
        jax.grad(lambda slopes: attile.attention(q, k, v, alibi_slopes=slopes).sum())(jnp.ones(4))
    with pytest.raises(attile.ArgumentValueError, match="cannot differentiate 'lse'"):
        jax.grad(lambda q: attend(q, k, v, 1.0)[1].sum())(q)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"kv_lengths\[1\] is 41"):
        attile.attention(q, k, v, kv_lengths=jnp.array([40, 41])).block_until_ready()


def test_the_grok_example(on):
    if jax.devices(on)[0] != jax.devices()[0]:
        pytest.skip("the example runs on JAX's default devices")
    assert runpy.run_path(str(ROOT / "examples/grok_jax.py"))["main"]() == 0
