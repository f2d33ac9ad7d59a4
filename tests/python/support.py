"""The back ends, the project's kernels, and the accuracy rule."""

import re
import subprocess
from pathlib import Path

import attile
import torch
from attile import testing

ROOT = Path(__file__).parents[2]
ATTENTION = ROOT / "examples/attention.tile"
LINEAR = ROOT / "kernels/linear.tile"


class Backend(testing.Backend):
    def run(self, kernel, /, *args, **kwargs):
        if self.name == "schedule":
            return kernel.interpret(*args, **kwargs, arch="sm_90a", schedule_blocks=3)
        result = kernel(*args, **kwargs)
        attile.synchronize()
        return result

    def active(self):
        return testing.Backend("sm_90a" if self.name == "schedule" else self.name).active()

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
