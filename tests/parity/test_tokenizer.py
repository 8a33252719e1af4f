"""Token ids, offsets, decoding and exported files, against the `tokenizers` library and Transformers."""

import json
import unicodedata
from pathlib import Path

import pytest
from tokenizers import Tokenizer, normalizers
from transformers import AutoTokenizer

from parity.tokenizer.support import (
    FAMILIES,
    assert_same_ids,
    byte_level,
    characters,
    family,
    hub_folder,
    in_rows,
    lockstep,
    mixed_text,
    write_folder,
)

REAL_MODELS = {
    "openai-community/gpt2": "gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "llama",
    "HuggingFaceTB/SmolLM3-3B": "smollm3",
    "EleutherAI/pythia-70m": "gpt_neox",
}


def class_revealing_tokenizer(name):
    """The family's pipeline, with merges from one letter, digit, sign or space to any byte that can follow it.

    The ids then show whether a character was split from its neighbour, which a trained vocabulary mostly hides.
    """
    document = json.loads(family(name).to_str())
    alphabet = [token for token in family("gpt2").get_vocab(with_added_tokens=False) if len(token) == 1]
    merges = [[left, right] for left in "aA1!ĉ" for right in alphabet]
    tokens = ["<s>", "</s>", *alphabet, *map("".join, merges)]
    document["model"].update(vocab={token: index for index, token in enumerate(tokens)}, merges=merges)
    return Tokenizer.from_str(json.dumps(document))


@pytest.mark.parametrize("name", FAMILIES)
def test_ids_on_mixed_text(name, tmp_path):
    assert_same_ids(write_folder(tmp_path, family(name)), mixed_text(150_000, seed=1))


@pytest.mark.parametrize("name", ["gpt2", "llama3", "llama2", "gemma", "metaspace-split"])
def test_long_words(name, tmp_path):
    rows = [
        "the" * 9001,
        " " * 30_001 + "x",
        "e" * 20_000,
        "\n " * 9000,
        "".join(mixed_text(30_000, 2)).replace(" ", ""),
    ]
    assert_same_ids(write_folder(tmp_path, family(name)), rows)


@pytest.mark.parametrize(
    "name, last",
    [
        ("gpt2", 0x3100),
        *(
            pytest.param(name, 0x34000, marks=pytest.mark.full)
            for name in ["smollm", "llama3", "nemo", "qwen3.5", "phi4-mini"]
        ),
    ],
)
def test_every_character_splits_alike(name, last, tmp_path):
    folder = write_folder(tmp_path, class_revealing_tokenizer(name))
    assert_same_ids(folder, in_rows([f"a{c}\nA{c}\n1{c}\n!{c}\n\t{c}\n" for c in characters(last)]))


@pytest.mark.parametrize("last", [0x3100, pytest.param(0x30000, marks=pytest.mark.full)])
def test_every_character_normalizes_alike(last, tmp_path):
    tokenizer = byte_level(regex=True)
    tokenizer.normalizer = normalizers.NFC()
    pieces = [
        f"{c} {unicodedata.normalize('NFD', c)} e\u0345{c}\u0334\u0301 {c}\u0307 \uac00{c} \u1100{c} "
        for c in characters(last)
    ]
    assert_same_ids(write_folder(tmp_path, tokenizer), in_rows(pieces))


@pytest.mark.parametrize("name", ["gpt2", "qwen", "llama3", "llama2", "mistral", "gemma"])
def test_ends_and_decoding(name, tmp_path):
    tokenizer = family(name)
    # The library gives every part of a character the whole character's offsets, and is vague where NFC changed any.
    rows = [unicodedata.normalize("NFC", row) for row in mixed_text(20_000, seed=3)]
    encodings = tokenizer.encode_batch(rows, add_special_tokens=False)
    folder = write_folder(tmp_path, tokenizer)
    encoded = lockstep(folder, [{"encode": row, "ends": True} for row in rows])
    decoded = lockstep(folder, [{"decode": encoding.ids} for encoding in encodings])
    for row, want, got, back in zip(rows, encodings, encoded, decoded, strict=True):
        assert back["text"] == tokenizer.decode(want.ids, skip_special_tokens=False)
        for token, end, (_, want_end) in zip(want.tokens, got["ends"], want.offsets, strict=True):
            if token != "▁":  # a prepended one has no width here
                assert len(row.encode()[:end].decode(errors="replace")) == want_end, ascii(row)


@pytest.mark.parametrize("name", ["gpt2", "llama3", "llama2"])
def test_one_bos_at_most(name, tmp_path):
    tokenizer = family(name)
    rows = ["a fox", "", "<s>a fox"]
    plain, empty, spelled = lockstep(write_folder(tmp_path, tokenizer), [{"encode": r, "special": True} for r in rows])
    assert plain["ids"] == tokenizer.encode("a fox").ids
    assert empty["ids"] == tokenizer.encode("").ids
    assert spelled["ids"] == tokenizer.encode("<s>a fox", add_special_tokens=False).ids


SPECIAL_TOKENS = {"additional_special_tokens": ["<|a|>", "the", "<|b|>"], "pad_token": "[PAD]", "eos_token": "<|end|>"}


def assert_export_agrees(source, export, model_type):
    rows = [*mixed_text(5000, seed=4), "x<|a|> the [PAD]<|b|> <|end|>"]
    rows = [row for row in rows if not row.startswith("<s>")]
    encodes = [{"encode": row, "special": True} for row in rows]
    added, saved, *replies = lockstep(source, [{"add": SPECIAL_TOKENS}, {"save": str(export)}, *encodes])
    (export / "config.json").write_text(json.dumps({"model_type": model_type}))
    loaded = AutoTokenizer.from_pretrained(export)
    assert saved == added == {"size": len(loaded)}
    assert (loaded.pad_token, loaded.eos_token) == ("[PAD]", "<|end|>")
    assert loaded.decode(loaded.convert_tokens_to_ids(["<|a|>", "<|b|>"]), skip_special_tokens=True) == ""
    # The object that names a model's own tokens hides any list from Transformers 5.
    if not json.loads((export / "tokenizer_config.json").read_text()).get("extra_special_tokens"):
        assert {"<|a|>", "<|b|>"} <= set(loaded.all_special_tokens)
    assert [reply["ids"] for reply in replies] == loaded(rows)["input_ids"]
    assert lockstep(export, encodes) == replies
    return loaded


@pytest.mark.parametrize(
    "name, model_type",
    [
        ("gpt2", "gpt2"),
        ("qwen", "qwen2"),
        ("qwen", "qwen3"),
        ("llama3", "llama"),
        ("llama2", "llama"),
        ("mistral", "mistral"),
    ],
)
def test_added_tokens_and_export(name, model_type, tmp_path):
    source = write_folder(tmp_path / "source", family(name), unk_token="</s>")
    loaded = assert_export_agrees(source, tmp_path / "export", model_type)
    reference = AutoTokenizer.from_pretrained(source)
    reference.add_special_tokens(SPECIAL_TOKENS)
    assert loaded.get_vocab() == reference.get_vocab()


def assert_agrees_with_class(folder, rows):
    reference = AutoTokenizer.from_pretrained(folder)
    rows = [row for row in rows if not row.startswith("<s>")]
    want = reference(rows)["input_ids"]
    requests = [{"encode": row, "special": True} for row in rows] + [{"decode": ids} for ids in want]
    size, *replies = lockstep(folder, [{}, *requests])
    assert size == {"size": len(reference)}
    assert [reply.get("ids", reply.get("text")) for reply in replies] == want + reference.decode(want)
    return reference


NAMED = {"boi_token": "<start_of_image>", "image_token": "<image_soft_token>"}
# By model type: the tokenizer's form, and what its tokenizer_config.json says.
PUBLISHED = [
    ("gemma3_text", "gemma", "GemmaTokenizer", {"add_bos_token": True, "extra_special_tokens": NAMED, **NAMED}),
    ("gemma4", "gemma", "GemmaTokenizer", {"extra_special_tokens": ["<|video|>"], **NAMED}),
    ("qwen3_5", "qwen3.5", "Qwen3_5Tokenizer", {"extra_special_tokens": NAMED, "pad_token": "</s>"}),
    ("qwen2_vl", "qwen", "Qwen2Tokenizer", {"additional_special_tokens": ["<|image_pad|>"], "pad_token": "</s>"}),
    ("phi3", "phi3", "LlamaTokenizer", {"legacy": False}),
    ("phi3", "phi4", "GPT2Tokenizer", {}),
    ("phi3", "phi4-mini", "GPT2Tokenizer", {}),
    ("smollm3", "llama3", "PreTrainedTokenizerFast", {"extra_special_tokens": {}}),
    ("gpt_neox", "pythia", "GPTNeoXTokenizer", {}),
]


@pytest.mark.parametrize("model_type, name, class_name, config", PUBLISHED)
def test_published_forms_and_their_exports(model_type, name, class_name, config, tmp_path):
    unknown = "<unk>" if name == "gemma" else "</s>"
    source = write_folder(tmp_path / "source", family(name), tokenizer_class=class_name, unk_token=unknown, **config)
    (source / "config.json").write_text(json.dumps({"model_type": model_type}))
    rows = [*mixed_text(5000, seed=9), "a <start_of_image><image_soft_token> <|video|>\n\n<|end|> \n<|image_pad|>"]
    reference = assert_agrees_with_class(source, rows)
    lockstep(source, [{"save": str(tmp_path / "plain")}])
    (tmp_path / "plain/config.json").write_text(json.dumps({"model_type": model_type}))
    assert assert_agrees_with_class(tmp_path / "plain", rows).get_vocab() == reference.get_vocab()
    reference.add_special_tokens(SPECIAL_TOKENS)
    assert assert_export_agrees(source, tmp_path / "export", model_type).get_vocab() == reference.get_vocab()


def test_a_template_is_given_the_models_own_tokens_and_writes_the_only_bos(tmp_path):
    template = "{{ bos_token }}{% for m in messages %}{{ boi_token }}{{ m.content }}<end_of_turn>\n{% endfor %}"
    folder = write_folder(tmp_path, family("gemma"), extra_special_tokens=NAMED, chat_template=template)
    turns = [{"role": "user", "content": "the fox"}, {"role": "assistant", "content": "a dog"}]
    want = AutoTokenizer.from_pretrained(folder).apply_chat_template(turns)["input_ids"]
    assert lockstep(folder, [{"template": ""}, {"chat": turns}])[1]["ids"] == want
    assert want.count(family("gemma").token_to_id("<s>")) == 1


def test_tokens_that_only_the_config_names(tmp_path):
    size = family("gpt2").get_vocab_size()
    listed = {str(size + 1): {"content": "<y>", "special": True}, str(size): {"content": "<x>", "rstrip": True}}
    folder = write_folder(tmp_path, family("gpt2"), added_tokens_decoder=listed, pad_token="<p>", unk_token="<u>")
    row = "<y> <x>  a<p><u>"
    assert lockstep(folder, [{"encode": row}])[0]["ids"] == AutoTokenizer.from_pretrained(folder)(row)["input_ids"]


def test_byte_tokenizer_export(tmp_path):
    lockstep("bytes", [{"save": str(tmp_path)}])
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gpt2"}))
    loaded = AutoTokenizer.from_pretrained(tmp_path)
    text = "".join(map(chr, range(0x800))) + " 你好 😀 ."
    assert (len(loaded), loaded.eos_token_id) == (257, 256)
    assert loaded(text)["input_ids"] == list(text.encode())
    assert loaded.decode(list(text.encode())) == text


@pytest.mark.full
@pytest.mark.parametrize("name", ["qwen", "llama3", "llama2"])
def test_ids_on_megabytes(name, tmp_path):
    assert_same_ids(write_folder(tmp_path, family(name)), mixed_text(2_000_000, seed=5))


@pytest.mark.full
@pytest.mark.parametrize("model", REAL_MODELS)
def test_real_tokenizer_on_megabytes(model, tmp_path):
    code = [path.read_text() for path in sorted(Path(json.__file__).parents[1].glob("*.py"))[:60]]
    assert_same_ids(hub_folder(model), mixed_text(2_000_000, seed=6) + code)
    assert_export_agrees(hub_folder(model), tmp_path, REAL_MODELS[model])


@pytest.mark.full
@pytest.mark.parametrize("model", ["HuggingFaceTB/SmolLM3-3B", "EleutherAI/pythia-70m"])
def test_real_tokenizer_against_its_class(model):
    assert_agrees_with_class(hub_folder(model), mixed_text(200_000, seed=9))
