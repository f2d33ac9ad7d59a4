"""Continues a padded batch of prompts with a pretrained model, whose attention is attile's."""

import argparse
import sys

import attile.transformers  # noqa: F401
from transformers import AutoModelForCausalLM, AutoTokenizer


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", nargs="*", default=["The capital of France is", "One, two, three, four,"])
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tokens", type=int, default=20)
    options = parser.parse_args()

    model = AutoModelForCausalLM.from_pretrained(options.model, attn_implementation="attile").to(options.device)
    tokenizer = AutoTokenizer.from_pretrained(options.model, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    batch = tokenizer(options.prompts, return_tensors="pt", padding=True).to(options.device)
    tokens = model.generate(
        **batch, max_new_tokens=options.tokens, do_sample=False, pad_token_id=tokenizer.eos_token_id
    )
    print(*tokenizer.batch_decode(tokens, skip_special_tokens=True), sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
