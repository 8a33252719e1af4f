"""The text model inside a multimodal checkpoint, whose results load in the class that the base was published for."""

import json

import pytest
import torch
from safetensors.torch import load_file

from parity.models import reference
from parity.models.checks import (
    assert_continues_as_peft,
    begin_adapter,
    check_training,
    edit_config,
    edit_weights,
    load_adapter,
    submit_lora,
)
from parity.models.families import MULTIMODAL
from parity.models.reference import ARGS

pytestmark = pytest.mark.filterwarnings("ignore:.*tie_word_embeddings")
SHORT = {**ARGS, "max_steps": 5}


def towers(folder):
    text = (
        "language_model.",
        "lm_head.",
        "model.language_model.",
        "model.layers.",
        "model.norm.",
        "model.embed_tokens.",
    )
    return {name: t for name, t in load_file(f"{folder}/model.safetensors").items() if not name.startswith(text)}


def assert_same_towers(exported, base):
    ours, theirs = towers(exported), towers(base)
    assert theirs and ours.keys() == theirs.keys()
    for name, tensor in theirs.items():
        assert ours[name].dtype == tensor.dtype and torch.equal(ours[name], tensor), name


@pytest.mark.parametrize("name", MULTIMODAL)
def test_twenty_steps_match_and_the_towers_stay(server, folder, name):
    model = reference.load_model(reference.save_model(folder / "model", MULTIMODAL[name], torch.bfloat16))
    (folder / "model" / "preprocessor_config.json").write_text('{"image_std": [1.0]}')
    ended = check_training(server, folder, model)
    exported = ended["artifacts_path"]
    assert_same_towers(exported, folder / "model")
    assert load_file(f"{exported}/model.safetensors").keys() == load_file(folder / "model/model.safetensors").keys()
    with open(f"{exported}/preprocessor_config.json") as file, open(f"{exported}/config.json") as config:
        assert (file.read(), json.load(config)["architectures"]) == ('{"image_std": [1.0]}', [type(model).__name__])


@pytest.mark.parametrize("name", MULTIMODAL)
def test_we_continue_pefts_adapter(server, folder, name):
    settings = {"r": 3, "target_modules": r".*language_model.*\.(q_proj|in_proj_qkv|down_proj)"}
    begin_adapter(folder, MULTIMODAL[name], settings).save_pretrained(folder / "adapter")
    assert_continues_as_peft(server, folder)


@pytest.mark.parametrize("name", MULTIMODAL)
def test_peft_puts_our_fresh_adapter_on_the_text_model_alone(server, folder, name):
    reference.save_model(folder / "model", MULTIMODAL[name])
    rows, lora = reference.random_rows(5), {"target_modules": "all-linear", "modules_to_save": ["norm"]}
    job, merged = (submit_lora(server, folder, rows, {**lora, "merge": merge}, SHORT) for merge in (False, True))
    ended = job.wait()
    ours = load_adapter(folder, ended["artifacts_path"], is_trainable=True)
    assert ended["plan"]["trainable_parameters"] == ours.get_nb_trainable_parameters()[0]
    assert ended["last_evaluation"]["loss"] == pytest.approx(reference.evaluate(ours, rows), rel=1e-5)
    assert_same_towers(merged.wait()["artifacts_path"], folder / "model")


def test_qwen2_vl_as_it_was_published(server, folder):
    model = reference.load_model(reference.save_model(folder / "model", MULTIMODAL["qwen2_vl"]))

    def flatten(config):
        text = {k: v for k, v in config.pop("text_config").items() if k not in ("rope_parameters", "layer_types")}
        return text | config | {"rope_scaling": {"type": "mrope", "mrope_section": [1, 1, 1]}, "rope_theta": 1e6}

    edit_config(folder, flatten)
    check_training(server, folder, model, args=SHORT)


def test_model_config_reaches_the_text_model_and_keeps_its_axes(server, folder):
    config, scaling = MULTIMODAL["qwen2_vl"], {"rope_type": "linear", "factor": 2.0}
    rope = {**config["text_config"]["rope_parameters"], **scaling, "rope_theta": 50.0}
    changed = {**config["text_config"], "rms_norm_eps": 0.01, "rope_parameters": rope}
    wanted = reference.load_model(reference.save_model(folder / "wanted", {**config, "text_config": changed}))
    reference.save_model(folder / "model", config)
    overrides = {"text_config": {"rms_norm_eps": 0.01}, "rope_theta": 50, "rope_scaling": scaling}
    check_training(server, folder, wanted, args=SHORT, model_config=overrides)


def test_a_job_from_a_checkpoint_has_the_towers_too(server, folder):
    reference.save_model(folder / "model", MULTIMODAL["qwen3_5"], torch.bfloat16)
    edit_weights(folder, lambda stored: stored | {"mtp.fc.weight": torch.randn(3, 5)})
    dataset = reference.write_rows(folder / "rows.jsonl", reference.random_rows(5))
    args = {"max_steps": 4, "save_steps": 2, "save_total_limit": 2}
    first = server.run(model=str(folder / "model"), train_dataset=dataset, args=args)
    ended = server.run(model=f"{first.id}@2", train_dataset=dataset, args=args).show()
    assert ended["warnings"] == []
    assert_same_towers(ended["artifacts_path"], folder / "model")


def test_an_adapter_on_another_tower_is_refused(server, folder):
    begin_adapter(folder, MULTIMODAL["gemma3"], {"target_modules": ["q_proj"]}).save_pretrained(folder / "adapter")
    job = submit_lora(server, folder, reference.random_rows(2), {"from": str(folder / "adapter")})
    message = job.wait("failed")["error"]["message"]
    assert "vision_tower" in message and "merge the adapter" in message
