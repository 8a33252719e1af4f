"""A passing failure to read the user's files is an io_error, and never makes a job of fewer files."""

import pytest

from support.faults import READS
from support.model_files import EOS, TURN_START, adapter_files, encode_json, model_files, tokenizer, write_folder
from support.service import FINAL_STATES

OPTIONAL_FILES = {
    "generation_config.json": encode_json({"eos_token_id": [EOS, TURN_START]}),
    "tokenizer_config.json": encode_json({"eos_token": "<|im_end|>"}),
    "special_tokens_map.json": encode_json({"pad_token": "<|endoftext|>"}),
    "chat_template.jinja": b"{{ messages[0]['content'] }}",
}


@pytest.mark.parametrize("fields", [{}, {"lora": {"from": "adapter"}}], ids=["model", "adapter"])
def test_no_optional_file_is_lost_to_a_failed_read(faulty, fields):
    write_folder(faulty, "base", {**model_files(), **({} if fields else OPTIONAL_FILES)})
    write_folder(faulty, "adapter", {**adapter_files(), **OPTIONAL_FILES, "tokenizer.json": encode_json(tokenizer())})
    rows = faulty.write("ids.jsonl", [{"input_ids": [1, 2, 3]}])  # which would do without the tokenizer too

    def prepare():
        job = faulty.submit(model="base", train_dataset=rows, dry_run=True, **fields)
        ended = job.when(lambda job: job["state"] in FINAL_STATES, "its end")
        files = {path.name: path.read_bytes() for path in faulty.data.glob(f"jobs/{job.id}/model/*")}
        return ended["error"], (ended["plan"], ended["warnings"], files)

    error, expected = prepare()
    assert error is None and len(expected[2]) == 5
    for arm in faulty.calls.each(READS, program="*prepare", below="files", fewest=30):
        arm()
        error, outcome = prepare()
        assert error["code"] == "io_error" if error else outcome == expected, (faulty.calls.struck(), error)
