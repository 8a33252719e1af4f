"""The tokenizers of BERT, DistilBERT and RoBERTa, against the `tokenizers` library and Transformers."""

import functools
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer, pipeline

from parity.tokenizer import support
from parity.tokenizer.support import assert_same_ids, assert_same_inputs, characters, in_rows, lockstep, mixed_text

BERT_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
ROWS = [*mixed_text(8000, seed=1), "a [MASK] [mask] b[SEP]", "a <mask> b<pad>", "Fox! [NEW] fox!", "a" * 100, "a" * 101]
PAIRS = list(zip(ROWS[-8:], ROWS[:8], strict=True))
ALL_OF_UNICODE = 0x110000


def wordpiece(vocabulary=None, **options):
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(**options)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


@functools.cache
def trained_vocabulary():
    """Of cased text, so that a wrong choice of case or accents shows."""
    tokenizer = wordpiece(lowercase=False)
    trainer = trainers.WordPieceTrainer(
        vocab_size=1500, limit_alphabet=400, special_tokens=BERT_TOKENS, show_progress=False
    )
    tokenizer.train_from_iterator(mixed_text(30_000, seed=0), trainer)
    return tokenizer.get_vocab()


def write_json(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))


def save_bert(folder, older):
    vocabulary = trained_vocabulary()
    if older:
        (folder / "vocab.txt").write_text("".join(token + "\n" for token in sorted(vocabulary, key=vocabulary.get)))
    else:
        wordpiece(vocabulary, lowercase=False).save(str(folder / "tokenizer.json"))


def save_roberta(folder, older):
    step = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer = support.train(step, ["<s>", "<pad>", "</s>", "<unk>", "<mask>"], step.alphabet())
    if older:
        tokenizer.model.save(str(folder))
    else:
        tokenizer.save(str(folder / "tokenizer.json"))


@pytest.mark.parametrize(
    "options",
    [{}, {"lowercase": False}, {"strip_accents": False}, {"clean_text": False, "handle_chinese_chars": False}],
    ids=str,
)
def test_ids_ends_and_decoding(options, tmp_path):
    tokenizer = wordpiece(trained_vocabulary(), **options)
    tokenizer.add_tokens(["Café", "你好"])
    folder = support.write_folder(tmp_path, tokenizer, bos_token=None, eos_token=None)
    assert_same_ids(folder, mixed_text(60_000, seed=2))
    row = "The quick, brown fox's Straße jumps... over Привет!"
    want = tokenizer.encode(row)
    encoded, decoded = lockstep(folder, [{"encode": row, "ends": True}, {"decode": want.ids}])
    assert [len(row.encode()[:end].decode()) for end in encoded["ends"]] == [end for _, end in want.offsets]
    assert decoded["text"] == tokenizer.decode(want.ids, skip_special_tokens=False)


@pytest.mark.parametrize("lowercase", [True, False])
@pytest.mark.parametrize("last", [0x3500, pytest.param(0x34000, marks=pytest.mark.full)])
def test_every_character_is_normalized_and_split_alike(last, lowercase, tmp_path):
    """Each character has a token of its own, first in a word and later. U+302E and U+1D165 are marks that stay."""
    alphabet = sorted({*characters(last), "\U0001d165"})
    tokens = ["[UNK]", *alphabet, *("##" + character for character in alphabet)]
    tokenizer = wordpiece({token: index for index, token in enumerate(tokens)}, lowercase=lowercase)
    folder = support.write_folder(tmp_path, tokenizer, bos_token=None, eos_token=None)
    assert_same_ids(folder, in_rows([f"a{c}a \u302e{c}\U0001d165 " for c in characters(last)]))


def assert_agrees_with_class(folder, rows):
    reference = AutoTokenizer.from_pretrained(folder)
    assert lockstep(folder, [{}]) == [{"size": len(reference)}]
    assert [reply["ids"] for reply in lockstep(folder, [{"input": row} for row in rows])] == reference(rows).input_ids
    assert_same_inputs(folder, reference, PAIRS, [9, 16, 512])
    return reference


def assert_export_agrees(source, export, rows):
    """With special tokens added, as both sides add them."""
    added = {"additional_special_tokens": ["[NEW]"], "mask_token": "<blank>"}
    reference = AutoTokenizer.from_pretrained(source)
    reference.add_special_tokens(added)
    lockstep(source, [{"add": added}, {"save": str(export)}])
    shutil.copy(source / "config.json", export)
    loaded = assert_agrees_with_class(export, rows)
    assert loaded.special_tokens_map == reference.special_tokens_map
    assert loaded.model_max_length == reference.model_max_length
    assert loaded(rows, rows[::-1]) == reference(rows, rows[::-1])


@pytest.mark.parametrize("older", [False, True], ids=["tokenizer.json", "older files"])
@pytest.mark.parametrize(
    "model_type, config",
    [
        ("bert", {}),
        ("bert", {"do_lower_case": False, "model_max_length": 512}),
        ("bert", {"strip_accents": False, "tokenize_chinese_chars": False, "truncation_side": "left"}),
        ("bert", {"tokenizer_class": "BertTokenizerFast", "unk_token": "[PAD]", "cls_token": "<first>"}),
        ("distilbert", {}),
        ("distilbert", {"tokenizer_class": "DistilBertTokenizer", "do_lower_case": False, "strip_accents": True}),
        ("roberta", {}),
        ("roberta", {"tokenizer_class": "RobertaTokenizer", "add_prefix_space": True}),
    ],
    ids=str,
)
def test_a_folder_and_its_export_give_the_ids_of_its_class(model_type, config, older, tmp_path):
    source = tmp_path / "source"
    write_json(source, {"config.json": {"model_type": model_type}, "tokenizer_config.json": config})
    (save_roberta if model_type == "roberta" else save_bert)(source, older)
    assert_agrees_with_class(source, ROWS)
    assert_export_agrees(source, tmp_path / "export", ROWS)


def test_vocab_txt_with_added_tokens_or_a_line_twice(tmp_path):
    write_json(tmp_path, {"config.json": {"model_type": "bert"}, "added_tokens.json": {"fox!": 8}})
    (tmp_path / "vocab.txt").write_text("\n".join([*BERT_TOKENS, "a ", "", "fox"]))
    assert_agrees_with_class(tmp_path, ROWS)
    (tmp_path / "added_tokens.json").unlink()
    (tmp_path / "vocab.txt").write_text("\r\n".join([*BERT_TOKENS, "a", "fox", "a", ""]))
    assert lockstep(tmp_path, [{"input": "a fox"}])[0]["ids"] == [2, 7, 6, 3]
    assert AutoTokenizer.from_pretrained(tmp_path)("a fox").input_ids == [2, 7, 6, 3]


def test_a_pipeline_gives_the_model_the_same_input(tmp_path):
    source, export = tmp_path / "source", tmp_path / "export"
    write_json(source, {"config.json": {"model_type": "bert"}})
    save_bert(source, older=True)
    request = {"input": "The quick fox", "pair": "a lazy dog"}
    _, ours = lockstep(source, [{"save": str(export)}, request])
    sizes = {"vocab_size": 1500, "hidden_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
    AutoModelForSequenceClassification.from_config(AutoConfig.for_model("bert", **sizes)).save_pretrained(export)
    theirs = pipeline("text-classification", str(export)).preprocess(
        {"text": request["input"], "text_pair": request["pair"]}
    )
    assert theirs["input_ids"][0].tolist() == ours["ids"]
    assert theirs["token_type_ids"][0].tolist().index(1) == ours["second_type_start"]


def copy_from_hub(model, names, folder):
    folder.mkdir()
    for name in ["config.json", "tokenizer_config.json", *names]:
        shutil.copy(hf_hub_download(model, name), folder)
    return folder


@pytest.mark.full
@pytest.mark.parametrize(
    "model, older_files",
    [
        ("distilbert/distilbert-base-uncased", ["vocab.txt"]),
        ("google-bert/bert-base-cased", ["vocab.txt"]),
        ("google-bert/bert-base-multilingual-cased", ["vocab.txt"]),
        ("FacebookAI/roberta-base", ["vocab.json", "merges.txt"]),
    ],
)
def test_real_tokenizers(model, older_files, tmp_path):
    prose = [path.read_text() for path in sorted((Path(__file__).parents[2] / "docs").glob("*.md"))]
    code = [path.read_text() for path in sorted(Path(json.__file__).parents[1].glob("*.py"))[:20]]
    rows = [*ROWS, *mixed_text(300_000, seed=3), *prose]
    folder = copy_from_hub(model, ["tokenizer.json"], tmp_path / "source")
    assert_same_ids(folder, [*in_rows([f"a{c} " for c in characters(ALL_OF_UNICODE)]), *code])
    assert_agrees_with_class(folder, rows)
    assert_agrees_with_class(copy_from_hub(model, older_files, tmp_path / "older"), rows)
    assert_export_agrees(folder, tmp_path / "export", ROWS)


@pytest.mark.full
def test_a_real_unigram_tokenizer_is_refused_by_name(tmp_path):
    folder = copy_from_hub("FacebookAI/xlm-roberta-base", ["tokenizer.json"], tmp_path / "source")
    done = subprocess.run([support.DRIVER, folder], input="", capture_output=True, text=True, timeout=60)
    assert "the tokenizer model Unigram is not implemented; only BPE and WordPiece are" in done.stderr
