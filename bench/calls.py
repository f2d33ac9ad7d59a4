"""The process's memory over 100,000 calls of each kind, at ever-changing lengths. It should not grow."""

import argparse
import contextlib
import re
from pathlib import Path

import attile
import numpy as np
import torch


def resident() -> int:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def with_numpy(x: torch.Tensor) -> None:
    array = np.asarray(x.cpu())
    attile.attention(array, array, array, causal=True)


def with_gradients(x: torch.Tensor) -> None:
    x.requires_grad_()
    attile.attention(x, x, x, causal=True).sum().backward()


def with_a_new_closure(x: torch.Tensor) -> None:
    factor = x.new_ones(1)
    attile.attention(x, x, x, score=lambda s, b, h, i, j: s * factor[0])


def with_an_error(x: torch.Tensor) -> None:
    with contextlib.suppress(attile.ArgumentValueError):
        attile.attention(x, x, x, softcap=-1.0)
        raise AssertionError("the call should have failed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--calls", type=int, default=100_000)
    options = parser.parse_args()
    print("Resident KiB, after each quarter of the calls, over that after 1,000 others:")
    for call in with_numpy, with_gradients, with_a_new_closure, with_an_error:
        sizes = []
        for count in 1000, *[options.calls // 4] * 4:
            for i in range(count):
                call(torch.ones(1, 1 + i % 50, 1, 16, device=options.device))
            sizes.append(resident())
        print(f"{call.__name__.replace('_', ' '):20}", *(f"{size - sizes[0]:+8}" for size in sizes[1:]))


if __name__ == "__main__":
    main()
