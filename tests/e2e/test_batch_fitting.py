"""Less memory changes the micro-batch, says so, and changes nothing else."""

import errno
import re

import pytest

from support.children import Meter, with_child_under
from support.faults import WRITES, FailingCalls
from support.gpu import EMULATED, emulated_machine, needs_emulation
from support.mounts import with_private_mount
from support.service import BUILD
from support.tiny import GPT2, LLAMA, assert_same_training, tiny_spec, token_rows


def need(service, spec, **args):
    """The memory that the spec takes with other arguments."""
    return service.run(**{**spec, "args": {**spec["args"], **args, "max_steps": 1}}).show()["execution"]["memory_bytes"]


def test_steps_and_schedule_stay(service):
    args = {"num_train_epochs": 2, "effective_batch_size": 8, "eval_strategy": "steps", "eval_steps": 0.1}
    spec = tiny_spec(service, [16] * 900, args=args, eval_dataset=service.write("eval.jsonl", token_rows([16] * 2)))
    roomy = service.run(**spec)
    tight = service.run(**spec, memory_limit_bytes=need(service, spec, per_device_train_batch_size=4))
    done = tight.show()
    assert (done["progress"]["step"], done["progress"]["examples_seen"]) == (226, 1800)
    assert [done["execution"][key] for key in ("micro_batch_size", "gradient_accumulation_steps")] == [4, 2]
    assert set(tight.column("micro_batch_size")) == {4}
    (event,) = tight.events("micro_batch_reduced")
    assert event["data"] == {"from": 8, "to": 4, "from_tokens": 128, "to_tokens": 64}
    assert roomy.events("micro_batch_reduced") == []
    assert_same_training(tight, roomy, 1e-4)
    assert [result["step"] for result in tight.records("evaluations")] == [*range(23, 226, 23), 226]


def test_one_long_row_does_not_shrink_the_others_batches(service):
    spec = tiny_spec(service, [10] * 15 + [150], args={"effective_batch_size": 8})
    job = service.run(**spec, memory_limit_bytes=need(service, spec, per_device_train_batch_size=1))
    execution = job.show()["execution"]
    assert (execution["micro_batch_tokens"], execution["micro_batch_size"]) == (150, 8)


def test_only_the_evaluation_batch_shrinks(service):
    args = {"per_device_train_batch_size": 2, "per_device_eval_batch_size": 64, "max_steps": 3}
    spec = tiny_spec(service, [20] * 64, args=args)
    spec["eval_dataset"] = spec["train_dataset"]
    job = service.run(**spec, memory_limit_bytes=need(service, spec, per_device_eval_batch_size=8))
    done = job.show()
    assert (done["execution"]["micro_batch_size"], done["execution"]["eval_batch_tokens"]) == (2, 160)
    assert (job.events("micro_batch_reduced"), job.column("step")) == ([], [1, 2, 3])
    assert done["last_evaluation"]["examples"] == 64


def test_recomputation_is_the_last_resort(service):
    spec = tiny_spec(service, [100] * 4, {**GPT2, "n_layer": 4}, {"effective_batch_size": 4, "max_steps": 2})
    job = service.run(**spec, memory_limit_bytes=need(service, spec, per_device_train_batch_size=1) - 1)
    execution = job.show()["execution"]
    assert (execution["micro_batch_size"], execution["gradient_checkpointing"]) == (1, True)
    assert any("gradient_checkpointing" in event["message"] for event in job.events("notice"))


def test_ranks_agree_when_allocation_fails_on_one(faulty):
    args = {"effective_batch_size": 16, "num_train_epochs": 1, "shuffle": False}
    spec = tiny_spec(faulty, [60] * 31 + [120], args=args, workers=2)
    roomy = faulty.run(**spec)
    faulty.arm("allocation", rank=1, bytes=1_500_000)
    tight = faulty.run(**spec)
    done = tight.show()
    assert 120 <= done["execution"]["micro_batch_tokens"] < roomy.show()["execution"]["micro_batch_tokens"]
    assert (done["attempt"], done["progress"]["examples_seen"]) == (1, 32)
    assert_same_training(tight, roomy, 1e-4)


def test_row_that_cannot_fit_is_named_with_what_it_needs(service):
    job = service.submit(**tiny_spec(service, [10, 10, 140, 10], workers=2, memory_limit_bytes=100_000))
    error = job.failure()
    assert error["code"] == "out_of_memory"
    assert "example 2 of train_dataset (140 tokens)" in error["message"]
    assert "No small change" in error["message"]
    assert (job.column("step"), job.show()["attempt"]) == ([], 1)

    needed = int(re.search(r"needs (\d+) bytes", error["message"])[1])
    job.post("resume", memory_limit_bytes=needed - 1)
    assert re.search(r"is workers 3; .* max_length 139 \(which cuts 1 example\)", job.failure()["message"])
    job.post("resume", memory_limit_bytes=needed)
    assert job.wait()["execution"]["memory_bytes"] == needed


def test_nothing_shrinks_unless_allowed(service):
    spec = tiny_spec(service, args={"auto_find_batch_size": False})
    error = service.submit(**spec, memory_limit_bytes=need(service, spec) - 1).failure()
    assert error["code"] == "out_of_memory"
    assert "auto_find_batch_size" in error["message"]


def test_a_huge_batch_takes_no_more_memory_and_keeps_every_count(launch, tmp_path):
    meter = Meter(tmp_path)
    service = launch(program=with_child_under(tmp_path / "bin", "lockstep-worker-cpu", meter.words))
    config = {**GPT2, "vocab_size": 4, "n_embd": 4, "n_head": 1, "n_layer": 1}
    rows = service.write("rows.jsonl", '{"input_ids":[1,2]}\n{"input_ids":[3,2,1]}\n' * 300_000)
    args = {"per_device_train_batch_size": 4096, "max_steps": 1}
    peaks = []
    for batch in (270_000, 600_000):
        job = service.run(model={"config": config}, train_dataset=rows, args={**args, "effective_batch_size": batch})
        peaks.append(meter.take())
    assert job.show()["progress"].items() >= {"examples_seen": 600_000, "tokens_seen": 1_500_000}.items()
    assert peaks[1] < peaks[0] + 2


class Machine:
    """A server whose free memory the test sets."""

    def __init__(self, launch, folder, device):
        self.meminfo, self.variables, self.calls = folder / "meminfo", folder / "variables", FailingCalls(folder)
        self.set_free(1 << 29)
        if device == "cuda":
            words = ["sh", "-c", f'. {self.variables}; exec "$0" "$@"']
            program = with_child_under(folder / "bin", "lockstep-worker-cuda", words, EMULATED)
            self.service = launch(program=program, env=emulated_machine(1)["env"] | self.calls.env)
        else:
            mount = ["--bind", self.meminfo, "/proc/meminfo"]
            program = with_private_mount(BUILD / "lockstep", mount, folder / "confined")
            self.service = launch(program=program, env=self.calls.env)

    def set_free(self, size):
        self.free = size
        self.meminfo.write_text(f"MemAvailable: {-(-size // 1024)} kB\n")
        self.variables.write_text(f"export EMULATED_FAULT=memory_taken:{(960 << 20) - size}\n")

    def run_in_least_memory(self, spec):
        self.set_free(1 << 16)
        while True:
            job = self.service.submit(**spec)
            if not (error := job.when(lambda job: job["finished_at"], "the end")["error"]):
                return job
            needed, found = map(int, re.search(r"needs (\d+) bytes.* is only (\d+)", error["message"]).groups())
            self.set_free(self.free + needed - found)

    def fail_to_save(self, job, step):
        where = f"service-0/data/jobs/{job.id}/checkpoints/step-{step}"
        self.calls.arm(WRITES, 1, errno.EIO, program="*worker*", below=where)


def shape_of(job):
    execution = job.show()["execution"]
    return [execution[name] for name in ("micro_batch_tokens", "head_slice", "eval_batch_tokens", "eval_head_slice")]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_emulation)])
def test_a_restart_repeats_bit_for_bit_whatever_memory_is_free(launch, tmp_path, device):
    machine = Machine(launch, tmp_path, device)
    service = machine.service
    config = {**LLAMA, "vocab_size": 2048, "num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1}
    args = {"effective_batch_size": 2, "max_steps": 5, "learning_rate": 0.01, "save_steps": 1}
    spec = tiny_spec(service, (70, 9), config, args, device=device)
    spec["eval_dataset"] = spec["train_dataset"]
    roomy = service.run(**spec)
    unbroken = machine.run_in_least_memory(spec)
    least = machine.free
    assert shape_of(roomy) == [79] * 4 and shape_of(unbroken)[:3] == [70, 32, 70] and shape_of(unbroken)[3] < 70
    assert any("output head runs on 32" in event["message"] for event in unbroken.events("notice"))

    machine.set_free(1 << 16)
    job = service.submit(**spec)
    job.failure()
    for step, free in (2, least + 4096), (3, 1 << 29), (4, least):
        machine.set_free(free)
        machine.fail_to_save(job, step)
        job.post("resume")
        assert (job.failure()["code"], shape_of(job)) == ("io_error", shape_of(unbroken))
    machine.set_free(1 << 29)
    job.post("resume")
    assert job.wait()["last_evaluation"]["loss"] == unbroken.show()["last_evaluation"]["loss"]
    assert job.column("attempt") == [2, 3, 4, 5, 5]
    assert_same_training(job, unbroken, 0)
