"""Full fine-tuning of every family and variant, against PyTorch."""

import json

import pytest
import torch

from parity.models import reference
from parity.models.checks import check_training, edit_config, edit_weights
from parity.models.reference import ARGS, FAMILIES, GPT2, LLAMA, MISTRAL, QWEN2, QWEN3

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
VARIANTS = {
    **FAMILIES,
    "gpt2-untied-gelu": {**GPT2, "tie_word_embeddings": False, "activation_function": "gelu", "n_inner": 50},
    "gpt2-relu-layer-scaled": {**GPT2, "activation_function": "relu", "scale_attn_by_inverse_layer_idx": True},
    "gpt2-silu-unscaled": {**GPT2, "activation_function": "silu", "scale_attn_weights": False},
    "llama3-tied": {**LLAMA, "tie_word_embeddings": True, "rope_parameters": {**LLAMA3_ROPE, "rope_theta": 500.0}},
    "llama-biases-ungrouped": {**LLAMA, "attention_bias": True, "mlp_bias": True, "num_key_value_heads": 6},
    "llama-linear-rope-gelu": {
        **LLAMA,
        "hidden_act": "gelu_pytorch_tanh",
        "rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 10000.0},
    },
    "llama-padding-one-kv-head": {**LLAMA, "pad_token_id": 5, "num_key_value_heads": 1, "head_dim": 16},
    "mistral-no-window": {**MISTRAL, "sliding_window": None},
    "qwen2-window-in-one-layer": {**QWEN2, "use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1},
    "qwen3-tied-biases": {**QWEN3, "tie_word_embeddings": True, "attention_bias": True},
}


@pytest.mark.parametrize("name", VARIANTS)
def test_twenty_steps_match(server, folder, name):
    model = reference.load_model(reference.save_model(folder / "model", VARIANTS[name]))
    check_training(server, folder, model, workers=3 if name in FAMILIES else 2)


@pytest.mark.parametrize("name", ["gpt2", "qwen3"])
def test_one_worker_with_recomputation_and_no_clipping(server, folder, name):
    model = reference.load_model(reference.save_model(folder / "model", FAMILIES[name]))
    args = {**ARGS, "gradient_checkpointing": True, "max_grad_norm": 0, "lr_scheduler_type": "linear"}
    check_training(server, folder, model, workers=1, args=args)


@pytest.mark.parametrize("name", ["gpt2", "qwen2-window-in-one-layer"])
def test_rows_that_share_prefixes(server, folder, name):
    model = reference.load_model(reference.save_model(folder / "model", VARIANTS[name]))
    check_training(server, folder, model, branching=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_sharded_half_precision_files(server, folder, dtype):
    model = reference.load_model(reference.save_model(folder / "model", LLAMA, dtype, max_shard_size="20KB"))
    assert len(list((folder / "model").glob("*.safetensors"))) > 2
    check_training(server, folder, model, args={**ARGS, "lr_scheduler_type": "constant_with_warmup"})


def test_gpt2_as_the_hub_stores_it(server, folder):
    model = reference.load_model(reference.save_model(folder / "model", GPT2))
    masks = {f"h.{layer}.attn.bias": torch.ones(1, 1, 96, 96).tril() for layer in range(2)}
    edit_weights(folder, lambda stored: {**{k.removeprefix("transformer."): v for k, v in stored.items()}, **masks})
    check_training(server, folder, model)


def test_a_head_that_differs_is_untied(server, folder):
    reference.save_model(folder / "model", QWEN2)
    edit_weights(folder, lambda stored: {**stored, "lm_head.weight": stored["model.embed_tokens.weight"].flip(0)})
    model = reference.load_model(folder / "model")
    assert model.lm_head.weight is not model.model.embed_tokens.weight
    check_training(server, folder, model)


def test_a_config_of_transformers_4(server, folder):
    model = reference.load_model(reference.save_model(folder / "model", VARIANTS["llama3-tied"]))
    older = {"rope_theta": 500.0, "rope_scaling": LLAMA3_ROPE, "torch_dtype": "float32"}
    edit_config(folder, lambda saved: {k: v for k, v in saved.items() if k not in ("rope_parameters", "dtype")} | older)
    check_training(server, folder, model)


def test_model_config_overrides_the_file(server, folder):
    rope = {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}
    wanted = reference.load_model(reference.save_model(folder / "wanted", {**LLAMA, **rope, "rms_norm_eps": 0.01}))
    reference.save_model(folder / "model", {**LLAMA, "attention_dropout": 0.5})
    check_training(
        server, folder, wanted, model_config={"rope_theta": 50, "rms_norm_eps": 0.01, "attention_dropout": 0}
    )


@pytest.mark.parametrize("name", FAMILIES)
def test_fresh_weights_export_and_predict_alike(server, folder, name):
    rows = reference.random_rows(6)
    dataset = reference.write_rows(folder / "rows.jsonl", rows)
    args = {"max_steps": 3, "learning_rate": 0.01}
    job = server.submit(
        model={"config": FAMILIES[name]}, train_dataset=dataset, eval_dataset=dataset, args=args, save_predictions=True
    )
    ended = job.wait()
    with torch.no_grad():
        scores = reference.logits(reference.load_model(ended["artifacts_path"]), rows)[:, :-1].log_softmax(-1)
    labels = reference.targets(rows)
    predictions = [json.loads(line) for line in job.artifact("predictions.jsonl").splitlines()]
    for prediction, row_scores, row_labels in zip(predictions, scores, labels, strict=True):
        kept = row_labels != -100
        want = row_scores[kept].gather(1, row_labels[kept, None]).flatten().tolist()
        assert prediction["token_logprobs"] == pytest.approx(want, rel=1e-5)
    accuracy = (scores.argmax(-1) == labels).sum() / (labels != -100).sum()
    assert ended["last_evaluation"]["accuracy"] == pytest.approx(accuracy.item())
