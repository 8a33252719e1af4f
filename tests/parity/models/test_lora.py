"""LoRA against PEFT, in both directions."""

import pytest
import torch
from peft import EvaConfig, LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import GPT2Config, GPT2LMHeadModel

from parity.models import reference
from parity.models.checks import assert_continues_as_peft, begin_adapter, fresh_adapter, load_adapter, submit_lora
from parity.models.reference import ARGS, FAMILIES, GPT2, LLAMA, QWEN2, QWEN3

pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out", "ignore:.*tie_word_embeddings", "ignore:lora with eva")

CASES = {
    **{name: (config, {"r": 4, "lora_alpha": 16}) for name, config in FAMILIES.items()},
    "gpt2-all-linear": (GPT2, {"r": 3, "target_modules": "all-linear"}),
    "qwen3-all-linear-rslora": (QWEN3, {"r": 5, "lora_alpha": 4, "target_modules": "all-linear", "use_rslora": True}),
    "llama-pattern": (LLAMA, {"target_modules": r".*\.1\.(self_attn\.k_proj|mlp\.up_proj)"}),
    "gpt2-saves-tied-head-and-norm": (GPT2, {"target_modules": ["c_proj"], "modules_to_save": ["lm_head", "ln_f"]}),
    "qwen2-saves-tied-embedding": (QWEN2, {"modules_to_save": ["embed_tokens"]}),
    "llama-saves-both": (LLAMA, {"modules_to_save": ["embed_tokens", "lm_head", "down_proj"]}),
}
# A spec may not have these settings, or means more by them, but PEFT saves and reloads them.
LENIENT_CASES = {
    "idle-names": (LLAMA, {"target_modules": ["q_proj", "c_attn"], "modules_to_save": ["score", "classifier"]}),
    "saved-targets": (
        LLAMA,
        {"target_modules": ["v_proj", "o_proj", "lm_head"], "modules_to_save": ["o_proj", "lm_head"]},
    ),
    "pattern-over-saved-head": (LLAMA, {"target_modules": ".*(v_proj|lm_head)", "modules_to_save": ["lm_head"]}),
    "saves-a-block": (GPT2, {"modules_to_save": ["1.mlp"]}),
    "saves-one-norm": (QWEN3, {"modules_to_save": ["norm"]}),
    "some-layers": (LLAMA, {"target_modules": ["q_proj"], "layers_to_transform": 0, "layers_pattern": "layers"}),
    "excluded-modules": (GPT2, {"target_modules": ["c_proj"], "exclude_modules": ["mlp.c_proj"]}),
    "orthogonal-start": (LLAMA, {"init_lora_weights": "orthogonal"}),
    "eva-start": (LLAMA, {"init_lora_weights": "eva", "eva_config": EvaConfig()}),
}


@pytest.mark.parametrize("name", [*CASES, *LENIENT_CASES])
def test_we_continue_pefts_adapter(server, folder, name):
    begun = begin_adapter(folder, *{**CASES, **LENIENT_CASES}[name])
    begun.save_pretrained(folder / "adapter", save_embedding_layers=False)
    assert_continues_as_peft(server, folder)


@pytest.mark.parametrize("saved", [[], ["embed_tokens"], ["lm_head"], ["embed_tokens", "lm_head"]], ids="+".join)
@pytest.mark.parametrize("config", [QWEN2, LLAMA], ids=["tied", "untied"])
def test_embeddings_saved_with_an_adapter_replace_the_bases(server, folder, config, saved):
    begun = begin_adapter(folder, config, {"modules_to_save": saved})
    reference.perturb(p for name, p in begun.named_parameters() if "embed_tokens" in name or "lm_head" in name)
    begun.save_pretrained(folder / "adapter", save_embedding_layers=True)
    ended = (job := assert_continues_as_peft(server, folder)).show()
    assert ended["warnings"] == []
    again = submit_lora(server, folder, reference.random_rows(), {"from": job.id}, {"max_steps": 1, "learning_rate": 0})
    assert again.wait()["last_evaluation"]["loss"] == pytest.approx(ended["last_evaluation"]["loss"], rel=1e-6)


def test_any_weight_in_an_adapters_file_replaces_the_bases_and_a_stranger_warns(server, folder):
    begin_adapter(folder, QWEN2, {}).save_pretrained(folder / "adapter")
    shapes = {"model.norm.weight": [48], "model.layers.0.self_attn.q_proj.base_layer.bias": [48], "v_head.weight": [2]}
    shapes |= {"model.embed_tokens.weight": [131, 48], "lm_head.weight": [131, 48]}  # tied in the base, but not here
    file = folder / "adapter" / "adapter_model.safetensors"
    save_file(load_file(file) | {f"base_model.model.{n}": torch.randn(shape) / 4 for n, shape in shapes.items()}, file)
    (warning,) = assert_continues_as_peft(server, folder).show()["warnings"]
    assert warning.endswith(": base_model.model.v_head.weight")


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
@pytest.mark.parametrize("size", [100, 192], ids=["shrunk", "padded"])
@pytest.mark.parametrize("config", [GPT2, LLAMA], ids=["tied", "untied"])
def test_we_continue_an_adapter_of_a_resized_model(server, folder, config, size):
    reference.save_model(folder / "model", config)

    def resized(dtype):
        model = reference.load_model(folder / "model", dtype)
        model.resize_token_embeddings(size, mean_resizing=False)
        return model

    get_peft_model(resized(torch.float32), LoraConfig(task_type="CAUSAL_LM")).save_pretrained(folder / "adapter")
    rows = [{"input_ids": [7 * id % size for id in row["input_ids"]]} for row in reference.random_rows()]
    ended = (job := submit_lora(server, folder, rows, {"from": str(folder / "adapter")})).wait()
    model = PeftModel.from_pretrained(resized(torch.float64), folder / "adapter", is_trainable=True)
    reference.assert_same_curve(job, reference.train(model, rows))
    (warning,) = ended["warnings"]
    assert f"resize_token_embeddings({size})" in warning
    exported = PeftModel.from_pretrained(resized(torch.float64), ended["artifacts_path"])
    reference.assert_same_logits(exported, model, rows)


@pytest.mark.parametrize("name", CASES)
def test_peft_loads_our_fresh_adapter(server, folder, name):
    config, settings = CASES[name]
    base = reference.load_model(reference.save_model(folder / "model", config))
    rows = reference.random_rows(5)
    job = submit_lora(server, folder, rows, {**settings, "lora_dropout": 0.1}, {**ARGS, "max_steps": 6})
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
