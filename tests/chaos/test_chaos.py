"""Strikes ranks, the server and the disk at seeded random moments. Nothing that was acknowledged may be lost, and every
job must end as if nothing had happened."""

import collections
import contextlib
import itertools
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.chat import COMPLETE
from support.commands import allow_commands
from support.event_files import scalars
from support.faults import PASSING_ERRORS, READS, REMOVES, WRITES, FailingCalls
from support.ledger import Ledger, Reference, attempt, await_success, evaluations, mended
from support.receiver import Receiver, webhook_flags
from support.service import FINAL_STATES, eventually, is_running
from support.tasks import answer_rows, task_spec
from support.tiny import BERT, GEMMA4, GPT2, LLAMA, QWEN3_5, mixed_data, tiny_spec

FAULTS = int(os.environ.get("CHAOS_FAULTS", "55"))
SEED = int(os.environ.get("CHAOS_SEED", "1"))
STEPS, FAULTS_PER_JOB = 200, 10


def send(pid, how):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, how)


def news_of(job):
    kinds = (event["data"]["state"] if event["type"] == "state" else event["type"] for event in job.records("events"))
    return [kind for kind in kinds if kind in (*FINAL_STATES, "restarted")]


class Chaos:
    """Each fault takes the training job and its live ranks' process ids, and returns whether it struck."""

    def __init__(self, service, calls, receiver, draw):
        self.receiver, self.owed = receiver, {}
        self.service, self.calls, self.draw, self.ledger = service, calls, draw, Ledger(service)
        self.evaluation = tiny_spec(
            service, args={"do_train": False, "predict_with_generate": True, "generation_max_new_tokens": 2}
        )
        self.evaluation["eval_dataset"] = service.write("answers.jsonl", answer_rows([100] * 200))
        self.evaluated = evaluations(service.run(**self.evaluation))
        model = service.run(**tiny_spec(service, args={"max_steps": 2}, tokenizer="bytes")).id
        self.question = {"model": model, "prompt": "a", "seed": 1, "n": 16, "max_tokens": 150}
        self.answer = service.expect(200, "POST", COMPLETE, self.question)["choices"]
        self.askers, self.replies = ThreadPoolExecutor(4), []

    def dawdle(self, seconds):
        time.sleep(self.draw.expovariate(1 / seconds))

    def start_other_work(self, job):
        """So that faults also meet an upload, an export, an evaluation, a command, an answer or a preparation."""
        ledger, kind = self.ledger, self.draw.choice(["upload", "export", "evaluation", "command", "heir", "question"])
        if kind == "upload":
            ledger.upload(self.draw.randbytes(50_000))
        elif kind == "export":
            self.ask_for_export(self.exportable())
        elif kind == "evaluation":
            ledger.send_on_errand(self.evaluation, lambda job: evaluations(job) == self.evaluated)
        elif kind == "question":
            self.replies.append(self.askers.submit(attempt, self.service, "POST", COMPLETE, self.question))
        elif kind == "command":
            command = ["sh", "-c", 'sleep 0.2; echo done >"$LOCKSTEP_JOB_DIR/out"']
            ledger.send_on_errand({"command": command}, lambda job: job.artifact("out") == b"done\n")
        elif (saved := attempt(self.service, "GET", f"{job.path}/checkpoints")) and saved["data"]:
            name, spec = f"{job.id}@{saved['data'][-1]['step']}", self.spec
            start = {"lora": {"from": name}} if "lora" in spec else {"model": name}
            ledger.send_on_errand({**spec, **start, "dry_run": True}, lambda job: job.show()["plan"])

    def exportable(self):
        return self.draw.choice(self.ledger.finished) if self.ledger.finished else None

    def ask_for_export(self, finished):
        body = finished and self.draw.choice(finished.reference.orders)
        return body and attempt(self.service, "POST", f"{finished.job.path}/export", body)

    def kill_rank(self, job, pids):
        if pids:
            send(self.draw.choice(pids), signal.SIGKILL)
        return bool(pids)

    def stop_rank(self, job, pids):
        if pids:
            victim = self.draw.choice(pids)
            send(victim, signal.SIGSTOP)
            eventually(lambda: not is_running(victim), "the supervisor to end the stopped rank")
        return bool(pids)

    def stop_everything_for_a_moment(self, job, pids):
        for how in (signal.SIGSTOP, signal.SIGCONT):
            for pid in [self.service.process.pid, *pids]:
                send(pid, how)
            time.sleep(self.draw.uniform(0, 0.2))
        return True

    def pause(self, job, pids):
        return self.holds(job, attempt(self.service, "POST", f"{job.path}/pause"), "paused")

    def cancel(self, job, pids):
        return self.holds(job, attempt(self.service, "POST", f"{job.path}/cancel"), "cancelled")

    @staticmethod
    def holds(job, acknowledged, state):
        """A pause can come too late: only the export is left, or an earlier fault has doomed the save. `mended` then
        checks the failure's cause."""
        states = (state, "succeeded", "failed") if state == "paused" else (state,)
        return acknowledged and job.when(lambda job: job["state"] in states, state)

    def cancel_export(self, job, pids):
        if not self.ask_for_export(finished := self.exportable()):
            return False
        self.dawdle(0.005)
        self.service.request("POST", f"{finished.job.path}/cancel")
        return True

    def kill_server(self, job, pids):
        return self.restart_server(signal.SIGKILL, pids)

    def terminate_server(self, job, pids):
        return self.restart_server(signal.SIGTERM, pids)

    def restart_server(self, how, pids):
        self.service.stop(how)
        eventually(lambda: not any(map(is_running, pids)), "ranks to die with their server", 5)
        self.service.start()
        return True

    def race_with_sigterm(self, request, pids):
        """Returns what the request did. Either may come first."""
        lead = self.draw.uniform(-0.004, 0.008)
        with ThreadPoolExecutor() as pool:
            outcome = pool.submit(lambda: time.sleep(max(0, -lead)) or request())
            time.sleep(max(0, lead))
            self.service.stop()
        assert not any(map(is_running, pids))
        self.service.start()
        return outcome.result()

    def race_cancel(self, job, pids):
        reply = self.race_with_sigterm(lambda: attempt(self.service, "POST", f"{job.path}/cancel"), pids)
        return self.holds(job, reply, "cancelled") or True

    def race_pause(self, job, pids):
        reply = self.race_with_sigterm(lambda: attempt(self.service, "POST", f"{job.path}/pause"), pids)
        return self.holds(job, reply, "paused") or True

    def race_export(self, job, pids):
        if not (finished := self.exportable()):
            return False
        finished.check()  # which waits for an earlier export
        earlier = len(finished.job.events("export"))
        if self.race_with_sigterm(lambda: self.ask_for_export(finished), pids):
            [event] = eventually(lambda: finished.job.events("export")[earlier:], "the export")
            assert event["data"]["error"] is None
        return True

    def race_delete(self, job, pids):
        if len(self.ledger.finished) < 3:
            return False
        finished = self.ledger.finished[0]
        self.ledger.confirm_deletion(finished, self.race_with_sigterm(lambda: self.ledger.delete(finished), pids))
        return True

    def fail_calls(self, job, pids):
        """A few calls in a row fail, in one program or in all, while ranks or the server start and other work does."""
        draw, service = self.draw, self.service
        kinds, program = draw.choice([READS, READS, WRITES, READS | WRITES | REMOVES]), draw.choice(["", "*", "-*"])
        nth, count = draw.randint(1, 40), draw.choice([1, 1, 3, 20])
        self.calls.arm(kinds, nth, draw.choice(PASSING_ERRORS), count, f"lockstep{program}")
        if draw.random() < 0.3:
            service.stop(draw.choice([signal.SIGTERM, signal.SIGKILL]))
            listens = service.try_start()
        else:
            listens = self.kill_rank(job, pids) or True
        if listens:
            self.start_other_work(job)
            time.sleep(0.15)
        struck = self.calls.disarm()
        if not listens:
            service.start()
        eventually(lambda: service.request("GET", "/healthz").status == 200, "the server to recover")
        return struck

    def strike(self, job):
        """Returns the name of the fault, or None if it found nothing to strike."""
        faults = [self.fail_calls] * 6 + [self.kill_rank] * 3 + [self.kill_server] * 2
        faults += [self.stop_rank, self.stop_everything_for_a_moment, self.terminate_server]
        faults += [self.pause, self.cancel, self.cancel_export]
        faults += [self.race_cancel, self.race_pause, self.race_export, self.race_delete]
        fault = self.draw.choice(faults)
        self.start_other_work(job)
        self.dawdle(0.02)
        shown = mended(job)
        pids = [rank["pid"] for rank in shown["ranks"] or [] if rank["pid"] and is_running(rank["pid"])]
        struck = shown["state"] != "succeeded" and fault(job, pids)
        self.ledger.check()
        return fault.__name__ if struck else None

    def harass(self, reference):
        """Runs one job, and yields the faults that struck. They aim at random steps; at step 0 the job is starting."""
        self.spec = reference.spec
        job = self.service.submit(**self.spec)
        for step in sorted(max(0, self.draw.randint(-STEPS // 4, STEPS)) for _ in range(FAULTS_PER_JOB)):
            eventually(lambda step=step: mended(job)["progress"]["step"] >= step, f"step {step}", 120)
            if fault := self.strike(job):
                yield fault
        await_success(job)
        self.ledger.settle()
        reference.check(job)
        self.ledger.keep(job, reference)
        self.owed[job] = news_of(job)
        every_step = list(range(1, STEPS + 1))
        eventually(lambda: [step for step, _ in scalars(job).get("train/loss", [])] == every_step, "its event file")

    def check_answers(self):
        """A fault may fail a question, but neither hang it nor change its answer."""
        replies = [reply.result(60) for reply in self.replies]
        for reply in *filter(None, replies), self.service.expect(200, "POST", COMPLETE, self.question):
            assert reply["choices"] == self.answer

    def check_webhooks(self):
        for job, types in self.owed.items():
            posts = self.receiver.await_taken(job, len(types))
            assert [post.json["type"] for post in posts] == [f"job.{type}" for type in types]


def job_specs(service, webhook):
    lengths = [8 + i * 11 % 90 for i in range(61)]
    args = {
        "max_steps": STEPS,
        "learning_rate": 0.003,
        "eval_strategy": "steps",
        "eval_steps": 25,
        "save_total_limit": 2,
    }
    common = {"eval_dataset": {"split": 0.1}, "stall_timeout_seconds": 2, "max_restarts": 1000}
    common |= {"webhook": webhook, "tensorboard": True}
    # Its reference takes several rounds.
    pairs = {**args, "save_steps": 20, "per_device_train_batch_size": 1, "effective_batch_size": 3}
    return [
        tiny_spec(service, lengths, GPT2, {**args, "save_steps": 7}, workers=2, **common),
        tiny_spec(
            service,
            lengths,
            QWEN3_5,
            {**args, "save_steps": 50, "load_best_model_at_end": True},
            workers=3,
            sharding="full",
            **common,
        ),
        tiny_spec(
            service,
            lengths,
            GPT2,
            {**args, "save_strategy": "no"},
            lora={"r": 4, "lora_dropout": 0.1, "merge": True},
            quantization="nf4",
            tokenizer="bytes",
            sharding="full",
            recovery_interval_seconds=0.05,
            workers=2,
            **common,
        ),
        tiny_spec(service, lengths, GEMMA4, {**args, "save_steps": 30}, workers=2, **common, **mixed_data(service)),
        task_spec(service, "causal_lm", lengths, LLAMA, {**args, "save_steps": 9}, branching=True, workers=2, **common),
        task_spec(service, "dpo", lengths * 3, GPT2, pairs, workers=2, sharding="full", **common),
        task_spec(service, "classification", lengths, BERT, {**args, "save_steps": 20}, workers=2, **common),
    ]


@pytest.fixture
def chaos(launch, tmp_path):
    calls = FailingCalls(tmp_path)
    answers = itertools.cycle([204, 204, 500, 204])
    with contextlib.closing(Receiver(lambda: next(answers))) as receiver:
        service = allow_commands(launch, "--max-cpu-jobs", "3", *webhook_flags(tmp_path, receiver), env=calls.env)
        yield Chaos(service, calls, receiver, random.Random(SEED))
    calls.disarm()


def test_nothing_is_lost_and_every_job_has_the_same_bits(chaos):
    references = [Reference(chaos.service, spec) for spec in job_specs(chaos.service, chaos.receiver.url)]
    struck, jobs = collections.Counter(), 0
    while struck.total() < FAULTS:
        struck.update(chaos.harass(references[jobs % len(references)]))
        jobs += 1
    chaos.check_webhooks()
    chaos.check_answers()
    print(f"\n{jobs} jobs came through {struck.total()} faults unchanged: {dict(struck)}")
