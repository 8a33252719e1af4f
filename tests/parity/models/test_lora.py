"""LoRA against PEFT, in both directions."""

import warnings

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from transformers import GPT2Config, GPT2LMHeadModel

from parity.models import reference
from parity.models.reference import ARGS, FAMILIES, GPT2, LLAMA, QWEN2, QWEN3

pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out", "ignore:.*tie_word_embeddings")

CASES = {
    **{name: (config, {"r": 4, "lora_alpha": 16}) for name, config in FAMILIES.items()},
    "gpt2-all-linear": (GPT2, {"r": 3, "target_modules": "all-linear"}),
    "qwen3-all-linear-rslora": (QWEN3, {"r": 5, "lora_alpha": 4, "target_modules": "all-linear", "use_rslora": True}),
    "llama-pattern": (LLAMA, {"target_modules": r".*\.1\.(self_attn\.k_proj|mlp\.up_proj)"}),
    "gpt2-saves-tied-head-and-norm": (GPT2, {"target_modules": ["c_proj"], "modules_to_save": ["lm_head", "ln_f"]}),
    "qwen2-saves-tied-embedding": (QWEN2, {"modules_to_save": ["embed_tokens"]}),
    "llama-saves-both": (LLAMA, {"modules_to_save": ["embed_tokens", "lm_head", "down_proj"]}),
}


def load_adapter(folder, adapter, **options):
    """PEFT only warns about tensors that it misses, so that warning is made an error."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*(missing adapter keys|Unexpected keyword)")
        return PeftModel.from_pretrained(reference.load_model(folder / "model"), adapter, **options)


def fresh_adapter(folder, settings):
    return get_peft_model(reference.load_model(folder / "model"), LoraConfig(task_type="CAUSAL_LM", **settings))


def submit(server, folder, rows, lora, args=ARGS):
    dataset = reference.write_rows(folder / "rows.jsonl", rows)
    model = str(folder / "model")
    return server.submit(model=model, train_dataset=dataset, eval_dataset=dataset, workers=2, lora=lora, args=args)


@pytest.mark.parametrize("name", CASES)
def test_we_continue_pefts_adapter(server, folder, name):
    config, settings = CASES[name]
    reference.save_model(folder / "model", config)
    begun = fresh_adapter(folder, settings).float()
    reference.perturb(reference.trainable(begun).values(), 0.05)
    begun.save_pretrained(folder / "adapter", save_embedding_layers=False)

    rows = reference.random_rows()
    job = submit(server, folder, rows, {"from": str(folder / "adapter")})
    merged = submit(server, folder, rows, {"from": str(folder / "adapter"), "merge": True})
    model = load_adapter(folder, folder / "adapter", is_trainable=True)
    start = reference.snapshot(model)
    records = reference.train(model, rows)

    ended = job.wait()
    assert ended["plan"]["trainable_parameters"] == model.get_nb_trainable_parameters()[0]
    reference.assert_same_curve(job, records)
    exported = load_adapter(folder, ended["artifacts_path"])
    reference.assert_same_weights(exported, model, start)
    reference.assert_same_logits(exported, model, rows)
    reference.assert_same_logits(reference.load_model(merged.wait()["artifacts_path"]), exported, rows, 1e-5)


@pytest.mark.parametrize("name", CASES)
def test_peft_loads_our_fresh_adapter(server, folder, name):
    config, settings = CASES[name]
    base = reference.load_model(reference.save_model(folder / "model", config))
    rows = reference.random_rows(5)
    job = submit(server, folder, rows, {**settings, "lora_dropout": 0.1}, {**ARGS, "max_steps": 6})
    theirs = fresh_adapter(folder, settings)
    theirs.save_pretrained(folder / "theirs", save_embedding_layers=False)

    ended = job.wait()
    plan, file = ended["plan"], "adapter_model.safetensors"
    assert plan["trainable_parameters"] == theirs.get_nb_trainable_parameters()[0]
    assert load_file(f"{ended['artifacts_path']}/{file}").keys() == load_file(folder / "theirs" / file).keys()
    untrained_loss, loss = reference.evaluate(base, rows), ended["last_evaluation"]["loss"]
    assert job.column("loss")[0] == pytest.approx(untrained_loss, rel=1e-5)
    assert loss < untrained_loss - 1e-3
    ours = load_adapter(folder, ended["artifacts_path"])
    assert ours.peft_config["default"].lora_dropout == 0.1
    assert loss == pytest.approx(reference.evaluate(ours, rows), rel=1e-5)


def test_gpt2_124m_counts_parameters_as_peft_does(server, folder):
    with torch.device("meta"):
        counts = get_peft_model(GPT2LMHeadModel(GPT2Config()), LoraConfig(r=12)).get_nb_trainable_parameters()
    dataset = reference.write_rows(folder / "rows.jsonl", reference.random_rows(2))
    job = server.submit(model={"config": {"model_type": "gpt2"}}, train_dataset=dataset, lora={"r": 12}, dry_run=True)
    plan = job.wait()["plan"]
    assert (plan["trainable_parameters"], plan["parameters"]) == counts == (442_368, 124_882_176)
