"""Random combinations of every argument of `attile.attention`, against the oracle. `--cases N` sets how many."""

import pytest
from attention_cases import Draw, check
from support import Backend

CASES = {"interpreter": 300, "schedule": 40, "gpu": 6}


def pytest_generate_tests(metafunc):
    cases = [
        pytest.param(Backend(name), seed, id=f"{name}-{seed}", marks=[pytest.mark.gpu] * (name == "gpu"))
        for name, count in CASES.items()
        for seed in range(metafunc.config.getoption("cases") or count)
    ]
    metafunc.parametrize(("where", "seed"), cases)


def test_any_combination(where, seed):
    check(where, **Draw(where, seed).arguments)
