"""Repositories from before safetensors and tokenizer.json, against torch.save and Transformers' tokenizer classes."""

import io
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoTokenizer

from parity.models import reference
from parity.models.reference import GPT2, LLAMA
from parity.tokenizer import support
from support.mock_hub import MockHub

pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out")

ROWS = reference.random_rows()


def submit(server, folder, **fields):
    dataset = reference.write_rows(folder / "rows.jsonl", ROWS)
    return server.submit(model=str(folder / "model"), eval_dataset=dataset, args={"do_train": False}, **fields)


def without_weights(folder, config, dtype=torch.float32):
    """Returns the model, and leaves only its config in the folder."""
    model = reference.load_model(reference.save_model(folder, config, dtype), dtype)
    (folder / "model.safetensors").unlink()
    return model


def as_views(state):
    """Each matrix is stored transposed, in the middle of a larger storage."""
    return {name: torch.stack([each.t()] * 3)[1].t() for name, each in state.items()}


def as_first_published(state):
    """GPT-2's own file has no head and no prefix, and has attention's masks."""
    masks = {f"h.{layer}.attn.bias": torch.ones(1, 1, 96, 96, dtype=torch.uint8).tril() for layer in range(2)}
    body = {name.removeprefix("transformer."): each for name, each in state.items() if name != "lm_head.weight"}
    return body | masks | {"h.0.attn.masked_bias": torch.tensor(-1e4)}


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "stream"])
@pytest.mark.parametrize(
    ("config", "dtype", "arrange", "protocol"),
    [
        (GPT2, torch.float32, lambda state: state, 2),
        (GPT2, torch.float32, as_first_published, 2),
        (LLAMA, torch.bfloat16, as_views, 4),
        (LLAMA, torch.float16, lambda state: {name: torch.nn.Parameter(each) for name, each in state.items()}, 5),
    ],
    ids=["tied", "first", "views", "parameters"],
)
def test_a_state_dict_gives_the_models_loss(server, folder, config, dtype, arrange, protocol, zipped):
    model = without_weights(folder / "model", config, dtype)
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    torch.save(arrange(model.state_dict()), folder / "model/pytorch_model.bin", **options)
    loss = submit(server, folder).wait()["last_evaluation"]["loss"]
    assert loss == pytest.approx(reference.evaluate(model.double(), ROWS), rel=1e-5)


def test_shards_and_an_adapter(server, folder):
    model = without_weights(folder / "model", LLAMA)
    state = model.state_dict()
    places = {name: f"pytorch_model-0000{1 + index % 2}-of-00002.bin" for index, name in enumerate(state)}
    (folder / "model/pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))
    for shard in set(places.values()):
        torch.save({name: state[name] for name in state if places[name] == shard}, folder / "model" / shard)
    adapted = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False))
    adapted.save_pretrained(folder / "adapter", safe_serialization=False)
    loss = submit(server, folder, lora={"from": str(folder / "adapter")}).wait()["last_evaluation"]["loss"]
    assert loss == pytest.approx(reference.evaluate(adapted.double(), ROWS), rel=1e-5)


def test_a_pickle_that_calls_anything_else_is_refused_and_not_run(server, folder):
    class Folder:
        def __reduce__(self):
            return os.mkdir, (str(folder / "made"),)

    model = without_weights(folder / "model", GPT2)
    torch.save({**model.state_dict(), "extra": Folder()}, folder / "model/pytorch_model.bin")
    error = submit(server, folder).failure()
    assert error["code"] == "bad_model" and "posix.mkdir" in error["message"]
    assert not (folder / "made").exists()


def save_older_tokenizer(folder, family):
    folder.mkdir(exist_ok=True)
    support.family(family).model.save(str(folder))
    vocabulary = json.loads((folder / "vocab.json").read_text())
    vocabulary["<|endoftext|>"] = len(vocabulary)
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    return len(vocabulary)


@pytest.mark.parametrize(
    ("family", "model_type", "config", "added"),
    [
        ("gpt2", "gpt2", None, []),
        ("gpt2", "llama", {"tokenizer_class": "GPT2TokenizerFast", "add_prefix_space": True}, []),
        ("gpt2", "gpt2", {"pad_token": "<|im_end|>"}, ["<|im_end|>", "fox!"]),
        ("qwen", "qwen2", {"additional_special_tokens": ["<|im_end|>"]}, ["<|im_end|>"]),
    ],
)
def test_a_vocabulary_with_merges_gives_the_ids_of_its_class(tmp_path, family, model_type, config, added):
    size = save_older_tokenizer(tmp_path, family)
    added = {token: size + index for index, token in enumerate(added)}
    files = {"config.json": {"model_type": model_type}, "tokenizer_config.json": config, "added_tokens.json": added}
    for name, content in files.items():
        if content:
            (tmp_path / name).write_text(json.dumps(content))
    texts = [*support.mixed_text(30_000, seed=1), "a<|endoftext|> fox!b"]
    replies = support.lockstep(tmp_path, [{"encode": text, "special": True} for text in texts])
    assert [reply["ids"] for reply in replies] == AutoTokenizer.from_pretrained(tmp_path)(texts)["input_ids"]


def test_merges_are_read_with_any_line_ends_but_must_be_there(server, folder):
    def submit_with(merges):
        (folder / "merges.txt").write_bytes(merges)
        dataset = reference.write_rows(folder / "rows.jsonl", [{"text": "the quick brown fox"}])
        model = {"config": GPT2 | {"vocab_size": size}}
        return server.submit(model=model, tokenizer=str(folder), train_dataset=dataset, dry_run=True)

    size = save_older_tokenizer(folder, "gpt2")
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    merges = (folder / "merges.txt").read_bytes()
    hashes = [submit_with(merges.replace(b"\n", end)).wait()["plan"]["hashes"] for end in [b"\n", b"\r\n", b"\r"]]
    assert hashes == hashes[:1] * 3
    assert "lists no merges" in submit_with(b"").failure()["message"]


def test_lora_on_an_older_repository_with_a_column_of_a_hub_dataset(launch, tmp_path):
    def table(reviews):
        pq.write_table(pa.table({"star": [5] * len(reviews), "review": reviews}), file := io.BytesIO())
        return file.getvalue()

    repository = tmp_path / "repository"
    size = save_older_tokenizer(repository, "gpt2")
    model = without_weights(repository, GPT2 | {"vocab_size": size, "bos_token_id": size - 1, "eos_token_id": size - 1})
    torch.save(model.state_dict(), repository / "pytorch_model.bin")
    train, test = reference.sentences(1500), reference.sentences(300, seed=1)
    shards = {f"data/train-0000{index}-of-00003.parquet": table(train[500 * index :][:500]) for index in range(3)}
    hub = MockHub()
    try:
        names = ["config.json", "vocab.json", "merges.txt", "pytorch_model.bin"]
        hub.publish("org/gpt2", {name: (repository / name).read_bytes() for name in names})
        hub.publish("datasets/org/reviews", shards | {"data/test-00000-of-00001.parquet": table(test)})
        reviews = {"path": "org/reviews", "text_field": "review"}
        job = launch(env=hub.environment(tmp_path / "home")).run(
            model="org/gpt2",
            lora={"r": 4},
            train_dataset={**reviews, "split": "train", "limit": 900},
            eval_dataset={**reviews, "split": "test", "limit": 100},
            args={"num_train_epochs": 1, "learning_rate": 0.01, "effective_batch_size": 30},
        )
    finally:
        hub.close()
    ended = job.show()
    assert (ended["progress"]["examples_seen"], ended["plan"]["evaluation"]["num_examples"]) == (900, 100)
    assert not ended["warnings"] and [len(hub.downloads(name)) for name in shards] == [1, 1, 0]
    theirs, exported = map(AutoTokenizer.from_pretrained, [repository, ended["artifacts_path"]])
    assert exported(test)["input_ids"] == theirs(test)["input_ids"]
    rows = [{"input_ids": [*ids, theirs.eos_token_id]} for ids in theirs(test[:100])["input_ids"]]
    before = reference.evaluate(model, rows)
    after = reference.evaluate(PeftModel.from_pretrained(model, ended["artifacts_path"]), rows)
    assert ended["last_evaluation"]["loss"] == pytest.approx(after, rel=1e-5) and after < before
