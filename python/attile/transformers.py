"""Importing this lets Transformers' models take `attn_implementation="attile"`.

A model makes its mask once and hands it to each layer, so the mask must be a tensor of four axes. Where Transformers
allows a causal mask to be left out, it is here a row of int32 for each sequence: where each query's keys start and
stop, and then, if there is padding, whether each key is real. Any other mask is the dense one that SDPA gets.
"""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import causal_mask_function, prepare_padding_mask, sdpa_mask

from attile._frameworks import Named
from attile.errors import ArgumentValueError
from attile.operations import attention

# What some models pass to any implementation but their own, and would be wrong to ignore.
_NOT_HONOURED = "output_attentions", "indices", "block_indices", "block_table", "cache", "sinks"


def make_mask(
    *, batch_size: int, q_length: int, kv_length: int, q_offset: Any = 0, kv_offset: int = 0, **options: Any
) -> Tensor | None:
    window, config = options.get("local_size"), options.get("config")
    if window is None:
        in_ranges = options.get("mask_function", causal_mask_function) is causal_mask_function
    else:
        in_ranges = window == getattr(config, "sliding_window", None) and not getattr(config, "attention_chunk_size", 0)
    may_skip = options.pop("allow_is_causal_skip", True)
    if not (in_ranges and may_skip and q_length > 1):
        sizes: Named = {"batch_size": batch_size, "q_length": q_length, "kv_length": kv_length, "kv_offset": kv_offset}
        return sdpa_mask(**sizes, q_offset=q_offset, allow_is_causal_skip=may_skip and q_length == 1, **options)

    real = prepare_padding_mask(options.get("attention_mask"), kv_length, kv_offset)
    if real is not None:
        real = real[:, kv_offset : kv_offset + kv_length]
        if not torch.compiler.is_compiling() and real.all():
            real = None
    ends_together = not isinstance(q_offset, Tensor) and q_offset + q_length == kv_offset + kv_length
    if real is None and ends_together and (window is None or window >= kv_length):
        return None
    stops = torch.arange(1, q_length + 1, device=options.get("device")) + q_offset - kv_offset
    ranges = torch.stack([stops - (kv_length if window is None else window), stops], 1).view(1, -1)
    parts = [ranges] if real is None else [ranges.expand(batch_size, -1), real]
    return torch.cat([part.int() for part in parts], 1)[:, None, None]


def _masking(mask: Tensor, queries: int, keys: int) -> Named:
    if mask.dtype == torch.int32:
        if mask.shape[1:] not in ((1, 1, 2 * queries), (1, 1, 2 * queries + keys)):
            raise ArgumentValueError(f"an int32 mask of shape {tuple(mask.shape)} is not one that attile made")
        options = {"key_ranges": mask[:, 0, 0, : 2 * queries].unflatten(1, (queries, 2))}
        return options if mask.shape[3] == 2 * queries else options | {"mask": mask[..., 2 * queries :].bool()}
    if mask.dim() > 1 and mask.stride(-2) == 0:
        mask = mask[..., :1, :]
    return {"mask": mask} if mask.dtype == torch.bool else {"bias": mask, "bias_at": "after_cap"}


def attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    **extra: Any,
) -> tuple[Tensor, None]:
    """Takes [batch, heads, length, dim] tensors, and returns [batch, length, heads, dim]."""
    for name in _NOT_HONOURED:
        if extra.get(name) is not None and extra[name] is not False:
            raise ArgumentValueError(f'attile does not take {name}; use attn_implementation="eager" for that')
    batch, queries, keys = len(key), query.shape[2], key.shape[2]
    options: Named = {"scale": scaling, "dropout": dropout, "softcap": extra.get("softcap")}
    options["sinks"] = extra.get("s_aux")
    if attention_mask is not None:
        options |= _masking(attention_mask, queries, keys)
    else:
        causal = extra.get("is_causal")
        options["causal"] = bool(getattr(module, "is_causal", True) if causal is None else causal)
    if (bias := extra.get("position_bias")) is not None:
        options["bias"] = bias + options["bias"] if "bias" in options else bias
    if (starts := extra.get("cu_seq_lens_q")) is not None and queries == keys:
        tokens = torch.arange(batch * keys, dtype=starts.dtype, device=starts.device).view(batch, keys)
        options["q_segments"] = options["kv_segments"] = torch.bucketize(tokens, starts, out_int32=True, right=True)
    if len(query) != batch:
        query = query.expand(batch, -1, -1, -1)
    return attention(query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2), **options), None


AttentionInterface.register("attile", attend)
AttentionMaskInterface.register("attile", make_mask)
