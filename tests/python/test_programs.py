"""Control flow, ranges, gathers, atomics and failures, on every back end."""

from pathlib import Path

import attile
import pytest
import torch
from torch import bfloat16 as bf16
from torch import int32 as i32

programs = attile.load(Path(__file__).with_name("programs.tile"))


def integers(backend, *shape, low=-9, high=10, dtype=torch.float32):
    return torch.randint(low, high, shape).to(dtype).to(backend.device)


def test_fills(backend):
    zero, half, big, flags = backend.run(programs.fills, backend.random(5), 0.5)
    assert (zero.tolist(), half.tolist(), big.tolist(), flags.tolist()) == (
        [0] * 5,
        [0.5] * 5,
        [-(2**40)] * 5,
        [True] * 5,
    )


def test_scalar_control_flow(backend):
    def collatz(n):
        return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)

    steps = backend.run(programs.collatz, backend.tensor(range(-2, 300), i32))
    assert steps.tolist() == [-1] * 3 + [collatz(n) for n in range(1, 300)]


def test_tiles_through_branches_and_loops(backend):
    x, modes = integers(backend, 7, 50), backend.tensor([0, 1, 2, 3, 4, 5, 0], i32)
    wanted = [
        [row * 0, row * 2, -row][mode] if mode < 3 else row * sum(range(1, mode, 2))
        for row, mode in zip(x, modes, strict=True)
    ]
    assert torch.equal(backend.run(programs.branches, x, modes), torch.stack(wanted))


def test_a_tile_decides_a_branch(backend):
    x = integers(backend, 6, 200, low=0)
    x[1, 199] = x[4, 0] = -1
    assert backend.run(programs.negative_rows, x).tolist() == [False, True, False, False, True, False]


def test_ranges(backend):
    x = integers(backend, 100)
    total, order, moved = backend.run(programs.ranges, x, backend.tensor([13, 90], i32))
    assert total.item() == x[13:90].sum()
    assert order.tolist() == [73, 53, 33, 13]
    assert torch.equal(moved, x[5:])


def test_scalars_of_every_kind(backend):
    x = integers(backend, 33)
    assert torch.equal(backend.run(programs.scalars, x, 2**33 + 3, 0.25, True), x * 0.25 + 3)
    assert torch.equal(backend.run(programs.scalars, x, -1, 2, False), -(x * 2 + 7))


def test_three_ranges_and_a_permuted_view(backend):
    x = integers(backend, 7, 11, 13)
    assert torch.equal(backend.run(programs.permuted, x), x.permute(2, 0, 1))


def test_launches_run_in_order(backend):
    x = integers(backend, 1000, 37)
    assert torch.equal(backend.run(programs.centred, x), x * 1000 - x.sum(0))


@pytest.mark.parametrize("dtype", [torch.float32, i32], ids=str)
def test_atomic_add(backend, dtype):
    x, total = integers(backend, 50, 70, 40, dtype=dtype), integers(backend, 70, 40, dtype=dtype)
    wanted = total + x.sum(0)
    backend.run(programs.accumulate, x, total)
    assert torch.equal(total, wanted.to(dtype))


def test_a_histogram(backend):
    x = integers(backend, 1000, low=0, high=17, dtype=i32)
    assert torch.equal(backend.run(programs.histogram, x, 17).long(), x.bincount(minlength=17))


@pytest.mark.parametrize("index", [i32, torch.int64], ids=str)
def test_gather_and_scatter(backend, index):
    table = integers(backend, 60, 24, dtype=bf16)
    slots = (torch.randperm(59)[:45] + 1).to(index).to(backend.device)
    rows = backend.run(programs.gather, table, slots)
    assert torch.equal(rows, table[slots])
    # A partial tile's tail reads slot 0, which must not be written. Nor is a negative slot.
    slots[7] = -1
    cache, wanted = torch.ones_like(table), torch.ones_like(table)
    wanted[slots[slots >= 0]] = rows[slots >= 0]
    backend.run(programs.scatter, cache, slots, rows)
    assert torch.equal(cache, wanted)


def test_a_gathered_operand_of_a_product(backend):
    x, table = integers(backend, 64, 64, dtype=bf16), integers(backend, 300, 64, dtype=bf16)
    slots = integers(backend, 150, low=0, high=300, dtype=i32)
    assert torch.equal(backend.run(programs.gathered_product, x, table, slots), x.float() @ table[slots].float().T)


def test_ragged_grids(backend):
    starts = [0, 0, 5, 70, 70, 166, 200, 200]
    x = integers(backend, 200, 3)
    wanted = x.clone()
    for b in range(7):
        wanted[starts[b] : starts[b + 1]] += 1000 * b + torch.arange(starts[b + 1] - starts[b]).to(x)[:, None]
    assert torch.equal(backend.run(programs.positions, x, backend.tensor(starts, i32)), wanted)


def test_softmax_in_steps(backend):
    x = backend.random(45, 333) * 20
    x[3], x[4, :200] = -torch.inf, -torch.inf
    wanted = x.double().logsumexp(1).float()
    torch.testing.assert_close(backend.run(programs.logsumexp, x), wanted, rtol=1e-6, atol=1e-5)


def test_hidden_skips_only_what_is_hidden(backend):
    x = integers(backend, 300, 300)
    ids = backend.tensor([0] * 100 + [1] * 30 + [2] * 170, i32)
    keep = (ids[:, None] == ids).tril().triu(-70)
    sums, visited = backend.run(programs.masked_sums, x, ids)
    assert torch.equal(sums, (x * keep).sum(1))
    needed = torch.nn.functional.max_pool2d(keep[None].float(), 32, ceil_mode=True)[0].bool()
    assert visited[needed].all()
    assert not visited.triu(1).any()
    assert not visited.tril(-4).any()


def test_random_is_the_same_everywhere(backend):
    like = backend.random(100, 300)
    noise = backend.run(programs.noise, like, 2**40 + 7, M=24, N=40).cpu()
    assert torch.equal(noise, programs.noise(like.cpu(), 2**40 + 7, M=64, N=128))
    assert not torch.equal(noise, programs.noise(like.cpu(), 7, M=64, N=128))
    assert noise.min() >= 0
    assert noise.max() < 1
    assert (noise.histc(10, 0, 1) - 3000).abs().max() < 250


def test_vjp(backend):
    x, upstream = backend.random(90), backend.random(90)
    actual = backend.run(programs.pull_back, x, upstream)
    leaf = x.clone().requires_grad_()
    y = leaf * leaf.sigmoid() + (leaf / 4).exp() * (leaf > 0)
    torch.testing.assert_close(actual, (y, *torch.autograd.grad(y, leaf, upstream)), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("index", [10, -1])
def test_a_load_outside_a_tensor(backend, index):
    with pytest.raises(attile.BoundsError, match=rf"(?s)programs\.tile:\d+:\d+: error: .*{index}.*table\[slots\[i\]\]"):
        backend.run(programs.lookup, backend.random(10, 64), backend.tensor([3, index], i32))
    table = backend.random(10, 64)
    assert torch.equal(backend.run(programs.lookup, table, backend.tensor([3, 9], i32)), table[[3, 9]])


def test_a_store_outside_a_tensor_is_dropped(backend):
    memory = torch.zeros(12, 24, dtype=bf16, device=backend.device)
    with pytest.raises(IndexError, match="cache"):
        backend.run(programs.scatter, memory[:10], backend.tensor([10], i32), torch.ones_like(memory[:1]))
    assert not memory.any()


def test_an_assertion_in_a_grid(backend):
    with pytest.raises(attile.ArgumentValueError, match=r"x\[2\] is -1\.5"):
        backend.run(programs.positive, backend.tensor([1, 2, -1.5, 4]))


def test_print(capsys):
    programs.chatty(torch.tensor([1.5]))
    assert capsys.readouterr().out == "x[0] is 1.5\n"
