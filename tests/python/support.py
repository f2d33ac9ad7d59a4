"""The project's kernels, and the accuracy rule."""

import re
import subprocess
from pathlib import Path

import attile
import torch

ROOT = Path(__file__).parents[2]
ATTENTION = ROOT / "examples/attention.tile"
LINEAR = ROOT / "kernels/linear.tile"


def edited(path, old, new):
    """The module at `path`, with every `old` replaced."""
    text = path.read_text()
    assert old in text
    return attile.parse(text.replace(old, new), path)


def largest(x):
    return x.abs().max().item() if x.numel() else 0.0


def assert_accurate(actual, truth, plain, *, factor=2, scale=None, dtype=None):
    """Holds `actual` to `factor` times the error of `plain`, plus 2 units in the last place (16 in f32) of `scale`.

    `truth` is computed in float64, and `plain` in the inputs' type. `scale` defaults to the largest true value.
    """
    assert actual.shape == truth.shape
    dtype = dtype or actual.dtype
    finite = truth.isfinite()
    assert torch.equal(actual[~finite].double(), truth[~finite])
    actual, truth, plain = (x.detach().double()[finite] for x in (actual, truth, plain))
    units = 16 if dtype == torch.float32 else 2
    allowed = factor * largest(plain - truth) + units * torch.finfo(dtype).eps * (scale or largest(truth))
    assert largest(actual - truth) <= allowed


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
