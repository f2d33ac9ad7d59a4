"""`diff` against a GPU and against expected results. test_planted_bugs.py compares two versions."""

import json
import re
import shutil
from contextlib import nullcontext

import attile
import numpy as np
import pytest
import torch
from support import ATTENTION, MOCK_DRIVER, Backend, edited
from test_planted_bugs import backward, forward

SIZES = ["q=random:1x200x2x64:bf16", "k=random:1x200x1x64:bf16", "v=random:1x200x1x64:bf16", "scale=0.125"]


@pytest.fixture(params=[Backend(name).param() for name in ("schedule", "simulator", "gpu")])
def there(request, cli):
    """Runs `attile diff` on a GPU, or on what stands for one, and returns its JSON."""
    name = request.param.name
    where = ["--arch", "sm_90a"] if name == "schedule" else ["--device", "cuda"]
    driver = {"LD_LIBRARY_PATH": str(MOCK_DRIVER.parent), "MOCK_SIMULATE": "1"} if name == "simulator" else {}
    return lambda *words, status=0: json.loads(cli("diff", *words, *where, "--json", status=status, **driver).stdout)


def test_a_fault_in_the_gpus_build_is_located(there):
    line = 37
    (found,) = there(f"{ATTENTION}:forward", *SIZES, "causal=True", "--inject", line, status=1)["findings"]
    assert found["where"][0]["line"] == line
    assert set(found["indices"]) == {"b", "h", "rows", "cols"}


# The calls are saved on the CPU, whose tiles for the second would not fit on a GPU.
@pytest.mark.parametrize(("dtype", "dim"), [(torch.bfloat16, 64), (torch.float32, 256)])
def test_the_library_agrees_with_a_gpu(there, tmp_path, monkeypatch, dtype, dim):
    monkeypatch.setenv("ATTILE_DUMP", str(tmp_path))
    q, k, v = (torch.randn(1, 70, 1, dim, dtype=dtype, requires_grad=True) for _ in "qkv")
    out = attile.attention(q, k, v, causal=True, softcap=20.0)
    out.backward(torch.randn_like(out))
    calls = sorted(tmp_path.glob("*.call"))
    assert [call.name.partition("-")[0] for call in calls] == ["backward", "forward"]
    for call in calls:
        assert all(output["largest_error"] <= output["allowed"] for output in there(call)["outputs"])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("problem", [forward, backward])
def test_rounding_is_no_difference(problem, dtype):
    _, name, arguments = problem(dtype=dtype)
    other = edited(ATTENTION, "reversed(tiles(keys, N))", "tiles(keys, 48)")
    getattr(attile.load(ATTENTION), name).diff(**arguments, against=getattr(other, name))


def test_each_result_has_the_tolerance_of_its_own_roundings():
    *_, arguments = forward()
    kernel = attile.load(ATTENTION).forward
    out, lse = kernel(**arguments)
    for name, result, error in ("out", out, nullcontext()), ("lse", lse, pytest.raises(attile.CheckError)):
        with error:
            kernel.diff(**arguments, against={name: result.float() * 1.01})
    kernel.diff(**arguments, against={"lse": lse * 1.01}, tolerance=0.02)


def test_expected_results_lead_to_the_store(cli, tmp_path):
    words = [f"{ATTENTION}:forward", *SIZES]
    cli("run", *words, "-o", "good.npz")
    assert cli("diff", *words, "--against", "good.npz").stdout.endswith("no findings\n")
    out = np.load(tmp_path / "good.npz")["out"]
    out[0, 130, 1, 5] = 9
    np.save(tmp_path / "out.npy", out)
    text = cli("diff", *words, "--against", "out.npy", status=1).stdout
    assert "out: 1 of 25600 elements are wrong" in text
    assert re.search(r"attention.tile:40:9: error: out\[0, 130, 1, 5\] is \S+, not 9;", text)
    assert "at grid point (0, 1, 1) of launch 0: b=0, h=1, rows=128:256" in text


def test_what_cannot_be_compared_is_refused(cli, tmp_path):
    words = ["diff", f"{ATTENTION}:forward", *SIZES]
    np.save(tmp_path / "short.npy", np.zeros(3, np.float32))
    np.savez(tmp_path / "other.npz", nothing=np.zeros(3, np.float32))
    assert "nothing to compare with" in cli(*words, status=1).stderr
    assert "out has shape (1, 200, 2, 64), but should have (3)" in cli(*words, "--against=short.npy", status=1).stderr
    assert "no result of the kernel has a counterpart" in cli(*words, "--against=other.npz", status=1).stderr


def test_the_page_maps_tiles_and_errors(cli, tmp_path):
    shutil.copy(ATTENTION, tmp_path / "good.tile")
    (tmp_path / "<b>.tile").write_text(ATTENTION.read_text().replace("<= rows.index", "< rows.index"))
    words = ["<b>.tile:forward", *SIZES, "causal=True", "M=64", "N=64", "--against", "good.tile"]
    cli("diff", *words, "--html", "page.html", status=1)
    page = (tmp_path / "page.html").read_text()
    assert "<b>" not in page
    assert not re.search(r"src=|href=|url\(", page)
    tiles = re.findall(r'data-cells="([^"]*)"', page)[-1].split()
    assert "".join(cell[6] for cell in tiles) == "msss" "cmss" "ccms" "mmmm"  # fmt: skip
