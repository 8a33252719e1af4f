"""The families that go beyond Llama's block, and rotary scaling, whole and with LoRA."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from parity.models import reference
from parity.models.checks import (
    assert_continues_as_peft,
    begin_adapter,
    check_training,
    edit_config,
    edit_weights,
    submit_lora,
)
from parity.models.families import GEMMA3, GEMMA4, GPT_NEOX, LONGEST, PHI3, QWEN3_5, SMOLLM3, TEXT_MODELS
from parity.models.reference import ARGS, LLAMA, QWEN3

RECOMPUTING = {**ARGS, "gradient_checkpointing": True}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 40}
LONGROPE = {"short_factor": [1.0, 1.5], "long_factor": [3.0, 7.0]}
VARIANTS = {
    "qwen3_5-yarn-tied": {**QWEN3_5, "rope_parameters": YARN, "tie_word_embeddings": True, "attention_bias": True},
    "gemma3-yarn-capped": {**GEMMA3, "rope_scaling": YARN, "final_logit_softcapping": 2.0},
    "gemma4-keys-are-values": {**GEMMA4, "attention_k_eq_v": True, "attention_bias": True},
    "phi4-longrope": {
        **PHI3,
        "sliding_window": None,
        "original_max_position_embeddings": 40,
        "partial_rotary_factor": 0.75,
        "rope_scaling": {"type": "longrope", **LONGROPE},
    },
    "smollm3-yarn-window": {**SMOLLM3, "rope_parameters": YARN, "use_sliding_window": True, "sliding_window": 7},
    "gpt_neox-yarn-serial": {**GPT_NEOX, "rope_parameters": YARN, "use_parallel_residual": False, "rotary_pct": 0.6},
    "llama-yarn-tuned": {
        **LLAMA,
        "rope_parameters": {**YARN, "beta_fast": 4.0, "beta_slow": 0.5, "truncate": False, "attention_factor": 1.3},
    },
    "qwen3-yarn-weighted": {**QWEN3, "rope_parameters": {**YARN, "mscale": 0.7, "mscale_all_dim": 2.0}},
}


@pytest.mark.parametrize("name", TEXT_MODELS)
def test_twenty_steps_match(server, folder, name):
    model = reference.load_model(reference.save_model(folder / "model", TEXT_MODELS[name]))
    check_training(server, folder, model, workers=3, longest=LONGEST)


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_match_with_recomputation(server, folder, name):
    model = reference.load_model(reference.save_model(folder / "model", VARIANTS[name]))
    check_training(server, folder, model, args=RECOMPUTING)


@pytest.mark.parametrize("name", TEXT_MODELS)
def test_lora_on_every_linear_module_with_recomputation(server, folder, name):
    begin_adapter(folder, TEXT_MODELS[name], {"r": 3, "target_modules": "all-linear"}).save_pretrained(
        folder / "adapter"
    )
    assert_continues_as_peft(server, folder, args=RECOMPUTING, longest=LONGEST)


@pytest.mark.parametrize("name", TEXT_MODELS)
def test_default_lora_reaches_every_layer_of_fresh_weights(server, folder, name):
    rows, config = reference.random_rows(6), TEXT_MODELS[name]
    dataset = reference.write_rows(folder / "rows.jsonl", rows)
    spec = {"model": {"config": config}, "train_dataset": dataset, "eval_dataset": dataset}
    spec["args"] = {"max_steps": 3, "learning_rate": 0.01}
    adapted, merged = server.submit(**spec, lora={}), server.submit(**spec, lora={"merge": True})
    tensors = load_file(f"{adapted.wait()['artifacts_path']}/adapter_model.safetensors")
    moved = {int(key.split("layers.")[1].split(".")[0]) for key, t in tensors.items() if "lora_B" in key and t.any()}
    assert moved == set(range(config["num_hidden_layers"]))
    ended = merged.wait()
    loss = reference.evaluate(reference.load_model(ended["artifacts_path"]), rows)
    assert ended["last_evaluation"]["loss"] == pytest.approx(loss, rel=1e-5)


def as_transformers_4(config, **settings):
    return {
        k: v for k, v in config.items() if k not in ("rope_parameters", "layer_types", "per_layer_config")
    } | settings


OLDER_CONFIGS = {
    "gemma3": (
        {**GEMMA3, "rope_theta": 300.0, "rope_local_base_freq": 20.0},
        {key: GEMMA3[key] for key in ("rope_scaling", "sliding_window_pattern")}
        | {"rope_theta": 300.0, "rope_local_base_freq": 20.0},
    ),
    "gemma4": (GEMMA4, {"layer_types": GEMMA4["layer_types"], "global_head_dim": 20}),
    "gpt_neox": ({**GPT_NEOX, "rotary_pct": 0.5, "hidden_size": 32}, {"rotary_pct": 0.5, "rotary_emb_base": 10000}),
    "phi3": (VARIANTS["phi4-longrope"], {"rope_scaling": {"type": "su", **LONGROPE}}),
}


@pytest.mark.parametrize("name", OLDER_CONFIGS)
def test_configs_as_they_were_published(server, folder, name):
    config, settings = OLDER_CONFIGS[name]
    model = reference.load_model(reference.save_model(folder / "model", config))
    edit_config(folder, lambda saved: as_transformers_4(saved, **settings))
    check_training(server, folder, model, args={**ARGS, "max_steps": 5})


def test_yarn_by_model_config_keeps_the_theta_and_lengthens_the_context(server, folder):
    base = {**QWEN3, "max_position_embeddings": 40, "rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}
    wanted = reference.save_model(folder / "wanted", {**base, "rope_parameters": {**YARN, "rope_theta": 50.0}})
    reference.save_model(folder / "model", base)
    overrides = {"rope_scaling": YARN}
    check_training(server, folder, reference.load_model(wanted), args={**ARGS, "max_steps": 5}, model_config=overrides)


PROPORTIONAL = {"rope_type": "proportional", "partial_rotary_factor": 0.5}
SLIDING = {"sliding_attention": {"rope_type": "default", "rope_theta": 1e4}}
GEMMA4_YARN = {"rope_parameters": {**SLIDING, "full_attention": {**YARN, "rope_theta": 1e6}}}
# The base, the overrides, and the settings that they must amount to.
OVERRIDES = {
    "gemma4-scaling": (GEMMA4, {"rope_scaling": {**YARN, "partial_rotary_factor": 1}}, GEMMA4_YARN),
    "gemma4-one-type": (
        GEMMA4,
        {"rope_parameters": {"full_attention": {**YARN, "partial_rotary_factor": 1}}},
        GEMMA4_YARN,
    ),
    "gemma3-no-scaling": (GEMMA3, {"rope_scaling": None}, {"rope_scaling": None}),
    "gpt_neox-newer-names": (
        GPT_NEOX,
        {"rope_theta": 50, "partial_rotary_factor": 0.6},
        {"rotary_emb_base": 50, "rotary_pct": 0.6},
    ),
    "llama-proportional": (
        LLAMA,
        {"partial_rotary_factor": 0.5, "rope_scaling": {"rope_type": "proportional"}},
        {"rope_parameters": PROPORTIONAL},
    ),
}


@pytest.mark.parametrize("name", OVERRIDES)
def test_overrides_of_rotary_positions(server, folder, name):
    base, overrides, settings = OVERRIDES[name]
    wanted = reference.load_model(reference.save_model(folder / "wanted", {**base, **settings}))
    reference.save_model(folder / "model", base)
    check_training(server, folder, wanted, args={**ARGS, "max_steps": 3}, model_config=overrides)


def test_an_export_with_fewer_layers_loads(server, folder):
    reference.save_model(folder / "model", SMOLLM3)
    dataset = reference.write_rows(folder / "rows.jsonl", reference.random_rows(2))
    job = server.run(model=str(folder / "model"), train_dataset=dataset, model_config={"num_hidden_layers": 1})
    assert len(reference.load_model(job.show()["artifacts_path"]).model.layers) == 1


def test_an_adapter_may_save_gpt_neoxs_head_by_its_older_name(server, folder):
    begun = begin_adapter(folder, GPT_NEOX, {"modules_to_save": ["lm_head"]})
    begun.save_pretrained(adapter := folder / "adapter", save_embedding_layers=False)
    file, settings = adapter / "adapter_model.safetensors", adapter / "adapter_config.json"
    save_file({name.replace("lm_head", "embed_out"): t for name, t in load_file(file).items()}, file)
    settings.write_text(settings.read_text().replace("lm_head", "embed_out"))
    rows = reference.random_rows(3)
    ended = (job := submit_lora(server, folder, rows, {"from": str(adapter)})).wait()
    assert (ended["plan"]["trainable_parameters"], ended["warnings"]) == (begun.get_nb_trainable_parameters()[0], [])
    assert job.column("loss")[0] == pytest.approx(reference.evaluate(begun, rows), rel=1e-5)


def test_keys_stored_for_layers_that_borrow_theirs_are_kept(server, folder):
    model = reference.load_model(reference.save_model(folder / "model", GEMMA4))
    idle = {"model.layers.4.self_attn.k_proj.weight": torch.randn(40, 36).bfloat16()}
    edit_weights(folder, lambda stored: stored | idle)
    ended = check_training(server, folder, model, args={**ARGS, "max_steps": 5})
    exported = load_file(f"{ended['artifacts_path']}/model.safetensors")
    assert all(torch.equal(exported[name], tensor) for name, tensor in idle.items())


@pytest.mark.parametrize("lora", [None, {"merge": True}], ids=["whole", "lora"])
def test_new_tokens_get_rows_in_both_of_gemma_4s_tables(server, folder, lora):
    size = len(reference.save_tokenizer(folder / "model"))
    reference.save_model(folder / "model", {**GEMMA4, "vocab_size": size, "vocab_size_per_layer_input": size})
    rows = [{"input_ids": [5, size, 9, size, 7]}]
    dataset = reference.write_rows(folder / "rows.jsonl", rows)
    ended = server.submit(
        model=str(folder / "model"),
        train_dataset=dataset,
        eval_dataset=dataset,
        special_tokens={"additional_special_tokens": ["<new>"]},
        lora=lora,
        args={"max_steps": 3, "learning_rate": 0.01},
    ).wait()
    with open(f"{ended['artifacts_path']}/config.json") as file:
        assert json.load(file)["vocab_size_per_layer_input"] == size + 1
    loss = reference.evaluate(reference.load_model(ended["artifacts_path"]), rows)
    assert ended["last_evaluation"]["loss"] == pytest.approx(loss, rel=1e-5)
