"""attile as PyTorch's custom operators: under torch.compile, export, autocast, checkpointing and CUDA graphs."""

import functools
import subprocess
import sys

import attile
import pytest
import torch
from attile.language import Const, InOut, empty, f32, grid, tanh, tiles
from support import ATTENTION
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

close = functools.partial(torch.testing.assert_close, rtol=0, atol=0)
mine = attile.load(ATTENTION)
attend = attile.differentiable(mine.forward, mine.backward, wrt=("q", "k", "v"), cast=("q", "k", "v"))


@pytest.fixture(autouse=True)
def _repeatable():
    """Gradients on a GPU can then be compared to the bit."""
    torch.compiler.reset()
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


def tensors(device, tokens=70, batch=2, dtype=torch.bfloat16):
    return [torch.randn(batch, tokens, heads, 64).to(device, dtype).requires_grad_() for heads in (4, 2, 2)]


def both_passes(function, *inputs, leaves=None):
    out = function(*inputs)
    return out, *torch.autograd.grad(out, leaves or inputs, torch.ones_like(out))


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


class Calls(TorchDispatchMode):
    """Collects the calls of attile's operators."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "attile":
            self.seen.append((operator, args))
        return operator(*args, **kwargs or {})


@attile.kernel
def power(x, n: int):
    y = empty(x.shape, x.dtype)
    for part in grid(tiles(len(x), 32)):
        y[part] = x[part] * x[part] * n
    return y


@attile.kernel
def power_backward(x, n: int, dy):
    dx = empty(x.shape, x.dtype)
    for part in grid(tiles(len(x), 32)):
        dx[part] = 2 * x[part] * n * dy[part]
    return dx


@attile.kernel
def take_half(total: InOut, STEP: Const = 1):
    half = empty(len(total) // 2 if len(total) > 10 else 1, f32)
    for part in grid(tiles(len(half), 32)):
        half[part] = total[part]
        total[part] = total[part] + STEP
    return total, (half, None, half)


@pytest.mark.parametrize("case", ["attention", "differentiable", "InOut"])
def test_opcheck(device, case):
    q, k, v = tensors(device, 20)
    x = torch.randn(50, device=device)
    with Calls() as calls:
        if case == "attention":
            bias = torch.randn(4, 20, 20, device=device, requires_grad=True)
            attile.attention(q, k, v, bias=bias, window=(9, None), softcap=20.0)
        elif case == "differentiable":
            attile.differentiable(power, power_backward, "x")(x.requires_grad_(), 3)
        else:
            take_half(x)
    torch.library.opcheck(*calls.seen[-1])


def test_a_dispatch_mode_sees_a_call_that_has_no_gradient():
    torch.use_deterministic_algorithms(False)
    inputs = [x.detach() for x in tensors("cpu")]
    with Calls() as calls:
        attile.attention(*inputs), mine.forward(*inputs, 1.0)
    assert [str(operator) for operator, _ in calls.seen] == ["attile.attention.default", "attile.call.default"]


def test_compile_matches_eager(device):
    def layer(q, k, v):
        parts = [attile.attention(2 * q, k[:, i::2], v[:, i::2], scale=0.25, return_lse=True) for i in (0, 1)]
        return attile.merge(*zip(*parts, strict=True))[0].transpose(1, 2) * 2

    inputs = tensors(device)
    close(both_passes(compiled(layer), *inputs), both_passes(layer, *inputs))


def test_inductor(device):
    """It has nothing of its own to compile here, which on a CPU would take a long time."""

    def layer(*inputs):
        return attile.attention(*(x.transpose(1, 2) for x in inputs), layout="bhsd", causal=True)

    inputs = tensors(device)
    close(both_passes(compiled(layer, "inductor"), *inputs), both_passes(layer, *inputs))


def test_compile_serves_every_length_with_one_graph(device):
    def layer(q, k, v):
        return attile.attention(q, k, v, causal=True, offset=k.shape[1] // 3).flatten(2)

    counter = CompileCounterWithBackend("aot_eager")
    traced = compiled(layer, counter, dynamic=True)
    for tokens, batch in (70, 3), (5, 7), (300, 2):
        inputs = tensors(device, tokens, batch)
        close(both_passes(traced, *inputs), both_passes(layer, *inputs))
    assert counter.frame_count == 1
    assert traced(*(x[..., :32] for x in inputs)).shape == (2, 300, 4 * 32)


def test_compile_follows_what_a_score_captures(device):
    cap, table = 5.0, torch.randn(4, 140, device=device, requires_grad=True)

    def capped(s):
        return cap * tanh(s / cap)

    @attile.function
    def score(s, b, h, i, j):
        return capped(s) + table[h, i - j + 70].to(f32)

    def keep(b, h, i, j, reach):
        return i - j < reach

    def layer(q, k, v):
        return attile.attention(q, k, v, score=score, keep=keep, keep_args=(30,))

    inputs, traced = tensors(device), compiled(layer)
    for cap in 5.0, 2.0:  # noqa: B007
        table = torch.randn_like(table).requires_grad_()
        (*actual, dtable), (*expected, total) = (
            both_passes(f, *inputs, leaves=[*inputs, table]) for f in (traced, layer)
        )
        close(actual, expected)
        # The lanes of one atomic addition meet in any order.
        torch.testing.assert_close(dtable, total)


def test_compile_a_kernel_of_ones_own(device):
    inputs = tensors(device)
    out, lse = compiled(lambda *inputs: attend(*inputs, 0.125, causal=True))(*inputs)
    actual = out, *torch.autograd.grad(out, inputs, torch.ones_like(out), retain_graph=True)
    close(actual, both_passes(lambda *inputs: attend(*inputs, 0.125, causal=True)[0], *inputs))
    if device == "cpu":
        with pytest.raises(RuntimeError, match="cannot differentiate 'lse'"):
            lse.sum().backward()


def test_compile_mutates_and_follows_the_host_parts_branches(device):
    traced = compiled(lambda x: take_half(x, STEP=10), dynamic=True)
    for size, taken in (12, 6), (41, 20), (8, 1):
        x = torch.arange(float(size), device=device)
        same, (half, nothing, again) = traced(x)
        assert (same is x, nothing, again is half) == (True, None, True)
        assert half.tolist() == [*range(taken)]
        assert x.tolist() == [i + 10 * (i < taken) for i in range(size)]


def test_compile_multi_head_attention():
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(2, 9, 16)] * 3 + [(16, 16)] * 4]

    def layer(*inputs):
        return attile.multi_head_attention(*inputs, 2, causal=True)

    close(both_passes(compiled(layer), *inputs), both_passes(layer, *inputs))


def test_compile_shows_the_kernels_error():
    q, k, v = tensors("cpu")
    with pytest.raises(Exception, match="q has a head size of 64, k of 32"):
        compiled(attile.attention)(q, k[..., :32], v)


def test_an_exported_program_runs_in_another_process(tmp_path):
    class Layer(torch.nn.Module):
        def forward(self, x):
            return attile.attention(x, x, x, causal=True)

    short, long = (tensors("cpu", tokens)[0].detach() for tokens in (9, 200))
    program = torch.export.export(Layer(), (short,), dynamic_shapes=[{1: torch.export.Dim("tokens", max=10**6)}])
    torch.export.save(program, tmp_path / "layer.pt2")
    torch.save((long, Layer()(long)), tmp_path / "case.pt")
    code = """import attile.torch, torch
x, out = torch.load("case.pt")
assert torch.equal(torch.export.load("layer.pt2").module()(x), out)"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.parametrize("trace", [lambda f: f, compiled], ids=["eager", "compiled"])
def test_autocast(device, trace):
    def layer(q, k, v):
        return attile.attention(q, k, v) + attend(q, k, v, 0.5)[0]

    q, k, v = tensors(device, dtype=torch.float32)
    torch.use_deterministic_algorithms(False)
    with torch.autocast(device, torch.bfloat16):
        out = trace(layer)(q, k, v.bfloat16())
        assert attile.attention(q.detach(), k.detach(), v.detach()).dtype == torch.bfloat16
    close(out, layer(q.bfloat16(), k.bfloat16(), v.bfloat16()))
    assert torch.autograd.grad(out.sum(), q)[0].dtype == torch.float32


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_repeats_the_dropout(device, reentrant):
    torch.use_deterministic_algorithms(False)
    layer, results = functools.partial(attile.attention, dropout=0.5, deterministic=True), []
    for function in layer, functools.partial(checkpoint, layer, use_reentrant=reentrant):
        torch.manual_seed(1)
        inputs = tensors(device)
        function(*inputs).sum().backward()
        results.append([x.grad for x in inputs])
    close(*results)


@pytest.mark.parametrize("saved", [False, True])
def test_a_checkpointing_policy_can_save_attention(saved):
    inputs, operator = tensors("cpu"), torch.ops.attile.attention.default
    policy = functools.partial(create_selective_checkpoint_contexts, [operator] * saved)
    layer = functools.partial(checkpoint, attile.attention, use_reentrant=False, context_fn=policy)
    with Calls() as calls:
        actual = both_passes(layer, *inputs)
    assert [called for called, _ in calls.seen].count(operator) == 2 - saved
    close(actual, both_passes(attile.attention, *inputs))


@pytest.mark.parametrize("deterministic", [False, True], ids=["plain", "under a mode"])
def test_a_second_derivative_is_refused(deterministic):
    torch.use_deterministic_algorithms(deterministic)
    q, k, v = tensors("cpu")
    (dq,) = torch.autograd.grad(attile.attention(q, k, v).square().sum(), q, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        dq.sum().backward()


def test_a_tangent_is_refused_and_not_dropped():
    q, k, v = (x.detach() for x in tensors("cpu"))
    torch.use_deterministic_algorithms(False)
    with forward_ad.dual_level(), pytest.raises(ValueError, match="no forward-mode"):
        attile.attention(forward_ad.make_dual(q, q), k, v)


def test_deterministic_algorithms_reach_a_kernel():
    asks = attile.parse("@kernel\ndef asks(x, deterministic: Const = False):\n    return deterministic").asks
    assert asks(torch.ones(1))
    torch.use_deterministic_algorithms(False)
    assert not asks(torch.ones(1))


@pytest.mark.gpu
def test_deterministic_algorithms_repeat_gradients():
    inputs = tensors("cuda", 3000)
    close(*(both_passes(attile.attention, *inputs) for _ in range(2)))


@pytest.mark.gpu
def test_a_graph_replays_both_passes_with_new_dropout():
    inputs, graph = tensors("cuda"), torch.cuda.CUDAGraph()
    layer = functools.partial(attile.attention, causal=True, dropout=0.5)
    with torch.cuda.graph(graph):
        captured = both_passes(layer, *inputs)
    outs = []
    for seed in 1, 2:
        torch.manual_seed(seed)
        graph.replay()
        torch.manual_seed(seed)
        close(captured, both_passes(layer, *(x.detach().requires_grad_() for x in inputs)))
        outs.append(captured[0].clone())
    assert not torch.equal(*outs)


@pytest.mark.gpu
def test_compile_with_cuda_graphs():
    def layer(q, k, v):
        return attile.attention(2 * q, k, v, causal=True)

    traced = torch.compile(layer, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        inputs = tensors("cuda")
        close(both_passes(traced, *inputs), both_passes(layer, *inputs))
