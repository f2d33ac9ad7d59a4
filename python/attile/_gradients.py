"""Checks a backward kernel against finite differences of its forward one."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from attile._frameworks import Named, is_tensor, leaves
from attile.errors import CheckError, Finding

if TYPE_CHECKING:
    from attile.autograd import _Pair

Doubles = NDArray[np.float64]

DIRECTIONS = 3
# The step, over the root mean square of the argument.
STEP = 2.0**-6
# The share of a gradient's norm that may be wrong.
SLACK = 2e-3


def _widened(value: Any) -> Any:
    """Tensors as NumPy's, and floats as f32: a narrower type would drown a difference in rounding."""
    if isinstance(value, tuple | list):
        return tuple(map(_widened, value))
    if not is_tensor(value):
        return value
    if hasattr(value, "detach"):
        value = (value.float() if value.is_floating_point() else value).detach().cpu().numpy()
    array = np.array(value)
    return array.astype(np.float32) if "float" in array.dtype.name else array


class _Loss:
    """A random weighted sum of the results that have gradients."""

    def __init__(self, pair: "_Pair", arguments: Named, random: np.random.Generator) -> None:
        self.pair, self.arguments = pair, arguments
        self.results = self.run({})
        self.weights = {
            name: np.where(np.isfinite(result), random.normal(size=result.shape), 0).astype(np.float32)
            for name, result in self.results.items()
            if name in pair.accepted and result.dtype == np.float32
        }

    def run(self, changed: Named) -> Named:
        fresh = {name: _widened(self.arguments.get(name)) for _, name in self.pair.version.mutated}
        result, names = self.pair.forward(self.arguments | fresh | changed)
        return dict(zip(names, filter(is_tensor, leaves(result)), strict=True))

    def slope(self, name: str, direction: Doubles) -> tuple[float, float]:
        """The derivative along `direction` of one argument, and how far off that may be."""
        x = self.arguments[name]
        step = STEP * (float(np.sqrt(np.mean(np.square(x[np.isfinite(x)], dtype=np.float64)))) or 1)
        slopes, noise = [], 0.0
        for h in (step, step / 2):
            up, down = (self.run({name: (x + sign * h * direction).astype(np.float32)}) for sign in (1, -1))
            total = 0.0
            for result, weights in self.weights.items():
                moved = (up[result] != down[result]) & (weights != 0)
                total += np.dot(up[result][moved].astype(np.float64) - down[result][moved], weights[moved])
                noise += 2.0**-23 * float(np.linalg.norm(up[result][moved])) / h
            slopes.append(total / (2 * h))
        return (4 * slopes[1] - slopes[0]) / 3, abs(slopes[1] - slopes[0]) + noise


def _find_wrong(loss: _Loss, name: str, gradient: Doubles, random: np.random.Generator) -> tuple[int, float] | None:
    """The flat index of an element whose gradient is wrong, and what that should be."""

    def miss(direction: Doubles) -> tuple[float, float]:
        slope, doubt = loss.slope(name, direction.reshape(gradient.shape))
        return slope - float(np.dot(gradient.ravel(), direction)), doubt

    directions = random.normal(size=(DIRECTIONS, gradient.size))
    misses, doubts = np.transpose([miss(direction) for direction in directions])
    if np.linalg.norm(misses) <= 3 * np.linalg.norm(doubts) + SLACK * np.linalg.norm(gradient):
        return None
    # A miss is the sum of its halves' misses, so the larger half leads to an element.
    worst = int(np.argmax(np.abs(misses)))
    index, start, stop, whole = np.arange(gradient.size), 0, gradient.size, misses[worst]
    while stop - start > 1:
        middle = (start + stop) // 2
        left = miss(directions[worst] * ((start <= index) & (index < middle)))[0]
        start, stop, whole = (start, middle, left) if abs(left) >= abs(whole - left) else (middle, stop, whole - left)
    return start, loss.slope(name, (index == start).astype(np.float64).reshape(gradient.shape))[0]


def check_gradients(pair: "_Pair", given: Named) -> None:
    """Checks both kernels on `given` in f32, and raises a CheckError for the first gradient that is wrong."""
    arguments = {name: _widened(value) for name, value in given.items()}
    random = np.random.default_rng(0)
    pair.version.native.interpret((), {name: _widened(value) for name, value in given.items()}, "", 2, 0, True)
    loss = _Loss(pair, arguments, random)
    kept = pair.keep(arguments | loss.results)
    reverse = kept | {f"d{name}": weights for name, weights in loss.weights.items()}
    pair.reverse.check(**{name: _widened(value) for name, value in reverse.items()})
    gradients = pair.backward(kept, loss.weights, {})
    for name in pair.wrt:
        gradient = gradients[name]
        if not is_tensor(gradient) or not is_tensor(arguments.get(name)) or gradient.size == 0:
            continue
        wrong = _find_wrong(loss, name, gradient.astype(np.float64), random)
        if wrong is None:
            continue
        index, slope = wrong
        element = f"{name}[{', '.join(map(str, np.unravel_index(index, gradient.shape)))}]"
        message = f"the gradient of {element} is {gradient.flat[index]:.4g}, but finite differences give {slope:.4g}"
        finding = Finding("gradient", message, message)
        # With just that element put right, `diff` names the store that writes it.
        expected = gradient.copy()
        expected.flat[index] = slope
        tolerance = abs(slope - gradient.flat[index]) / np.abs(expected).max() / 2
        version = pair.reverse._current(reverse)
        names = version.native.call_with_names(reverse, ())[1]
        own = f"d{name}" if f"d{name}" in names else names[pair.wrt.index(name)]
        if stored := version.native.diff(reverse, None, {own: expected}, "", tolerance):
            report = stored.report.replace(f"{stored.message} [difference]", f"{message} [gradient]")
            finding = dataclasses.replace(stored, kind="gradient", message=message, report=report)
        raise CheckError(finding.report, [finding])
