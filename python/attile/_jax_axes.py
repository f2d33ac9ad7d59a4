"""Which axes of a call's arrays are its batch and its heads, and how such a call is shared among devices.

An array's *labels* have a letter for each axis: "b" for the batch, "h" for heads of queries or of keys, a digit for an
axis that `vmap` added, and "." for one that must stay whole. An axis of extent 1 is broadcast, whatever its label.
"""

import math
from collections.abc import Sequence
from typing import Any

from jax.sharding import PartitionSpec

from attile._frameworks import Named

Shape = tuple[int, ...]

_PAIRS = "mask", "bias", "dbias"
_BY_SEQUENCE = "offset", "q_lengths", "kv_lengths", "batch_ids"
_BY_HEAD = "sinks", "dsinks", "q_scale", "k_scale", "v_scale", "head_ids"


def _attention_labels(arguments: Named) -> dict[str, str]:
    layout: str = arguments.get("layout", "bshd")
    q = kv = layout
    if arguments.get("page_table") is not None:
        kv = ".h.." if layout == "bhsd" else "..h."
    if arguments["v"] is None:
        fused = kv.replace("h", ".h")
        q, kv = (fused if arguments["k"] is None else q), fused
    labels = dict.fromkeys(("out", "dout"), layout) | dict.fromkeys(("q", "dq"), q)
    labels |= dict.fromkeys(("k", "v", "dk", "dv"), kv)
    labels |= dict.fromkeys(("lse", "lse_rest", "dlse"), "bh.") | dict.fromkeys(_PAIRS, "bh..")
    labels |= dict.fromkeys(_BY_SEQUENCE, "b") | dict.fromkeys(_BY_HEAD, "h")
    labels |= dict.fromkeys(("q_segments", "kv_segments", "page_table"), "b.")
    labels |= {"alibi_slopes": "bh", "key_ranges": "b.."}
    kept = "h" if layout == "thd" else "bh"
    return {name: "".join(c if c in kept else "." for c in letters) for name, letters in labels.items()}


def labels_of(kernel: str, arguments: Named, names: Sequence[str], ranks: Sequence[int]) -> tuple[str, ...]:
    """The labels of the arrays that have these names and ranks. Only attention's are known."""
    known = _attention_labels(arguments) if kernel in ("attention.forward", "attention.backward") else {}
    # As in broadcasting, an array may lack the leading axes.
    return tuple(
        ("." * rank + known.get(name, ""))[-rank:] if rank else "" for name, rank in zip(names, ranks, strict=True)
    )


def _factors(labels: Sequence[str], shapes: Sequence[Shape]) -> dict[str, int]:
    """The extent that each letter may be divided along. For heads, that is the key heads, if there are several."""
    factors: dict[str, int] = {}
    for letters, shape in zip(labels, shapes, strict=True):
        for letter, extent in zip(letters, shape, strict=True):
            if letter != "." and extent > 1:
                factors[letter] = min(extent, factors.get(letter, extent))
    return factors


def sharding_rule(labels: Sequence[str], shapes: Sequence[Shape], operands: int) -> tuple[str, dict[str, int]]:
    """Shardy's notation for the call, whose first arrays are its `operands`; and the sizes that it cannot infer."""
    factors, sizes, terms = _factors(labels, shapes), {}, []
    for place, (letters, shape) in enumerate(zip(labels, shapes, strict=True)):
        axes = []
        for axis, (letter, extent) in enumerate(zip(letters, shape, strict=True)):
            if letter == "." or extent <= 1:
                axes.append(f"whole{place}_{axis}")
            elif extent == factors[letter]:
                axes.append(f"axis_{letter}")
            else:
                axes.append(f"(axis_{letter} group)")
                sizes["group"] = extent // factors[letter]
        terms.append(" ".join(axes))
    return f"{', '.join(terms[:operands])} -> {', '.join(terms[operands:])}", sizes


def _axis_names(entry: Any) -> tuple[str, ...]:
    return () if entry is None else entry if isinstance(entry, tuple) else (entry,)


def choose_specs(
    labels: Sequence[str], shapes: Sequence[Shape], given: Sequence[PartitionSpec], mesh: Any
) -> tuple[list[PartitionSpec], list[tuple[str, ...]]]:
    """How to divide each array, following what `given` says of the first ones; and the mesh axes that each lacks.

    A result that lacks an axis, such as the gradient of a bias that the batch shares, is a sum over it.
    """
    factors = _factors(labels, shapes)
    chosen: dict[str, tuple[str, ...]] = {}
    used: list[str] = []
    for letters, spec in zip(labels, given, strict=False):
        for letter, entry in zip(letters, tuple(spec), strict=False):
            names = tuple(name for name in _axis_names(entry) if name not in used)
            parts = math.prod(mesh.shape[name] for name in names)
            if names and letter in factors.keys() - chosen.keys() and factors[letter] % parts == 0:
                chosen[letter] = names
                used += names
    specs, lacking = [], []
    for letters, shape in zip(labels, shapes, strict=True):
        entries = [chosen.get(letter) if extent > 1 else None for letter, extent in zip(letters, shape, strict=True)]
        specs.append(PartitionSpec(*entries))
        lacking.append(tuple(name for name in used if not any(name in (entry or ()) for entry in entries)))
    return specs, lacking
