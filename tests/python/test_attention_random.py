"""Random combinations of every argument of `attile.attention`, against the oracle. `--cases N` sets how many."""

from attention_cases import Draw, check
from support import Backend

CASES = {Backend("interpreter"): 300, Backend("schedule"): 40, Backend("simulator"): 10, Backend("gpu"): 6}
CASES |= {Backend("schedule", "sm_86"): 6, Backend("simulator", "sm_80"): 4, Backend("gpu", "sm_80"): 6}


def pytest_generate_tests(metafunc):
    given = metafunc.config.getoption("cases")
    share = 1 if metafunc.function is test_any_combination else 4
    cases = [where.param(seed) for where, count in CASES.items() for seed in range(-(-(given or count) // share))]
    metafunc.parametrize(("where", "seed"), cases)


def test_any_combination(where, seed):
    check(where, **Draw(where, seed).arguments)


def test_any_combination_in_e4m3(where, seed):
    check(where, **Draw(where, seed).narrowed())
