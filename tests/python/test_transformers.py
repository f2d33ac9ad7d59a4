"""`attn_implementation="attile"` against Transformers' eager attention."""

import functools

import attile.transformers
import pytest
import torch
import transformers
from transformers import AutoModel, AutoModelForCausalLM

SMALL = {"vocab_size": 64, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "initializer_range": 0.2}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32, "pad_token_id": 0}
RANDOM = {
    "llama": lambda: transformers.LlamaConfig(**SMALL, **HEADS),
    "gemma2": lambda: transformers.Gemma2Config(**SMALL, **HEADS, sliding_window=4, attn_logit_softcapping=1.0),
    "gpt-oss": lambda: transformers.GptOssConfig(
        **SMALL, **HEADS, sliding_window=4, num_local_experts=2, num_experts_per_tok=2
    ),
}
PRETRAINED = {
    "gpt2": (AutoModelForCausalLM, "openai-community/gpt2"),
    "smollm2": (AutoModelForCausalLM, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "bert": (AutoModel, "sentence-transformers/all-MiniLM-L6-v2"),
}
ON_EITHER = [(name, "cpu") for name in RANDOM] + [pytest.param(name, "cuda", marks=pytest.mark.gpu) for name in RANDOM]
MODELS = [(name, "cpu") for name in PRETRAINED] + ON_EITHER


@functools.lru_cache(maxsize=1)
def load(name, device="cpu"):
    torch.manual_seed(0)
    if name in RANDOM:
        model = AutoModelForCausalLM.from_config(RANDOM[name](), attn_implementation="attile")
    else:
        model = PRETRAINED[name][0].from_pretrained(PRETRAINED[name][1], attn_implementation="attile")
    return model.to(device, torch.float32).eval()


def assert_same(model, function):
    results = []
    for implementation in "eager", "attile":
        model.set_attn_implementation(implementation)
        assert model.config._attn_implementation == implementation
        results.append(function())
    for expected, actual in zip(*results, strict=True):
        allowed = 1e-3 * expected.abs().max().item() if expected.is_floating_point() else 0
        torch.testing.assert_close(actual, expected, rtol=0, atol=allowed)


def padded(device):
    """One sequence that is padded on the left, and one on the right."""
    mask = torch.tensor([[0] * 3 + [1] * 7, [1] * 8 + [0] * 2], device=device)
    return {"input_ids": torch.randint(3, 64, mask.shape).to(device), "attention_mask": mask}


def outputs_and_gradients(model, real=..., **batch):
    out = model(**batch)[0][real]
    first = [x for name, x in model.named_parameters() if (".0." in name and x.dim() > 1) or "sinks" in name]
    return out, *torch.autograd.grad(out.log_softmax(-1)[..., 5].sum(), first)


def generated(model, batch, **options):
    options |= {"max_new_tokens": 3, "do_sample": False, "return_dict_in_generate": True, "output_logits": True}
    found = model.generate(**batch, pad_token_id=0, eos_token_id=None, **options)
    return found.sequences, *found.logits


@pytest.mark.parametrize(("name", "device"), MODELS)
def test_logits_gradients_and_generated_tokens(name, device):
    model, batch = load(name, device), padded(device)
    assert_same(model, lambda: outputs_and_gradients(model, batch["attention_mask"].bool(), **batch))
    if model.can_generate():
        assert_same(model, lambda: generated(model, batch))


@pytest.mark.parametrize(("name", "device"), ON_EITHER)
def test_without_padding_and_with_a_static_cache(name, device):
    model, batch = load(name, device), padded(device)
    assert_same(model, lambda: outputs_and_gradients(model, input_ids=batch["input_ids"]))
    assert_same(model, lambda: generated(model, batch, cache_implementation="static", disable_compile=True))


@pytest.mark.parametrize("name", ["llama", "gemma2"])
def test_a_prompt_in_two_parts(name):
    model, ids = load(name), padded("cpu")["input_ids"]
    assert_same(model, lambda: [model(ids[:, 6:], None, None, model(ids[:, :6])[1]).logits])


def test_packed_sequences():
    model, ids = load("llama"), padded("cpu")["input_ids"][:1]
    positions = torch.tensor([[0, 1, 2, 3, 0, 1, 2, 3, 4, 5]])
    assert_same(model, lambda: outputs_and_gradients(model, input_ids=ids, position_ids=positions, use_cache=False))
    apart = torch.cat([model(part).logits for part in ids.split([4, 6], 1)], 1)
    together = model(ids, position_ids=positions, cu_seq_lens_q=torch.tensor([0, 4, 10], dtype=torch.int32)).logits
    torch.testing.assert_close(together, apart, rtol=1e-4, atol=1e-4)


def test_a_relative_bias_and_cross_attention():
    config = transformers.T5Config(vocab_size=64, d_model=32, d_kv=16, d_ff=32, num_layers=1, num_heads=2)
    ours = transformers.T5Model._from_config(config, attn_implementation="attile").eval()
    eager = transformers.T5Model._from_config(type(config)(**config.to_dict()), attn_implementation="eager").eval()
    eager.load_state_dict(ours.state_dict())
    batch = padded("cpu") | {"decoder_input_ids": torch.randint(64, (2, 6))}
    torch.testing.assert_close(*(outputs_and_gradients(x, **batch) for x in (ours, eager)), rtol=1e-3, atol=1e-4)


def test_a_causal_mask_does_not_grow_as_queries_times_keys():
    sizes = {"batch_size": 2, "q_length": 10**5, "kv_length": 10**5}
    assert attile.transformers.make_mask(**sizes) is None
    assert attile.transformers.make_mask(**sizes, attention_mask=torch.rand(2, 10**5) > 0.5).numel() == 6 * 10**5


def test_a_compiled_model_is_one_graph():
    model, batch = load("gemma2"), padded("cpu")
    model.set_attn_implementation("attile")
    with torch.no_grad():
        compiled = torch.compile(model, fullgraph=True, backend="eager")(**batch, use_cache=False)
        torch.testing.assert_close(compiled.logits, model(**batch).logits)


def test_the_weights_are_not_offered():
    x = torch.zeros(1, 1, 1, 8)
    with pytest.raises(ValueError, match="does not take output_attentions"):
        attile.transformers.attend(None, x, x, x, None, output_attentions=True)
