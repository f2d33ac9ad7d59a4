"""The examples in README.md and docs/, and the links among them. The tutorial's are in test_debugger.py."""

import re
import runpy
import subprocess
import sys
import textwrap

import attile
import numpy as np
import pytest
import torch
import torch.distributed as dist
from support import ROOT
from test_example_kernels import attention

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def given():
    """What the examples take for granted."""
    q, k, v = (x.requires_grad_() for x in torch.randn(3, 1, 40, 2, 16, dtype=torch.bfloat16).unbind())
    forward, backward = attention.forward, attention.backward
    out, lse = forward(q, k, v, scale=0.125)
    dout, x, length, lengths = torch.ones_like(out), torch.randn(5), 40, torch.tensor([30], dtype=torch.int32)
    table, document = torch.randn(2, 40), torch.arange(40) // 16
    return locals() | {"attile": attile}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """From a file, since attile reads the source of a kernel."""
    monkeypatch.chdir(ROOT)

    def run(code, **names):
        (tmp_path / "page.py").write_text("\n".join(code))
        return runpy.run_path(str(tmp_path / "page.py"), names)

    return run


def test_the_first_examples_stand_alone(run, capsys):
    run(blocks("README.md", "python")[:1])
    assert capsys.readouterr().out.startswith("(2, 1024, 8, 64) ")
    assert run(blocks("docs/first-kernel.md", "python"))["out"].shape == (4, 300, 64)


def test_the_readme_quotes_the_example():
    example = re.sub(r"\s", "", (ROOT / "examples/attention.tile").read_text())
    assert re.sub(r"\s", "", blocks("README.md", "python")[1]) in example


@pytest.mark.parametrize("page", ["attention", "debugging", "interpreter", "python"])
def test_python(run, page):
    assert run(blocks(f"docs/{page}.md", "python"), **given())["out"].isfinite().all()


def test_the_language():
    whole, online, derivative = blocks("docs/language.md", "python")
    x = np.float32([[0, np.log(3)]])
    np.testing.assert_allclose(attile.parse(whole).row_softmax(x, 1), [[0.25, 0.75]], rtol=1e-6)
    body = f"""
scores, acc, keep, rows, dtype = x[:, :], ones((1, 2), f32), True, 1, f32
{online}
f, x, table, dtable, n, dy = (lambda x, table, n: x * n), lse, x, None, 3, ones(1, f32)
{derivative}
results[0], results[1] = y, dx
"""
    kernel = f"@kernel\ndef k(x, results: InOut):\n  for _ in grid(1):{textwrap.indent(body, '    ')}"
    attile.parse(kernel).k(x, results := np.zeros((2, 1), np.float32))
    np.testing.assert_allclose(results, [[3 * np.log(4)], [3]], rtol=1e-6)


def test_the_frameworks(run, tmp_path):
    from transformers import AutoModelForCausalLM, GPT2Config

    AutoModelForCausalLM.from_config(GPT2Config(n_layer=1, n_embd=16, n_head=1)).save_pretrained(tmp_path)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        code = blocks("docs/frameworks.md", "python")
        names = run(code, **given(), AutoModelForCausalLM=AutoModelForCausalLM, name=tmp_path)
    finally:
        dist.destroy_process_group()
    assert names["model"].config._attn_implementation == "attile"
    torch.testing.assert_close(names["out"], attile.attention(names["q"], names["k"], names["v"], causal=True))


def test_testing(tmp_path):
    (tmp_path / "test_manual.py").write_text(*blocks("docs/testing.md", "python"))
    command = [sys.executable, "-m", "pytest", tmp_path, "--attile-check", "--attile-arch", "sm_90a", "-m", "not gpu"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout


@pytest.mark.parametrize("page", ["command-line", "testing", "tuning"])
def test_commands(tmp_path, mock_driver, monkeypatch, page):
    for folder in "examples", "kernels":
        (tmp_path / folder).symlink_to(ROOT / folder)
    for name in "qkv":
        np.save(tmp_path / name, np.ones((1, 8, 1, 16), np.float32))
    commands = re.findall(r"^attile (?:.*\\\n)*.*", "".join(blocks(f"docs/{page}.md", "sh")), re.M)
    assert commands
    monkeypatch.setenv(*mock_driver.popitem())
    monkeypatch.setenv("ATTILE_TUNING", str(tmp_path / "tuning.json"))
    subprocess.run(["bash", "-ec", "\n".join(commands)], cwd=tmp_path, check=True)


def test_cpp_and_c(cli, tmp_path):
    def check(compiler, language, page, start, declarations):
        bodies = (re.sub("#include.*", "", block) for block in blocks(page, language.replace("++", "pp")))
        text = start + "".join(f"void example{i}({declarations}) {{{{{body}}}}}\n" for i, body in enumerate(bodies))
        command = [*compiler, "-fsyntax-only", "-I", ROOT, "-x", language, "-"]
        subprocess.run(command, input=text, text=True, cwd=tmp_path, check=True)

    tensors = ", ".join(f"attile::Tensor {name}" for name in ("q", "k", "v", "out", "lse", "dout", "lengths"))
    others = "attile::Kernel forward, attile::Arguments arguments, void *stream, void *myAllocate(long)"
    check(["g++", "-std=c++23"], "c++", "docs/cpp.md", '#include "api/Attention.h"\n', f"{tensors}, {others}")

    [words] = re.findall("ARGUMENTS (.*)", *blocks("docs/libraries.md", "cmake"))
    variants = "--variant=causal=False", "--variant=causal=True"
    cli(
        "compile",
        ROOT / "examples/attention.tile:forward",
        *words.split(),
        *variants,
        "--emit=library",
        "-oattention.c",
    )
    others = "int64_t *shape, attile_tensor k, attile_tensor v, int gpu"
    pointers = ", ".join(f"void *{name}" for name in ("q", "out", "lse", "workspace", "stream"))
    check(["cc"], "c", "docs/libraries.md", '#include "attention.h"\n', f"{pointers}, {others}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(
        r"\]\((?!http)([^\s)#]*)#?([^\s)]*)\)", re.sub("```.*?```", "", page.read_text(), flags=re.S)
    ):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text()
