"""What needs no llama.cpp: the `gguf` package reads each family's file, Transformers a rounded result, and the Hub's
client a model card."""

import json

import numpy as np
import pytest
import torch
from gguf import MODEL_ARCH_NAMES, GGMLQuantizationType, GGUFReader, get_tensor_name_map, quantize
from huggingface_hub import ModelCard
from safetensors.torch import load_file
from transformers import AutoConfig

from parity.llama_cpp.bases import save_base
from parity.llama_cpp.cases import CASES, LORA, QWEN3
from parity.models import reference
from support.mock_hub import serving
from support.model_files import model_files
from support.saves import export

ARGS = {"max_steps": 2, "learning_rate": 0.005, "save_strategy": "no"}
TYPES = {"f16": GGMLQuantizationType.F16, "bf16": GGMLQuantizationType.BF16, "q8_0": GGMLQuantizationType.Q8_0}


def train(service, config, tokenizer, **spec):
    base, dataset = save_base(service.files / "base", config, tokenizer), service.write("rows.txt", "the lazy dog\n")
    return service.run(model=str(base), train_dataset=dataset, args=ARGS, **spec)


def name_map(reader):
    [architecture] = [key for key, name in MODEL_ARCH_NAMES.items() if name == value(reader, "general.architecture")]
    return get_tensor_name_map(architecture, value(reader, f"{MODEL_ARCH_NAMES[architecture]}.block_count"))


def value(reader, key):
    return reader.fields[key].contents()


def test_each_type_has_the_reference_bytes_of_the_merged_weights(service):
    job = train(service, {**QWEN3, "intermediate_size": 50}, "qwen", lora={**LORA, "merge": True})
    folder = job.show()["artifacts_path"]
    merged = {name: tensor.numpy().copy() for name, tensor in load_file(f"{folder}/model.safetensors").items()}
    for kind, of_matrices in TYPES.items():
        assert export(job, gguf=kind, merge=False)["error"] is None
        reader = GGUFReader(f"{folder}/model.gguf")
        found = {tensor.name: tensor for tensor in reader.tensors}
        assert len(found) == len(merged)
        for name, weights in merged.items():
            tensor = found[name_map(reader).get_name(name, (".weight",))]
            is_ragged = kind == "q8_0" and weights.shape[-1] % 32
            wanted = GGMLQuantizationType.F32 if weights.ndim == 1 else TYPES["f16"] if is_ragged else of_matrices
            assert (tensor.tensor_type, tuple(tensor.shape)) == (wanted, weights.shape[::-1]), name
            assert np.asarray(tensor.data).tobytes() == quantize(weights, wanted).tobytes(), name


FAMILIES = ["gpt2", "gpt_neox", "llama-3", "qwen2_vl", "qwen3_5", "phi4-long", "smollm3", "gemma3", "gemma4"]


@pytest.mark.parametrize("name", FAMILIES)
def test_tensors_have_their_architectures_names_and_tokens_their_ids(service, name):
    case = CASES[name]
    job = train(service, case.config, case.tokenizer, export={"gguf": "q8_0"})
    reader = GGUFReader(f"{job.show()['artifacts_path']}/model.gguf")
    known = {known for _, known in name_map(reader).mapping.values()}
    assert {tensor.name.removesuffix(".weight").removesuffix(".bias") for tensor in reader.tensors} <= known
    document, tokens = json.loads(job.artifact("tokenizer.json")), value(reader, "tokenizer.ggml.tokens")
    ids = document["model"]["vocab"] | {token["content"]: token["id"] for token in document["added_tokens"]}
    assert tokens[: len(ids)] == sorted(ids, key=ids.get) and len(set(tokens)) == len(ids) + 5
    assert tokens[value(reader, "tokenizer.ggml.eos_token_id")] == "</s>"


@pytest.mark.parametrize(("dtype", "wanted"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_transformers_loads_a_rounded_result_and_its_towers_in_that_type(service, dtype, wanted):
    case = CASES["gemma3-wrapped-yarn"]
    job = train(service, case.config, case.tokenizer, lora={"merge": True})
    folder = job.show()["artifacts_path"]
    exact = {name: tensor.clone() for name, tensor in reference.load_model(folder, torch.float32).state_dict().items()}
    assert export(job, dtype=dtype)["error"] is None
    rounded = reference.load_model(folder, "auto").state_dict()
    assert AutoConfig.from_pretrained(folder).dtype == wanted and any("vision" in name for name in exact)
    for name, tensor in exact.items():
        assert rounded[name].dtype == wanted and torch.equal(rounded[name], tensor.to(wanted)), name


@pytest.fixture
def hub():
    yield from serving("org/base", model_files())


def test_the_hub_reads_the_cards_header(launch, hub, tmp_path):
    hub.publish("datasets/org/123", {"train.txt": b"one\ntwo\n"})
    service = launch(env=hub.environment(tmp_path / "home"))
    datasets = [service.write("own.txt", "three\n"), "org/123"]
    job = service.run(model="org/base@main", train_dataset=datasets, lora={}, args=ARGS, export={"gguf": "f16"})
    card = ModelCard(job.artifact("README.md").decode())
    assert card.data.to_dict() == {
        "base_model": "org/base",
        "base_model_relation": "adapter",
        "datasets": ["org/123"],
        "library_name": "peft",
        "pipeline_tag": "text-generation",
        "tags": ["lockstep", "lora", "gguf"],
    }
    assert f"at commit `{job.show()['plan']['hub_commit']}`" in card.text
