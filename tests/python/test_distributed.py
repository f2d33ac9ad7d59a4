"""Context-parallel attention in 1, 2 and 4 gloo processes, against one process's attention."""

import multiprocessing
import os
import runpy
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta

import attile
import pytest
import torch
import torch.distributed as dist
from attile.distributed import Ring, all_to_all_attention, ring_attention, ring_tokens
from support import ROOT

PROCESSES = 4
groups = {}


def join(path, rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    store, patience = dist.FileStore(str(path), PROCESSES), timedelta(seconds=60)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=PROCESSES, timeout=patience)
    groups.update({size: dist.new_subgroups(size, timeout=patience)[0] for size in (1, 2, 4)})


@pytest.fixture(scope="module")
def everywhere(tmp_path_factory):
    """Calls a function in each process."""
    # PyTorch is then imported once, in a process that has started no threads.
    context, path = multiprocessing.get_context("forkserver"), tmp_path_factory.mktemp("ring") / "store"
    context.set_forkserver_preload(["attile.distributed", "attile.testing", "pytest", "torch.distributed.tensor"])
    pools = [ProcessPoolExecutor(1, context, join, (path, rank)) for rank in range(PROCESSES)]
    yield lambda *call: [future.result() for future in [pool.submit(*call) for pool in pools]]
    for pool in pools:
        pool.shutdown()


def problem(packed, device):
    torch.manual_seed(0)
    outer = (96,) if packed else (2, 48)
    tensors = [torch.randn(*outer, heads, dim).to(device) for heads, dim in [(4, 32), (2, 32), (2, 16)]]
    starts = torch.tensor([0, 16, 16, 72, 96], device=device) if packed else None
    lengths = torch.tensor([16, 0, 37, 1] if packed else [48, 19], device=device)
    return tensors, torch.randn(4).to(device), starts, lengths


def compare(group, divided, whole, tensors, shared, mine):
    """`shared` is a parameter that every process has, so its gradient is the sum of theirs."""

    def both_passes(function, tensors):
        leaves = [x.clone().requires_grad_() for x in (*tensors, shared)]
        out, lse = function(*leaves)
        return out, lse, *torch.autograd.grad(out.square().sum() + lse.nan_to_num(neginf=0).sum(), leaves)

    *actual, dshared = both_passes(divided, [x[..., mine, :, :] for x in tensors])
    out, lse, dq, dk, dv, total = both_passes(whole, tensors)
    dist.all_reduce(dshared, group=group)
    expected = out[..., mine, :, :], lse[..., mine], *(x[..., mine, :, :] for x in (dq, dk, dv)), total
    torch.testing.assert_close((*actual, dshared), expected, rtol=1e-4, atol=1e-4)


def described(starts, lengths):
    options = {"q_lengths": lengths, "kv_lengths": lengths, "return_lse": True}
    return options if starts is None else options | {"layout": "thd", "cu_seqlens_q": starts, "cu_seqlens_kv": starts}


def check_ring(size, packed, options, device="cpu"):
    (tensors, sinks, starts, lengths), group = problem(packed, device), groups[size]

    def divided(q, k, v, sinks):
        return ring_attention(
            q, k, v, group, sinks=sinks, lengths=lengths, cu_seqlens=starts, return_lse=True, **options
        )

    def whole(q, k, v, sinks):
        return attile.attention(q, k, v, sinks=sinks, **described(starts, lengths), **options)

    compare(group, divided, whole, tensors, sinks, ring_tokens(starts if packed else 48, group))


def check_all_to_all(size, packed, device="cpu"):
    (tensors, sinks, starts, lengths), group = problem(packed, device), groups[size]
    options = described(starts, lengths) | {"causal": True, "dropout": 0.3, "seed": 5, "alibi_slopes": sinks.abs()}
    mine = torch.arange(tensors[0].shape[-3]).chunk(size)[dist.get_rank(group)]
    both = (lambda *x, **own: all_to_all_attention(*x, group, **own)), attile.attention
    divided, whole = (lambda q, k, v, sinks, f=f: f(q, k, v, sinks=sinks, **options) for f in both)
    compare(group, divided, whole, tensors, sinks, mine)


@pytest.mark.parametrize("size", [1, 2, 4])
@pytest.mark.parametrize("packed", [False, True], ids=["padded", "packed"])
def test_against_one_process(everywhere, size, packed):
    for options in {"causal": True}, {"softcap": 2.0, "scale": 0.5}, {"window": (9, 4)}:
        everywhere(check_ring, size, packed, options)
    everywhere(check_all_to_all, size, packed)


def check_dropout():
    """The output is linear in v, so dv must be the transpose of the same map, and it must differ between chunks."""
    q, v = torch.zeros(1, 16, 1, 64), torch.eye(64)[None, ring_tokens(64), None].requires_grad_()
    weights = ring_attention(q, q, v, dropout=0.5)
    (dv,) = torch.autograd.grad(weights.sum(), v)
    received = weights.detach().sum((0, 1, 2))
    dist.all_reduce(received)
    torch.testing.assert_close(dv[0, :, 0, 0], received[ring_tokens(64)])
    return (weights[0, :, 0] != 0).tolist()


def test_a_rings_dropout(everywhere):
    kept = torch.tensor(everywhere(check_dropout))
    assert kept.float().mean() == pytest.approx(0.5, abs=0.05)
    assert len(kept.unflatten(2, (8, 8)).movedim(2, 1).flatten(0, 1).unique(dim=0)) == 4 * 8


def check_errors():
    x = torch.zeros(1, 4, 6, 8)
    with pytest.raises(ValueError, match=r"\[20\] are not all multiples of 8"):
        ring_tokens(20)
    with pytest.raises(ValueError, match="must hold the tokens of ring_tokens"):
        ring_attention(x, x[:, :2], x[:, :2])
    with pytest.raises(RuntimeError, match="multiples of 8"):
        ring_attention(x[0], x[0], x[0], cu_seqlens=torch.tensor([0, 4, 16]))
    with pytest.raises(ValueError, match="6 query and 6 key heads do not divide among 4"):
        all_to_all_attention(x, x, x)


def test_errors(everywhere):
    everywhere(check_errors)


def run_example():
    return runpy.run_path(str(ROOT / "examples/context_parallel.py"))["compare"]("cpu")


def test_the_example(everywhere):
    assert everywhere(run_example) == [True] * PROCESSES


def test_each_step_of_a_ring(backend):
    """What one process computes, on every back end."""
    q, k, v = (backend.random(1, 4 * 100, 2, 64, dtype=torch.bfloat16) for _ in range(3))
    ring = Ring(1, 2, backend.tensor([100], torch.int32), None, (None, 0), {"dropout": 0})
    held = [[*range(100), *range(300, 400)], [*range(100, 300)]]
    with backend.active():
        steps = [(held[ring.source(step)], ring.options_of(step)) for step in (0, 1)]
        parts = [attile.attention(q[:, held[1]], k[:, j], v[:, j], return_lse=True, **own) for j, own in steps]
        actual, expected = attile.merge(*zip(*parts, strict=True))[0], attile.attention(q, k, v, causal=True)
    torch.testing.assert_close(actual, expected[:, held[1]], rtol=2**-6, atol=2**-7)


@pytest.mark.gpu
def test_nccl_in_one_process():
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    groups[1] = dist.group.WORLD
    check_ring(1, True, {"causal": True}, "cuda")
    check_all_to_all(1, False, "cuda")
    dist.destroy_process_group()
