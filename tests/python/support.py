"""The back ends, the project's kernels, and the accuracy rule."""

import ctypes
import os
import re
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import attile
import pytest
import torch
from attile import testing

ROOT = Path(__file__).parents[2]
ATTENTION = ROOT / "examples/attention.tile"
LINEAR = ROOT / "kernels/linear.tile"


MOCK_DRIVER = Path(attile.__file__).parents[2] / "tests/mock-driver/libcuda.so.1"


@dataclass(frozen=True)
class Backend:
    """The interpreter; or a GPU's schedule in the interpreter, its PTX in tests/simulator, or the GPU itself."""

    name: str
    arch: str = "sm_90a"

    def param(self, *others):
        label = self.name if self.arch == "sm_90a" else f"{self.name}-{self.arch}"
        marks = [getattr(pytest.mark, self.name)] if self.name in ("gpu", "simulator") else []
        return pytest.param(self, *others, id="-".join(map(str, [label, *others])), marks=marks)

    @property
    def device(self):
        return "cuda" if self.name == "gpu" else "cpu"

    def run(self, kernel, /, *args, **kwargs):
        if self.name == "schedule":
            return kernel.interpret(*args, **kwargs, arch=self.arch, schedule_blocks=3)
        with self.active():
            return kernel(*args, **kwargs)

    @contextmanager
    def active(self):
        """Sends every call here, autograd's too."""
        if self.name == "simulator":
            # With the driver's name, it is what attile then opens.
            ctypes.CDLL(MOCK_DRIVER).mockSimulate(3)
        variable = "ATTILE_INTERPRET" if self.name == "schedule" else "ATTILE_OFFLOAD"
        with mock.patch.dict(os.environ, {} if self.name == "interpreter" else {variable: self.arch}):
            yield
        attile.synchronize()

    def random(self, *shape, dtype=torch.float32):
        return torch.randn(shape).to(dtype).to(self.device)

    def tensor(self, values, dtype=None):
        return torch.tensor(values, dtype=dtype, device=self.device)


def edited(path, old, new):
    """The module at `path`, with every `old` replaced."""
    text = path.read_text()
    assert old in text
    return attile.parse(text.replace(old, new), path)


def largest(x):
    return x.abs().max().item() if x.numel() else 0.0


def assert_accurate(actual, truth, plain, *, factor=2, label="result", **rule):
    testing.assert_close({label: actual}, truth, plain, gradients={2: False, 3: True}[factor], **rule)


def assert_gradients_accurate(actual, truth, plain):
    testing.assert_close(actual, truth, plain, gradients=True)


def assemble(ptx, folder):
    """What `ptxas -v` says of `ptx`."""
    (folder / "kernel.ptx").write_text(ptx)
    command = ["ptxas", "-v", "-arch", re.search(r"\.target (\w+)", ptx)[1], "kernel.ptx", "-o", "kernel.cubin"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr
