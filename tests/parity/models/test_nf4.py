"""NF4 against bitsandbytes itself, as Transformers uses it."""

import copy

import bitsandbytes as bnb
import pytest
import torch
from peft import PeftModel
from transformers import AutoConfig, BitsAndBytesConfig

from parity.models import reference
from parity.models.checks import begin_adapter
from parity.models.reference import ARGS, GPT2, LLAMA, QWEN2
from support.tiny import GEMMA4, QWEN3_5

pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out", "ignore:.*tie_word_embeddings")

# One has several groups of scales, and the other a last block that is short and odd.
WIDE = {**LLAMA, "hidden_size": 192, "intermediate_size": 400}
ODD = {**GPT2, "n_embd": 33, "n_inner": 45}
SKIPS = {"llm_int8_skip_modules": ["lm_head", "model.layers.0.mlp", "k_proj"]}


def settings(double=False, **more):
    return BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=double, **more)


def load_quantized(folder, config):
    kind = reference.class_for(AutoConfig.from_pretrained(folder))
    return kind.from_pretrained(folder, quantization_config=config, device_map="cpu")


@torch.compiler.set_stance("force_eager")
def expand(weight):
    """In fp32, and as one row: with AVX-512, bitsandbytes takes the wrong scales where blocks cross rows."""
    state = copy.copy(weight.quant_state)
    state.dtype, state.shape = torch.float32, torch.Size([1, state.shape.numel()])
    return bnb.functional.dequantize_4bit(weight.data, state).reshape(weight.quant_state.shape)


def expanded(folder, quantized):
    """The model in float64, with the values that the 4-bit matrices stand for."""
    model = reference.load_model(folder)
    for name, module in quantized.named_modules():
        if isinstance(module, bnb.nn.Linear4bit):
            values, ours = expand(module.weight), model.get_submodule(name)
            ours.weight.data = (values if isinstance(ours, torch.nn.Linear) else values.T).double()
    return model


def evaluate(server, folder, model, **fields):
    rows = reference.write_rows(folder / "rows.jsonl", reference.random_rows(4))
    return server.run(model=str(model), eval_dataset=rows, args={"do_train": False}, **fields).show()


def assert_holds(ended, expected):
    """The export has the values that were evaluated, and they are the expected ones bit for bit."""
    ours = reference.load_model(ended["artifacts_path"]).state_dict()
    assert [name for name, values in expected.state_dict().items() if not torch.equal(ours[name], values)] == []
    loss = reference.evaluate(expected, reference.random_rows(4))
    assert ended["last_evaluation"]["loss"] == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize(
    ("config", "dtype", "more"),
    [
        (WIDE, torch.bfloat16, {}),
        (ODD, torch.float32, {}),
        (QWEN2, torch.float16, SKIPS),
        ({**QWEN3_5, **reference.TOKENS}, torch.float32, {}),
        ({**GEMMA4, **reference.TOKENS, "final_logit_softcapping": 5.0}, torch.bfloat16, {}),
    ],
    ids=["wide", "odd", "skips", "qwen3_5", "gemma4"],
)
def test_we_quantize_the_same_modules_to_the_same_bits(server, folder, config, dtype, more):
    model = reference.save_model(folder / "model", config, dtype)
    ended = evaluate(server, folder, model, quantization=settings(**more).to_dict(), workers=2)
    assert_holds(ended, expanded(model, load_quantized(model, settings(**more))))


@pytest.mark.parametrize("config", [WIDE, ODD], ids=["wide", "odd"])
def test_double_quantization_has_the_same_bits_from_the_same_mean(server, folder, config, monkeypatch):
    """PyTorch's mean of the scales depends on its threads and vector width. Ours is the correctly rounded one."""
    model = reference.save_model(folder / "model", config)
    ended = evaluate(server, folder, model, quantization=settings(double=True).to_dict())
    as_it_comes = expanded(model, load_quantized(model, settings(double=True)))
    reference.assert_same_logits(reference.load_model(ended["artifacts_path"]), as_it_comes, reference.random_rows(4))
    monkeypatch.setattr(torch.Tensor, "mean", lambda scales: (scales.double().sum() / scales.numel()).float())
    quantized = load_quantized(model, settings(double=True))
    monkeypatch.undo()
    assert_holds(ended, expanded(model, quantized))


@pytest.mark.parametrize(
    ("config", "quantization"),
    [
        (WIDE, settings(double=True)),
        (ODD, settings()),
        (QWEN2, settings(double=True, bnb_4bit_quant_storage="bfloat16", **SKIPS)),
    ],
    ids=["wide", "odd", "relabelled"],
)
def test_a_saved_4_bit_model_has_the_same_bits(server, folder, config, quantization):
    model = reference.save_model(folder / "model", config)
    quantized = load_quantized(model, quantization)
    quantized.save_pretrained(folder / "small", max_shard_size="30KB")
    ended = evaluate(server, folder, folder / "small", workers=3, sharding="full")
    assert ended["warnings"] == []
    assert_holds(ended, expanded(model, quantized))


@pytest.mark.parametrize(
    ("config", "sharding"),
    [
        ({**GPT2, "n_embd": 64, "n_head": 4}, "optimizer"),
        ({**LLAMA, "hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}, "full"),
    ],
    ids=["gpt2", "llama"],
)
def test_qlora_follows_peft_and_its_adapter_loads_on_the_4_bit_base(server, folder, config, sharding):
    begin_adapter(folder, config, {"r": 4, "target_modules": "all-linear"}).save_pretrained(folder / "adapter")
    quantized, rows = load_quantized(folder / "model", settings(double=True)), reference.random_rows()
    quantized.save_pretrained(folder / "small")
    dataset = reference.write_rows(folder / "rows.jsonl", rows)
    spec = {"model": str(folder / "small"), "train_dataset": dataset, "eval_dataset": dataset, "args": ARGS}
    job, merged = (
        server.submit(**spec, workers=2, sharding=sharding, lora={"from": str(folder / "adapter"), "merge": merge})
        for merge in (False, True)
    )
    model = PeftModel.from_pretrained(expanded(folder / "model", quantized), folder / "adapter", is_trainable=True)
    records = reference.train(model, rows)
    ended = job.wait()
    reference.assert_same_curve(job, records)
    reference.assert_same_logits(reference.load_model(merged.wait()["artifacts_path"]), model, rows)

    # Not in evaluation mode, in which bitsandbytes may repack its weights for a bf16 kernel.
    in_use = PeftModel.from_pretrained(
        load_quantized(folder / "model", settings(True)), ended["artifacts_path"]
    ).train()
    assert ended["last_evaluation"]["loss"] == pytest.approx(reference.mean_loss(in_use, rows).item(), rel=1e-5)
