"""Causal attention over a sequence that is shared among processes, against one process's.

torchrun --standalone --nproc-per-node 4 examples/context_parallel.py
"""

import os
import sys

import attile
import torch
import torch.distributed as dist
from attile.distributed import all_to_all_attention, ring_attention, ring_tokens

BATCH, TOKENS, HEADS, DIM = 1, 512, 8, 64


def compare(device: str) -> bool:
    torch.manual_seed(0)
    whole = torch.randn(3, BATCH, TOKENS, HEADS, DIM).to(device, torch.bfloat16)
    expected = attile.attention(*whole, causal=True)
    consecutive = torch.arange(TOKENS).chunk(dist.get_world_size())[dist.get_rank()]
    passed = True
    for attention, mine in (ring_attention, ring_tokens(TOKENS)), (all_to_all_attention, consecutive):
        out = attention(*whole[:, :, mine], causal=True)
        error = (out - expected[:, mine]).abs().max().item()
        print(f"process {dist.get_rank()}, {attention.__name__}: differs by {error:.1e}")
        passed &= error <= 2**-7 * expected.abs().max().item()
    return passed


def main() -> int:
    on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    if on_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if on_gpus else "gloo")
    passed = compare("cuda" if on_gpus else "cpu")
    dist.destroy_process_group()
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
