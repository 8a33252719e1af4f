"""Preparing a dataset on a machine that is short of memory, fails to read, or kills the process."""

import errno
import fcntl
import gzip
import lzma
import os
import re
import shutil

import pytest

from support.children import Meter, with_child_under
from support.faults import KILL, READS, WRITES
from support.service import eventually
from support.tiny import GPT2

ROW_MIB = 4
IDLE_MIB = 16  # the process, with no row


def submit(service, dataset, **fields):
    spec = {"model": {"config": GPT2}, "tokenizer": "bytes", "chat_template": "chatml", "dry_run": True}
    return service.submit(**spec, train_dataset=dataset, **fields)


def row(start, middle, end):
    return start + middle * ((ROW_MIB << 20) // len(middle)) + end + "\n"


def many_keys():
    return '{"text":"ab",' + ",".join(f'"{key:x}":0' for key in range((ROW_MIB << 20) // 10)) + "}\n"


def long_answer():
    return row('{"prompt":"a","completion":"', "b", '"}')


def empty_turns():
    turns = '{"from":"user","value":""},{"from":"bot","value":""},'
    return row('{"messages":[', turns, '{"from":"user","value":""}]}')


# The byte tokenizer makes the most tokens of a text.
@pytest.mark.parametrize(
    ("name", "content", "concatenate", "multiple"),
    [
        ("ids.jsonl", lambda: row('{"input_ids":[', "1,", "1]}"), False, 4),
        ("ids.csv", lambda: "input_ids,x\n" + row('"[', "1,", '1]",x'), False, 4),
        ("unread.jsonl", lambda: row('{"text":"ab","x":[', "[[]],", "NaN]}"), False, 4),
        ("keys.jsonl", many_keys, False, 4),
        ("answer.jsonl", long_answer, False, 20),
        ("answers.jsonl", lambda: long_answer() * 3, True, 25 * 3),
        ("chat.jsonl", empty_turns, False, 20),
        ("chat.jsonl", empty_turns, True, 25),
    ],
)
def test_a_long_row_takes_a_stated_multiple_of_its_size(launch, tmp_path, name, content, concatenate, multiple):
    meter = Meter(tmp_path)
    service = launch(program=with_child_under(tmp_path / "bin", "lockstep-prepare", meter.words))
    submit(service, {"path": service.write(name, content()), "concatenate": concatenate}).wait()
    assert meter.take() < IDLE_MIB + multiple * ROW_MIB


def test_threads_share_the_memory_of_one_longest_row(launch, tmp_path):
    meter = Meter(tmp_path)
    service = launch(program=with_child_under(tmp_path / "bin", "lockstep-prepare", meter.words))
    line, peaks = "a" * (11 << 20) + "\n", []
    for rows in (1, 4):
        submit(service, service.write("rows.txt", line * rows)).wait()
        peaks.append(meter.take())
    assert peaks[1] < peaks[0] + 2 * 11  # the next row has been read, and waits


@pytest.mark.parametrize("content", [many_keys, long_answer])
def test_lack_of_memory_is_never_blamed_on_the_file(launch, tmp_path, content):
    limit = tmp_path / "limit"
    words = ["sh", "-c", f'ulimit -s 1024 && ulimit -d "$(cat {limit})" && exec "$0" "$@"']
    service = launch(program=with_child_under(tmp_path / "bin", "lockstep-prepare", words))
    path, codes = service.write("row.jsonl", content()), []
    for mebibytes in range(8, 200, 4):
        limit.write_text(str(mebibytes << 10))
        job = submit(service, path).when(lambda job: job["finished_at"], "the end")
        if not job["error"]:
            break
        codes.append(job["error"]["code"])
    assert (job["state"], set(codes)) == ("succeeded", {"out_of_memory"})


def prepare(service, dataset, **fields):
    return submit(service, dataset, **fields).when(lambda job: job["finished_at"], "the end")


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lzma.compress])
def test_a_failed_read_is_neither_the_end_of_a_dataset_nor_a_fault_in_it(faulty, pack):
    text = "id,text\n" + "".join(f"{index},{os.urandom(500).hex()}\n" for index in range(400))
    dataset = faulty.write("rows.txt", pack(text.encode()))
    for arm in faulty.calls.each(READS, program="*prepare", below=f"{faulty.files.name}/rows.txt"):
        shutil.rmtree(faulty.data / "cache/tokens", ignore_errors=True)
        arm()
        job = prepare(faulty, dataset)
        if faulty.calls.struck():
            assert job["error"] and job["error"]["code"] == "io_error", (job["error"], faulty.calls.struck())
            assert "rows.txt" in job["error"]["message"]
    assert job["plan"]["num_examples"] == 400


def test_a_cache_that_cannot_be_read_is_a_miss_and_keeps_its_entry(faulty):
    dataset = faulty.write("rows.txt", "one\ntwo\n")
    plan = prepare(faulty, dataset)["plan"]
    (entry,) = (faulty.data / "cache/tokens").iterdir()
    files = {path: path.stat().st_ino for path in entry.iterdir()}
    os.link(entry / "manifest", faulty.files / "manifest")  # so that a new one cannot get the same number
    where = {"program": "*prepare", "below": f"data/cache/tokens/{entry.name}"}
    for arm in faulty.calls.each(READS, fewest=2, **where):
        arm()
        assert prepare(faulty, dataset)["plan"] == plan
    faulty.calls.arm(READS, 1, errno.ESTALE, count=10**6, **where)
    assert prepare(faulty, dataset)["plan"] == plan and faulty.calls.disarm()
    assert {path: path.stat().st_ino for path in entry.iterdir()} == files
    assert list(entry.parent.iterdir()) == [entry]


def test_what_a_killed_preparation_leaves_in_the_cache_is_removed(faulty):
    tokens = faulty.data / "cache/tokens"
    in_use = tokens / f"{'0' * 32}.in-use"
    in_use.mkdir(parents=True)
    lock = os.open(in_use, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    faulty.calls.arm(WRITES, 3, KILL, program="*prepare", below="data/cache/tokens/")
    assert prepare(faulty, faulty.write("a.txt", "one\n"), max_restarts=0)["error"]["code"] == "worker_died"
    assert re.search(r"/tokens/\w{32}\.\w{6}/", faulty.calls.struck())
    eventually(lambda: list(tokens.iterdir()) == [in_use], "the draft to go")
    os.close(lock)
