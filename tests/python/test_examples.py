"""The programs in examples/, each of which checks its own results."""

import runpy
import sys

import pytest
from support import ROOT


def run(monkeypatch, name, *words):
    monkeypatch.setattr(sys, "argv", [name, *map(str, words)])
    monkeypatch.syspath_prepend(ROOT / "examples")
    assert runpy.run_path(str(ROOT / "examples" / name))["main"]() == 0


def test_torch_block(monkeypatch, device):
    run(monkeypatch, "torch_block.py", "--device", device)


def test_generate(monkeypatch, capsys):
    run(monkeypatch, "generate.py", "--tokens", 2, "One, two, three, four,", "Monday, Tuesday,")
    assert capsys.readouterr().out == "One, two, three, four, five,\nMonday, Tuesday, Wednesday,\n"


def test_gpt2(monkeypatch, tmp_path, capsys):
    run(monkeypatch, "gpt2.py", "--save", tmp_path / "layer.safetensors")
    run(monkeypatch, "gpt2.py", "--load", tmp_path / "layer.safetensors")
    assert capsys.readouterr().out.count("  ok\n") == 3 * (12 + 1)


@pytest.mark.parametrize("name", ["grok.py", "packed_mla.py", "padded_inference.py", "other_kernels.py"])
def test_attention_examples(monkeypatch, backend, name):
    with backend.active():
        run(monkeypatch, name, "--device", backend.device)
