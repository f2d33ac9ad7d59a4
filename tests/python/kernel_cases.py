"""Compares kernels with numpy_language.py. As a program, it tries many random ones, and shrinks those that fail:

python tests/python/kernel_cases.py interpreter schedule-sm_80 ptxas-sm_90a --seeds 0 1000
"""

import argparse
import itertools
import multiprocessing
import os
import re
import signal
import tempfile
import zlib
from functools import cached_property, partial
from pathlib import Path

import attile
import numpy as np
import numpy_language
from kernel_generator import Generator
from numpy_language import TYPES, Tensor, UndecidedError, cast, is_float
from support import Backend, assemble

PARAMETER = re.compile(r"^    (\w+)(: \w+)?,  # (?:(\d+)|(\(.*?\)), (\w+), (\w+), (\w+)(?:\((\d+)\))?)$", re.M)


def draw_values(name, shape, dtype, kind, bound):
    random = np.random.default_rng(zlib.crc32(name.encode()))
    if kind == "below":
        return random.integers(0, int(bound), shape)
    if kind == "shuffled":
        return random.permutation(shape[0])
    if kind == "rising":
        return np.cumsum(random.random(shape) < 0.03)
    values = random.integers(-3, 4, shape, np.int8)
    if dtype == "bool":
        return values > 0 if kind == "small" else np.arange(values.size).reshape(shape) > values.size // 2
    if kind == "real":
        return random.normal(size=shape) if is_float(dtype) else random.integers(-100, 100, shape)
    if kind == "wild":
        edges = [np.nan, np.inf, -np.inf, 3e9, -1e19, 0.5] if is_float(dtype) else [-(2**63), 2**31, 2**31 - 1, 128, 33]
        return np.where(random.random(shape) < 0.05, random.choice(edges, shape), values)
    return values


def placed(values, dtype, strides):
    """A tensor of `values`, amid NaNs or other values that no kernel should see or change; and all that memory."""
    step, start = 2 if strides == "spaced" else 1, int(strides == "offset")
    values = values.T if strides == "transposed" else values
    width = values.shape[-1] * step + start
    shape = (*values.shape[:-1], width + (-width % 16 + 16) * (strides == "padded"))
    memory = np.full(shape, TYPES[dtype](np.nan if is_float(dtype) else 99))
    tensor = memory[..., start:width:step]
    tensor[...] = values
    if strides == "repeated":
        return np.broadcast_to(tensor[:1], tensor.shape), memory
    return tensor.T if strides == "transposed" else tensor, memory


class Case:
    """A kernel whose parameters have comments like the generator's, and what it must leave in its tensors."""

    @np.errstate(all="ignore")
    def __init__(self, source):
        self.source, self.numbers, self.tensors, tensors = source, {}, {}, {}
        for name, annotation, number, shape, dtype, strides, kind, bound in PARAMETER.findall(source):
            if number:
                self.numbers[name] = int(number)
                continue
            values = cast(draw_values(name, tuple(map(int, re.findall(r"\d+", shape))), dtype, kind, bound), dtype)
            strides = "dense" if (strides, kind) == ("repeated", "shuffled") else strides
            if strides == "repeated":
                values[:] = values[:1]
            self.tensors[name] = values, dtype, strides
            tensors[name] = Tensor.of(values, dtype, is_written=bool(annotation))
        names = dict(numpy_language.NAMES)
        exec(source, names)
        self.name = re.search(r"def (\w+)", source)[1]
        names[self.name](**tensors, **self.numbers)
        self.expected = {name: tensors[name].read() for name in re.findall(r"(\w+): InOut", source)}

    @staticmethod
    def draw(seed):
        """The seed's first kernel whose results the reference can decide."""
        for attempt in itertools.count():
            try:
                return Case(Generator(f"{seed}.{attempt}").source)
            except UndecidedError:
                continue

    @cached_property
    def kernel(self):
        return getattr(attile.parse(self.source), self.name)

    def compile(self, arch):
        tensors = {name: placed(*tensor)[0] for name, tensor in self.tensors.items()}
        return self.kernel.compile(**tensors, **self.numbers, arch=arch)

    def assemble(self, arch, folder):
        for launch in self.compile(arch).launches:
            log = assemble(launch.ptx, folder)
            # A role that asks for more registers than the others gave up would wait for ever.
            if "setmaxnreg" in launch.ptx and "C7508" not in log:
                threads = int(re.search(r"\.maxntid (\d+)", launch.ptx)[1])
                assert f"Used {2**16 // threads // 8 * 8} registers" in log, log

    def run(self, backend):
        """What `backend` leaves in the tensors that may be written. A GPU gets copies, with the same strides."""
        both = {name: placed(*tensor) for name, tensor in self.tensors.items()}
        backend.run(self.kernel, **{name: tensor for name, (tensor, _) in both.items()}, **self.numbers)
        results = {}
        for name, tile in self.expected.items():
            (tensor, memory), (old_tensor, old_memory) = both[name], placed(*self.tensors[name])
            results[name] = tensor.astype(tile.low.dtype)
            tensor[...] = old_tensor
            assert memory.tobytes() == old_memory.tobytes(), f"the gaps in {name} were written"
        return results

    def compare(self, results):
        for name, tile in self.expected.items():
            actual = results[name]
            is_right = (tile.low <= actual) & (actual <= tile.high) | np.isnan(tile.low) & np.isnan(actual)
            if not is_right.all():
                at = tuple(map(int, np.argwhere(~is_right)[0]))
                raise AssertionError(
                    f"wrong result: {name}{list(at)} is {actual[at]}, outside [{tile.low[at]}, {tile.high[at]}]; "
                    f"{np.sum(~is_right)} of {actual.size} are wrong"
                )

    def check(self, backend):
        self.compare(self.run(backend))


def first_failure(make_case, places):
    """The place at which the case fails, and how; or nothing."""
    place = "numpy"
    try:
        case = make_case()
        for place in places:
            name, _, arch = place.partition("-")
            if name == "compile":
                case.compile(arch)
            elif name == "ptxas":
                with tempfile.TemporaryDirectory() as folder:
                    case.assemble(arch, Path(folder))
            else:
                case.check(Backend(name, arch))
    except Exception as error:
        return place, f"{type(error).__name__}: {error}"[:1000]
    return None


def outcomes(makers, places, seconds):
    """Yields each case's `first_failure`. They run in another process, so that a crash or a hang is an answer too."""

    def work(batch, writer):
        for make_case in batch:
            signal.setitimer(signal.ITIMER_PROF, seconds)
            writer.send(first_failure(make_case, places))

    while batch := makers[:100]:
        reader, writer = multiprocessing.Pipe(duplex=False)
        process = multiprocessing.get_context("fork").Process(target=work, args=(batch, writer), daemon=True)
        process.start()
        writer.close()
        for _ in batch:
            makers = makers[1:]
            try:
                yield reader.recv()
            except EOFError:
                process.join()
                yield None, "a hang" if process.exitcode == -signal.SIGPROF else f"a crash ({process.exitcode})"
                break


def main():
    from kernel_shrinker import shrunk

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "places", nargs="+", help="interpreter; or schedule, simulator, gpu, compile or ptxas, and -ARCH"
    )
    parser.add_argument("--seeds", type=int, nargs=2, default=[0, 100], metavar=("FIRST", "STOP"))
    parser.add_argument("--seconds", type=float, default=120, help="the CPU time after which a kernel counts as hung")
    parser.add_argument("--shrink", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    os.environ["ATTILE_VERIFY"] = "1"
    seeds, failures = range(*options.seeds), 0

    def shrink(source, place, message):
        def attempt(text):
            return next(outcomes([partial(Case, text)], [place] if place else options.places, options.seconds))

        def kind(message):
            return re.sub(r"\S*\d\S*|'.*?'", "", message)[:50].partition("\n")[0].partition(" is ")[0]

        source = shrunk(source, lambda text: (found := attempt(text)) and kind(found[1]) == kind(message))
        print(source, *attempt(source), flush=True)

    makers = [partial(Case.draw, seed) for seed in seeds]
    for seed, failure in zip(seeds, outcomes(makers, options.places, options.seconds), strict=True):
        if failure:
            failures += 1
            print(f"seed {seed}:", *failure, flush=True)
            if options.shrink:
                shrink(Case.draw(seed).source, *failure)
    print(f"{failures} of {len(seeds)} kernels failed")
    return bool(failures)


if __name__ == "__main__":
    raise SystemExit(main())
