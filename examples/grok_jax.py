"""Grok-1's attention in JAX, as Praxis asks Transformer Engine for it.

There are 48 query and 8 key heads of 128 in bf16, a cap of 30, a bias before or after the scale, and dropout. Q, K and
V are apart or fused. The devices share the heads, and a checkpointing policy saves attention's results, so that the
backward pass does not run the forward kernel again.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import attile
import jax
import jax.numpy as jnp
from jax.sharding import AxisType, NamedSharding, PartitionSpec

Array = jax.Array
BATCH, TOKENS, HEADS, KV_HEADS, DIM = 2, 64, 48, 8, 128
CAP, DROPOUT = 30.0, 0.1
SAVE_ATTENTION = jax.checkpoint_policies.save_only_these_names("attile_out", "attile_lse")


def fused(options: dict[str, Any], bias: Array, *tensors: Array) -> Array:
    attend = functools.partial(attile.attention, softcap=CAP, dropout=DROPOUT, bias=bias, **options)
    return jax.checkpoint(attend, policy=SAVE_ATTENTION)(*tensors)


def unfused(options: dict[str, Any], bias: Array, *tensors: Array) -> Array:
    q, k, v = (part for x in tensors for part in (jnp.unstack(x, axis=2) if x.ndim == 5 else [x]))
    k, v = (jnp.repeat(x, HEADS // x.shape[2], 2) for x in (k, v))
    products = jnp.einsum("bihd,bjhd->bhij", q, k, precision="highest").astype(jnp.float32)
    scores = (products + bias) * DIM**-0.5 if options["bias_at"] == "before_scale" else products * DIM**-0.5 + bias
    i, j = jnp.arange(TOKENS)[:, None], jnp.arange(TOKENS)
    seen = j <= i if "causal" in options else jnp.maximum(i, j) < options["q_lengths"][:, None, None, None]
    weights = jax.nn.softmax(CAP * jnp.tanh(scores / CAP), where=seen)
    weights *= attile.dropout_mask(*weights.shape, DROPOUT, options["seed"]) / (1 - DROPOUT)
    return jnp.einsum("bhij,bjhd->bihd", weights.astype(v.dtype), v, precision="highest")


def check(label: str, tensors: list[Array], **options: Any) -> bool:
    """Whether attile is about as close as plain attention in bf16 to that in f32, in both passes."""

    def both_passes(function: Callable[..., Array], dtype: Any, tensors: list[Array]) -> list[Array]:
        out, pull_back = jax.vjp(functools.partial(function, options), *(x.astype(dtype) for x in tensors))
        upstream = jnp.sin(jnp.arange(out.size)).reshape(out.shape).astype(jnp.bfloat16).astype(dtype)
        return [x.astype(jnp.float32) for x in (out, *pull_back(upstream))]

    @jax.jit
    def errors(tensors: list[Array]) -> list[tuple[Array, Array, Array]]:
        runs = (fused, jnp.bfloat16), (unfused, jnp.bfloat16), (unfused, jnp.float32)
        results = zip(*(both_passes(*run, tensors) for run in runs), strict=True)
        return [(abs(ours - true).max(), abs(plain - true).max(), abs(true).max()) for ours, plain, true in results]

    passed = True
    for i, (error, plain_error, largest) in enumerate(jax.device_get(errors(tensors))):
        good = error <= (3 if i else 2) * plain_error + 2**-6 * largest
        what = f"gradient {i}" if i else "output"
        print(f"{label:32} {what:11} error {error:.1e}, plain {plain_error:.1e}  {'ok' if good else 'WRONG'}")
        passed &= bool(good)
    return passed


def main() -> int:
    mesh = jax.make_mesh((jax.device_count(),), ("model",), (AxisType.Auto,))
    keys = iter(jax.random.split(jax.random.key(0), 7))

    def random(*heads: int) -> Array:
        x = jax.random.normal(next(keys), (BATCH, TOKENS, *heads, DIM), jnp.bfloat16)
        return jax.device_put(x, NamedSharding(mesh, PartitionSpec(*[None] * (x.ndim - 2), "model")))

    q, k, v, kv, qkv = random(HEADS), random(KV_HEADS), random(KV_HEADS), random(2, KV_HEADS), random(3, HEADS)
    bias, seed = jax.random.normal(next(keys), (1, HEADS, TOKENS, TOKENS), jnp.bfloat16), next(keys)
    lengths = jnp.array([TOKENS, 37])
    causal = {"seed": seed, "bias_at": "after_scale", "causal": True}
    padded = {"seed": seed, "bias_at": "before_scale", "q_lengths": lengths, "kv_lengths": lengths}
    passed = [
        check("apart, causal", [bias, q, k, v], **causal),
        check("K and V fused (BS2HD), padded", [bias, q, kv], **padded),
        check("all fused (BS3HD), causal", [bias, qkv], **causal),
    ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
