"""The interpreter's short cuts give what the long way gives, with any number of threads."""

import os
import subprocess
import sys

import attile
import numpy as np
import pytest
from attile.language import empty, grid

MIX = """
x = i + j
for _ in tuple(range(12)):
    wide = (i64(x) & 0xFFFFFFFF) * 0xCD9E8D57
    x = i32(wide >> 32) ^ i32(wide) ^ j
"""


@pytest.mark.parametrize("result", ["x", "x > 0", "wide", "wide >> 32", "x + other", "i32(i64(x) * 0xCD9E8D57 >> 32)"])
@pytest.mark.parametrize("distinct", [1, 3, 30, 10**6])
def test_a_long_chain_on_a_row_and_a_column(result, distinct):
    body = MIX.replace("\n", "\n        ")
    kernel = attile.parse(f"""
from attile.language import *
@kernel
def mixed(down, across, table):
    out = empty(table.shape, i64)
    for rows, cols in grid(tiles(len(down), 48), tiles(len(across), 72)):
        i, j, other = down[rows][:, None], across[cols][None, :], table[rows, cols]{body}out[rows, cols] = {result}
    return out
""").mixed
    random = np.random.default_rng(0)
    down, across, table = (random.integers(-distinct, distinct, shape, np.int32) for shape in (60, 100, (60, 100)))
    names = {"i": down[:, None], "j": across, "other": table}
    names |= {"i32": lambda x: x.astype(np.int32), "i64": lambda x: x.astype(np.int64)}
    exec(MIX, names)
    np.testing.assert_array_equal(kernel(down, across, table), eval(result, names))


@attile.kernel
def row_sums(x):
    out = empty(x.shape[:2], x.dtype)
    for _ in grid(1):
        out[:, :] = x[:, :, :].sum(2)
    return out


@pytest.mark.parametrize("width", [31, 32, 65, 255])
def test_a_long_row_counts_each_element_once(width):
    x = np.random.default_rng(0).integers(1000, size=(3, 5, width), dtype=np.int32)
    np.testing.assert_array_equal(row_sums(x), x.sum(2))


SCRIPT = """
import hashlib, os, sys
if len(sys.argv) > 1:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import attile, numpy as np
counter = attile.parse("from attile.language import *\\n@kernel\\ndef count(): return processors()").count
q, k, v = np.random.default_rng(0).standard_normal((3, 2, 300, 3, 40)).astype(np.float16)
kernels, options = attile.library("attention"), dict(causal=True, dropout=0.1, seed=1, deterministic=True)
results = kernels.forward(q, k, v, **options)
tensors = *results[:2], *kernels.backward(q, k, v, *results, q, **options)[:3]
print(counter(), hashlib.sha1(b"".join(x.tobytes() for x in tensors)).hexdigest(), "ml_dtypes" in sys.modules)
"""


def test_threads_follow_the_environment_and_change_no_bit():
    def run(*words, **variables):
        environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"} | variables
        return subprocess.check_output([sys.executable, "-c", SCRIPT, *words], env=environment, text=True).split()

    pinned, three = run("pinned"), run(OMP_NUM_THREADS="3", OMP_WAIT_POLICY="passive")
    assert (pinned[0], three[0]) == ("1", "3")
    assert pinned[1] == three[1]
    assert pinned[2] == "False", "importing ml_dtypes would be most of a first call"
