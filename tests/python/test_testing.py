"""attile.testing, the pytest plugin, and a sample of AXLearn's grid."""

import os
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch
from attile.testing import assert_close
from support import ROOT


def test_the_worst_tile_is_named():
    truth = np.ones((2, 300, 4, 64))
    actual = truth.astype(np.float32)
    actual[1, 256:, 3], actual[1, 290, 3, 5], actual[0, 0, 0, 0] = 1.25, 3, 2
    with pytest.raises(AssertionError) as failure:
        assert_close({"out": actual}, truth)
    assert str(failure.value).splitlines() == [
        "out is off by 2, but 1.91e-06 is allowed",
        "  worst element: out[1, 290, 3, 5] is 3, not 1",
        "  worst tile:    out[1, 256:300, 3, 0:64], where 2816 of 2816 elements fail",
        "  2 of 40 tiles fail",
    ]
    with pytest.raises(AssertionError, match=re.escape("result[1, 288:300, 2:4, 0:8]")):
        assert_close(actual, truth, tile=(1, 16, 2, 8))


@pytest.mark.parametrize(
    ("convert", "allowed"),
    [
        (lambda x: x.astype(np.float32), 16 * 2.0**-23),
        (lambda x: x.astype(ml_dtypes.bfloat16), 2 * 2.0**-7),
        (lambda x: torch.tensor(x, dtype=torch.float16, requires_grad=True), 2 * 2.0**-10),
    ],
)
def test_last_places_are_those_of_the_largest_value(convert, allowed):
    truth = np.array([0.0, -1.0])
    assert_close(convert(np.array([allowed, -1])), truth)
    with pytest.raises(AssertionError):
        assert_close(convert(np.array([allowed * 1.125, -1])), truth)


@pytest.mark.parametrize(("gradients", "factor"), [(False, 2), (True, 3)])
def test_the_plain_error_is_multiplied(gradients, factor):
    truth, plain = np.zeros(2), np.array([0.0, 1.0])
    assert_close(np.float32([factor, 0]), truth, plain, gradients=gradients)
    with pytest.raises(AssertionError):
        assert_close(np.float32([factor + 0.01, 0]), truth, plain, gradients=gradients)


def test_e4m3_is_held_to_a_norm():
    truth = np.append(np.ones(100), -np.inf)
    actual = truth.astype(np.float32)
    actual[7] += 0.49
    assert_close(actual, truth, e4m3=True)
    for wrong in 1.51, np.nan:
        actual[7] = wrong
        with pytest.raises(
            AssertionError, match=r"norm of (0.51|inf), but 0.5 is allowed\n  worst element: result\[7\]"
        ):
            assert_close(actual, truth, e4m3=True)


def test_gradients_share_their_largest_value():
    actual, truth = {"dq": np.float32([1e-4]), "dk": np.float32([100])}, {"dk": np.array([100.0]), "dq": np.zeros(1)}
    assert_close(actual, truth, gradients=True)
    with pytest.raises(AssertionError, match="dq is off"):
        assert_close(actual, truth)


@pytest.mark.parametrize(
    ("actual", "truth", "plain", "message"),
    [
        (np.float32([np.nan]), np.ones(1), None, "is nan, not 1"),
        (np.float32([np.nan]), np.array([np.nan]), None, "is nan, not nan"),
        (np.float32([-1e30]), np.array([-np.inf]), None, "not -inf"),
        (np.float32([5]), np.ones(1), np.array([np.inf]), "off by 4"),
        (np.float32(2), np.float64(1), None, "is 2, not 1"),
        (np.int32([10**9 + 1]), np.array([10**9]), None, "off by 1, but 0"),
        (np.ones((1, 2)), np.ones(2), None, r"shape \(1, 2\), but the truth has \(2,\)"),
        ((np.ones(1),), (np.ones(1), np.ones(1)), None, "1 results, but the truth has 2"),
    ],
)
def test_what_is_never_close(actual, truth, plain, message):
    with pytest.raises(AssertionError, match=message):
        assert_close(actual, truth, plain)


def test_equal_infinities_and_empty_tensors_are_close():
    assert_close((np.float32([-np.inf, 1]), np.ones((0, 3))), (np.array([-np.inf, 1]), np.ones((0, 3))))


USERS_TESTS = """
import os
import pytest

def test_any(backend):
    print("SAW", backend.name, backend.device, os.environ.get("ATTILE_INTERPRET"), os.environ.get("ATTILE_CHECK"))

class TestOwnFixture:
    @pytest.fixture
    def backend(self):
        return "mine"

    def test_own(self, backend):
        print("SAW", backend, os.environ.get("ATTILE_INTERPRET"))
"""


def users_run(folder, *options, **environment):
    (folder / "test_user.py").write_text(USERS_TESTS)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ATTILE_")} | environment
    command = [sys.executable, "-m", "pytest", "-sq", "--strict-markers", *options]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=True)
    return re.findall("SAW (.*)", done.stdout), done.stdout


def test_the_plugin_skips_a_missing_gpu(tmp_path):
    seen, output = users_run(tmp_path, "--attile-check", "--attile-arch=sm_90a", CUDA_VISIBLE_DEVICES="")
    assert seen == ["interpreter cpu None 1", "sm_90a cpu sm_90a 1", "mine None"]
    assert "3 passed, 1 skipped" in output


def test_the_plugin_finds_a_gpu(tmp_path, mock_driver):
    assert users_run(tmp_path, **mock_driver)[0] == ["interpreter cpu None None", "gpu cuda None None", "mine None"]


def test_a_sample_of_axlearns_grid():
    command = [sys.executable, ROOT / "bench/axlearn.py", "forward", "gradients", "decode", "--sample=6"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.findall(r"(\w+) +(\d+) ", done.stdout) == [("forward", "24"), ("gradients", "24"), ("decode", "432")]
