"""Starts the `attile` command that an installed package carries."""

import os
import sys
import sysconfig
from pathlib import Path


def main() -> None:
    # PyPI's ptxas, which `--emit cubin` needs, is on nobody's PATH.
    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), f"{sysconfig.get_path('purelib')}/nvidia/cu13/bin"])
    os.execv(Path(__file__).with_name("bin") / "attile", ["attile", *sys.argv[1:]])


if __name__ == "__main__":
    main()
