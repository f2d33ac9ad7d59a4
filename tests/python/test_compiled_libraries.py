"""`attile compile --emit library`, and what `cmake --install` gives another project."""

import ctypes
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import attile
import pytest
import torch
from support import ATTENTION, MOCK_DRIVER, ROOT, Backend

BUILD = Path(attile.__file__).parents[2]
DTYPES = [None, torch.bool, torch.int8, torch.int32, torch.int64, None, None, torch.half, torch.bfloat16, torch.float]
on_a_gpu = pytest.mark.parametrize("backend", [Backend(name).param() for name in ("simulator", "gpu")])


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * 8),
        ("strides", ctypes.c_int64 * 8),
    )


def placed(backend, x):
    """A copy in the GPU's memory, which for the simulator is the mock driver's."""
    if backend.name == "gpu":
        return x.cuda()
    address, size = ctypes.c_size_t(), max(x.nbytes, x.itemsize)
    ctypes.CDLL(MOCK_DRIVER).cuMemAllocAsync(ctypes.byref(address), ctypes.c_size_t(size), None)
    memory = torch.frombuffer((ctypes.c_char * size).from_address(address.value), dtype=x.dtype)
    return memory[: x.numel()].view(x.shape).copy_(x)


class Library:
    """Calls libNAME.so as its header says to."""

    def __init__(self, folder, name, backend):
        self.backend, self.name, self.code = backend, name, ctypes.CDLL(folder / f"lib{name}.so")
        members = re.search(rf"struct {name}_call {{(.*?)}}", (folder / f"{name}.h").read_text(), re.S)[1]
        types = {"attile_tensor": Tensor, "int64_t": ctypes.c_int64, "double": ctypes.c_double}
        fields = [(member, types[kind]) for kind, member in re.findall(r"(\w+) (\w+);", members)]
        self.struct = type("Call", (ctypes.Structure,), {"_fields_": fields})
        self.results = re.findall(r"(\w+); // A result", members)

    def invoke(self, name, *arguments):
        function = getattr(self.code, name)
        function.restype = ctypes.c_char_p
        if error := function(*arguments):
            raise RuntimeError(error.decode())

    def __call__(self, **arguments):
        def view(x):
            return Tensor(x.data_ptr(), DTYPES.index(x.dtype), x.dim(), tuple(x.shape), x.stride())

        call = self.struct(**{name: view(x) if torch.is_tensor(x) else x for name, x in arguments.items()})
        size, results = ctypes.c_size_t(), {}
        with self.backend.active():
            self.invoke(f"{self.name}_prepare", ctypes.byref(call), 0, ctypes.byref(size))
            for name in self.results:
                if (wanted := getattr(call, name)).dtype:
                    shape, dtype = wanted.shape[: wanted.rank], DTYPES[wanted.dtype]
                    results[name] = placed(self.backend, torch.empty(shape, dtype=dtype))
                    wanted.data = results[name].data_ptr()
            workspace = placed(self.backend, torch.empty(size.value, dtype=torch.int8))
            self.invoke(f"{self.name}_launch", ctypes.byref(call), 0, ctypes.c_void_p(workspace.data_ptr()), None)
            self.invoke("attile_synchronize")
        return results


def qkv(shape):
    return [f"{name}=zeros:{shape}" for name in "qkv"]


@on_a_gpu
def test_a_call_finds_its_variant(cli, tmp_path, backend):
    padded = "kv_lengths=zeros:1:i32 " + " ".join(qkv("1x256x2x128:f16"))
    words = "library:attention:forward", *qkv("1x256x2x64:bf16"), "scale=1", "window=9,None", "--emit=library"
    words += ("--assemble",) * (backend.name == "gpu")
    cli("compile", *words, "--variant=causal=True", f"--variant={padded}", "-o", "libmine.so")
    library, forward = Library(tmp_path, "mine", backend), attile.library("attention").forward
    assert [name for name, _ in library.struct._fields_] == [
        "q",
        "k",
        "v",
        "scale",
        "causal",
        "window_0",
        "kv_lengths",
        "out",
        "lse",
    ]

    first = {name: placed(backend, torch.randn(2, 70, 1, 64, dtype=torch.bfloat16)) for name in "qkv"} | {
        "causal": True
    }
    second = {name: placed(backend, torch.randn(1, 90, 1, 128, dtype=torch.half)) for name in "qkv"}
    second["kv_lengths"] = placed(backend, torch.tensor([80]).int())
    unaligned = placed(backend, torch.randn(2, 70, 1, 65, dtype=torch.bfloat16))[..., 1:]
    for arguments in first, second, first | {"k": unaligned}:
        out, lse, _ = backend.run(forward, **arguments, scale=0.3, window=(20, None))
        torch.testing.assert_close(
            library(**arguments, scale=0.3, window_0=20), {"out": out, "lse": lse}, rtol=0, atol=0
        )

    for changes in {"causal": False}, {name: first[name][..., :32] for name in "qkv"}:
        with pytest.raises(RuntimeError, match=r"no variant of mine .*\n  q=bf16\[1, 256, 2, 64\] .* causal=True"):
            library(**first | changes)
    with pytest.raises(RuntimeError, match=r"q has a batch of 1, k of 2\n  at .*problem.tile:\d+"):
        library(**first | {"q": first["q"][:1]})
    with pytest.raises(RuntimeError, match=r"kv_lengths\[0\] is 91"):
        library(**second | {"kv_lengths": placed(backend, torch.tensor([91]).int())})


@on_a_gpu
def test_architectures_workspaces_fills_and_names_that_c_keeps(cli, tmp_path, backend):
    (tmp_path / "sum.tile").write_text("""
@kernel
def total(int: InOut, größe, times: float = 2):
    sums, long = zeros(1, f32), full(2, 0.3, bf16)
    for part in grid(tiles(len(größe), 32)):
        atomic_add(sums, 0, größe[part].sum())
    for _ in grid(1):
        int[0] += sums[0] * times
    return int, long, empty(0, i8), long
""")
    words = "compile", "sum.tile", "int=zeros:1", "größe=zeros:70", "--emit=library"
    cli(*words, "--arch=sm_120,sm_80", "-o", "libsum.so")
    cli(*words, "--arch=sm_120", "-o", "liblater.so")
    total, values = placed(backend, torch.ones(1)), placed(backend, torch.full((70,), 0.5))
    with pytest.raises(RuntimeError, match="later was compiled for sm_120, but this GPU is sm_90"):
        Library(tmp_path, "later", backend)(int_=total, größe=values)
    results = Library(tmp_path, "sum", backend)(int_=total, größe=values)
    assert (total.item(), [*results]) == (71, ["long_", "result1"])
    assert torch.equal(results["long_"], backend.tensor([0.3] * 2, torch.bfloat16))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "needs -o NAME.c"),
        (["-o", "a-b.c"], "needs -o NAME.c"),
        (["-o", "a.c", "--arch=sm_90a,sm_1"], "cannot compile for 'sm_1'"),
        (["-o", "a.c", "--variant=casual=True"], "no parameter 'casual'"),
        (["-o", "a.c", "--variant=layout=bshd", "--variant=layout=sbhd"], "the variants differ in 'layout'"),
    ],
)
def test_errors_leave_no_file(cli, tmp_path, words, message):
    done = cli("compile", "library:attention:forward", *qkv("64x64x1x64:bf16"), "--emit=library", *words, status=1)
    assert message in done.stderr
    assert not [*tmp_path.iterdir()]


@pytest.mark.simulator
def test_another_project_finds_the_installed_package(tmp_path):
    def run(*command, **environment):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=os.environ | environment)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    shutil.copy(ATTENTION, tmp_path)
    project = shutil.copytree(ROOT / "examples/ahead_of_time", tmp_path / "my project")
    with open(project / "CMakeLists.txt", "a") as lists:
        lists.write("add_executable(jit Jit.cpp)\ntarget_link_libraries(jit attile::attile)\n")
    (project / "Jit.cpp").write_text('#include "api/Attention.h"\nint main() { attile::library("merge"); }\n')
    run("cmake", "--install", BUILD, "--prefix", "installed")
    paths = f"{tmp_path}/installed;{sysconfig.get_path('purelib')}/nvidia/cu13;{MOCK_DRIVER.parent}"
    run("cmake", "-G", "Ninja", "-S", project, "-B", "build", f"-DCMAKE_PREFIX_PATH={paths}")
    run("cmake", "--build", "build")
    run("build/jit")
    assert run("build/averages", MOCK_SIMULATE="1") == "causal=0 ok\ncausal=1 ok\n"
    assert re.findall(r"^\s*(lib(?:attile|LLVM|python)\S*)", run("ldd", "build/averages"), re.M) == [
        "libattile-runtime.so"
    ]
    with open(tmp_path / "attention.tile", "a") as kernel:
        kernel.write("\n")
    assert "attention.c" in run("cmake", "--build", "build", "--target", "attention")
