"""Streams, graphs, threads and the cache, on a real GPU."""

from concurrent.futures import ThreadPoolExecutor

import attile
import pytest
import torch
from attention_cases import relative
from safetensors.torch import load_file
from support import ATTENTION
from test_example_kernels import attention
from test_interface import add_to
from test_programs import programs

pytestmark = pytest.mark.gpu


@pytest.fixture
def qkv():
    return torch.randn(3, 4, 2000, 8, 64, dtype=torch.bfloat16, device="cuda").unbind()


def attend(q, k, v):
    return attention.forward(q, k, v, 0.125, True)[0]


def test_threads_on_their_own_streams(qkv):
    wanted = attend(*qkv)
    torch.cuda.synchronize()

    def work(_):
        with torch.cuda.stream(torch.cuda.Stream()):
            # Work on any other stream would read this copy before it is made.
            torch.cuda._sleep(10**7)
            q = qkv[0].clone()
            return all([torch.equal(attend(q, *qkv[1:]), wanted) for _ in range(10)])  # noqa: C419

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(work, range(3)))


def test_a_graph_replays_with_new_values(qkv):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        # The second variant is first compiled during the capture.
        out, other = attend(*qkv), attention.forward(*qkv, 0.125, True, N=32)[0]
    for _ in range(3):
        qkv[0].normal_()
        graph.replay()
        assert torch.equal(out, attend(*qkv))
        assert torch.equal(other, attention.forward(*qkv, 0.125, True, N=32)[0])


def test_the_next_call_on_the_stream_raises():
    table, slots = torch.ones(10, 64, device="cuda"), torch.tensor([3, 10], dtype=torch.int32, device="cuda")
    rows = programs.lookup(table, slots)
    assert rows.sum(1).tolist() == [64, 0]
    with pytest.raises(attile.BoundsError):
        programs.lookup(table, slots[:1])
    attile.synchronize()


def test_the_interpreter_takes_gpu_tensors(monkeypatch, capsys):
    memory = torch.arange(8.0, device="cuda")
    add_to.interpret(memory[::2], memory[1::2])
    assert memory.tolist() == [1, 1, 5, 3, 9, 5, 13, 7]
    monkeypatch.setenv("ATTILE_INTERPRET", "1")
    programs.chatty(memory[:1])
    assert capsys.readouterr().out.startswith("x[0] is 1")


def test_mixed_devices(qkv):
    with pytest.raises(ValueError, match="'k' is on the CPU, but 'q' is on GPU 0"):
        attend(qkv[0], qkv[1].cpu(), qkv[2])


def test_the_command(cli, tmp_path):
    words = "run", f"{ATTENTION}:forward", *(f"{name}=random:2x300x4x64:bf16" for name in "qkv"), "scale=0.125"
    cli(*words, "-o", "cpu.safetensors")
    cli(*words, "-o", "gpu.safetensors", "--device", "cuda")

    cpu, gpu = (load_file(tmp_path / f"{name}.safetensors") for name in ("cpu", "gpu"))
    torch.testing.assert_close(gpu, cpu, rtol=2**-7, atol=2**-9)


@pytest.mark.parametrize("dim", [128, 256])
def test_deterministic_gradients_repeat_to_the_bit(dim):
    """A race between a copy and the threads that read its slot shows here."""
    q, k, v, dout = (torch.randn(1, 2048, 4, dim, dtype=torch.bfloat16, device="cuda") for _ in range(4))
    table = torch.randn(4, 16, device="cuda")
    leaves = [x.requires_grad_() for x in (q, k, v, table)]

    def gradients(**options):
        out = attile.attention(q, k, v, causal=True, deterministic=True, **options)
        return torch.autograd.grad(out, leaves, dout, allow_unused=True)

    for options, repeats in ({}, 50), ({"score": relative, "score_args": (table, 1.0)}, 2):
        first = gradients(**options)
        for _ in range(repeats):
            torch.testing.assert_close(gradients(**options), first, rtol=0, atol=0)
