"""The back ends, the project's kernels, and the accuracy rule."""

import os
import re
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import attile
import torch

ROOT = Path(__file__).parents[2]
ATTENTION = ROOT / "examples/attention.tile"
LINEAR = ROOT / "kernels/linear.tile"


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

    @contextmanager
    def active(self):
        """Sends every call here, autograd's too."""
        with mock.patch.dict(os.environ, {"ATTILE_INTERPRET": "sm_90a"} if self.name == "schedule" else {}):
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


def assert_accurate(actual, truth, plain, *, factor=2, scale=None, dtype=None, label="the result"):
    """Holds `actual` to `factor` times the error of `plain`, plus 2 units in the last place (16 in f32) of `scale`.

    `truth` is computed in float64, and `plain` in the inputs' type. `scale` defaults to the largest true value.
    """
    assert actual.shape == truth.shape
    dtype = dtype or actual.dtype
    finite = truth != -torch.inf
    assert torch.equal(actual[~finite].double(), truth[~finite]), f"{label} is not -inf where it should be"
    actual, truth, plain = (x.detach().double()[finite] for x in (actual, truth, plain))
    units = 16 if dtype == torch.float32 else 2
    allowed = factor * largest(plain - truth) + units * torch.finfo(dtype).eps * (scale or largest(truth))
    error = largest(actual - truth)
    assert error <= allowed, f"{label} is off by {error:.3g}, but {allowed:.3g} is allowed"


def assert_gradients_accurate(actual, truth, plain):
    scale = max(map(largest, truth))
    for one in zip(actual, truth, plain, strict=True):
        assert_accurate(*one, factor=3, scale=scale)


def assemble(ptx, folder):
    """What `ptxas -v` says of `ptx`."""
    (folder / "kernel.ptx").write_text(ptx)
    command = ["ptxas", "-v", "-arch", re.search(r"\.target (\w+)", ptx)[1], "kernel.ptx", "-o", "kernel.cubin"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr
