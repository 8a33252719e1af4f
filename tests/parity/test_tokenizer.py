"""Token ids, offsets, decoding and exported files, against the `tokenizers` library and Transformers."""

import json
import unicodedata
from pathlib import Path

import pytest
from tokenizers import Tokenizer, normalizers
from transformers import AutoTokenizer

from parity.tokenizer.support import FAMILIES, byte_level, family, hub_folder, lockstep, mixed_text, write_folder

REAL_MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]


def assert_same_ids(folder, rows, reference=None):
    reference = reference or Tokenizer.from_file(str(folder / "tokenizer.json"))
    # Keeping offsets takes other paths, so every other row asks for them.
    replies = lockstep(folder, [{"encode": row, "ends": index % 2 == 1} for index, row in enumerate(rows)])
    for row, reply, want in zip(
        rows, replies, reference.encode_batch_fast(rows, add_special_tokens=False), strict=True
    ):
        assert reply.get("ids") == want.ids, ascii(row)


def characters(last):
    return [chr(code) for code in range(1, last) if not 0xD800 <= code < 0xE000]


def in_rows(pieces):
    return ["".join(pieces[start : start + 32]) for start in range(0, len(pieces), 32)]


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


@pytest.mark.parametrize("name", ["gpt2", "llama3", "llama2", "metaspace-split"])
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
    [("gpt2", 0x3100), *(pytest.param(name, 0x34000, marks=pytest.mark.full) for name in ["smollm", "llama3", "nemo"])],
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


@pytest.mark.parametrize("name", ["gpt2", "qwen", "llama3", "llama2", "mistral"])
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
    assert_export_agrees(hub_folder(model), tmp_path, "gpt2" if "gpt2" in model else "llama")
