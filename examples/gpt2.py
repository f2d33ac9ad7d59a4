"""Checks examples/attention.tile against every attention layer of a pretrained GPT-2, on real text.

python examples/gpt2.py                        # downloads the model, and checks its 12 layers on the CPU
python examples/gpt2.py --device cuda          # the same on a GPU
python examples/gpt2.py --save layer.safetensors --layer 5
python examples/gpt2.py --load layer.safetensors --device cuda    # needs no model
"""

import argparse
import sys
from pathlib import Path

import attile
import plain
import torch
from safetensors.torch import load_file, save_file

forward = attile.load(Path(__file__).with_name("attention.tile")).forward
Layer = dict[str, torch.Tensor]


def run_model(text: str, tokens: int) -> list[Layer]:
    """Each layer's q, k and v, and what the model's own attention makes of them, as [batch, tokens, heads, dim]."""
    from transformers import AutoModel, AutoTokenizer

    name = "openai-community/gpt2"
    model = AutoModel.from_pretrained(name, attn_implementation="eager").eval()
    ids = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt", truncation=True, max_length=tokens).input_ids

    def heads(x: torch.Tensor) -> torch.Tensor:
        return x.unflatten(-1, (model.config.n_head, -1))

    fused, outputs = [], []
    for block in model.h:
        block.attn.c_attn.register_forward_hook(lambda _module, _inputs, qkv: fused.append(qkv))
        block.attn.c_proj.register_forward_pre_hook(lambda _module, inputs: outputs.append(inputs[0]))
    with torch.no_grad():
        model(ids)
    return [
        dict(zip(["q", "k", "v", "out"], map(heads, [*qkv.chunk(3, -1), out]), strict=True))
        for qkv, out in zip(fused, outputs, strict=True)
    ]


def check(label: str, layer: Layer, dtype: torch.dtype, device: str) -> bool:
    """The kernel may be twice as far from the model as plain attention in `dtype` is, plus the last places."""
    q, k, v = (layer[name].to(device, dtype) for name in "qkv")
    model = layer["out"].to(device)
    out, _ = forward(q, k, v, scale=q.shape[-1] ** -0.5, causal=True)
    unfused = plain.attention(q, k, v, torch.ones(q.shape[1], q.shape[1], dtype=torch.bool, device=device).tril())
    error, plain_error = ((x - model).abs().max().item() for x in (out, unfused))
    # In f32 the model is itself plain attention, and has rounding errors of its own.
    last_places = 32 if dtype == torch.float32 else 2
    allowed = 2 * plain_error + last_places * torch.finfo(dtype).eps * model.abs().max().item()
    print(f"{label:9} {dtype!s:15} error {error:.1e}, allowed {allowed:.1e}  {'ok' if error <= allowed else 'WRONG'}")
    return error <= allowed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--text", type=Path, default=Path(__file__).parents[1] / "LICENSE", help="a file to read")
    parser.add_argument("--tokens", type=int, default=300, help="how much of it to read")
    parser.add_argument("--save", help="write one layer's tensors to this .safetensors file")
    parser.add_argument("--layer", type=int, default=5, choices=range(12), help="the layer to save")
    parser.add_argument("--load", help="check the layer in this file, and not the model")
    options = parser.parse_args()

    if options.load:
        layers = {"saved": load_file(options.load)}
    else:
        text = " ".join(options.text.read_text(encoding="utf-8-sig").split())
        found = run_model(text, options.tokens)
        layers = {f"layer {i}": layer for i, layer in enumerate(found)}
        if options.save:
            save_file({name: x.contiguous() for name, x in found[options.layer].items()}, options.save)
    dtypes = [torch.float32, torch.float16, torch.bfloat16]
    passed = [check(label, layer, dtype, options.device) for label, layer in layers.items() for dtype in dtypes]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
