"""The peak memory of causal attention and its gradients, beyond its inputs and results, as the sequence doubles."""

import argparse
import ctypes
import re
from pathlib import Path

import attile
import torch


def peak_since_reset(device: str) -> int:
    if device == "cuda":
        return torch.cuda.max_memory_allocated()
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def reset_peak(device: str) -> None:
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    else:
        Path("/proc/self/clear_refs").write_text("5")


def measure(tokens: int, device: str) -> tuple[int, int]:
    """The bytes of q, and the extra bytes at the peak."""
    q, k, v, dout = (torch.randn(1, tokens, 4, 128, dtype=torch.bfloat16, device=device) for _ in range(4))
    leaves = [x.requires_grad_() for x in (q, k, v)]
    reset_peak(device)
    before = peak_since_reset(device)
    out = attile.attention(*leaves, causal=True)
    gradients = torch.autograd.grad(out, leaves, dout)
    extra = peak_since_reset(device) - before - sum(x.nbytes for x in (out, *gradients))

    with torch.no_grad():
        weights = torch.einsum("hd,jhd->hj", q[0, -1].float(), k[0].float()).mul(128**-0.5).softmax(1)
        last_row = torch.einsum("hj,jhd->hd", weights, v[0].float())
        torch.testing.assert_close(out[0, -1].float(), last_row, rtol=0, atol=2**-6 * last_row.abs().max().item())
    return q.nbytes, extra


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args().device
    longest = 131072 if device == "cuda" else 32768
    # Otherwise malloc would keep freed tensors, and reusing them would seem free.
    mmap_threshold = -3
    ctypes.CDLL(None).mallopt(mmap_threshold, 1 << 17)
    # The first call compiles.
    measure(256, device)
    print(f"{'tokens':>8}{'q':>12}{'extra':>12}{'bf16 scores':>14}")
    for tokens in longest // 4, longest // 2, longest:
        size, extra = measure(tokens, device)
        print(f"{tokens:8}{size / 2**20:8.0f} MiB{extra / 2**20:8.0f} MiB{8 * tokens**2 / 2**20:10.0f} MiB")


if __name__ == "__main__":
    main()
