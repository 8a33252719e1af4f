"""Added tokens and samples, against add_special_tokens, resize_token_embeddings and generate."""

import pytest
import torch
from peft import AutoPeftModelForCausalLM, LoraConfig, get_peft_model
from transformers import AutoTokenizer, GenerationConfig

from parity.models import reference
from parity.models.families import GEMMA4, QWEN3_5
from parity.models.reference import ARGS, FAMILIES, GPT2, LLAMA

pytestmark = pytest.mark.filterwarnings("ignore:.*tie_word_embeddings")

SPECIAL = {"pad_token": "<pad>", "eos_token": "<end>", "additional_special_tokens": ["<a>", "<b>"]}
TEXTS = [f"<a>{sentence}<b>" for sentence in reference.sentences(12, seed=1)]


def save_with_tokenizer(folder, config, spare_rows=0):
    tokenizer = reference.save_tokenizer(folder / "model")
    reference.save_model(folder / "model", {**config, "vocab_size": len(tokenizer) + spare_rows})
    return tokenizer


def submit(server, folder, **fields):
    dataset = reference.write_rows(folder / "rows.jsonl", [{"text": text} for text in TEXTS])
    spec = {"model": str(folder / "model"), "train_dataset": dataset, "eval_dataset": dataset, "args": ARGS}
    return server.submit(**{**spec, "workers": 2, **fields})


def encode(tokenizer):
    return [{"input_ids": [*tokenizer.encode(text), tokenizer.eos_token_id]} for text in TEXTS]


@pytest.mark.parametrize("config, spare_rows", [(GPT2, 0), (LLAMA, 2), (LLAMA, 12)], ids=["tied", "grows", "spare"])
def test_new_tokens_start_at_the_mean_and_export_alike(server, folder, config, spare_rows):
    old = len(save_with_tokenizer(folder, config, spare_rows))
    ended = (job := submit(server, folder, special_tokens=SPECIAL)).wait()

    tokenizer = AutoTokenizer.from_pretrained(ended["artifacts_path"])
    wanted = AutoTokenizer.from_pretrained(folder / "model")
    wanted.add_special_tokens(SPECIAL)
    assert tokenizer.get_vocab() == wanted.get_vocab()
    assert (tokenizer.pad_token, tokenizer.eos_token, len(tokenizer)) == ("<pad>", "<end>", old + 4)

    model = reference.load_model(folder / "model")
    model.resize_token_embeddings(old + max(spare_rows, 4), mean_resizing=False)
    with torch.no_grad():
        for matrix in (model.get_input_embeddings().weight, model.get_output_embeddings().weight):
            matrix[old : old + 4] = matrix[:old].mean(0)
    start = reference.snapshot(model)
    reference.assert_same_curve(job, reference.train(model, encode(wanted)))
    exported = reference.load_model(ended["artifacts_path"])
    reference.assert_same_weights(exported, model, start)
    for settings in (exported.config, exported.generation_config):
        assert (settings.pad_token_id, settings.eos_token_id) == (tokenizer.pad_token_id, tokenizer.eos_token_id)


@pytest.mark.parametrize("config", [GPT2, LLAMA], ids=["tied", "untied"])
def test_an_adapter_carries_its_new_tokens(server, folder, config):
    save_with_tokenizer(folder, config)
    ended = (job := submit(server, folder, special_tokens=SPECIAL, lora={"r": 2})).wait()
    rows = encode(AutoTokenizer.from_pretrained(ended["artifacts_path"]))
    loss = ended["last_evaluation"]["loss"]
    adapted = AutoPeftModelForCausalLM.from_pretrained(ended["artifacts_path"])
    assert reference.evaluate(adapted, rows) == pytest.approx(loss, rel=1e-5)

    args = {"max_steps": 1, "learning_rate": 0}
    merged = submit(server, folder, lora={"from": job.id, "merge": True}, args=args).wait()
    assert merged["last_evaluation"]["loss"] == pytest.approx(loss, rel=1e-5)
    assert reference.evaluate(reference.load_model(merged["artifacts_path"]), rows) == pytest.approx(loss, rel=1e-5)


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`", "ignore:fan_in_fan_out")
@pytest.mark.parametrize("saves", [False, True], ids=["frozen", "trained"])
@pytest.mark.parametrize("config, embedding", [(GPT2, "wte"), (LLAMA, "embed_tokens")], ids=["tied", "untied"])
def test_we_load_pefts_adapter_with_new_tokens(server, folder, config, embedding, saves):
    tokenizer = save_with_tokenizer(folder, config)
    tokenizer.add_special_tokens(SPECIAL)
    model = reference.load_model(folder / "model", torch.float32)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    settings = LoraConfig(task_type="CAUSAL_LM", modules_to_save=[embedding, "lm_head"] if saves else None)
    model = get_peft_model(model, settings)
    reference.perturb(reference.trainable(model).values())
    for part in (model, tokenizer):
        part.save_pretrained(folder / "adapter")
    ended = submit(server, folder, lora={"from": str(folder / "adapter")}, args={"do_train": False}).wait()
    assert ended["last_evaluation"]["loss"] == pytest.approx(reference.evaluate(model, encode(tokenizer)), rel=1e-5)


def continuation(model_folder, tokenizer, ids, limit):
    settings = GenerationConfig.from_pretrained(model_folder)
    settings.update(do_sample=False, max_new_tokens=limit, pad_token_id=0)
    prompt = torch.tensor([ids])
    output = reference.load_model(model_folder).generate(prompt, settings, attention_mask=torch.ones_like(prompt))
    return output[0, len(ids) :].tolist()


SAMPLED = {**FAMILIES, "qwen3_5": QWEN3_5, "gemma4": {**GEMMA4, "vocab_size_per_layer_input": 300}}


@pytest.mark.parametrize("name", SAMPLED)
def test_samples_equal_generate(server, folder, name):
    tokenizer = save_with_tokenizer(folder, SAMPLED[name])
    prompts, limit = ["<a>the quick", TEXTS[0][:-2]], 16
    args = {**ARGS, "learning_rate": 0.02, "max_steps": 30}
    ended = (job := submit(server, folder, sample_prompts=prompts, sample_max_new_tokens=limit, args=args)).wait()
    samples = [event["data"] for event in job.events("sample")]
    expected = [(0, folder / "model", p) for p in prompts] + [(30, ended["artifacts_path"], p) for p in prompts]
    for sample, (step, model_folder, prompt) in zip(samples, expected, strict=True):
        ids = continuation(model_folder, tokenizer, tokenizer.encode(prompt), limit)
        assert (sample["step"], sample["prompt"], sample["ids"]) == (step, prompt, ids)
        stopped = ids[-1] == tokenizer.eos_token_id
        assert sample["finish_reason"] == ("stop" if stopped else "length")
        if "\ufffd" not in (text := tokenizer.decode(ids[: len(ids) - stopped])):
            assert sample["text"] == text
    assert samples[-1]["finish_reason"] == "stop"
