"""The host's time for a first call and for a tiny warm one, beside PyTorch's attention."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import attile
import torch


def calls(device: str) -> dict[str, Callable[[], torch.Tensor]]:
    q, k, v = torch.randn(3, 1, 128 if device == "cuda" else 1, 1, 64, dtype=torch.bfloat16, device=device)
    by_head = [x.transpose(1, 2) for x in (q, k, v)]
    forward = attile.load(Path(__file__).parents[1] / "examples/attention.tile").forward
    return {
        "PyTorch": lambda: torch.nn.functional.scaled_dot_product_attention(*by_head, is_causal=True).transpose(1, 2),
        "attention.tile": lambda: forward(q, k, v, 0.125, True)[0],
        "attile.attention": lambda: attile.attention(q, k, v, causal=True),
    }


def first_call(name: str, device: str, caches: str) -> float:
    """In a new process, which keeps attile's cache and the driver's in `caches`."""
    environment = os.environ | {"ATTILE_CACHE_DIR": f"{caches}/attile", "CUDA_CACHE_PATH": f"{caches}/driver"}
    return float(
        subprocess.check_output([sys.executable, __file__, "--device", device, "--once", name], env=environment)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--once", help=argparse.SUPPRESS)
    options = parser.parse_args()
    contestants = calls(options.device)
    if options.once:
        start = time.perf_counter()
        contestants[options.once]()
        print(time.perf_counter() - start)
        return

    print(f"{'':18}{'first, empty caches':>22}{'first, warm caches':>22}{'later':>12}")
    for name, call in contestants.items():
        torch.testing.assert_close(call(), contestants["PyTorch"](), rtol=2**-6, atol=2**-6)
        with tempfile.TemporaryDirectory() as caches:
            cold, warm = (first_call(name, options.device, caches) for _ in range(2))
        # A round is short enough that a GPU's queue does not fill.
        rounds = timeit.repeat(call, setup=attile.synchronize, number=100, repeat=51)
        print(f"{name:18}{1e3 * cold:19.1f} ms{1e3 * warm:19.1f} ms{1e4 * sorted(rounds)[25]:9.1f} µs")


if __name__ == "__main__":
    main()
