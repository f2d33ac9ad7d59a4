import os
import shutil
import subprocess
import sysconfig
import zlib
from pathlib import Path

import attile
import pytest
import torch
from support import MOCK_DRIVER, Backend

os.environ["ATTILE_VERIFY"] = "1"
# JAX shares the GPU with PyTorch.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
# Where the command and NVIDIA's assembler are.
PACKAGE = Path(attile.__file__).parent
TOOLS = [PACKAGE / "bin", f"{sysconfig.get_path('purelib')}/nvidia/cu13/bin"]
os.environ["PATH"] = os.pathsep.join(map(str, [*TOOLS, os.environ["PATH"]]))


def pytest_addoption(parser):
    parser.addoption("--cases", type=int, help="how many random kernels, and cases of attention, each back end runs")
    parser.addoption("--everywhere", action="store_true", help="run the slow back ends on every test, and not a share")
    parser.addoption("--shard", default="0/1", help="I/N runs every Nth test, starting with the Ith")


def is_left_out(item):
    """The simulator, and the portable target's schedule, take a fixed eighth of the tests."""
    where = item.callspec.params.get("backend") if hasattr(item, "callspec") else None
    is_slow = isinstance(where, Backend) and (where.name == "simulator" or where == Backend("schedule", "sm_80"))
    return is_slow and zlib.crc32(item.name.encode()) % 8 != 0


# After -m and -k have chosen, so that shards are even.
@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    first, step = map(int, config.getoption("shard").split("/"))
    items[:] = [item for item in items if config.getoption("everywhere") or not is_left_out(item)][first::step]
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))
        if item.get_closest_marker("simulator") and (torch.cuda.is_available() or not MOCK_DRIVER.exists()):
            item.add_marker(pytest.mark.skip(reason="needs the build folder's mock driver, in place of a real one"))


BACKENDS = [Backend(name) for name in ("interpreter", "schedule", "simulator", "gpu")]
BACKENDS += [Backend(name, "sm_80") for name in ("schedule", "simulator", "gpu")]


@pytest.fixture(params=[one.param() for one in BACKENDS])
def backend(request):
    return request.param


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    os.environ["ATTILE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["ATTILE_TUNING"] = ""
    # Where a call that has findings is saved.
    os.environ["TMPDIR"] = str(tmp_path_factory.mktemp("calls"))


@pytest.fixture
def cli(tmp_path):
    """Runs the command in a folder of its own."""

    def run(*words, status=0, **environment):
        command = [shutil.which("attile"), *map(str, words)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=os.environ | environment)
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def mock_driver():
    """The environment in which a process finds a driver that runs no code, and whose memory is the host's."""
    if not MOCK_DRIVER.exists():
        pytest.skip("needs the build folder's mock driver")
    return {"LD_LIBRARY_PATH": str(MOCK_DRIVER.parent)}
