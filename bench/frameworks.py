"""On a GPU: what each framework adds to a large call, a training step beside SDPA's, and the steps of a ring."""

import argparse
import functools
import os
from collections.abc import Callable
from typing import Any

import attile
import attile.torch
import torch
from attile.distributed import Ring
from racing import race


def random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def routes() -> None:
    """Causal, 2 x 8192 x 16 x 128. What ten more calls add to a burst of two, which is timed to its end."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    tensors = [random(2, 8192, 16, 128) for _ in range(3)]
    arrays, by_head = [jax.dlpack.from_dlpack(x) for x in tensors], [x.transpose(1, 2) for x in tensors]

    def causal(*tensors: Any) -> Any:
        return attile.attention(*tensors, causal=True)

    kernel, compiled, jitted = (
        attile.library("attention").forward,
        torch.compile(causal, fullgraph=True),
        jax.jit(causal),
    )
    calls = {
        "the kernel": lambda: kernel(*tensors, causal=True)[0],
        "PyTorch, eager": lambda: causal(*tensors),
        "the SDPA drop-in": lambda: attile.torch.scaled_dot_product_attention(*by_head, is_causal=True).transpose(1, 2),
        "torch.compile": lambda: compiled(*tensors),
        "jax.jit": lambda: jitted(*arrays),
    }

    def burst(call: Callable[[], Any], count: int) -> Any:
        """JAX has a stream of its own, so PyTorch's events see its work only if the host waits for that."""
        for _ in range(count):
            out = call()
        jax.block_until_ready(out)
        torch.cuda.synchronize()
        return out

    for name, call in calls.items():
        assert torch.equal(torch.from_dlpack(burst(call, 1)), calls["the kernel"]()), name
    times = race({f"{name} {n}": functools.partial(burst, calls[name], n) for name in calls for n in (2, 12)})
    each = {name: (times[f"{name} 12"] - times[f"{name} 2"]) / 10 for name in calls}
    for name, seconds in each.items():
        print(f"{name:24}{1e6 * seconds:8.1f} µs{seconds / each['the kernel']:8.3f}")


def training() -> None:
    """Forward, backward and AdamW on one sequence of 8192 tokens, for a bf16 Llama of 8 layers, 8 heads of 128."""
    import attile.transformers  # noqa: F401
    from transformers import AutoModelForCausalLM, LlamaConfig

    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 8, "vocab_size": 32000}
    config = LlamaConfig(**sizes, num_attention_heads=8, num_key_value_heads=4, max_position_embeddings=8192)
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        tokens = torch.randint(config.vocab_size, (1, 8192))
    # The weights stay as they are, so that every step computes the same.
    optimizer = torch.optim.AdamW(model.parameters(), lr=0, fused=True)

    def step(implementation: str) -> torch.Tensor:
        model.config._attn_implementation = implementation
        optimizer.zero_grad()
        model(tokens, labels=tokens, use_cache=False).loss.backward()
        optimizer.step()
        return model.model.layers[0].self_attn.v_proj.weight.grad.float()

    ours, theirs = step("attile"), step("sdpa")
    assert (ours - theirs).norm() < 0.05 * theirs.norm()
    times = race({name: lambda name=name: step(name) for name in ("sdpa", "attile")})
    for name, seconds in times.items():
        print(f"{name:24}{1e3 * seconds:8.2f} ms{times['sdpa'] / seconds:8.3f}")


def ring() -> None:
    """One process's forward steps in a causal ring of 8, each with 8192 tokens and 32 (8 KV) heads of 128."""
    size, tokens = 8, 8192
    q, k, v = (random(1, size * tokens, heads, 128) for heads in (32, 8, 8))
    own = [x[:, :tokens] for x in (q, k, v)]
    chunks = torch.tensor([tokens // 2], dtype=torch.int32, device="cuda")
    one = Ring(3, size, chunks, None, (None, 0), {"dropout": 0.0, "out_dtype": torch.float32})

    def attend(step: int) -> Any:
        return attile.attention(*own, return_lse=True, **one.options_of(step))

    parts = [*zip(attend(0), attend(1), strict=True)]
    steps = {"its own keys": 0, "an earlier process's": 1, "a later process's": 5}
    calls = {name: lambda step=step: attend(step) for name, step in steps.items()}
    calls |= {"merge": lambda: attile.merge(*parts), "the whole": lambda: attile.attention(q, k, v, causal=True)}
    for name, seconds in race(calls).items():
        print(f"{name:24}{1e3 * seconds:8.3f} ms")
    print(f"{'sent in each step':24}{2 * own[1].nbytes / 2**20:8.0f} MiB")


def main() -> None:
    parts = {part.__name__: part for part in (routes, training, ring)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name in [only] if only else parts:
        print(f"\n{parts[name].__doc__}")
        parts[name]()


if __name__ == "__main__":
    main()
