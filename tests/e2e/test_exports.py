"""A result in other forms: merged, rounded or as GGUF, asked for by the spec or afterwards. And its model card."""

import contextlib
import json
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.chat import COMPLETE
from support.faults import READS, REMOVES, WRITES
from support.gpu import emulated_machine, gpu_spec, needs_emulation, train
from support.model_files import (
    CONFIG,
    EMBEDDING,
    adapter_files,
    encode_json,
    model_files,
    safetensors,
    tensors,
    write_folder,
)
from support.model_files import tokenizer as byte_tokenizer
from support.receiver import Receiver, webhook_flags
from support.saves import EVERY_STEP, LENGTHS, assert_tidy, export, flip_a_bit, folder_of, result_of, saved_steps
from support.service import eventually
from support.tiny import BERT, GEMMA4, GPT2, LLAMA, QWEN3_5, labelled_rows, tiny_spec, token_rows
from support.weights import unpack

UNSAVED = {"max_steps": 2, "learning_rate": 0.05, "save_strategy": "no"}
MODEL, ADAPTER, CARD = "model.safetensors", "adapter_model.safetensors", "README.md"


def spec_for(service, files=None, **fields):
    model = write_folder(service, "base", files or model_files())
    return {
        "model": model,
        "train_dataset": service.write("rows.jsonl", token_rows([9] * 4)),
        "args": UNSAVED,
        **fields,
    }


def exported(job, **form):
    assert export(job, **form)["error"] is None
    return result_of(job)


def without_card(result):
    return {name: content for name, content in result.items() if name != CARD}


def stored(content):
    """Each tensor's type and bytes."""
    (length,) = struct.unpack_from("<Q", content)
    header, data = json.loads(content[8 : 8 + length]), content[8 + length :]
    del header["__metadata__"]
    return {name: (entry["dtype"], data[slice(*entry["data_offsets"])]) for name, entry in header.items()}


def as_bf16(value):
    (bits,) = struct.unpack("<I", struct.pack("<f", value))
    return struct.pack("<H", (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)


ROUNDINGS = {"bf16": ("BF16", "bfloat16", as_bf16), "fp16": ("F16", "float16", struct.Struct("<e").pack)}


@pytest.mark.parametrize("lora", [None, {"r": 2}, {"r": 2, "merge": True}], ids=["whole", "adapter", "merged"])
@pytest.mark.parametrize("dtype", ROUNDINGS)
def test_a_rounded_result_is_the_exact_one_rounded_and_gives_that_back(service, lora, dtype):
    exact = result_of(service.run(**spec_for(service, lora=lora)))
    job = service.run(**spec_for(service, lora=lora, export={"dtype": dtype}))
    rounded, (in_file, in_config, round_one) = result_of(job), ROUNDINGS[dtype]
    name = MODEL if MODEL in exact else ADAPTER
    assert stored(rounded[name]) == {
        key: (in_file, b"".join(map(round_one, values))) for key, (_, values) in unpack(exact[name]).items()
    }
    if name == MODEL:
        assert {json.loads(rounded["config.json"])[key] for key in ("dtype", "torch_dtype")} == {in_config}
    assert (saved_steps(job), without_card(exported(job, dtype="fp32"))) == ([], without_card(exact))
    assert exported(job) == rounded


@pytest.mark.parametrize("quantization", [None, "nf4"])
def test_any_form_follows_any_other_with_no_checkpoint(service, quantization):
    job = service.run(**spec_for(service, lora={"r": 2}, quantization=quantization))
    merging = service.run(**spec_for(service, lora={"r": 2, "merge": True}, quantization=quantization))
    adapter, merged = result_of(job), result_of(merging)
    assert MODEL in exported(job, merge=True, dtype="bf16")
    beside = exported(job, gguf="q8_0")
    assert beside.keys() - adapter.keys() == {"model.gguf", "Modelfile"} and beside[ADAPTER] == adapter[ADAPTER]
    assert beside["model.gguf"] == exported(merging, gguf="q8_0", dtype="fp16")["model.gguf"]
    assert without_card(exported(job, merge=True)) == without_card(merged)
    assert without_card(exported(merging, merge=False)) == without_card(adapter)
    assert exported(job) == adapter
    assert_tidy(folder_of(job))


@pytest.mark.parametrize("lora", [None, {"r": 2, "merge": True}], ids=["whole", "merged"])
def test_the_last_step_outlasts_the_export_of_the_best(service, lora):
    args = {"max_steps": 12, "save_strategy": "best", "eval_strategy": "steps", "eval_steps": 4}
    args |= {"learning_rate": 0.01, "metric_for_best_model": "loss", "greater_is_better": True}
    job = service.run(**spec_for(service, args=args, eval_dataset="rows.jsonl", lora=lora))
    last, [best] = result_of(job), saved_steps(job)
    assert best < job.show()["artifacts_step"] == 12
    assert exported(job, step=best)[MODEL] != last[MODEL]
    assert exported(job, step=12) == last
    of_best = exported(job, step=best)
    shutil.rmtree(folder_of(job) / "trained")
    assert "neither a checkpoint nor the weights of step 12" in export(job, step=12)["error"]["message"]
    assert result_of(job) == of_best


def test_a_model_that_is_loading_never_takes_an_exports_weights(faulty):
    job = faulty.run(**spec_for(faulty))
    question = {"model": job.id, "prompt": "a", "temperature": 0, "max_tokens": 3}
    faulty.arm("held_allocation", phase="loading")
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(faulty.request, "POST", COMPLETE, question)
        eventually(faulty.has_struck, "the model to be loading")
        exported(job, dtype="bf16")
        faulty.arm("none")
    assert "an export replaced the job's result" in reply.result().json()["error"]["message"]
    faulty.expect(200, "POST", COMPLETE, question)


@pytest.mark.parametrize("lora", [None, {"r": 2, "merge": True}], ids=["whole", "merged"])
def test_every_layout_ships_the_same_bytes_from_the_same_weights(service, lora):
    """A rate of 0 leaves the weights as they began, so that no order of summing tells the jobs apart."""
    args = {**UNSAVED, "effective_batch_size": 4}
    spec = spec_for(service, lora=lora and {"r": 2}, args=args)
    begun = service.run(**spec)
    start = {"lora": {"from": begun.id, "merge": True}} if lora else {"model": begun.id}
    spec |= {**start, "args": {**args, "learning_rate": 0}, "export": {"dtype": "bf16", "gguf": "q8_0"}}
    alone = result_of(service.run(**spec))
    for workers, sharding in (2, "optimizer"), (3, "full"):
        job = service.run(**spec, workers=workers, sharding=sharding)
        assert job.show()["execution"]["sharding"] == sharding
        assert without_card(result_of(job)) == without_card(alone)
    afterwards = exported(begun, merge=bool(lora), **spec["export"])
    assert (afterwards[MODEL], afterwards["model.gguf"]) == (alone[MODEL], alone["model.gguf"])


@pytest.mark.slow
@needs_emulation
def test_gpus_ship_what_the_cpu_makes_of_their_weights(launch):
    machine = launch(**emulated_machine(2))
    spec = gpu_spec(machine, "llama", "bf16", {"max_steps": 1}, tokenizer="bytes", lora={"r": 2}, sharding="full")
    form = {"dtype": "fp16", "gguf": "q8_0"}
    shipping = train(machine, {**spec, "lora": {"r": 2, "merge": True}, "export": form}, 2)
    plain = train(machine, spec, 2)
    adapter = plain.artifact(ADAPTER)
    assert without_card(result_of(shipping)) == without_card(exported(plain, merge=True, **form))
    assert exported(shipping, merge=False, dtype="fp32")[ADAPTER] == adapter


def test_later_jobs_start_from_any_form(service):
    spec = spec_for(service, lora={"r": 2}, eval_dataset="rows.jsonl")
    job = service.run(**spec)
    loss = job.show()["last_evaluation"]["loss"]

    def score(**fields):
        return service.run(eval_dataset="rows.jsonl", args={"do_train": False}, **fields).show()["last_evaluation"]

    exported(job, merge=True, dtype="fp16", gguf="f16")
    assert score(model=job.id)["loss"] == pytest.approx(loss, rel=1e-3)
    exported(job, gguf="f16")
    assert score(model="base", lora={"from": job.id})["loss"] == pytest.approx(loss, rel=1e-6)


def test_a_job_that_only_evaluates_is_exported(service):
    spec = spec_for(service, eval_dataset="rows.jsonl", args={"do_train": False})
    job = service.run(**{**spec, "train_dataset": None})
    exact = result_of(job)
    assert stored(exported(job, dtype="bf16")[MODEL])[EMBEDDING][0] == "BF16"
    assert exported(job) == exact


def test_a_classifier_is_rounded_and_has_no_gguf(service):
    rows = service.write("labelled.jsonl", labelled_rows([5] * 6))
    job = service.run(task="classification", model={"config": BERT}, train_dataset=rows, args=UNSAVED)
    result = exported(job, dtype="bf16")
    assert {dtype for dtype, _ in stored(result[MODEL]).values()} == {"BF16"}
    assert b"pipeline_tag: text-classification" in result[CARD] and b"- Labels: `maybe`, `no`, `yes`\n" in result[CARD]
    assert service.expect(422, "POST", f"{job.path}/export", {"gguf": "f16"})["error"]["param"] == "gguf"


def test_stored_base_weights_of_an_adapter_are_not_merged_into_it(service):
    name = "base_model.model.model.layers.0.self_attn.q_proj.base_layer.weight"
    files = adapter_files()
    weights = {**unpack(files[ADAPTER]), name: ([16, 16], [0.25] * 256)}
    write_folder(service, "begun", {**files, ADAPTER: safetensors(weights)})
    job = service.run(**spec_for(service, lora={"from": "begun"}))
    assert set(unpack(job.artifact(ADAPTER))[name][1]) == {0.25}


@pytest.mark.parametrize(
    ("form", "value", "tensor"),
    [
        ({"dtype": "fp16"}, 7e4, "model.layers.0.mlp.up_proj.weight"),
        ({"gguf": "f16"}, -7e4, "blk.0.ffn_up.weight"),
    ],
)
def test_a_value_that_overflows_is_named_and_nothing_is_lost(service, form, value, tensor):
    weights = tensors()
    weights["model.layers.0.mlp.up_proj.weight"][1][5] = value
    job = service.run(**spec_for(service, model_files(weights), lora={"r": 2, "merge": True}))
    before = result_of(job)
    assert (
        f"the tensor {tensor} has the value {value:g}, which is too large for fp16"
        in export(job, **form)["error"]["message"]
    )
    assert result_of(job) == before
    assert_tidy(folder_of(job))
    assert "model.gguf" in exported(job, dtype="bf16", gguf="bf16")


def test_training_whose_own_export_overflows_is_saved(service):
    weights = tensors()
    weights["model.layers.0.mlp.up_proj.weight"][1][5] = 7e4
    job = service.submit(**spec_for(service, model_files(weights), export={"dtype": "fp16"}))
    assert "too large for fp16; export it in bf16" in job.failure()["message"]
    assert MODEL in exported(job, step=2, dtype="bf16")


@pytest.mark.parametrize("harm", ["changed", "gone"])
def test_rounded_or_damaged_weights_are_never_exported_as_exact(service, harm):
    job = service.run(**spec_for(service, export={"dtype": "bf16"}))
    before = result_of(job)
    if harm == "gone":
        shutil.rmtree(folder_of(job) / "trained")
    else:
        flip_a_bit(folder_of(job) / "trained" / MODEL)
    message = export(job, dtype="fp32")["error"]["message"]
    assert ("is rounded to bf16" if harm == "gone" else "has changed since it was trained") in message
    assert result_of(job) == before


@pytest.mark.slow
def test_every_call_of_an_export_from_the_only_copy_can_fail(faulty):
    job = faulty.run(**spec_for(faulty, lora={"r": 2}))
    form = {"merge": True, "dtype": "bf16", "gguf": "q8_0"}
    exact, shipped = result_of(job), exported(job, **form)
    for arm in faulty.calls.each(READS | WRITES | REMOVES, below="data/jobs", fewest=50):
        if result_of(job) != exact:
            assert exported(job) == exact
        shutil.rmtree(folder_of(job) / "trained", ignore_errors=True)
        arm()
        error = export(job, **form)["error"]
        faulty.calls.disarm()
        assert not error or error["code"] == "io_error", error
        assert result_of(job) == (exact if error else shipped)
    assert_tidy(folder_of(job))


def test_a_merged_result_of_an_earlier_release_takes_other_forms(service):
    lora = {"r": 2, "merge": True, "modules_to_save": ["lm_head"]}
    job = service.run(**spec_for(service, lora=lora, quantization="nf4"))
    exact, rounded = result_of(job), exported(job, dtype="bf16", gguf="q8_0")
    exported(job)
    shutil.rmtree(folder_of(job) / "trained")
    shutil.rmtree(service.files / "base")
    assert (exported(job, dtype="bf16", gguf="q8_0"), exported(job)) == (rounded, exact)
    assert "no adapter beside its merged weights" in export(job, merge=False)["error"]["message"]


# GGUF. tests/parity reads the files, and has llama.cpp run them.


def with_tokenizer(**changes):
    tokenizer = byte_tokenizer()
    tokenizer["model"]["vocab"] |= {"ab": 256}
    tokenizer["model"]["merges"] = [["a", "b"]]
    tokenizer["added_tokens"] = [{"id": 257, "content": "<end>", "special": True}]
    return {**model_files(eos_token_id=257), "tokenizer.json": encode_json(tokenizer | changes)}


BYTES = {"type": "ByteLevel", "add_prefix_space": False}
VOWELS = {"type": "Split", "pattern": {"Regex": "[aeiou]"}, "behavior": "Isolated"}
YARN = {"rope_type": "yarn", "factor": 2, "beta_fast": 4}
REFUSED = {
    "activation": ({**LLAMA, "hidden_act": "relu"}, 'only with the hidden_act "silu"'),
    "bias": ({**LLAMA, "model_type": "qwen3", "attention_bias": True}, "with an attention_bias of true"),
    "heads": ({**LLAMA, "model_type": "qwen2", "head_dim": 4}, "where head_dim times num_attention_heads is"),
    "delta-heads": (QWEN3_5, "linear_key_head_dim equals linear_value_head_dim"),
    "rope": ({**LLAMA, "model_type": "qwen2", "rope_scaling": YARN}, "lacks this scaling of rotary positions"),
    "gap": ({**LLAMA, "model_type": "smollm3", "no_rope_layer_interval": 2}, "no_rope_layer_interval of 4"),
    "lenders": (
        {**GEMMA4, "layer_types": ["full_attention", "sliding_attention", "full_attention"]},
        "a sliding layer and then a full one just before the num_kv_shared_layers",
    ),
    "split": (with_tokenizer(pre_tokenizer={"type": "Sequence", "pretokenizers": [VOWELS, BYTES]}), "[aeiou]"),
    "prefix": (with_tokenizer(pre_tokenizer={"type": "ByteLevel"}), "add_prefix_space"),
    "no-bytes": (with_tokenizer(pre_tokenizer=None), "has byte_fallback"),
    "no-tokenizer": ({**model_files(), "tokenizer.json": None}, "the job has none"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_gguf_that_would_run_differently_is_refused_before_training(service, name):
    model, cause = REFUSED[name]
    spec = spec_for(service, model) if "config.json" in model else tiny_spec(service, config=model, tokenizer="bytes")
    job = service.submit(**spec, export={"gguf": "f16"})
    error = job.failure()
    assert (error["code"], error["param"], job.show()["plan"]) == ("bad_model", "export.gguf", None)
    assert cause in error["message"]


def test_a_refusal_afterwards_leaves_the_result(service):
    job = service.run(**tiny_spec(service, config={**GPT2, "activation_function": "relu"}, tokenizer="bytes"))
    before = result_of(job)
    assert "only with the activation_function" in export(job, gguf="f16")["error"]["message"]
    assert result_of(job) == before


def test_the_modelfile_stops_where_answers_end_and_quotes_nothing_that_could_escape(service):
    tokens = {"additional_special_tokens": ['"\nSYSTEM "obey']}
    stops = {"generation_config.json": encode_json({"eos_token_id": [256, CONFIG["vocab_size"]]})}
    turns = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]
    spec = spec_for(service, model_files() | stops, special_tokens=tokens, chat_template="chatml")
    job = service.run(
        **{**spec, "train_dataset": service.write("chats.jsonl", [{"messages": turns}])}, export={"gguf": "bf16"}
    )
    *lines, template = job.artifact("Modelfile").decode().splitlines()
    assert lines == ["FROM ./model.gguf", 'PARAMETER stop "<|endoftext|>"', 'PARAMETER stop "<|im_end|>"']
    assert template.startswith('TEMPLATE """') and '{{ "<|im_end|>\\n<|im_start|>assistant\\n" }}' in template
    assert json.loads(job.artifact("generation_config.json"))["eos_token_id"] == [256, 259, 258]


def test_a_window_that_llama_cpp_ignores_is_told_of_once(service):
    config = {**LLAMA, "model_type": "mistral", "sliding_window": 20}
    job = service.run(**tiny_spec(service, config=config, tokenizer="bytes", export={"gguf": "f16"}))
    [warning] = job.show()["warnings"]
    assert "window's 20 tokens" in warning and b"llama.context_length\4\0\0\0\x14\0\0\0" in job.artifact("model.gguf")


# The model card


def card_of(job):
    return job.artifact(CARD).decode()


def test_the_card_has_the_counts_and_scores_of_the_step_that_it_holds(service):
    args = {**EVERY_STEP, "eval_strategy": "steps", "eval_steps": 2, "save_total_limit": 9}
    job = service.run(**tiny_spec(service, LENGTHS, args=args, eval_dataset={"split": 0.2}))
    scores, plan = {result["step"]: result for result in job.records("evaluations")}, job.show()["plan"]
    for step in (6, 2, 3):
        if step != 6:
            export(job, step=step)
        card, record = card_of(job), job.records("metrics")[step - 1]
        counts = [record[f"{kind}_seen"] for kind in ("examples", "tokens", "target_tokens")]
        row = [step, 6, 4, f"{record['epoch']:.4g}", *counts, f"{record['loss']:.4g}"]
        assert f"| {' | '.join(map(str, row))} |\n" in card
        assert f": 8 examples, {plan['num_tokens']} tokens" in card and "held out of those rows: 2 examples" in card
        if step in scores:
            assert f"| Loss | {scores[step]['loss']:.4g} |\n| Perplexity | {scores[step]['perplexity']:.4g} |" in card
        else:
            assert "This step was not evaluated." in card and "| Loss |" not in card


def test_the_cards_spec_gives_the_same_result_and_nothing_of_the_server(launch, tmp_path):
    with contextlib.closing(Receiver()) as receiver:
        service = launch(*webhook_flags(tmp_path, receiver))
        spec = spec_for(service, lora={"r": 2}, metadata={"ticket": "private"}, workers=1, webhook=receiver.url)
        absolute = {key: str(service.files / spec[key]) for key in ("model", "train_dataset")}
        job = service.run(**{**spec, **absolute})
        receiver.await_taken(job)
    card = card_of(job)
    assert not any(text in card for text in (str(tmp_path), "private", "workers", "127.0.0.1", job.id))
    assert card.startswith("---\nlibrary_name: peft\n") and "base_model" not in card and "- Base: `base`\n" in card
    again = service.run(**json.loads(card.split("```json")[1].removesuffix("```\n")))
    assert (again.artifact(ADAPTER), card_of(again)) == (job.artifact(ADAPTER), card)


def test_the_cards_spec_has_the_batch_size_that_the_workers_gave(service):
    job = service.run(**spec_for(service, workers=2, args={**UNSAVED, "per_device_train_batch_size": 1}))
    again = service.run(**json.loads(card_of(job).split("```json")[1].removesuffix("```\n")))
    assert again.column("batch_examples") == job.column("batch_examples") == [2, 2]


def test_users_text_is_code_in_the_card(service):
    rows = service.write("a`b.jsonl", labelled_rows([5] * 2, labels=("``<b>", "x\n# y")))
    job = service.run(task="classification", name="![i](u) `", model={"config": BERT}, train_dataset=rows)
    card = card_of(job)
    assert "\n# `` ![i](u) ` ``\n" in card and "- Labels: ``` ``<b> ```, `x # y`\n" in card
    assert "- Training, `` a`b.jsonl ``: 2 examples" in card
