"""The `attile` command, and the files that it reads and writes."""

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch
from support import ATTENTION
from test_example_kernels import attention

FORWARD = f"{ATTENTION}:forward"
RANDOM = [*(f"{name}=random:1x70x2x64:bf16" for name in "qkv"), "scale=0.125"]


@pytest.fixture(autouse=True)
def _kernels(tmp_path):
    (tmp_path / "k.tile").write_text("""
@kernel
def same(x):
    return x

@kernel
def constants(a: Const, b: Const, c: Const, f: Const, n: int, r: float):
    return a[1][0], b == "text", c == bf16, f(n), r

def square(n):
    return n * n

@kernel
def bump(x: InOut, by: float = 1.0):
    for part in grid(tiles(x.shape[0], 8)):
        x[part] = x[part] + by
""")


def test_run_gives_what_python_gives(cli, tmp_path):
    tensors = {
        name: np.random.default_rng(i).normal(size=(2, 50, 2, 16)).astype(np.float32) for i, name in enumerate("qkv")
    }
    for name, tensor in tensors.items():
        np.save(tmp_path / f"{name}.npy", tensor)
    printed = cli("run", FORWARD, "q=q.npy", "k=k.npy", "v=v.npy", "scale=0.25", "causal=True", "-o", "out.npz").stdout
    assert printed.startswith("out: f32[2, 50, 2, 16]  min ")
    out, lse = attention.forward(**tensors, scale=0.25, causal=True)
    with np.load(tmp_path / "out.npz") as saved:
        assert saved.files == ["out", "lse"]
        assert np.array_equal(saved["out"], out)
        assert np.array_equal(saved["lse"], lse)

    # Whole files give the arguments that they name, so one run feeds the next.
    np.savez_compressed(tmp_path / "in.npz", **tensors, unused=np.array(["text"]))
    words = "in.npz", "out.npz", "dout=in.npz:v", "scale=0.25", "causal=true"
    cli("run", f"{ATTENTION}:backward", *words, "-o", "gradients.safetensors")
    dq = attention.backward(**tensors, out=out, lse=lse, dout=tensors["v"], scale=0.25, causal=True)[0]
    assert np.array_equal(safetensors.torch.load_file(tmp_path / "gradients.safetensors")["dq"], dq)


def test_the_schedule_runs_on_the_cpu(cli, tmp_path):
    cli("run", FORWARD, *RANDOM, "--seed", 3, "-o", "a.npz")
    cli("run", FORWARD, *RANDOM, "--seed", 3, "-o", "b.npz", "--arch", "sm_90a", "--blocks", 1)
    np.testing.assert_allclose(np.load(tmp_path / "a.npz")["out"], np.load(tmp_path / "b.npz")["out"], atol=2**-7)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "dtype", ["<f4", ">f4", "f2", ">f8", "i1", "u1", ">i2", "i4", "u4", ">i8", "?", ml_dtypes.bfloat16]
)
def test_npy_as_people_save_it(cli, tmp_path, dtype, order):
    x = np.arange(24).reshape(2, 3, 4).astype(dtype, order=order)
    np.save(tmp_path / "x.npy", x)
    done = cli("run", "k.tile:same", "x=x.npy", "-o", "y.npy")
    assert np.array_equal(np.load(tmp_path / "y.npy"), x)
    assert ("float64 is rounded" in done.stderr) == (dtype == ">f8")


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (5,)])
@pytest.mark.parametrize("suffix", ["npy", "npz", "safetensors"])
def test_small_shapes_survive(cli, tmp_path, shape, suffix):
    np.save(tmp_path / "x.npy", np.full(shape, 2**40 + 1))
    cli("run", "k.tile:same", "x=x.npy", "-o", f"é y.{suffix}")
    cli("run", "k.tile:same", f"x=é y.{suffix}", "-o", "z.npy")
    assert np.array_equal(np.load(tmp_path / "z.npy"), np.full(shape, 2**40 + 1))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.bool], ids=str)
def test_safetensors_keep_their_types(cli, tmp_path, dtype):
    x = torch.randn(3, 5).to(dtype)
    safetensors.torch.save_file({"other": torch.ones(1), "x": x}, tmp_path / "x.safetensors", {"format": "pt"})
    cli("run", "k.tile:same", "x=x.safetensors", "-o", "y.safetensors")
    y = safetensors.torch.load_file(tmp_path / "y.safetensors")["x"]
    assert y.dtype == dtype
    assert torch.equal(y.float(), x.float())


def test_random_tensors_and_conversions(cli, tmp_path):
    cli("run", "k.tile:same", "x=random:100x100", "-o", "x.npy")
    cli("run", "k.tile:same", "x=x.npy:bf16", "-o", "y.npy")
    x = np.load(tmp_path / "x.npy")
    assert abs(x.mean()) < 0.05
    assert abs(x.std() - 1) < 0.05
    assert np.array_equal(np.load(tmp_path / "y.npy"), x.astype(ml_dtypes.bfloat16))


def test_constants(cli):
    words = "a=(1,(-2,))", "b=text", "c=bf16", "f=k.tile:square", "n=7", "r=-1e-3"
    assert cli("run", "k.tile:constants", *words).stdout.split() == ["-2", "True", "True", "49", "-0.001"]


def test_an_inout_is_written_with_the_results(cli, tmp_path):
    cli("run", "k.tile:bump", "x=zeros:3", "by=2", "-o", "x.npy")
    assert np.load(tmp_path / "x.npy").tolist() == [2, 2, 2]


@pytest.mark.parametrize("suffix", ["npy", "npz", "safetensors"])
def test_a_truncated_file_is_named(cli, tmp_path, suffix):
    cli("run", "k.tile:same", "x=random:4x4", "-o", f"x.{suffix}")
    whole = (tmp_path / f"x.{suffix}").read_bytes()
    for size in 0, 7, 9, 40, len(whole) - 30, len(whole) - 1:
        (tmp_path / f"cut.{suffix}").write_bytes(whole[:size])
        assert f"cut.{suffix}" in cli("run", "k.tile:same", f"x=cut.{suffix}", status=1).stderr


def test_a_round_number_has_no_exponent(cli, tmp_path):
    np.save(tmp_path / "x.npy", np.float32([[0.0001, 100000]]))
    assert "min 0.0001  max 100000 " in cli("run", "k.tile:same", "x=x.npy").stdout


@pytest.mark.parametrize("suffix", ["npy", "safetensors"])
@pytest.mark.parametrize("extent", [b"100.5", b"1e+99"])
def test_an_extent_is_an_integer(cli, tmp_path, suffix, extent):
    cli("run", "k.tile:same", "x=zeros:10000x4", "-o", f"x.{suffix}")
    (tmp_path / f"x.{suffix}").write_bytes((tmp_path / f"x.{suffix}").read_bytes().replace(b"10000", extent))
    assert "the header is damaged" in cli("run", "k.tile:same", f"x=x.{suffix}", status=1).stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("k=random:1x70x2x32:bf16", "k is (1, 70, 2, 32)"),
        ("k=random:1x70x2x64:f16", "f16"),
        ("k=random:1,70:bf16", "expected a shape and a type"),
        ("k=missing.npy", "cannot read missing.npy"),
        ("k=3", "expected a .npy"),
        ("scale=big", "scale"),
        ("casual=True", "no parameter 'casual'"),
        ("causal=Flase", "expected True or False"),
    ],
)
@pytest.mark.parametrize("command", ["run", "compile"])
def test_an_error_shows_its_line_and_touches_no_file(cli, tmp_path, command, change, message):
    (tmp_path / "out.npz").write_text("precious")
    words = [word for word in RANDOM if word.split("=")[0] != change.split("=")[0]]
    first, line, caret = cli(command, FORWARD, *words, change, "-o", "out.npz", status=1).stderr.splitlines()[:3]
    assert first.startswith(f"{ATTENTION}:")
    assert message in first
    assert line in ATTENTION.read_text().splitlines()
    assert caret.strip() == "^"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["k.tile", "out.npz"]
    assert (tmp_path / "out.npz").read_text() == "precious"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "missing.tile:f"], "cannot read missing.tile"),
        (["run", f"{ATTENTION}:froward"], "forward"),
        (["run", ATTENTION], "choose one of its kernels, [forward, backward]"),
        (["run", FORWARD, *RANDOM, "-o", "out.txt"], "must end in .npy, .npz or .safetensors"),
        (["run", FORWARD, *RANDOM, "-o", "out.npy"], "holds one tensor, but there are 2"),
        (["run", FORWARD, *RANDOM, "-o", "no/out.npz"], "cannot write no/out.npz"),
        (["run", FORWARD, *RANDOM, "--device", "tpu"], "--device is cpu, cuda or cuda:N"),
        (["run", FORWARD, *RANDOM, "--device", "cuda:99"], "cannot"),
        (["run", "k.tile:same", "x=zeros:999999999x999999999"], "cannot allocate"),
        (["compile", FORWARD, *RANDOM, "--launch", "1"], "forward has 1 launches"),
    ],
)
def test_other_errors(cli, tmp_path, words, message):
    assert message in cli(*words, status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["k.tile"]


def test_a_caret_under_tabs_accents_and_windows_lines(cli, tmp_path):
    (tmp_path / "w.tile").write_bytes("\ufeff@kernel\r\ndef f():\r\n\té = 1; x = nothing\r\n".encode())
    assert cli("run", "w.tile", status=1).stderr.splitlines()[1:] == ["\té = 1; x = nothing", "\t" + " " * 11 + "^"]


def test_compile_emits_every_form(cli, tmp_path):
    for form, mark in {"tile": "tile.grid", "sched": "sched.ring", "llvm": "ptx_kernel", "ptx": ".entry"}.items():
        assert mark in cli("compile", FORWARD, *RANDOM, "--arch", "sm_90a", "--emit", form).stdout
    assert "no slower route" in cli("compile", FORWARD, *RANDOM, "--emit", "cubin", "-o", "f.cubin", "--explain").stderr
    assert (tmp_path / "f.cubin").read_bytes().startswith(b"\x7fELF")
    unaligned = [word.replace("x64", "x36") for word in RANDOM]
    assert "remark: " in cli("compile", FORWARD, *unaligned, "--explain").stderr


def test_bench(cli):
    printed = cli("bench", "k.tile:bump", "x=zeros:100", "--seconds", 0, "--flops", 100).stdout
    assert [line.split()[0] for line in printed.splitlines()] == ["first", "median", "fastest", "calls", "rate"]


def test_the_interpreter_stands_in_for_a_gpu(cli, mock_driver):
    on_cpu = cli("run", FORWARD, *RANDOM).stdout
    assert cli("run", FORWARD, *RANDOM, "--device", "cuda", **mock_driver, ATTILE_INTERPRET="1").stdout == on_cpu
