"""Times the interpreter beside PyTorch, Pallas's interpreter and Triton's on this CPU, and checks that all agree."""

import argparse
import os
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import matplotlib.pyplot as plt
import torch
from cpu_workloads import DTYPES, ROOT, Attention, Contest, contests, jax, other_kernels, triton

OURS = "attile.attention", ".tile file"
CONTESTANTS = *OURS, "PyTorch", "Pallas", "Triton"
PASSES = "forward", "both passes"
# Two implementations round differently. This is the most that they may differ, as a share of the norm.
TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}

Rates = dict[tuple[str, str, str], dict[str, float]]


def timed(call: Callable[[], object]) -> tuple[float, object]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def race(contest: Contest, seconds: float) -> dict[str, float]:
    """The contestants take turns until each has had its `seconds`, and the shortest time of each counts."""
    times, results = {}, {}
    for name, call in contest.calls.items():
        first, results[name] = timed(call)
        times[name] = [first]
    expected = contest.reference() if contest.reference else results["PyTorch"]
    for name in results.keys() - {"PyTorch"}:
        for actual, wanted in zip(results[name], expected, strict=True):
            if (
                not (error := (actual.float() - wanted.float()).norm() / wanted.float().norm())
                <= TOLERANCES[wanted.dtype]
            ):
                raise SystemExit(f"{name} differs from PyTorch by {error:.2e} of the norm")
    del results, expected
    while waiting := [
        name
        for name in times
        if sum(times[name]) < seconds or (len(times[name]) < 3 and sum(times[name]) < 5 * seconds)
    ]:
        for name in waiting:
            times[name].append(timed(contest.calls[name])[0])
    return {name: min(taken) for name, taken in times.items()}


def lead(rates: dict[str, float], other: str) -> float:
    """How many times faster than `other` the slower of attile's two ways is."""
    return min(rates[name] for name in OURS if name in rates) / rates[other]


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def compare_rates(pattern: str, seconds: float) -> Rates:
    print("\nGFLOP/s of visible pairs\n")
    heads = "Problem", "Passes", "Type", *CONTESTANTS, "over PyTorch", "over Pallas"
    print_row(*heads)
    print_row(*["---"] * len(heads))
    table = {}
    for row, make in contests():
        if re.search(pattern, " ".join(row)):
            contest = make()
            rates = table[row] = {name: contest.flops / 1e9 / taken for name, taken in race(contest, seconds).items()}
            leads = (f"{lead(rates, name):.2f}" if name in rates else "" for name in ("PyTorch", "Pallas"))
            print_row(*row, *(f"{rates[name]:.3g}" if name in rates else "" for name in CONTESTANTS), *leads)
    return table


def compare_other_kernels(seconds: float) -> None:
    for kind in "f32", "bf16":
        taken = {name: race(contest, seconds) for name, contest in other_kernels(DTYPES[kind])}
        leads = (f"{name} {times['PyTorch'] / times['.tile file']:.2f}" for name, times in taken.items())
        print(f"Other kernels in {kind}, over eager PyTorch:", ", ".join(leads))


def compare_first_calls() -> None:
    """The median over the three types, none of which has been compiled for."""
    for backward, dim in (False, 64), (True, 128):
        variants = [
            Attention(2, 256, 2, dim, peers=True).contest(dtype, backward, cold=True).calls for dtype in DTYPES.values()
        ]
        taken = {name: statistics.median(timed(calls[name])[0] for calls in variants) for name in (*OURS, "Pallas")}
        listed = ", ".join(f"{name} {seconds * 1e3:.1f} ms" for name, seconds in taken.items())
        ratio = taken["Pallas"] / max(taken[name] for name in OURS)
        print(f"First call of 2x256x2x{dim}, {PASSES[backward]}: {listed}; {ratio:.0f} times sooner")


def compare_modes(seconds: float) -> None:
    threads = torch.get_num_threads()
    for backward in False, True:
        call = Attention(2, 1024, 8, 64).contest(torch.bfloat16, backward).calls["attile.attention"]

        def alone(call: Callable[[], object] = call) -> object:
            torch.set_num_threads(1)
            result = call()
            torch.set_num_threads(threads)
            return result

        calls = {"all": call, "alone": alone, "checked": mock.patch.dict(os.environ, ATTILE_CHECK="1")(call)}
        taken = race(Contest(calls, 0, reference=call), 2 * seconds)
        print(
            f"causal 2x1024x8x64 bf16, {PASSES[backward]}: "
            f"{threads} threads are {taken['alone'] / taken['all']:.2f} times as fast as one; "
            f"all checks take {taken['checked'] / taken['all']:.2f} times as long"
        )


def plot(table: Rates, path: Path) -> None:
    """The rows that Pallas takes part in, or else all of them."""
    table = {row: rates for row, rates in table.items() if "Pallas" in rates} or table
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "attile", "font.size": 9}
    figure, axes = plt.subplots(figsize=(8, 1 + 0.55 * len(table)), layout="constrained")
    colours = "#1f5fbf", "#7fb0ee", "#e8833a", "#5aa469", "#888888"
    for place, (name, colour) in enumerate(zip(CONTESTANTS, colours, strict=True)):
        if bars := {row + 0.17 * (place - 2): rates[name] for row, rates in enumerate(table.values()) if name in rates}:
            drawn = axes.barh(list(bars), list(bars.values()), 0.17, color=colour, label=name)
            axes.bar_label(drawn, fmt="%.3g", padding=2, fontsize=6)
    axes.set_yticks(range(len(table)), [f"{title}\n{passes}, {dtype}" for title, passes, dtype in table])
    axes.set(xlabel=f"GFLOP/s on {torch.get_num_threads()} threads", ylim=(len(table) - 0.5, -0.5))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(CONTESTANTS), frameon=False)
    figure.savefig(path, metadata={"Date": None})
    print(f"The plot is {path}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the rows that match, such as 'forward bf16'")
    parser.add_argument("--seconds", type=float, default=0.2, help="how long each contestant runs for in each row")
    parser.add_argument("--plot", type=Path, default=ROOT / "build/cpu.svg", help="where to draw the plot")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    versions = f"PyTorch {torch.__version__}, JAX {jax.__version__}, Triton {triton.__version__}"
    print(f"{versions}; {torch.get_num_threads()} threads of {torch.backends.cpu.get_cpu_capability()}")
    # PyTorch imports its compiler at a process's first backward pass.
    torch.autograd.grad(one := torch.ones(1, requires_grad=True), one, one)
    compare_first_calls()
    table = compare_rates(arguments.pattern, arguments.seconds)
    if not table:
        parser.error(f"no row matches '{arguments.pattern}'")
    print()
    compare_modes(arguments.seconds)
    if not arguments.pattern:
        compare_other_kernels(arguments.seconds)
    plot(table, arguments.plot)


if __name__ == "__main__":
    main()
