"""Greedy tokens against Transformers' generate, for every causal family, well past its sliding window."""

import pytest
import torch

from parity.models import reference
from parity.models.checks import begin_adapter, load_adapter
from parity.models.families import MULTIMODAL, TEXT_MODELS
from parity.models.reference import FAMILIES, GPT2, LLAMA
from parity.models.test_families import VARIANTS

PROMPTS = ["a", "the quick brown fox", "0123456789" * 3 + "abcde", "naïve café " * 4]
NEW_TOKENS = 42  # which takes two of the prompts over LongRoPE's switch, and one over a page of the cache
MODELS = {**FAMILIES, **TEXT_MODELS, **VARIANTS, **{f"whole-{name}": config for name, config in MULTIMODAL.items()}}


def for_bytes(config):
    """With large weights, and a head of its own: a small or tied model would only repeat its last token."""
    if "text_config" in config:
        return {**config, "tie_word_embeddings": False, "text_config": for_bytes(config["text_config"])}
    sizes = {name: 257 for name in ("vocab_size", "vocab_size_per_layer_input") if name in config}
    return {**config, **sizes, "initializer_range": 0.2, "tie_word_embeddings": False}


def check_samples(server, folder, model, use_cache=True, **fields):
    job = server.run(
        model=str(folder / "model"),
        tokenizer="bytes",
        eval_dataset=reference.write_rows(folder / "rows.jsonl", reference.random_rows()),
        sample_prompts=PROMPTS,
        sample_max_new_tokens=NEW_TOKENS,
        args={"do_train": False, "per_device_eval_batch_size": 64},
        **fields,
    )
    got = [event["data"]["ids"] for event in job.events("sample")]
    for ids, text in zip(got, PROMPTS, strict=True):
        prompt = torch.tensor([list(text.encode())])
        settings = {"do_sample": False, "max_new_tokens": NEW_TOKENS, "eos_token_id": 256, "pad_token_id": 0}
        wanted = model.eval().generate(
            input_ids=prompt, attention_mask=torch.ones_like(prompt), use_cache=use_cache, **settings
        )
        assert ids == wanted[0, prompt.shape[1] :].tolist()
    assert max(len(set(ids)) for ids in got) > 3


@pytest.mark.parametrize("name", MODELS)
def test_greedy_tokens_equal_generate(server, folder, name):
    """At LongRoPE's switch Transformers drops its cache, and goes on from the last token alone."""
    model = reference.load_model(reference.save_model(folder / "model", for_bytes(MODELS[name])))
    check_samples(server, folder, model, use_cache="longrope" not in name)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("config", [GPT2, LLAMA], ids=["gpt2", "llama"])
def test_weights_that_stay_in_16_bits(server, folder, config, dtype):
    check_samples(
        server, folder, reference.load_model(reference.save_model(folder / "model", for_bytes(config), dtype))
    )


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("name", ["gpt2", "qwen3_5", "gemma4"])
def test_an_adapter_generates_as_in_peft(server, folder, name):
    settings = {"r": 3, "target_modules": "all-linear"}
    begin_adapter(folder, for_bytes(MODELS[name]), settings).save_pretrained(folder / "adapter")
    check_samples(server, folder, load_adapter(folder, folder / "adapter"), lora={"from": str(folder / "adapter")})
