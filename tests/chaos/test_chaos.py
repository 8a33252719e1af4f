"""Strikes ranks and the server at seeded random moments. Every acknowledged job must end as if nothing had happened."""

import collections
import contextlib
import os
import random
import signal
import time

from support.service import eventually, is_running
from support.tiny import GPT2, LLAMA, assert_same_training, tiny_spec

FAULTS = int(os.environ.get("CHAOS_FAULTS", "18"))
SEED = int(os.environ.get("CHAOS_SEED", "1"))
STEPS, FAULTS_PER_JOB = 200, 8


def send(pid, how):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, how)


class Chaos:
    """Each fault takes the job and its live ranks' process ids, and returns whether it struck."""

    def __init__(self, service, draw):
        self.service, self.draw = service, draw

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
        return self.interrupt(job, "pause", "paused")

    def cancel(self, job, pids):
        return self.interrupt(job, "cancel", "cancelled")

    def interrupt(self, job, action, state):
        if self.service.request("POST", f"{job.path}/{action}").status == 409:
            return False
        if job.when(lambda job: job["state"] in (state, "succeeded"), state)["state"] == state:
            job.post("resume")
        return True

    def kill_server(self, job, pids):
        return self.restart_server(signal.SIGKILL, pids)

    def terminate_server(self, job, pids):
        return self.restart_server(signal.SIGTERM, pids)

    def restart_server(self, how, pids):
        assert self.service.stop(how) == (0 if how == signal.SIGTERM else -how)
        eventually(lambda: not any(map(is_running, pids)), "ranks to die with their server", 5)
        self.service.start()
        return True

    def strike(self, job):
        """Returns the name of the fault, or None if it found nothing to strike."""
        faults = [self.kill_rank] * 3 + [self.kill_server] * 2
        faults += [self.stop_rank, self.stop_everything_for_a_moment, self.pause, self.cancel, self.terminate_server]
        fault = self.draw.choice(faults)
        time.sleep(self.draw.expovariate(1 / 0.02))
        shown = job.show()
        pids = [rank["pid"] for rank in shown["ranks"] or [] if rank["pid"] and is_running(rank["pid"])]
        return fault.__name__ if shown["state"] != "succeeded" and fault(job, pids) else None

    def harass(self, job):
        """Yields the faults that struck. They aim at random steps, and those at step 0 find the job starting."""
        for step in sorted(max(0, self.draw.randint(-STEPS // 4, STEPS)) for _ in range(FAULTS_PER_JOB)):
            job.when(lambda job, step=step: job["progress"]["step"] >= step, f"step {step}")
            if fault := self.strike(job):
                yield fault


def job_specs(service):
    lengths = [8 + i * 11 % 90 for i in range(61)]
    args = {
        "max_steps": STEPS,
        "learning_rate": 0.003,
        "eval_strategy": "steps",
        "eval_steps": 25,
        "save_total_limit": 2,
    }
    common = {"eval_dataset": {"split": 0.1}, "stall_timeout_seconds": 2, "max_restarts": 1000}
    return [
        tiny_spec(service, lengths, GPT2, {**args, "save_steps": 7}, workers=2, **common),
        tiny_spec(
            service, lengths, LLAMA, {**args, "save_steps": 50, "load_best_model_at_end": True}, workers=3, **common
        ),
        tiny_spec(
            service,
            lengths,
            GPT2,
            {**args, "save_strategy": "no"},
            lora={"r": 4, "lora_dropout": 0.1},
            recovery_interval_seconds=0.05,
            workers=2,
            **common,
        ),
    ]


def evaluations(job):
    return [(result["step"], result["loss"]) for result in job.records("evaluations")]


def test_every_job_survives_with_the_same_bits(service):
    chaos, specs = Chaos(service, random.Random(SEED)), job_specs(service)
    undisturbed = [service.run(**spec) for spec in specs]
    struck, jobs = collections.Counter(), 0
    while struck.total() < FAULTS:
        job, reference = service.submit(**specs[jobs % len(specs)]), undisturbed[jobs % len(specs)]
        jobs += 1
        struck.update(chaos.harass(job))
        job.wait()
        assert_same_training(job, reference, 0)
        assert evaluations(job) == evaluations(reference)
    print(f"\n{jobs} jobs came through {struck.total()} faults unchanged: {dict(struck)}")
