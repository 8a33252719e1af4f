"""A passing failure to read the user's files is an io_error, and never makes a job of fewer files."""

import itertools

import pytest

from support.model_files import EOS, TURN_START, adapter_files, encode_json, model_files, tokenizer, write_folder
from support.service import BUILD, FINAL_STATES

OPTIONAL_FILES = {
    "generation_config.json": encode_json({"eos_token_id": [EOS, TURN_START]}),
    "tokenizer_config.json": encode_json({"eos_token": "<|im_end|>"}),
    "special_tokens_map.json": encode_json({"pad_token": "<|endoftext|>"}),
    "chat_template.jinja": b"{{ messages[0]['content'] }}",
}


@pytest.mark.parametrize("fields", [{}, {"lora": {"from": "adapter"}}], ids=["model", "adapter"])
def test_each_call_of_a_preparation_may_fail(launch, tmp_path, fields):
    request = tmp_path / "fault"
    env = {"FAULT_FILE": str(request), "FAULT_FOLDER": str(tmp_path / "service-0" / "files")}
    service = launch(program=BUILD / "unreadable" / "lockstep", env=env)
    write_folder(service, "base", {**model_files(), **({} if fields else OPTIONAL_FILES)})
    write_folder(service, "adapter", {**adapter_files(), **OPTIONAL_FILES, "tokenizer.json": encode_json(tokenizer())})
    rows = service.write("ids.jsonl", [{"input_ids": [1, 2, 3]}])  # which need no tokenizer, so its loss could pass

    def prepare():
        job = service.submit(model="base", train_dataset=rows, dry_run=True, **fields)
        ended = job.when(lambda job: job["state"] in FINAL_STATES, "the end")
        files = {path.name: path.read_bytes() for path in service.data.glob(f"jobs/{job.id}/model/*")}
        return ended["error"], (ended["plan"], ended["warnings"], files)

    error, expected = prepare()
    assert error is None and len(expected[2]) == 5
    for call in itertools.count(1):
        request.write_text(str(call))
        error, outcome = prepare()
        assert error["code"] == "io_error" if error else outcome == expected, (call, error)
        if request.exists():
            break
    assert call > 20
