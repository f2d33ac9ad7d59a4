import os
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import attile
import pytest
import torch

pytest.register_assert_rewrite("support")

os.environ["ATTILE_VERIFY"] = "1"
# Where the command and NVIDIA's assembler are.
PACKAGE = Path(attile.__file__).parent
TOOLS = [PACKAGE / "bin", f"{sysconfig.get_path('purelib')}/nvidia/cu13/bin"]
os.environ["PATH"] = os.pathsep.join(map(str, [*TOOLS, os.environ["PATH"]]))


@dataclass(frozen=True)
class Backend:
    name: str

    @property
    def device(self):
        return "cuda" if self.name == "gpu" else "cpu"

    def run(self, kernel, /, *args, **kwargs):
        if self.name == "schedule":
            return kernel.interpret(*args, **kwargs, arch="sm_90a", schedule_blocks=3)
        result = kernel(*args, **kwargs)
        attile.synchronize()
        return result

    def random(self, *shape, dtype=torch.float32):
        return torch.randn(shape).to(dtype).to(self.device)

    def tensor(self, values, dtype=None):
        return torch.tensor(values, dtype=dtype, device=self.device)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.fixture(params=["interpreter", "schedule", pytest.param("gpu", marks=pytest.mark.gpu)])
def backend(request):
    return Backend(request.param)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    os.environ["ATTILE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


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
    folder = PACKAGE.parent.parent / "tests/mock-driver"
    if not (folder / "libcuda.so.1").exists():
        pytest.skip("needs the build folder's mock driver")
    return {"LD_LIBRARY_PATH": str(folder)}
