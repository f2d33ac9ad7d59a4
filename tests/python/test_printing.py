"""`print` on every back end, and the lines that PTX carries."""

import re

import attile
import numpy as np
import pytest
import torch
from support import ATTENTION, assemble, edited

KERNELS = attile.parse("""
@kernel
def talk(x, limit: int = 9):
    for i, rows in grid(2, tiles(len(x), 64)):
        if rows.start == 0:
            continue
        n = 0
        while n < 2:
            print(f"{{point}} {i}:", rows, n, x[rows.start, n], i64(n) << 40, n == 1)
            n += 1
        assert i < limit, "too far"
        print(x[rows], x[rows][:2, :3] > 0, arange(4).to(i8) - 2)
    for _ in grid():
        print("done")
""")


def test_every_back_end_prints_the_same(backend, capsys):
    x = backend.random(150, 32, dtype=torch.bfloat16)
    KERNELS.talk(x.cpu())
    expected = capsys.readouterr().out
    assert expected.startswith(f"{{point}} 0: span(64, 64, 150) 0 {str(x[64, 0].item())[:4]}")
    assert expected.count("[-2, -1, 0, 1]\n") == 4
    backend.run(KERNELS.talk, x)
    assert capsys.readouterr().out == expected


def test_lines_come_out_before_a_failure(backend, capsys):
    with pytest.raises(attile.Error, match="too far"):
        backend.run(KERNELS.talk, backend.random(70, 32), limit=0)
    assert "span(64, 64, 70) 1" in capsys.readouterr().out


def test_a_real_kernel_prints_from_its_loop(backend, capsys):
    loud = edited(
        ATTENTION, "            weights, acc =", "            print(h, cols, keep.sum(1))\n            weights, acc ="
    )
    x = backend.random(1, 150, 1, 64, dtype=torch.bfloat16)
    loud.forward(x.cpu(), x.cpu(), x.cpu(), 0.1, True)
    expected = capsys.readouterr().out
    backend.run(loud.forward, x, x, x, 0.1, True)
    assert capsys.readouterr().out == expected
    assert len(expected.splitlines()) == 3


def test_lines_that_do_not_fit_are_owned_up_to(capsys):
    text = attile.parse(
        "@kernel\ndef k():\n    for i in grid(2048):\n        for n in range(1100 * (i == 5)):\n            print(n)"
    )
    text.k.interpret(arch="sm_90a")
    *lines, last = capsys.readouterr().out.splitlines()
    assert lines == list(map(str, range(1023)))
    assert "some lines were lost" in last


def test_ptx_has_the_lines_of_the_source(tmp_path):
    x = attile.TensorSpec((1, 300, 2, 64), torch.bfloat16)
    ptx = attile.parse(ATTENTION.read_text(), 'my "café".tile').forward.compile(x, x, x, 0.1).ptx
    lines = {int(re.findall(r"\.loc\s+1 (\d+)", ptx[: dot.start()])[-1]) for dot in re.finditer("wgmma.mma_async", ptx)}
    assert {ATTENTION.read_text().splitlines()[line - 1].split()[0] for line in lines} == {"scores", "acc"}
    assemble(ptx, tmp_path)


@pytest.mark.parametrize("value", [100000.0, 0.0001, 0.00001, 1e16, -2.5])
def test_a_message_shows_a_float_as_python_does(value):
    source = f'@kernel\ndef k(given: float):\n assert given == 0, f"<{{given}} {{{value}}} {{{{}}}}>"'
    with pytest.raises(attile.Error, match=re.escape(f"<{value} {value} {{}}>")):
        attile.parse(source).k(value)


def test_a_nan_has_no_sign(capsys):
    source = "@kernel\ndef show(x):\n    for _ in grid(1):\n        print(x[0])"
    attile.parse(source).show(np.uint32([0xFFC00000]).view(np.float32))
    assert capsys.readouterr().out.split()[-1] == "nan"
