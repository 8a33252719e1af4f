"""A classifier's input, one text or a pair, against Transformers' `tokenizer(text, text_pair, truncation=True)`."""

import itertools

import pytest
from tokenizers import Tokenizer, processors
from transformers import AutoTokenizer

from parity.tokenizer.support import assert_same_inputs, family, lockstep, write_folder

TEXTS = ["", "a", "the fox", "<s>a dog", "a lazy dog and", "the quick brown fox jumps over a lazy dog and then it's"]
PAIRS = list(itertools.product(TEXTS, repeat=2))
SPECIAL = [("<s>", 0), ("</s>", 1)]
PROCESSORS = {
    "none": lambda: None,
    "bert": lambda: processors.BertProcessing(*SPECIAL),
    "roberta": lambda: processors.RobertaProcessing(*SPECIAL),
    "template": lambda: processors.TemplateProcessing("<s> $A", "<s> $A </s> <s>:1 $B:1", SPECIAL),
    "swapped": lambda: processors.TemplateProcessing("$A </s>", "$B </s> $A:1 </s>:1", SPECIAL),
}
TYPED = {"cls_token": "<s>", "model_input_names": ["input_ids", "token_type_ids", "attention_mask"]}


def with_processor(processor):
    tokenizer = Tokenizer.from_str(family("gpt2").to_str())
    tokenizer.post_processor = processor
    return tokenizer


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("name", PROCESSORS)
def test_every_way_to_cut_a_pair(name, side, tmp_path):
    config = {} if name == "none" else TYPED  # which would give an empty text's pair no token of type 0
    folder = write_folder(tmp_path, with_processor(PROCESSORS[name]()), truncation_side=side, **config)
    assert_same_inputs(folder, AutoTokenizer.from_pretrained(folder), PAIRS, [6, 7, 8, 9, 12, 13, 64])


@pytest.mark.parametrize("name", ["llama3", "llama2", "bytes"])
def test_decoders_get_no_token_types(name, tmp_path):
    source = name if name == "bytes" else write_folder(tmp_path / "source", family(name))
    lockstep(source, [{"save": str(tmp_path / "export")}])
    assert_same_inputs(source, AutoTokenizer.from_pretrained(tmp_path / "export"), PAIRS, [5, 6, 64])


def test_the_side_of_the_files_own_truncation_is_kept_and_exported(tmp_path):
    tokenizer = with_processor(None)
    tokenizer.enable_truncation(100, direction="left")
    source = write_folder(tmp_path / "source", tokenizer)
    lockstep(source, [{"save": str(tmp_path / "export")}])
    for folder in [source, tmp_path / "export"]:
        reference = AutoTokenizer.from_pretrained(folder)
        assert reference.truncation_side == "left"
        assert_same_inputs(folder, reference, PAIRS, [5])


def test_what_cannot_be_encoded_is_named(tmp_path):
    processor = processors.TemplateProcessing("<s> $A </s>", "<s> $A $B:1 </s>:0", SPECIAL)
    requests = [{"input": "a", "max_length": 2}, {"input": "a", "pair": "a"}, {"input": "a", "max_length": 3}]
    short, typed, fine = lockstep(write_folder(tmp_path, with_processor(processor), **TYPED), requests)
    assert "max_length is 2, which leaves no room for a text beside the tokenizer's 2 special" in short["error"]
    assert "token types other than zeros and then ones" in typed["error"]
    assert len(fine["ids"]) == 3
