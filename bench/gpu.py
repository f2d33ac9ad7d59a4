"""Times attile on a GPU beside the fastest that PyTorch offers, and checks that their results agree."""

import argparse
import re
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gpu_workloads
import matplotlib.pyplot as plt
import torch
from gpu_workloads import Contest, Forward
from racing import race

Pass = Callable[[], tuple[torch.Tensor, ...]]


def prepare(contest: Contest, backward: bool) -> dict[str, Pass]:
    """One pass of each contestant, which has been run once and checked."""

    def pass_of(forward: Forward) -> Pass:
        if not backward:
            return lambda: (forward(),)
        out = forward()
        dout = torch.randn(out.shape, dtype=out.dtype, generator=torch.Generator("cuda").manual_seed(1))
        return lambda: torch.autograd.grad(out, contest.inputs, dout, retain_graph=True)

    passes = {name: pass_of(forward) for name, forward in contest.ours.items()}
    refusals = []
    for name, forward in contest.theirs.items():
        try:
            peer = pass_of(forward)
            expected = peer()
            passes[name] = peer
        except RuntimeError as refusal:
            refusals.append(refusal)
    if len(refusals) == len(contest.theirs):
        raise refusals[0]
    if contest.reference:
        expected = pass_of(contest.reference)()
    for name in contest.ours:
        for ours, theirs in zip(passes[name](), expected, strict=True):
            error = (ours.float() - theirs.float()).norm() / theirs.float().norm()
            if not error <= contest.tolerance:
                raise SystemExit(f"the result of {name} is off by {error:.2e} of its norm")
    return passes


def measure(make: Callable[[], Contest], backward: bool) -> dict[str, Any]:
    # Not while they are timed: it makes every use of a tensor slower.
    with torch.device("cuda"):
        contest = make()
        with torch.set_grad_enabled(backward):
            passes = prepare(contest, backward)
    work = contest.work * (2.5 if backward else 1) / 1e12
    with torch.set_grad_enabled(backward):
        speeds = {name: work / seconds for name, seconds in race(passes).items()}
    peer = max(contest.theirs.keys() & speeds, key=speeds.__getitem__)
    return {"speeds": speeds, "unit": contest.unit, "peer": peer, "ratio": speeds["attile"] / speeds[peer]}


def describe(title: str, row: dict[str, Any]) -> str:
    speeds = ", ".join(f"{name} {speed:.3g}" for name, speed in row["speeds"].items())
    return f"{title:42}{row['ratio']:6.2f}   {row['unit']}: {speeds}"


def plot(ratios: dict[str, float], path: Path) -> None:
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "attile", "font.size": 8}
    figure, axes = plt.subplots(figsize=(8, 0.8 + 0.2 * len(ratios)), layout="constrained")
    colours = ["#1f5fbf" if ratio >= 1 else "#e8833a" for ratio in ratios.values()]
    bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios.values()], padding=2)
    axes.set(xscale="log", xlabel="attile's speed over its peer's", ylim=(len(ratios) - 0.5, -0.5))
    axes.set_xticks([0.5, 1, 2, 4, 8], ["0.5", "1", "2", "4", "8"], minor=False)
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


def workloads(random_shapes: int, seed: int) -> Iterator[tuple[str, Callable[[], Contest], bool]]:
    shapes = dict(gpu_workloads.random_shapes(random_shapes, seed))
    for side, table in ("forward", gpu_workloads.FORWARD), ("backward", gpu_workloads.BACKWARD):
        for name, make in (shapes or table).items():
            yield f"{side} {name}", make, side == "backward"


def set_up() -> None:
    # Waking autograd's thread can take longer than a small backward pass, whoever's it is.
    torch.autograd.set_multithreading_enabled(False)
    torch.manual_seed(0)
    torch._dynamo.config.recompile_limit = 100
    # Otherwise a compiled backward pass could run only once.
    torch._functorch.config.donated_buffer = False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="times only the rows that match")
    parser.add_argument("--random", type=int, default=0, metavar="N", help="times N random shapes instead")
    parser.add_argument("--seed", type=int, default=0, help="of the random shapes")
    parser.add_argument("--plot", type=Path, help="also draws the ratios, in this SVG file")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")
    set_up()
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    rows = {}
    for title, make, backward in workloads(options.random, options.seed):
        if re.search(options.pattern, title):
            rows[title] = measure(make, backward)
            print(describe(title, rows[title]), flush=True)
    if not rows:
        parser.error(f"no row matches '{options.pattern}'")
    print(f"{'geometric mean':42}{statistics.geometric_mean(row['ratio'] for row in rows.values()):6.2f}")
    if options.plot:
        plot({f"{title}, against {row['peer']}": row["ratio"] for title, row in rows.items()}, options.plot)


if __name__ == "__main__":
    main()
