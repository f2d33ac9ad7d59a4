"""Threads, forks, signals, a broken GPU and a shared cache. What could hang or crash runs in a process of its own."""

import os
import re
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import attile
import numpy as np
import pytest
from support import MOCK_DRIVER

KERNELS = """
from helper import STEP

@kernel
def add(x, N: Const = 8, by: Const = 0):
    y = empty(x.shape, x.dtype)
    for part in grid(tiles(x.shape[0], N)):
        y[part] = x[part] + by + STEP
    return y

@kernel
def wait(flags: InOut, turns: InOut, point: int):
    for i in grid(2):
        while i == point and flags[0] == 0:
            turns[i] = turns[i] + 1
"""


@pytest.fixture(autouse=True)
def kernels(tmp_path):
    (tmp_path / "k.tile").write_text(KERNELS)
    (tmp_path / "helper.tile").write_text("STEP = 1")
    return attile.load(tmp_path / "k.tile")


@pytest.fixture
def program(tmp_path):
    """Runs Python, with those kernels and two OpenMP threads, and gives what it prints."""

    def run(code, **environment):
        start = "import attile, os, signal, threading, numpy as np\n"
        start += "k, x = attile.load('k.tile'), np.zeros(64, np.int32)\n"
        environment = os.environ | {"OMP_NUM_THREADS": "2"} | environment
        command = [sys.executable, "-c", start + textwrap.dedent(code)]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_sixteen_threads_compile_and_call_at_once(kernels):
    start, add = Barrier(16), kernels.add

    def work(n):
        start.wait()
        # Some race for one specialisation, and some make their own.
        return [add(np.full(100 + i, n, np.int32), by=n % 5, N=8 << i % 2).sum() for i in range(20)]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(work, range(16))) == [[(100 + i) * (n + n % 5 + 1) for i in range(20)] for n in range(16)]


def test_sixteen_calls_are_inside_a_kernel_together(program):
    """None ends until the main thread has seen them all start, so none can be holding the GIL or a lock."""
    code = """
        flags, turns = np.zeros(1, np.int32), np.zeros((16, 2), np.int64)
        threads = [threading.Thread(target=k.wait, args=(flags, own, 0)) for own in turns]
        for thread in threads:
            thread.start()
        while not turns[:, 0].all():
            os.sched_yield()
        flags[0] = 1
        for thread in threads:
            thread.join()
        print("all ended")
    """
    assert program(code, OMP_NUM_THREADS="1") == "all ended\n"


def test_ctrl_c_ends_a_run_that_would_not_end(program):
    code = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for call, options in (k.wait, {}), (k.wait.check, {}), (k.wait.interpret, {"arch": "sm_90a"}):
            for point in 0, 1:
                call(x[:1] + 1, x[1:3], point, **options)
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
                try:
                    call(x[:1], x[1:3], point, **options)
                except KeyboardInterrupt:
                    print(k.add(x)[0])
    """
    assert program(code).split() == ["1"] * 6


def test_a_child_of_fork_runs_and_compiles_whatever_other_threads_were_doing(program):
    code = """
        def compile_ever_more():
            for by in range(1, 10**6):
                if children == 5:
                    return
                k.add(x, by=by)

        children, thread = 0, threading.Thread(target=compile_ever_more)
        thread.start()
        while children < 5:
            assert k.add(x)[0] == 1
            if os.fork() == 0:
                signal.alarm(100)
                os._exit(k.add(x)[0] + k.add(x, N=4)[0])
            print(os.waitstatus_to_exitcode(os.wait()[1]))
            children += 1
    """
    assert program(code).split() == ["2"] * 5


def test_a_long_chain_of_values_outgrows_no_stack(program):
    code = """
        def work():
            chain = "  t = t * t + 1\\n" * 6000
            source = f"@kernel\\ndef f(x: InOut):\\n for r in grid(tiles(1, 8)):\\n  t = x[r]\\n{chain}  x[r] = t"
            attile.parse(source).f.interpret(y := np.ones(1, np.float32), arch="sm_90a")
            print(y[0])

        threading.stack_size(512 << 10)
        threading.Thread(target=work).start()
    """
    assert program(code) == "inf\n"


def test_a_program_may_end_while_its_daemon_threads_call(program):
    code = """
        def call_for_ever():
            while True:
                k.add(x)
                started.release()

        started = threading.Semaphore(0)
        for _ in range(4):
            threading.Thread(target=call_for_ever, daemon=True).start()
        print(all(started.acquire() for _ in range(100)))
    """
    assert program(code) == "True\n"


def test_a_child_of_fork_is_told_why_it_has_no_gpu(program, mock_driver):
    code = """
        k.add(x)
        if os.fork() == 0:
            try:
                k.add(x)
            except attile.DeviceError as error:
                print(error, k.add.interpret(x)[0], flush=True)
            os._exit(0)
        os.wait()
    """
    assert re.search(r'child of fork\(\) .* "spawn" 1\n', program(code, **mock_driver, ATTILE_OFFLOAD="1"))


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        ("no GPU", "cannot start NVIDIA's driver: no CUDA-capable device"),
        ("old GPU", "this GPU is sm_70, but attile needs sm_80"),
        ("old driver", "driver is too old; attile needs release 545"),
    ],
)
def test_a_gpu_that_cannot_be_used(cli, mock_driver, trouble, message):
    words = "run", "k.tile:add", "x=zeros:8", "--device=cuda"
    assert message in cli(*words, **mock_driver, MOCK_TROUBLE=trouble, status=1).stderr


@pytest.mark.parametrize(
    ("build", "message"),
    [
        ("echo 'int cuInit;' | cc -shared -x c - -o libcuda.so.1", "driver is too old: it lacks cuGetErrorString"),
        ("touch libcuda.so.1", "libcuda.so.1"),
    ],
)
def test_a_driver_that_cannot_be_used(cli, tmp_path, build, message):
    subprocess.run(build, shell=True, cwd=tmp_path, check=True)
    assert message in cli("run", "k.tile:add", "x=zeros:8", "--device=cuda", LD_LIBRARY_PATH=".", status=1).stderr


@pytest.fixture
def entries(cli, tmp_path, mock_driver):
    """Runs a kernel on the mock GPU, and gives the cache's files."""

    def run(*words, library="", folder="cache"):
        path = os.pathsep.join([library, mock_driver["LD_LIBRARY_PATH"]])
        cli("run", "k.tile:add", *words, "--device=cuda", LD_LIBRARY_PATH=path, ATTILE_CACHE_DIR=folder)
        return {path: path.stat().st_ino for path in (tmp_path / folder).glob("*")}

    return run


def test_processes_share_the_cache_and_mend_it(entries, cli, mock_driver):
    # This lists no files, which come and go while the others write.
    def run(_):
        cli("run", "k.tile:add", "x=zeros:16", "--device=cuda", ATTILE_CACHE_DIR="cache", **mock_driver)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(run, range(8)))
    first = entries("x=zeros:16")
    [path] = first
    assert entries("x=zeros:4000") == first

    whole = path.read_bytes()
    path.write_bytes(whole[:100])
    entries("x=zeros:16")
    assert path.read_bytes() == whole
    assert not entries("x=zeros:16", folder="/proc/read-only")


def test_whatever_changes_the_code_misses_the_cache(entries, tmp_path):
    assert len(entries("x=zeros:16")) == 1
    assert len(entries("x=zeros:16:f16")) == 2
    assert len(entries("x=zeros:16", "by=2")) == 3
    (tmp_path / "helper.tile").write_text("STEP = 5")
    assert len(entries("x=zeros:16")) == 4
    (tmp_path / "k.tile").write_text(KERNELS.replace("+ STEP", "- STEP"))
    assert len(entries("x=zeros:16")) == 5

    compiler = MOCK_DRIVER.parents[2] / "lib/libattile.so"
    build = re.search(r"Build ID: (\w+)", subprocess.check_output(["readelf", "-n", compiler], text=True))[1]
    (tmp_path / "next").mkdir()
    (tmp_path / "next/libattile.so").write_bytes(compiler.read_bytes().replace(bytes.fromhex(build), bytes(20)))
    assert len(entries("x=zeros:16", library="next")) == 6


def test_values_that_never_end(kernels):
    loop = []
    loop.append(loop)
    with pytest.raises(attile.ArgumentValueError, match="'by' is nested too deeply"):
        kernels.add.interpret(np.zeros(1, np.float32), by=loop)
    assert kernels.add(np.zeros(1, np.float32), by=np.longdouble(2)) == 3
