"""What the checker costs, and how soon the debugger comes to one grid point of a long problem."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import attile
import torch

ROUNDS = 5
CASES = [
    ((1, 4096, 8, 128), torch.float32),
    ((1, 4096, 8, 128), torch.float16),
    ((1, 4096, 8, 128), torch.bfloat16),
    ((2, 1024, 8, 64), torch.float32),
    ((2, 256, 2, 64), torch.float32),
]


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def cost(call: Callable[[], object]) -> float:
    """The best time with the checks over the best without, taking turns."""
    times = {"0": [], "1": []}
    for _ in range(ROUNDS):
        for setting, taken in times.items():
            with mock.patch.dict(os.environ, ATTILE_CHECK=setting):
                taken.append(seconds(call))
    return min(times["1"]) / min(times["0"])


def costs(shape: tuple[int, ...], dtype: torch.dtype) -> tuple[float, float]:
    q, k, v, dout = (torch.randn(shape, dtype=dtype) for _ in range(4))
    leaves = [x.clone().requires_grad_() for x in (q, k, v)]
    forward = cost(lambda: attile.attention(q, k, v, causal=True))
    return forward, cost(lambda: torch.autograd.grad(attile.attention(*leaves, causal=True), leaves, dout))


def seconds_to_the_last_point() -> float:
    """From the command's start to its end, for the last score of 32,768 tokens."""
    kernel = Path(__file__).parents[1] / "examples/attention.tile"
    command = [Path(attile.__file__).with_name("bin") / "attile", "debug", f"{kernel}:forward"]
    command += [*(f"{name}=zeros:1x32768x8x128:bf16" for name in "qkv"), "scale=0.1", "causal=True", "--batch"]
    command += ["--at=0,7,255", "--ex=break 38 if cols.start == 0", "--ex=continue", "--ex=print scores.max()"]
    with tempfile.TemporaryFile() as output:
        return min(seconds(lambda: subprocess.run(command, check=True, stdout=output)) for _ in range(ROUNDS))


def main() -> None:
    print("| causal attention | checked over unchecked, forward | with the backward pass |\n|---|---|---|")
    for shape, dtype in CASES:
        forward, both = costs(shape, dtype)
        print(f"| {' x '.join(map(str, shape))}, {str(dtype).removeprefix('torch.')} | {forward:.2f} | {both:.2f} |")
        sys.stdout.flush()
    print(f"the debugger prints the last point's last scores after {seconds_to_the_last_point():.2f} s")


if __name__ == "__main__":
    main()
