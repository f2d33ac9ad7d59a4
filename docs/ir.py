"""Prints docs/ir.md, from the definitions of the dialects and the passes. Its argument is LLVM's folder."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
DIALECTS = {"tile": "dialect/TileOps.td", "host": "dialect/HostOps.td", "sched": "dialect/SchedOps.td"}
PASSES = "lowering/Passes.td"

Record = dict[str, Any]


def read(file: str, kind: str) -> list[Record]:
    """The project's own records of one TableGen class, in the order of their definitions."""
    llvm = Path(sys.argv[1])
    command = [llvm / "bin/llvm-tblgen", "--dump-json", "-I", ".", "-I", llvm / "include", file]
    records = json.loads(subprocess.check_output(command, cwd=ROOT))

    def place(record: Record) -> tuple[str, int]:
        name, _, line = record["!locs"][0].rpartition(":")
        return name, int(line)

    own = {path.name for path in ROOT.glob("[dl]*/*.td")}
    found = (records[name] for name in records["!instanceof"].get(kind, []))
    return sorted((record for record in found if place(record)[0] in own), key=place)


def prose(record: Record) -> list[str]:
    summary = record.get("summary")
    return [summary and f"{summary[0].upper()}{summary[1:]}.", textwrap.dedent(record["description"] or "").strip()]


def signature(op: Record) -> str:
    parts = (("Takes", "arguments"), ("Gives", "results"))
    named = ((verb, ", ".join(f"`{name}`" for _, name in op[field]["args"] if name)) for verb, field in parts)
    return " ".join(f"{verb} {names}." for verb, names in named if names)


def dialect(name: str, file: str) -> list[str]:
    def own(kind: str, field: str) -> list[Record]:
        return [record for record in read(file, kind) if record[field]["def"].lower() == f"{name}_dialect"]

    [whole] = (record for record in read(file, "Dialect") if record["name"] == name)
    blocks = [f"## The `{name}` dialect", *prose(whole)]
    for sigil, kind in ("!", "TypeDef"), ("#", "AttrDef"):
        for record in own(kind, "dialect"):
            blocks += [f"### `{sigil}{name}.{record['mnemonic']}`", *prose(record)]
    for interface in read(file, "OpInterface"):
        if interface["cppNamespace"].endswith(name):
            blocks += [f"### `{interface['cppInterfaceName']}`", *prose(interface)]
    for op in own("Op", "opDialect"):
        summary, description = prose(op)
        blocks += [f"### `{name}.{op['opName']}`", f"{summary} {signature(op)}".strip(), description]
    return blocks


def main() -> None:
    blocks = [
        "# The IR",
        "`./dev format` generates this page from the `.td` files of [dialect/](../dialect) and\n"
        f"[{PASSES}](../{PASSES}). [The architecture](architecture.md) shows where each form is used.",
    ]
    for name, file in DIALECTS.items():
        blocks += dialect(name, file)
    rows = (f"| `--{each['argument']}` | {each['summary']} |" for each in read(PASSES, "PassBase"))
    blocks += ["## Passes", "\n".join(["| Option of `attile-opt` | Does |", "|---|---|", *rows])]
    print(*filter(None, blocks), sep="\n\n")


if __name__ == "__main__":
    main()
