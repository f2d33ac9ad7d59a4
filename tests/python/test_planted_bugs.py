"""Realistic bugs, each planted in a copy of a real kernel, and the line at which `check` or `diff` must report it."""

import shlex
from dataclasses import dataclass

import attile
import pytest
import torch
from support import ATTENTION, LINEAR, ROOT

CACHE = ROOT / "kernels/cache.tile"


def forward(queries=200, keys=200, dtype=torch.bfloat16, size=1, causal=True):
    q, k, v = (torch.randn(2, n, heads, 32) for n, heads in ((queries, 4), (keys, 2), (keys, 2)))
    tensors = {"q": (q * size).to(dtype), "k": (k * size).to(dtype), "v": v.to(dtype)}
    return ATTENTION, "forward", {**tensors, "scale": 0.18, "causal": causal, "M": 64, "N": 64}


def backward(**sizes):
    *_, arguments = forward(**sizes)
    out, lse = attile.load(ATTENTION).forward(**arguments)
    return ATTENTION, "backward", arguments | {"out": out, "lse": lse, "dout": torch.randn_like(out)}


def linear():
    return LINEAR, "linear", {"x": torch.randn(150, 100), "weight": torch.randn(300, 100), "bias": torch.randn(300)}


def append(pool=None, first_page=0, **more):
    pool = torch.zeros(8, 16, 2, 16) if pool is None else pool
    new = {"k": torch.randn(2, 20, 2, 16), "v": torch.randn(2, 20, 2, 16), "lengths": torch.tensor([3, 5]).int()}
    table = first_page + torch.arange(4).int().reshape(2, 2)
    caches = {"k_cache": pool, "v_cache": torch.empty_strided(pool.shape, pool.stride(), dtype=pool.dtype)}
    return CACHE, "append", {**caches, **new, "page_table": table, **more}


def fp8_append():
    return append(torch.zeros(8, 16, 2, 16).to(torch.float8_e4m3fn), k_scale=400.0, v_scale=1.0)


def huge_append():
    """A pool of 2^32 tokens, whose pages are all one so that it needs no memory."""
    return append(torch.zeros(1, 16, 2, 16).expand(2**28, -1, -1, -1), 2**28 - 4)


def rotary_append():
    return append(cos=torch.randn(32, 8), sin=torch.randn(32, 8))


@dataclass
class Bug:
    name: str
    kind: str
    problem: object
    right: str
    wrong: str
    # Some of the line that is to blame, if that is not the edit itself.
    blamed: str = ""


def f16(**options):
    return lambda: forward(dtype=torch.float16, **options)


SCORES = "query @ k[b, cols, g, :].T * scale"
STEP = "weights, acc = softmax.step(scores, acc, keep)"
ADD = "atomic_add(dq_sum, (b, rows, h), dscores.T @ key)"
PAGED = "index = (page_table[b, positions.index // page], positions.index % page, h)"
FLAT = "slot = page_table[b, positions.index // page] * page + positions.index % page; index = (slot // page, slot % page, h)"

# fmt: off
BUGS = [
    Bug("the query's head indexes the keys", "bounds", forward, "g = h // (heads // kv_heads)", "g = h", "scores ="),
    Bug("a range without its stop", "bounds", forward, "@ v[b, cols, g, :]", "@ v[b, span(cols.start, N), g, :]"),
    Bug("the last query is left out", "unwritten", forward, "tiles(queries, M)):\n        g", "tiles(queries - 1, M)):\n        g", "out[b, rows, h, :] ="),
    Bug("a result is never stored", "unwritten", forward, "lse[b, h, rows] = softmax.lse", "pass", "def forward"),
    Bug("the key's head indexes the lse", "race", forward, "lse[b, h, rows] = softmax", "lse[b, g, rows] = softmax"),
    Bug("a store in place of atomic_add", "race", backward, ADD, "dq_sum[b, rows, h] = dscores.T @ key"),
    Bug("+= in place of atomic_add", "race", backward, ADD, "dq_sum[b, rows, h] += dscores.T @ key"),
    Bug("every sequence takes the first one's pages", "race", append, "page_table[b, pos", "page_table[0, pos", "k_cache[index] ="),
    Bug("an unzeroed workspace", "uninitialised", backward, "dq_sum = zeros(", "dq_sum = empty(", "atomic_add("),
    Bug("delta is made for too few heads", "uninitialised", backward, "heads, tiles(queries, M)):\n        delta", "kv_heads, tiles(queries, M)):\n        delta", "dscores ="),
    Bug("an empty row divides by zero", "nan", lambda: forward(keys=100), "softmax.normalize(acc)", "acc / softmax.sum[:, None]"),
    Bug("a mask is multiplied in", "nan", lambda: backward(keys=100), "where(keep, exp(key @ query.T * scale - lse[b, h, rows][None, :]), 0.0)", "keep * exp(key @ query.T * scale - lse[b, h, rows][None, :])"),
    Bug("scores in f16", "overflow", f16(size=80), SCORES, "(query @ k[b, cols, g, :].T).to(f16).to(f32) * scale"),
    Bug("f16 weights under f32's limit", "overflow", f16(size=3), "Softmax(M, v.dtype)", "Softmax(M, f32)", "acc += weights"),
    Bug("exp without a shift", "overflow", lambda: forward(size=8), STEP, "weights = where(keep, exp(scores), 0.0); softmax.sum += weights.sum(1)"),
    Bug("an fp8 scale multiplies", "overflow", fp8_append, "key / f32(", "key * f32("),
    Bug("a flat slot in 32 bits", "index-overflow", huge_append, PAGED, FLAT),
    Bug("a missing tail mask", "difference", lambda: forward(causal=False), "cols.valid[None, :]", "(cols.index[None, :] >= 0)"),
    Bug("a causal off-by-one", "difference", forward, "<= rows.index", "< rows.index"),
    Bug("a top-left diagonal", "difference", lambda: forward(queries=70), "keys - queries, causal)\n", "0, causal)\n"),
    Bug("the wrong key head", "difference", forward, "h // (heads // kv_heads)", "h % kv_heads"),
    Bug("a missing scale", "difference", forward, SCORES, "query @ k[b, cols, g, :].T"),
    Bug("= in place of +=", "difference", forward, "acc += weights", "acc = weights"),
    Bug("the lse lacks its sum", "difference", forward, "= softmax.lse", "= softmax.shift"),
    Bug("delta is added", "difference", backward, "upstream.T - delta", "upstream.T + delta"),
    Bug("delta is a mean", "difference", backward, ".to(f32)).sum(1)", ".to(f32)).sum(1) / value_dim"),
    Bug("dk lacks its scale", "difference", backward, "= dkey * scale", "= dkey"),
    Bug("a group's last head is left out", "difference", backward, "(g + 1) * group)", "(g + 1) * group - 1)"),
    Bug("a partial tile is dropped", "difference", linear, "tiles(inputs, K)", "tiles(inputs // K * K, K)"),
    Bug("the bias goes down the rows", "difference", linear, "bias[cols].to(f32)[None, :]", "bias[rows].to(f32)[:, None]"),
    Bug("a rotation's sign", "difference", rotary_append, "first * sin + second", "first * sin - second"),
]
# fmt: on


def copies(arguments):
    return {
        name: x.clone() if isinstance(x, torch.Tensor) and x.is_contiguous() else x for name, x in arguments.items()
    }


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.name)
def test_it_is_found_at_its_line(bug, cli):
    path, name, arguments = bug.problem()
    text = path.read_text()
    assert text.count(bug.right) == 1
    planted = text.replace(bug.right, bug.wrong)
    line = (planted[: planted.index(bug.blamed)] if bug.blamed else text[: text.index(bug.right)]).count("\n") + 1
    right, wrong = (getattr(attile.parse(source, path), name) for source in (text, planted))

    if bug.problem is not huge_append:
        right.check(**copies(arguments))
    with pytest.raises(attile.CheckError) as raised:
        wrong.diff(**arguments, against=right) if bug.kind == "difference" else wrong.check(**arguments)
    finding = raised.value.findings[0]
    assert (finding.kind, finding.line) == (bug.kind, line), finding.report

    if finding.command and bug.problem is not huge_append:
        shown = cli(*shlex.split(finding.command)[1:], "--batch").stdout
        assert f"{path}:{line}, in grid point ({', '.join(map(str, finding.point))})" in shown
