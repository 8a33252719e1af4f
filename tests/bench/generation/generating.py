"""Generates greedily with Lockstep and with Transformers in turns, on the same cores, and prints medians as a table."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from contenders import BUILD, FOLDER, Lockstep, model_folder
from transformers import AutoModelForCausalLM, CompileConfig
from transformers.utils.logging import disable_progress_bar
from workloads import GPT2, SMOLLM2, Model, Workload

TARGET = 1.5
THREADS = len(os.sched_getaffinity(0))

# Takes prompts, and gives the seconds and the new ids of all sequences in one list.
Generate = Callable[[torch.Tensor], tuple[float, list[int]]]


@dataclass(frozen=True)
class Work:
    title: str
    model: Model
    sequences: int
    prompt_tokens: int = 32
    new_tokens: int = 64


WORKS = {
    "gpt2": Work("GPT-2 124M, 1 sequence", GPT2, 1),
    "gpt2-batch": Work("GPT-2 124M, 8 sequences", GPT2, 8),
    "smollm2": Work("SmolLM2-135M, 1 sequence", SMOLLM2, 1),
    "smollm2-batch": Work("SmolLM2-135M, 8 sequences", SMOLLM2, 8),
    "smollm2-long": Work("SmolLM2-135M, 1 sequence, 512 new tokens", SMOLLM2, 1, new_tokens=512),
}


@contextmanager
def prepared_job(model: Model) -> Iterator[Path]:
    """The folder of a dry run, which is all that opening a model takes."""
    server = Lockstep("generation", Workload(model))
    try:
        server.open()
        job = server.call("", {**server.spec(), "dry_run": True})["id"]
        server.opener.open(f"{server.jobs}/{job}/stream").read()
        yield Path(server.scratch.name) / "data" / "jobs" / job
    finally:
        server.close()


@contextmanager
def lockstep(work: Work) -> Iterator[Generate]:
    def generate(prompts: torch.Tensor) -> tuple[float, list[int]]:
        assert timer.stdin and timer.stdout
        print(*prompts.flatten().tolist(), file=timer.stdin, flush=True)
        seconds, *ids = timer.stdout.readline().split()
        return float(seconds), [int(id) for id in ids]

    with prepared_job(work.model) as folder:
        arguments = [BUILD / "tests" / "generation-timer", folder, THREADS, work.sequences]
        command = [str(each) for each in (*arguments, work.prompt_tokens, work.new_tokens)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as timer:
            yield generate


def transformers(work: Work, compiled: bool) -> Generate:
    model = AutoModelForCausalLM.from_pretrained(model_folder(work.model), dtype=torch.float32).eval()
    settings = model.generation_config
    settings.update(do_sample=False, max_new_tokens=work.new_tokens, eos_token_id=None, pad_token_id=0)
    if compiled:
        torch.compiler.reset()
        settings.update(cache_implementation="static", compile_config=CompileConfig(mode="default"))
        settings.compile_config._compile_all_devices = True  # or it compiles only for GPUs

    def generate(prompts: torch.Tensor) -> tuple[float, list[int]]:
        began = time.monotonic()
        with torch.no_grad() if compiled else torch.inference_mode():
            output = model.generate(prompts, attention_mask=torch.ones_like(prompts))
        return time.monotonic() - began, output[:, work.prompt_tokens :].flatten().tolist()

    return generate


def play(work: Work, contenders: dict[str, Generate], rounds: int) -> dict[str, list[float]]:
    """Returns each one's tokens a second. The first round, which compiles, is not counted."""
    speeds: dict[str, list[float]] = {name: [] for name in contenders}
    for turn in range(rounds + 1):
        torch.manual_seed(turn)
        prompts = torch.randint(1, work.model.config["vocab_size"], (work.sequences, work.prompt_tokens))
        results = {name: generate(prompts) for name, generate in contenders.items()}
        for name, (seconds, ids) in results.items():
            if ids != results["Lockstep"][1] or len(ids) != work.sequences * work.new_tokens:
                sys.exit(f"{work.title}: {name} and Lockstep generated different tokens")
            if turn > 0:
                speeds[name].append(len(ids) / seconds)
    return speeds


def compare(work: Work, rounds: int, quick: bool) -> float:
    """Returns the ratio to `generate` as it comes."""
    with ExitStack() as stack:
        contenders = {"Lockstep": stack.enter_context(lockstep(work)), "generate": transformers(work, compiled=False)}
        if not quick:
            contenders["generate, compiled"] = transformers(work, compiled=True)
        speeds = play(work, contenders, rounds)
    weights = (model_folder(work.model) / "model.safetensors").stat().st_size
    ours = statistics.median(speeds["Lockstep"])
    for index, (name, each) in enumerate(speeds.items()):
        speed = statistics.median(each)
        title, ratio = ("", f"{ours / speed:.2f}x") if index else (work.title, "")
        speeds_seen, read = f"{speed:.1f} ({min(each):.1f} to {max(each):.1f})", weights * speed / work.sequences / 1e9
        print(f"| {title} | {name} | {speeds_seen} | {read:.1f} | {ratio} |", flush=True)
    return ours / statistics.median(speeds["generate"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(WORKS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each contender (default: 3)")
    parser.add_argument("--quick", action="store_true", help="leave out the compiled peer, which is slow to start")
    options = parser.parse_args()
    if set(options.rows) - set(WORKS) or options.rounds < 1:
        parser.error(f"rows are {', '.join(WORKS)}, and there must be a round")
    FOLDER.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(THREADS)
    disable_progress_bar()
    print("| Work | Contender | New tokens/s (range) | Weights read, GB/s | Speed ratio |\n|---|---|---|---|---|")
    ratios = {name: compare(WORKS[name], options.rounds, options.quick) for name in options.rows or WORKS}
    if missed := [name for name, ratio in ratios.items() if ratio < TARGET]:
        sys.exit(f"Under {TARGET}x the speed of generate: {', '.join(missed)}")


if __name__ == "__main__":
    main()
