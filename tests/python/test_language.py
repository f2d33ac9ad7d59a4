"""The front end's semantics, against Python's, PyTorch's and published values."""

import math
import random
import textwrap

import attile
import numpy as np
import pytest
import torch

EDGES = [0, 1, -1, 2, -3, 7, 31, 32, 63, 64, 2**31 - 1, -(2**31), 2**31, 2**40 + 5, 2**63 - 1, -(2**63)]


def wrap(x):
    return (x + 2**63) % 2**64 - 2**63


def in_grid(parameters, body, result):
    """A kernel that runs `body` at one grid point, with `out = zeros(*result)`."""
    body = textwrap.indent(textwrap.dedent(body), " " * 8)
    text = f"@kernel\ndef k({parameters}):\n    out = zeros{result}\n    for _ in grid():\n{body}\n    return out\n"
    return attile.parse(text).k


OPERATORS = {
    "({} + {})": lambda a, b: a + b,
    "({} - {})": lambda a, b: a - b,
    "({} * {})": lambda a, b: a * b,
    "({} // int({} + zero))": lambda a, b: a // b if b else 0,
    "({} % int({} + zero))": lambda a, b: a % b if b else a,
    "({} & {})": lambda a, b: a & b,
    "({} | {})": lambda a, b: a | b,
    "({} ^ {})": lambda a, b: a ^ b,
    "({} << {})": lambda a, b: a << b if 0 <= b < 64 else 0,
    "({} >> {})": lambda a, b: a >> (b if 0 <= b < 64 else 63),
    "min({}, {})": min,
    "max({}, {})": max,
    "int({} <= {})": lambda a, b: a <= b,
    "int({} == {})": lambda a, b: a == b,
}


def random_integer_expression(rng, depth):
    """Its text, and a function from the values of its names to its own."""
    if depth == 0:
        name = rng.choice(["i", "j", "small", "large", "host", str(rng.choice(EDGES[:-1]))])
        return f"({name})", lambda values: eval(name, values)
    (left, first), (right, second) = (random_integer_expression(rng, rng.randrange(depth)) for _ in range(2))
    text, operator = rng.choice([*OPERATORS.items()])
    return text.format(left, right), lambda values: wrap(int(operator(first(values), second(values))))


@pytest.mark.parametrize("seed", range(8))
def test_scalar_integers_have_64_bits_whatever_the_compiler_proves(seed):
    rng = random.Random(seed)
    expressions = [random_integer_expression(rng, 4) for _ in range(60)]
    stores = "".join(f"\n                out[n, i + 2, j, {k}] = {text}" for k, (text, _) in enumerate(expressions))
    body = f"""
    for n in range(len(wide)):
        small, large, zero = int(narrow[n]), int(wide[n]), int(wide[0])
        for i in range(-2, 2):
            for j in range(3):{stores}
    """
    kernel = in_grid("narrow, wide, host: int", body, "((len(wide), 4, 3, 60), i64)")
    wide = np.array(EDGES)
    narrow, host = wide[::-1].astype(np.int32), rng.choice(EDGES)
    out = kernel(narrow, wide, host)
    for n, i, j in np.ndindex(out.shape[:3]):
        values = {"i": i - 2, "j": j, "small": int(narrow[n]), "large": int(wide[n]), "host": host}
        assert out[n, i, j].tolist() == [value(values) for _, value in expressions]


def random_block(rng, depth, exits):
    """Lines that mean the same to Python and to a kernel."""

    def value():
        return rng.choice(["a", "b", "c", "n", "flag", "3", "a + 1", "b - c", "a * 3 % 11", "(a if b > c else n)"])

    def condition():
        simple = f"{value()} {rng.choice(['<', '>', '!='])} {value()}"
        return rng.choice([simple, simple, f"({value()}) % 2", f"{simple} and a % 3", f"not c or {simple}", "flag"])

    def nested(header, exits):
        return [header, *("    " + line for line in random_block(rng, depth - 1, exits))]

    lines = []
    for _ in range(rng.randint(1, 3)):
        kind = rng.choice(["set", "if", "if", "for", "unrolled", "while"]) if depth else "set"
        if kind == "set":
            lines.append(rng.choice([f"{rng.choice('abc')} {rng.choice(['=', '+='])} {value()}", "a, b = b, a"]))
        elif kind == "if":
            lines += nested(f"if {condition()}:", exits)
            lines += nested(f"elif {condition()}:", exits) if rng.random() < 0.3 else []
            lines += nested("else:", exits) if rng.random() < 0.5 else []
        elif kind == "for":
            steps = rng.choice(
                ["range(n % 4)", "range(3, n % 3, -1)", "reversed(range(1, 6, 2))", "range(0, 5, n + 1)"]
            )
            lines += [*nested(f"for i{depth} in {steps}:", ["break", "continue"]), f"    c += i{depth}"]
        elif kind == "unrolled":
            lines += nested("for _ in (0, 1):", [*exits, "break", "continue"])
        else:
            header, *body = nested(f"while w{depth} < 3 and ({condition()}):", ["break", "continue"])
            lines += [f"w{depth} = 0", header, f"    w{depth} += 1", *body]
    return [*lines, rng.choice(exits)] if rng.random() < 0.3 and depth < 3 else lines


@pytest.mark.parametrize("seed", range(60))
def test_control_flow_is_pythons(seed):
    block = random_block(random.Random(seed), 3, ["return c, a, 7"])
    function = "\n    ".join(["def f(n, flag):", "a, b, c = 0, n, 1", *block, "return a, b, c"])
    python = {}
    exec(function, python)
    kernel = """
@kernel
def k(flag: int):
    out = empty((12, 3), i64)
    for n in grid(12):
        out[n, 0], out[n, 1], out[n, 2] = f(n, flag)
    return out
"""
    k = attile.parse(function + kernel).k
    for flag in (0, 2):
        assert k(flag).tolist() == [[*map(wrap, python["f"](n, flag))] for n in range(12)], function


@pytest.mark.parametrize(
    ("index", "same"),
    [
        ("1, span(2, 3)", "1, 2:5"),
        ("..., span(1, 2), 2:5", "..., 1:3, 2:5"),
        ("None, 0, :, None, span(0, 4)", "None, 0, :, None, :4"),
        ("arange(3)[None, :], 2, arange(4)[:, None] + 1", None),
        ("arange(3)[:, None, None], arange(2), arange(4)[:, None]", None),
        ("arange(3), arange(3), 1", None),
        ("arange(3), arange(3) + 1", None),
        (":, arange(4)[:, None] // 2, arange(5)", None),
        ("arange(2) * 2, :, arange(2) + 3", None),
        ("2 - arange(3), span(1, 2), :", "2 - arange(3), 1:3, :"),
    ],
)
def test_indexing_is_pytorchs(index, same):
    x = torch.randn(4, 5, 6)
    chosen = eval(f"np.s_[{same or index}]", {"arange": torch.arange, "np": np})
    wanted = x[chosen]
    load = in_grid("x", f"out[...] = x[{index}]\nassert x[{index}].shape == out.shape", f"({(*wanted.shape,)}, f32)")
    assert torch.equal(load(x), wanted)
    stored = torch.zeros_like(x)
    stored[chosen] = wanted
    assert torch.equal(in_grid("x", f"out[{index}] = x[{index}]", "(x.shape, f32)")(x), stored)


def test_validity_follows_an_index_through_everything():
    body = """
    rows = span(0, 8, 3)
    index = slots[rows]
    for _ in range(n):
        index = index + 1
    if n > 1:
        index = where(index > 5, index, index * 1).to(i64)
    out[concat((index[::-1], index.only(index != 4) + 10))] = 1
    out[n.only(n < 0)] = 2
    out[0:1][span(0, 1) + 0] = slots[(n + 99).only(n < 0)]
    """
    out = in_grid("slots, n: int", body, "(20, i32)")(np.array([5, 2, 3, 0, 0, 0, 0, 0]), 2)
    assert out.nonzero()[0].tolist() == [4, 5, 7, 15, 17]


TYPES = {"bool": torch.bool, "i8": torch.int8, "i32": torch.int32, "i64": torch.int64}
TYPES |= {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}


def test_types_promote_as_in_pytorch():
    names, lines = {dtype: name for name, dtype in TYPES.items()}, []
    for a, first in TYPES.items():
        tile = torch.ones(2, dtype=first)
        others = [(f"zeros(2, {b})", torch.ones(2, dtype=second)) for b, second in TYPES.items()]
        others += [(f"zeros((), {b})", torch.ones((), dtype=second)) for b, second in TYPES.items()]
        others += [("2.5", 2.5), *([] if a == "bool" else [("2", 2)])]
        for text, other in others:
            wanted = names[torch.result_type(tile, other)]
            lines.append(f"assert where(True, zeros(2, {a}), {text}).dtype == {wanted}, '{a} and {text}'")
    in_grid("", "\n".join(lines), "(1, f32)")()


def test_an_integer_too_large_for_a_tile_widens_it():
    kernel = in_grid("n: int", "out[0] = arange(2) + n\nout[1] = arange(2).to(i8) + 300", "((2, 2), i64)")
    assert kernel(2**40).tolist() == [[2**40, 2**40 + 1], [300, 301]]
    assert kernel(-5)[0].tolist() == [-5, -4]


def test_a_wide_index_stays_outside():
    kernel = in_grid("x, n: int", "out[0] = x[n]", "(1, f32)")
    with pytest.raises(IndexError):
        kernel(torch.ones(4), 2**32 + 1)


def test_powers():
    x, y = torch.tensor([-2.0, -2, -2, 0, 0, 3, 0.5]), torch.tensor([3.0, 2, 0.5, 0, 2, -1.5, 4])
    body = "a, b = x[:], y[:]\nout[:] = stack((a**b, a**3, a**-2, a**0, abs(a) ** -0.5, 2**b))"
    wanted = torch.stack((x**y, x**3, x**-2, x**0, x.abs() ** -0.5, 2**y))
    torch.testing.assert_close(in_grid("x, y", body, "((6, 7), f32)")(x, y), wanted, equal_nan=True)


# The known answers that come with Random123: a key, a counter, and the result.
@pytest.mark.parametrize(
    "words",
    [
        "0 0  0 0 0 0  6627e8d5 e169c58d bc57ac4c 9b00dbd8",
        "ffffffff " * 6 + "408f276d 41c83b0e a20bc7c6 6d5451fd",
        "a4093822 299f31d0  243f6a88 85a308d3 13198a2e 03707344  d16cfe09 94fdcceb 5001e420 24126ea1",
    ],
)
def test_philox(words):
    words = np.array([int(word, 16) for word in words.split()], np.uint32)
    body = "out[:] = stack(philox(key[0], *(counter[n] for n in range(4))))"
    out = in_grid("key, counter", body, "(4, i32)")(words[:2].view(np.int64), words[2:6].view(np.int32))
    assert out.view(np.uint32).tolist() == words[6:].tolist()


def philox2x32(key, c0, c1, rounds):
    for n in range(rounds):
        high, low = divmod(c0 * 0xD256D193, 2**32)
        c0, c1 = high ^ c1 ^ (key + n * 0x9E3779B9) % 2**32, low
    return c0, c1


def test_random_uses_each_bit_of_philox_once():
    # Random123's known answers, as above.
    assert philox2x32(0, 0, 0, 10) == (0xFF1DAE59, 0x6CD10DF2)
    assert philox2x32(0x13198A2E, 0x243F6A88, 0x85A308D3, 10) == (0xDD7CE038, 0xF62A4C12)
    body = """
    out[:16, :] = random(77, 5, 6, arange(16)[:, None], arange(16)[None, :]) * 2**16
    out[16, :4] = stack(philox(77, 6, 5, 0, 0, rounds=7))
    """
    out = in_grid("", body, "((17, 16), i32)")().view(np.uint32)
    key, row, column = out[16, :3].tolist()
    for i, j in np.ndindex(16, 16):
        word = philox2x32(key, i & ~8 ^ row, j & ~8 ^ column, 7)[i >> 3]
        assert out[i, j] == word >> 16 * (j >> 3) & 0xFFFF


DERIVATIVES = [
    *(f"{name}(x)" for name in ["exp", "exp2", "tanh", "sigmoid", "erf", "sin", "cos", "abs", "floor"]),
    *(f"{name}(x * x + 1)" for name in ["log", "log2", "sqrt", "rsqrt"]),
    "sigmoid(x * 200)",
    "-x / (3 + x * x) - x**3 + 2**x",
    "minimum(x, x * x) + maximum(x, c)",
    "where(x > 0, x * c, c)",
    "x * c if c > 0 else exp(x)",
    "x * c if c < 0 else (x if c > 9 else x * sin(x * c))",
]


@pytest.mark.parametrize("expression", DERIVATIVES)
def test_derivatives(expression):
    body = f"""
    value, pullback = vjp(lambda x, c: {expression}, x[:], c[()])
    out[0], out[1] = value, pullback(upstream[:])
    """
    x, upstream, c = torch.randn(40), torch.randn(40), torch.tensor(0.5)
    x[0] = 0.5
    leaf = x.double().requires_grad_()
    value = eval(expression, vars(torch) | {"x": leaf, "c": c.double()})
    wanted = torch.stack((value, *torch.autograd.grad(value, leaf, upstream))).float()
    torch.testing.assert_close(in_grid("x, upstream, c", body, "((2, 40), f32)")(x, upstream, c), wanted)


def test_loads_pull_back_and_hidden_positions_do_not():
    body = """
    def f(x, table, box, row):
        return log(i - j) * row[1] + x * table[(i - j - 1).only(i > j)] + box[j, i] * row[1:][j]

    i, j = arange(8)[:, None], arange(8)[None, :]
    _, pullback = vjp(f, x[:], table, box, row)
    out[:] = pullback(upstream[:], dtable, dbox, drow, where=i > j)
    """
    inputs = x, table, box, row = [torch.randn(shape) for shape in [(8, 8), 7, (8, 8), 9]]
    upstream, sums = torch.randn(8, 8), [torch.ones_like(t) for t in inputs[1:]]
    kernel = in_grid("x, table, box, row, upstream, dtable: InOut, dbox: InOut, drow: InOut", body, "((8, 8), f32)")
    dx = kernel(*inputs, upstream, *sums)

    i, j = torch.tril_indices(8, 8, -1)
    x, table, box, row = (t.requires_grad_() for t in inputs)
    value = (i - j).log() * row[1] + x[i, j] * table[i - j - 1] + box[j, i] * row[1:][j]
    wanted = torch.autograd.grad(value, inputs, upstream[i, j])
    torch.testing.assert_close([dx, *(total - 1 for total in sums)], [*wanted])


def test_a_softmax_changes_in_place_through_calls_and_branches():
    body = """
    def feed(softmax, scores):
        if scores.max() > 100:
            return
        softmax.step(scores)

    first, second = Softmax(1, f32), Softmax(1, f32)
    for row in range(len(x)):
        for softmax in (first, second)[: 1 + all_rows]:
            feed(softmax, x[row][None, :])
    out[:] = concat((first.lse, second.lse))
    """
    x = torch.tensor([[1.0, 2], [200, 0], [3, 4]])
    kernel, wanted = in_grid("x, all_rows: Const", body, "(2, f32)"), x[[0, 2]].flatten().logsumexp(0).item()
    assert kernel(x, True).tolist() == pytest.approx([wanted, wanted])
    assert kernel(x, False).tolist() == pytest.approx([wanted, -math.inf])


VISITS = """
@kernel
def visits(ids, mask, shift: int, M: Const = 16, N: Const = 24):
    sums, visited = zeros(len(mask), i32), zeros((cdiv(len(mask), M), cdiv(len(mask), N)), bool)
    for rows in grid(tiles(len(mask), M)):
        for cols in tiles(len(mask), N):
            keep = (ids[rows + shift][:, None] == ids[cols + shift][None, :]) & mask[rows, cols]
            if hidden(keep):
                continue
            visited[rows.start // M, cols.start // N] = True
            atomic_add(sums, rows, keep.sum(1))
    return sums, visited
"""


@pytest.mark.parametrize("shift", [0, 5])
@pytest.mark.parametrize("dtype", [torch.int8, torch.int64], ids=str)
def test_tiles_that_loaded_values_hide_are_skipped(dtype, shift):
    ids = (torch.arange(200 + shift) // 48 - 2).to(dtype)
    mask = torch.rand(200, 200) < 0.9
    mask[:16], mask[96:144] = False, True
    keep = (ids[shift:, None] == ids[shift:]) & mask
    sums, visited = attile.parse(VISITS).visits(ids, mask, shift)
    assert sums.tolist() == keep.sum(1).tolist()
    assert not visited[0].any()
    # Away from the partial tiles, and from the neighbours that a shifted tile's blocks take in.
    far = (torch.arange(11)[:, None] // 3 - torch.arange(7) // 2).abs() > (1 if shift else 0)
    assert not visited[:11, :7][far].any()


def test_a_kernel_knows_whether_it_is_for_a_gpu(backend):
    kernel = attile.parse("@kernel\ndef k(x):\n    return for_gpu(), 2 if for_gpu() else 1\n").k
    x = backend.random(1)
    assert backend.run(kernel, x) == ((False, 1) if backend.name == "interpreter" else (True, 2))
    assert kernel.interpret(x) == (False, 1)
    assert kernel.check(x, arch="sm_80") == (True, 2)
