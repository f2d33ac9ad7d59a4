"""Random kernels against NumPy. `--cases N` sets how many each back end runs."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from kernel_cases import Case
from kernel_generator import Generator
from kernel_shrinker import shrunk
from support import Backend

# The simulator is slow, so it takes a few kernels that between them reach every route.
SEEDS = {Backend("interpreter"): range(200), Backend("schedule"): range(40), Backend("schedule", "sm_80"): range(20)}
# Spare slots can hide a deadlock.
SEEDS[Backend("schedule", "sm_90a:slots=1")] = range(40, 60)
for arch in "sm_90a", "sm_80":
    SEEDS |= {Backend("simulator", arch): (3, 13, 14, 23), Backend("gpu", arch): range(20)}
HARD = re.findall(
    r"(?s)@kernel\ndef (\w+)(.*?\n)(?=\n\n|\Z)", Path(__file__).with_name("hard_kernels.tile").read_text()
)
# What the simulator's kernels must reach, as it shows in the IR or the PTX.
ROUTES = {
    "a copy in": "cp.async.bulk.tensor.2d.shared",
    "a copy out": "bulk_group",
    "tensor cores": "wgmma.mma_async",
    "a rotated loop": "sched.meet pass",
    "a converter": 'sched.role "converter"',
    "a gatherer": 'sched.role "gatherer"',
}


def pytest_generate_tests(metafunc):
    if metafunc.function is test_any_kernel:
        given = metafunc.config.getoption("cases")
        cases = [where.param(seed) for where, seeds in SEEDS.items() for seed in (range(given) if given else seeds)]
        metafunc.parametrize(("where", "seed"), cases)


@cache
def hard(name):
    return Case(f"@kernel\ndef {name}{dict(HARD)[name]}")


def test_any_kernel(where, seed):
    Case.draw(seed).check(where)


# What is hard about these shows in the schedule, and LLVM takes seconds over them.
LARGE = "operands_fit_only_one_at_a_time", "an_exchange_outgrows_shared_memory", "a_trailing_product_has_no_room"


@pytest.mark.parametrize(
    ("where", "name"),
    [where.param(name) for where in SEEDS for name, _ in HARD if where.name != "simulator" or name not in LARGE],
)
def test_a_hard_kernel(where, name):
    hard(name).check(where)


@pytest.mark.parametrize("arch", ["sm_90a", "sm_86"])
@pytest.mark.parametrize("seed", range(4))
def test_any_kernel_assembles(tmp_path, seed, arch):
    Case.draw(seed).assemble(arch, tmp_path)


def test_the_kernels_reach_the_fast_routes():
    compiled = [Case.draw(seed).compile("sm_90a") for seed in SEEDS[Backend("simulator")]]
    text = "".join(one.sched + one.ptx for one in compiled)
    assert [route for route, sign in ROUTES.items() if sign not in text] == []


@pytest.mark.parametrize(
    ("old", "new"), [(" += ", " -= "), (" <= ", " < "), (".max(", ".min("), (".step(", ".step(1.01 * "), ("::-1", ":")]
)
def test_a_miscompile_would_be_noticed(old, new):
    def is_noticed(case):
        case.source = case.source.replace(old, new)
        try:
            case.check(Backend("interpreter"))
        except AssertionError:
            return True
        return False

    seeds = (seed for seed in SEEDS[Backend("interpreter")] if old in Generator(f"{seed}.0").source)
    assert any(is_noticed(Case.draw(seed)) for seed in seeds)


def test_most_results_are_known_exactly():
    tiles = [tile for seed in range(20) for tile in Case.draw(seed).expected.values()]
    assert np.mean([np.mean(tile.low == tile.high) for tile in tiles]) > 0.5


def test_a_kernel_shrinks():
    source = Case.draw(1).source
    small = shrunk(source, lambda text: " @ " in text)
    assert " @ " in small
    assert len(small) < len(source) / 2
