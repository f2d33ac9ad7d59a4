"""How the time to compile grows with the source, from the size of attile's own library to ten times that.

Times are the process's CPU seconds. In proportion, each row's last column is 10.
"""

import re
import time
from collections.abc import Callable
from pathlib import Path

import attile
from attile.language import bf16, f32

LIBRARY = "".join(path.read_text() for path in sorted((Path(__file__).parents[1] / "kernels").glob("*.tile")))
LINES = LIBRARY.count("\n")
VECTOR, MATRIX = attile.TensorSpec((4096,), f32), attile.TensorSpec((4096, 64), bf16)


def parse(times: int) -> None:
    attile.parse(re.sub(r"(?m)^(from \S+ )?import (\([^)]*\)|.*)", "", LIBRARY) * times)


def kernel(body: str, x: attile.TensorSpec) -> None:
    attile.parse(f"@kernel\ndef k(x):\n y = empty(x.shape, f32)\n{body} return y").k.compile(x)


def one_grid(statement: str, count: int, x: attile.TensorSpec) -> None:
    body = "".join(f"  {statement.format(i=i)}\n" for i in range(count))
    kernel(f" for rows in grid(tiles(x.shape[0], 128)):\n  t = x[rows].to(f32)\n{body}  y[rows] = t\n", x)


CASES: dict[str, Callable[[int], None]] = {
    f"parsing {LINES} lines of the library": parse,
    f"{LINES} lines of arithmetic in a grid": lambda n: one_grid("t = t * t + {i}", n * LINES, VECTOR),
    f"{LINES // 2} branches in a grid": lambda n: one_grid("if x[{i}] > 0:\n   t = t * t", n * LINES // 2, VECTOR),
    "10 products in a grid": lambda n: one_grid("t = t.to(bf16) @ x[span({i}, 64)]", n * 10, MATRIX),
    "20 launches": lambda n: kernel(
        "".join(f" for r in grid(tiles(x.shape[0], 128)):\n  y[r] = x[r] + {i}\n" for i in range(n * 20)), VECTOR
    ),
}


def main() -> None:
    print(f"{'':40}{'once':>8}{'10 times':>10}{'ratio':>7}")
    for name, case in CASES.items():
        seconds = []
        for times in 1, 1, 10:
            start = time.process_time()
            case(times)
            seconds.append(time.process_time() - start)
        print(f"{name:40}{seconds[1]:8.3f}{seconds[2]:10.3f}{seconds[2] / seconds[1]:7.1f}", flush=True)


if __name__ == "__main__":
    main()
