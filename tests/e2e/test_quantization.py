"""Frozen weights in fewer bits. tests/parity/ holds the values to bitsandbytes."""

import json
import re
import struct
from pathlib import Path

import pytest

from support.model_files import floats, model_files, raw_safetensors, safetensors, tensors, write_folder
from support.saves import EVERY_STEP, LENGTHS, export, stopped_after
from support.tiny import GPT2, LLAMA, assert_same_training, tiny_spec
from support.weights import unpack

NF4 = {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
MATRIX = "model.layers.0.mlp.up_proj.weight"  # of 24 by 16
STATE = {"quant_type": "nf4", "blocksize": 64, "shape": [24, 16]}


def test_weights_stored_in_16_bits_stay_so_and_change_no_bit(service):
    halves = {name: (shape, memoryview(floats(values)).cast("H")[1::2]) for name, (shape, values) in tensors().items()}
    narrow = raw_safetensors({name: ("BF16", shape, bits.tobytes()) for name, (shape, bits) in halves.items()})
    wide = {
        name: ("F32", shape, b"".join(struct.pack("<HH", 0, b) for b in bits)) for name, (shape, bits) in halves.items()
    }
    jobs = []
    for name, content in ("narrow", narrow), ("wide", raw_safetensors(wide)):
        model = write_folder(service, name, {**model_files(), "model.safetensors": content})
        jobs.append(service.run(**tiny_spec(service, LENGTHS, args=EVERY_STEP, model=model, lora={"merge": True})))
    assert_same_training(*jobs, 0)
    kept, widened = (job.show()["execution"]["memory"]["weights"] for job in jobs)
    assert widened - kept == pytest.approx(2 * (320 * 16 + 4 * 16 * 16 + 3 * 24 * 16), abs=1024)


@pytest.mark.parametrize("config", [GPT2, LLAMA], ids=["gpt2", "llama"])
def test_a_merge_is_the_model_that_was_evaluated(faulty, config):
    quantization = {**NF4, "bnb_4bit_use_double_quant": True}
    spec = tiny_spec(faulty, LENGTHS, config, EVERY_STEP, lora={"merge": True}, quantization=quantization, workers=2)
    spec["eval_dataset"] = spec["train_dataset"]
    unbroken, job = faulty.run(**spec), stopped_after(faulty, spec, 4)
    job.post("resume")
    job.wait()
    assert export(job, step=9)["error"] is None
    assert_same_training(job, unbroken, 0)
    merged = faulty.run(model=job.id, eval_dataset=spec["eval_dataset"], args={"do_train": False}).show()
    assert merged["last_evaluation"]["loss"] == pytest.approx(job.show()["last_evaluation"]["loss"], rel=1e-6)
    assert merged["warnings"] == []


def test_an_adapter_that_goes_on_over_other_weights_is_warned_of(service):
    spec = tiny_spec(service, args={"max_steps": 1})
    lora = {"from": service.run(**spec, lora={}, quantization="nf4").id}
    assert service.run(**spec, lora=lora, quantization="nf4", dry_run=True).show()["warnings"] == []
    [warning] = service.run(**spec, lora=lora, dry_run=True).show()["warnings"]
    assert "on a 4-bit base, and this job has no quantization" in warning


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"quantization": "nf4", "lora": None}, "quantization", "needs lora"),
        ({"quantization": "int8"}, "quantization.bnb_4bit_quant_type", '"int8" is not implemented'),
        ({"quantization": {"load_in_4bit": True}}, "quantization.bnb_4bit_quant_type", "is the default"),
        ({"quantization": {"load_in_8bit": True}}, "quantization.load_in_8bit", "only 4 bits"),
        ({"quantization": {**NF4, "llm_int8_skip_modules": ["mlp"]}}, "quantization.llm_int8_skip_modules", "lm_head"),
        ({"quantization": {**NF4, "llm_int8_skip_modules": [".*"]}}, "quantization.llm_int8_skip_modules", "regular"),
        ({"load_in_4bit": True}, "load_in_4bit", "use quantization"),
    ],
)
def test_what_is_not_implemented_is_refused(service, fields, param, words):
    error = service.expect(422, "POST", "/v1/jobs", {**tiny_spec(service, lora={}), **fields})["error"]
    assert error["param"] == param and words in error["message"]


def quantized_model(service, changes=None, state=STATE, kind="nf4", config=NF4):
    """One matrix is in four bits, with its parts in two shards. Its codes count up, in a book of whole numbers."""
    whole = {name: tensor for name, tensor in tensors().items() if name != MATRIX}
    text = json.dumps(state).encode()
    parts = {
        "": ("U8", [192, 1], bytes.fromhex("0123456789abcdef") * 24),
        ".absmax": ("F32", [6], floats([0.5, 1, 2, 3, 4, 5])),
        f".quant_state.bitsandbytes__{kind}": ("U8", [len(text)], text),
        **(changes or {}),
    }
    shards = {
        "a.safetensors": safetensors({**whole, f"{MATRIX}.quant_map": ([16], range(-8, 8))}),
        "b.safetensors": raw_safetensors({MATRIX + ending: part for ending, part in parts.items() if part}),
    }
    index = json.dumps({"weight_map": {name: name for name in shards}})
    files = {**model_files(quantization_config=config), "model.safetensors": None, **shards}
    return write_folder(service, "small", {**files, "model.safetensors.index.json": index})


def test_a_model_in_4_bits_is_read_tensor_by_tensor(service):
    spec = tiny_spec(service, args={"do_train": False}, model=quantized_model(service), quantization="nf4")
    job = service.run(**{**spec, "train_dataset": None}, eval_dataset=spec["train_dataset"])
    exported = {name: list(values) for name, (_, values) in unpack(job.artifact("model.safetensors")).items()}
    assert exported.pop(MATRIX) == [scale * (i % 16 - 8) for scale in (0.5, 1, 2, 3, 4, 5) for i in range(64)]
    assert all(values == pytest.approx(tensors()[name][1], rel=1e-6) for name, values in exported.items())
    assert "quantization_config" not in json.loads(job.artifact("config.json"))
    assert job.show()["warnings"] == ["quantization is ignored: the model is quantized already"]


def test_a_config_that_only_claims_4_bits_does_not_stand_in_for_the_spec(service):
    stale = write_folder(service, "stale", model_files(quantization_config=NF4))
    spec = tiny_spec(service, args={"max_steps": 1}, lora={}, quantization="nf4")
    job, plain = (
        service.run(**{**spec, "model": model}) for model in (stale, write_folder(service, "plain", model_files()))
    )
    assert_same_training(job, plain, 0)
    assert job.show()["warnings"] == ["The quantization_config of stale is ignored: none of its weights is in 4 bits"]


def test_a_4_bit_model_that_cannot_be_read_or_trained_says_why(service):
    for fault, lora, words in [
        ({}, None, "cannot train: add lora"),
        ({"config": {"quant_method": "gptq", "bits": 4}}, {}, "quantized by gptq"),
        ({"config": {**NF4, "load_in_8bit": True}}, {}, "quantized to 8 bits"),
        ({"config": {"load_in_4bit": True}}, {}, "quantized to fp4"),
        ({"config": {"bits": 4, "group_size": 64}}, {}, "an unnamed method"),
        ({"changes": {".absmax": ("I32", [6], bytes(24))}}, {}, "absmax is not of fp32"),
        ({"kind": "fp4"}, {}, "up_proj.weight is quantized to fp4"),
        ({"state": {**STATE, "blocksize": 128}}, {}, "in blocks of 64"),
        ({"state": {**STATE, "shape": [16, 24]}}, {}, "has the shape [16, 24]"),
        ({"state": {**STATE, "shape": [24, 32]}}, {}, "has 192 bytes, but its 4-bit matrix needs 384"),
        ({"state": [1]}, {}, "lacks a valid shape"),
        ({"changes": {".absmax": None}}, {}, "lack the tensor model.layers.0.mlp.up_proj.weight.absmax"),
    ]:
        error = service.submit(**tiny_spec(service, model=quantized_model(service, **fault), lora=lora)).failure()
        assert (error["code"], error["param"]) == ("bad_model", "model") and words in error["message"]


@pytest.mark.parametrize("quantization", ["nf4", None])
def test_the_files_of_a_model_do_not_stay_in_memory(service, quantization):
    config = {**LLAMA, "hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 4}
    base = service.run(**tiny_spec(service, [4], config, {"max_steps": 1}))
    spec = tiny_spec(service, [4], args={"max_steps": 10**6}, model=base.id, lora={}, quantization=quantization)
    [pid] = service.submit(**spec).pids_at(1)
    mappings = Path(f"/proc/{pid}/smaps").read_text()
    assert re.findall(r"model\.safetensors\n(?:.*\n)*?Rss:\s*(\d+)", mappings) == ["0"]
