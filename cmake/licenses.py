"""Adds to an unpacked wheel, the one argument, the licence of all that it bundles. It needs Debian's packages."""

import importlib.metadata
import re
import shutil
import subprocess
import sys
from pathlib import Path

# What is linked statically or lies in headers, and OpenMP's library, which keeps its own name.
# GCC's libraries share one licence, which is that of libstdc++6.
PACKAGES = [
    "libcli11-dev",
    "libdlpack-dev",
    "libhwy-dev",
    "libmlir-22-dev",
    "libstdc++6",
    "llvm-22-dev",
    "nlohmann-json3-dev",
]


def package_of(library: Path) -> str:
    """auditwheel has put a hash in the name of each library that it copied."""
    name = re.sub(r"-[0-9a-f]{8}(?=\.so)", "", library.name)
    return subprocess.check_output(["dpkg", "--search", f"*/{name}"], text=True).partition(":")[0]


def file_of(distribution: str, pattern: str) -> str:
    return next(file for file in importlib.metadata.files(distribution) or () if file.match(pattern)).read_text()


def main() -> None:
    wheel = Path(sys.argv[1])
    folder = next(wheel.glob("*.dist-info")) / "licenses/bundled"
    folder.mkdir(parents=True)
    packages = {*PACKAGES, *map(package_of, wheel.glob("attile.libs/*"))}
    texts = {package: Path(f"/usr/share/doc/{package}/copyright").read_text() for package in packages}
    texts["nanobind"] = file_of("nanobind", "LICENSE")
    texts["robin-map"] = file_of("nanobind", "robin_map.h").partition("#ifndef")[0]
    texts["xla"] = file_of("jaxlib", "ffi/api/ffi.h").partition("#ifndef")[0]
    for name, text in texts.items():
        (folder / f"{name}.txt").write_text(text)
        # Debian's files only refer to the longer licences.
        for common in re.findall(r"/usr/share/common-licenses/[\w.-]*\w", text):
            shutil.copy(common, folder)


if __name__ == "__main__":
    main()
