"""Finding models, adapters and tokenizers, and what the plan says about them."""

import json
import os
import time

import pytest

from support.model_files import (
    CONFIG,
    EMBEDDING,
    EOS,
    TURN_END,
    adapter_files,
    encode_json,
    model_files,
    random_tensors,
    safetensors,
    tensors,
    write_folder,
)
from support.service import Service, eventually
from support.tiny import tiny_spec
from support.weights import unpack

FILES = model_files()
INDEX = "model.safetensors.index.json"
CHAT = [{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello there"}]}]
ONE_STEP = {"dry_run": False, "args": {"max_steps": 1}}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    shared = Service(tmp_path_factory.mktemp("service"))
    write_folder(shared, "base", FILES)
    shared.write("a.txt", "hello\n\nwide world\n")
    shared.write("chat.jsonl", CHAT)
    shared.write("ids.jsonl", [{"input_ids": [1, 2, 3, 4], "labels": [-100, -100, 3, 4]}])
    yield shared
    shared.close()


@pytest.fixture
def submit(service):
    return lambda **fields: service.submit(**{"model": "base", "train_dataset": "a.txt", "dry_run": True, **fields})


@pytest.fixture
def folder(service, tmp_path):
    """Writes a folder for this test alone, and returns its name."""
    return lambda files: write_folder(service, tmp_path.name, files)


def assert_refused(job, code, *parts):
    error = job.failure()
    assert error["code"] == code and all(part in error["message"] for part in parts), error


def segments(job):
    job.wait()
    return [(part["text"], part["trained"]) for part in job.events("plan")[0]["data"]["example"]["segments"]]


def exported(job, name):
    job.wait()
    return json.loads(job.artifact(name))


def test_the_plan_counts_rows_tokens_and_parameters(submit):
    plan = submit(eval_dataset="ids.jsonl", max_length=8, args={"per_device_train_batch_size": 1}).wait()["plan"]
    assert plan["rows"] == {"read": 3, "used": 2, "blank": 1, "without_targets": 0, "truncated": 1}
    assert (plan["num_examples"], plan["num_tokens"], plan["num_target_tokens"]) == (2, 14, 12)
    assert (plan["steps_per_epoch"], plan["total_steps"], plan["hub_commit"]) == (2, 6, None)
    assert plan["parameters"] == plan["trainable_parameters"] == sum(len(values) for _, values in tensors().values())
    assert plan["evaluation"]["num_target_tokens"] == 2


def test_hashes_follow_the_contents(submit, folder):
    before = submit().wait()["plan"]["hashes"]
    assert submit(name="again").wait()["plan"]["hashes"] == before
    after = submit(model=folder(model_files(tensors(seed=1), sharded=True))).wait()["plan"]["hashes"]
    assert after["weights"] != before["weights"] and after["train_tokens"] == before["train_tokens"]


def test_a_remembered_hash_never_outlives_an_edit(submit, service, folder):
    model = folder(model_files({**tensors(), "unused": ([1 << 21], [0.0] * (1 << 21))}))
    path = service.files / model / "model.safetensors"

    def weights_hash():
        return submit(model=model).wait()["plan"]["hashes"]["weights"]

    before = weights_hash()
    # A file is remembered only once its times have settled.
    eventually(lambda: time.time() > path.stat().st_ctime + 3, "the file to settle")
    assert weights_hash() == before
    (entry,) = service.data.glob("**/digests-1/*")
    entry.write_text("0" * 32)
    assert weights_hash() == "0" * 32
    times = path.stat()
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert weights_hash() not in (before, "0" * 32)


def test_max_length_follows_the_context(submit):
    assert submit().wait()["plan"]["max_length"] == 96
    assert submit(model_config={"max_position_embeddings": 9000}).wait()["plan"]["max_length"] == 2048
    assert_refused(submit(max_length=97), "invalid_spec", "max_length is 97", "96")


def test_the_plan_event_marks_what_is_trained(submit, service):
    assert segments(submit()) == [("h", False), ("ello<|endoftext|>", True)]
    assert segments(submit(train_dataset=service.write("split.txt", "été"))) == [
        ("", False),
        ("été<|endoftext|>", True),
    ]
    job = submit(train_dataset="chat.jsonl", chat_template="chatml")
    prompt = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    assert segments(job) == [(prompt, False), ("Hello there<|im_end|>", True), ("\n", False)]
    assert "«Hello there<|im_end|>»" in job.events("plan")[0]["message"]


@pytest.mark.parametrize("tokenizer", [None, b'{"model": {"type": "Unigram"}}'], ids=["missing", "unimplemented"])
def test_only_text_needs_a_tokenizer(submit, folder, tokenizer):
    model = folder({**FILES, "tokenizer.json": tokenizer})
    job = submit(model=model, train_dataset="ids.jsonl")
    assert segments(job) == [("1 2", False), (" 3 4", True)]
    assert bool(job.show()["warnings"]) == bool(tokenizer)
    cause = "Unigram" if tokenizer else "no tokenizer.json"
    assert cause in submit(model=model).failure()["message"]
    assert_refused(submit(model=model, train_dataset="ids.jsonl", sample_prompts=["a"]), "bad_model", cause)
    assert_refused(submit(train_dataset="ids.jsonl", tokenizer=model), "bad_model", cause)


def index_of(shard):
    return {"model.safetensors": None, INDEX: encode_json({"weight_map": {EMBEDDING: shard}})}


BAD_MODELS = {
    "has no config.json": {"config.json": None},
    "line 1": {"config.json": b"{"},
    'model_type "albert"': {"config.json": encode_json({**CONFIG, "model_type": "albert"})},
    "model.layers.1": {"config.json": encode_json({**CONFIG, "num_hidden_layers": 2})},
    "has no model.safetensors": {"model.safetensors": None},
    "model.safetensors of": {"model.safetensors": FILES["model.safetensors"][:-9]},
    "nor one of torch.save": {"model.safetensors": None, "pytorch_model.bin": b"x"},
    "lora.from": {"config.json": None, "model.safetensors": None, **adapter_files()},
    "no plain file name": index_of("../base/model.safetensors"),
    "has no gone.safetensors": index_of("gone.safetensors"),
}


@pytest.mark.parametrize("cause", BAD_MODELS)
def test_a_bad_model_is_explained(submit, folder, cause):
    assert_refused(submit(model=folder({**FILES, **BAD_MODELS[cause]})), "bad_model", cause)


def test_paths_of_the_wrong_kind_are_explained(submit, service):
    os.mkfifo(service.files / "pipe.txt")
    assert_refused(submit(train_dataset="pipe.txt"), "bad_dataset", "not a regular file")
    assert_refused(submit(train_dataset="base"), "bad_dataset", "base/tokenizer.json, line 1")
    assert_refused(submit(train_dataset="typo.txt"), "bad_dataset", "typo.txt does not exist")
    assert_refused(submit(model="base/config.json"), "bad_model", "is a file")
    assert_refused(submit(model="./typo"), "bad_model", "neither a folder nor a Hub id")


def test_only_allowed_paths_are_read(launch, tmp_path):
    outside, extra = tmp_path / "outside", tmp_path / "extra"
    for place in (outside, extra):
        place.mkdir()
        for name, content in {**FILES, "a.txt": b"hello"}.items():
            (place / name).write_bytes(content)
    service = launch("--allow-path", tmp_path / "service-0", "--allow-path", extra)
    spec = {"model": str(extra), "train_dataset": str(extra / "a.txt"), "dry_run": True}
    service.submit(**spec).wait()

    (service.files / "link.txt").symlink_to(outside / "a.txt")
    for path in ("link.txt", "../../outside/a.txt", str(outside / "missing.txt"), f"{extra}-sibling/a.txt"):
        assert_refused(service.submit(**{**spec, "train_dataset": path}), "bad_dataset", "--allow-path")
    for fields in ({"model": str(outside)}, {"tokenizer": str(outside)}, {"lora": {"from": str(outside)}}):
        assert_refused(service.submit(**{**spec, **fields}), "bad_model", "--allow-path")
    for name in FILES:
        model = write_folder(service, f"linked-{name}", {**FILES, name: None})
        (service.files / model / name).symlink_to(outside / name)
        assert_refused(service.submit(**{**spec, "model": model}), "bad_model", name, "--allow-path")
    (service.data / "note.txt").write_text("hello")
    assert_refused(service.submit(**{**spec, "train_dataset": "../data/note.txt"}), "bad_dataset", "data folder")


def test_overrides_reach_the_export_and_a_typo_warns(submit):
    job = submit(model_config={"attention_dropout": 0.25, "atention_dropout": 0.5}, **ONE_STEP)
    assert exported(job, "config.json")["attention_dropout"] == 0.25
    (warning,) = job.show()["warnings"]
    assert "model_config.atention_dropout" in warning


@pytest.mark.parametrize("differs", [False, True])
def test_a_stored_head_unties_only_if_it_differs(submit, folder, differs):
    weights = {**tensors(), "lm_head.weight": tensors(seed=int(differs))[EMBEDDING]}
    job = submit(model=folder(model_files(weights)), **ONE_STEP)
    assert exported(job, "config.json")["tie_word_embeddings"] == (not differs)


@pytest.mark.parametrize("added, rows", [(2, 272), (20, 279)])
def test_the_embedding_grows_only_when_it_must(submit, folder, added, rows):
    special = {"pad_token": "<pad>", "additional_special_tokens": [f"<{i}>" for i in range(added - 1)]}
    job = submit(model=folder(model_files(vocab_size=272)), special_tokens=special, **ONE_STEP)
    config = exported(job, "config.json")
    ids = {token["content"]: token["id"] for token in exported(job, "tokenizer.json")["added_tokens"]}
    assert (config["vocab_size"], max(ids.values())) == (rows, 258 + added)
    assert config["pad_token_id"] == exported(job, "generation_config.json")["pad_token_id"] == ids["<pad>"]


def test_lora_trains_the_rows_of_new_tokens(submit):
    job = submit(special_tokens={"pad_token": "<pad>"}, lora={}, **ONE_STEP)
    assert exported(job, "adapter_config.json")["modules_to_save"] == ["embed_tokens", "lm_head"]
    assert any("modules_to_save" in event["message"] for event in job.events("notice"))


def test_a_chat_model_is_exported_to_stop_at_the_end_of_its_turn(submit):
    job = submit(train_dataset="chat.jsonl", chat_template="chatml", **ONE_STEP)
    assert exported(job, "generation_config.json")["eos_token_id"] == [EOS, TURN_END]


def test_an_adapter_warns_if_its_base_would_not_stop(submit, folder):
    chat = {"train_dataset": "chat.jsonl", "chat_template": "chatml", "lora": {}}
    job = submit(**chat, **ONE_STEP)
    assert exported(job, "generation_config.json")["eos_token_id"] == [EOS, TURN_END]
    (warning,) = job.show()["warnings"]
    assert f"eos_token_id=[{EOS},{TURN_END}]" in warning
    (warning,) = submit(lora={}, special_tokens={"eos_token": "<|im_end|>"}).wait()["warnings"]
    assert f"eos_token_id=[{TURN_END}]" in warning
    tuned = folder({**FILES, "generation_config.json": encode_json({"eos_token_id": [TURN_END, EOS]})})
    assert submit(**chat, model=tuned).wait()["warnings"] == []


def test_a_continued_adapter_keeps_its_stop_tokens(submit):
    first = submit(train_dataset="chat.jsonl", chat_template="chatml", lora={}, **ONE_STEP)
    first.wait()
    merged = submit(lora={"from": first.id, "merge": True}, **ONE_STEP)
    assert exported(merged, "generation_config.json")["eos_token_id"] == [EOS, TURN_END]


def test_an_export_names_the_inputs_even_if_its_preparation_did_not(submit, service):
    job = submit(dry_run=False, args={"max_steps": 1, "save_steps": 1})
    config, document = exported(job, "tokenizer_config.json"), job.artifact("tokenizer.json")
    assert config["model_input_names"] == ["input_ids", "attention_mask"]
    older = {key: value for key, value in config.items() if key != "model_input_names"}
    for place in ("model", "artifacts"):
        (service.data / "jobs" / job.id / place / "tokenizer_config.json").write_text(json.dumps(older))
    job.post("export", step=1)

    def is_mended():
        reply = service.request("GET", f"{job.path}/artifacts/tokenizer_config.json")
        return reply.status == 200 and reply.json() == config

    eventually(is_mended, "the new export")
    assert job.artifact("tokenizer.json") == document


def test_a_job_that_will_not_train_says_so_first(submit):
    for held_out in ("a.txt", {"split": 0.5}):
        job = submit(eval_dataset=held_out, args={"output_dir": "out", "do_train": False, "report_to": []})
        first, *others = job.show()["warnings"]
        assert first.startswith("this job will not train") and "set args.do_train to true" in first and others
    assert submit(train_dataset=None, eval_dataset="a.txt", args={"do_train": False}).wait()["warnings"] == []


def test_unused_tensors_warn_but_known_buffers_do_not(submit, folder):
    buffers = ["model.layers.0.self_attn.rotary_emb.inv_freq", "h.0.attn.bias", "h.0.attn.masked_bias"]
    weights = {**tensors(), **random_tensors(dict.fromkeys(buffers, [4])), "lm_head.weight": tensors()[EMBEDDING]}
    assert submit(model=folder(model_files(weights))).wait()["warnings"] == []
    second_layer = {name.replace("layers.0", "layers.1"): tensor for name, tensor in tensors().items()}
    (warning,) = submit(model=folder(model_files({**weights, **second_layer}))).wait()["warnings"]
    assert "neither used nor exported: model.layers.1.input_layernorm.weight, " in warning
    assert warning.endswith(" and 5 more")


def test_untrained_chat_tokens_warn_only_if_they_stay_frozen(submit, folder):
    weights = tensors()
    weights[EMBEDDING][1][TURN_END * 16 :] = [0.0] * 16
    chat = {"model": folder(model_files(weights)), "train_dataset": "chat.jsonl", "chat_template": "chatml"}
    merge = {"merge": True}  # an adapter would warn of its stop tokens too
    (warning,) = submit(**chat, lora=merge).wait()["warnings"]
    assert "<|im_end|>" in warning and "<|im_start|>" not in warning
    quiet = [{}, {"lora": {**merge, "modules_to_save": ["embed_tokens", "lm_head"]}}, {"lora": merge, "model": "base"}]
    for fields in quiet:
        assert submit(**{**chat, **fields}).wait()["warnings"] == []


def test_cut_answers_warn(submit):
    (warning,) = submit(train_dataset="chat.jsonl", chat_template="chatml", max_length=25).wait()["warnings"]
    assert "max_length 25" in warning and "1 of 1 rows" in warning


def test_a_prompt_that_cannot_be_continued_is_named(submit):
    assert_refused(submit(sample_prompts=["a", "b" * 96]), "invalid_spec", "sample_prompts.1", "96 tokens")
    assert_refused(submit(sample_prompts=[CHAT[0]]), "invalid_spec", "sample_prompts.0", "template")


def test_an_adapters_own_settings_apply(submit, folder):
    adapter = folder(adapter_files(init_lora_weights="gaussian", setting_of_a_later_peft=None))
    job = submit(lora={"from": adapter, "r": 9, "lora_alpha": 4}).wait()
    assert job["plan"]["trainable_parameters"] == 2 * 2 * 16
    (warning,) = job["warnings"]
    assert "lora.r is ignored" in warning


@pytest.mark.parametrize(
    "setting",
    [{"use_dora": True}, {"peft_type": "IA3"}, {"init_lora_weights": "pissa"}, {"setting_of_a_later_peft": 3}],
    ids=str,
)
def test_an_adapter_that_needs_more_is_refused_by_name(submit, folder, setting):
    assert_refused(submit(lora={"from": folder(adapter_files(**setting))}), "bad_model", *setting)


def test_an_adapters_idle_names_warn_but_its_lost_parts_are_refused(submit, folder):
    adapter = folder(adapter_files(target_modules=["q_proj", "c_attn"], modules_to_save=["score"]))
    job = submit(lora={"from": adapter}, **ONE_STEP)
    assert exported(job, "adapter_config.json")["target_modules"] == ["q_proj"]
    assert [warning.split()[0] for warning in job.show()["warnings"]] == ['"score"', '"c_attn"']
    for targets, cause in ((["q_proj", "v_proj"], "lacks the tensor"), (["c_attn"], "matches no linear module")):
        assert_refused(submit(lora={"from": folder(adapter_files(target_modules=targets))}), "bad_model", cause)
    deeper = with_tensors(adapter_files(), random_tensors({"model.layers.1.self_attn.q_proj.lora_A.weight": [2, 16]}))
    assert_refused(submit(lora={"from": folder(deeper)}), "bad_model", "layers.1.self_attn.q_proj.lora_A")


def with_tensors(adapter, more):
    stored = unpack(adapter["adapter_model.safetensors"]) | {f"base_model.model.{name}": more[name] for name in more}
    return {**adapter, "adapter_model.safetensors": safetensors(stored)}


def test_an_adapters_frozen_embedding_is_used_and_handed_on(submit, service, folder):
    other = tensors(seed=1)[EMBEDDING]
    adapter = folder(with_tensors(adapter_files(), {EMBEDDING: other, "lm_head.weight": other}))
    twin = write_folder(service, "twin", {**model_files({**tensors(), EMBEDDING: other}), **adapter_files()})

    def train(source, **fields):
        job = submit(lora={"from": source}, args={"max_steps": 1, "save_steps": 1}, dry_run=False, **fields)
        job.wait()
        return job

    first, twins_first = train(adapter), train(twin, model=twin)
    assert first.column("loss") == twins_first.column("loss")
    assert train(first.id).column("loss") == train(twins_first.id, model=twin).column("loss")
    assert_refused(submit(lora={"from": f"{first.id}@1"}), "bad_model", "export that step")


def test_an_adapter_on_another_base_warns(submit, folder):
    first = submit(lora={}, **ONE_STEP)
    first.wait()
    assert submit(lora={"from": first.id}).wait()["warnings"] == []
    (warning,) = submit(model=folder(model_files(tensors(seed=1))), lora={"from": first.id}).wait()["warnings"]
    assert first.id in warning and "other base weights" in warning


def test_fresh_weights_of_another_seed_are_another_base(service):
    spec = tiny_spec(service, args={"max_steps": 1})
    spec |= {"lora": {"from": service.run(**spec, lora={}).id}, "dry_run": True}
    assert service.run(**spec).show()["warnings"] == []
    (warning,) = service.run(**{**spec, "args": {"seed": 1}}).show()["warnings"]
    assert "other base weights" in warning


@pytest.mark.parametrize("lora", [None, {"r": 2}], ids=["full", "lora"])
def test_a_job_starts_from_an_earlier_one_and_outlives_it(submit, service, lora):
    args = {"max_steps": 2, "learning_rate": 0.05, "save_steps": 1, "eval_strategy": "steps", "eval_steps": 1}
    first = submit(eval_dataset="a.txt", lora=lora, args=args, dry_run=False)
    first.wait()
    losses = {record["step"]: record["loss"] for record in first.records("evaluations")}

    def start(source, **args):
        origin = {"lora": {"from": source}} if lora else {"model": source}
        return submit(**origin, eval_dataset="a.txt", args=args, dry_run=False)

    for source, step in ((first.id, 2), (f"{first.id}@1", 1)):
        assert start(source, do_train=False).wait()["last_evaluation"]["loss"] == pytest.approx(losses[step], rel=1e-6)
    wrong_way = submit(model=first.id) if lora else submit(lora={"from": first.id})
    assert_refused(wrong_way, "bad_model", "give it as lora.from" if lora else "give it as model")

    second = start(first.id, max_steps=10**9, save_strategy="no")
    second.pids_at(1)
    second.post("cancel")
    step = second.wait("cancelled")["progress"]["step"]
    assert service.request("DELETE", first.path).status == 200
    second.post("resume")
    second.pids_at(step + 1)
    second.post("cancel")


def test_a_token_that_the_base_has_no_row_for_is_not_new_in_an_adapter(service):
    spec = {"model": write_folder(service, "short", model_files(vocab_size=258)), "args": {"max_steps": 1}}
    spec["train_dataset"] = service.write("rows.txt", "hello\n")
    first = service.run(**spec, lora={})
    assert service.run(**spec, lora={"from": first.id}).show()["plan"]["trainable_parameters"] == 2 * 2 * 8 * 16


def test_a_job_warns_of_the_overrides_that_its_adapter_cannot_hold(service):
    overrides = {"rope_theta": 50, "attention_dropout": 0.1, "eos_token_id": EOS}
    spec = {"model": "base", "train_dataset": "a.txt", "model_config": overrides, "dry_run": True}
    (warning,) = service.run(**spec, lora={}).show()["warnings"]
    assert warning.startswith("An adapter cannot hold model_config.rope_theta")
    assert service.run(**spec, lora={"merge": True}).show()["warnings"] == []
