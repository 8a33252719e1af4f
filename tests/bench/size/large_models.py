"""What QLoRA, full sharding and saving in the background cost and save, each against a target."""

import argparse
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from shapes import SHAPES, Json
from trials import BUILD, Server, Trial, serving

ALL_LINEAR = {"r": 16, "target_modules": "all-linear"}
GPU_RESERVE = 2e9  # of a card's nominal size, for the CUDA context and NCCL


@dataclass
class Finding:
    work: str
    figure: str
    target: str
    holds: bool


def in_turns(options: argparse.Namespace, *contenders: Callable[[], float]) -> list[float]:
    turns = [[contender() for contender in contenders] for _ in range(options.rounds)]
    return [statistics.median(figures) for figures in zip(*turns, strict=True)]


def speed(trial: Trial) -> float:
    """Tokens a second, without the first step."""
    return float(statistics.median(record["tokens_per_second"] for record in trial.steps[1:]))


def spec_of(server: Server, model: str, tokens: int, rows: int = 1, **args: object) -> Json:
    args |= {"effective_batch_size": rows}
    return {"model": server.model(model), "train_dataset": server.rows(tokens), "args": args}


def qlora_memory(server: Server, options: argparse.Namespace) -> Iterator[Finding]:
    spec = spec_of(server, "Llama-3.1-8B", 512, gradient_checkpointing=True)
    trial = server.train({**spec, "lora": ALL_LINEAR, "quantization": "nf4"}, 1)
    figure = f"{trial.peak_bytes / 1e9:.2f} GB, in {trial.seconds(1):.0f} s"
    yield Finding("A QLoRA step of 512 tokens, Llama-3.1-8B", figure, "under 10 GB", trial.peak_bytes < 10e9)


def qlora_speed(server: Server, options: argparse.Namespace) -> Iterator[Finding]:
    spec = {**spec_of(server, "SmolLM2-360M", 512), "lora": ALL_LINEAR}
    fp32 = {**spec, "model": {"config": SHAPES["SmolLM2-360M"]}}
    nf4, *plain = in_turns(
        options,
        lambda: speed(server.train({**spec, "quantization": "nf4"}, 3)),
        lambda: speed(server.train(spec, 3)),
        lambda: speed(server.train(fp32, 3)),
    )
    for kept, peer in zip(("bf16", "fp32"), plain, strict=True):
        work = f"QLoRA beside LoRA on {kept} weights, SmolLM2-360M, 512 tokens"
        yield Finding(work, f"{nf4 / peer:.2f}x: {nf4:.0f} and {peer:.0f} tokens/s", "0.85x", nf4 >= 0.85 * peer)


def sharded_memory(server: Server, options: argparse.Namespace) -> Iterator[Finding]:
    spec = {**spec_of(server, "A 420M Llama", 128, rows=4, gradient_checkpointing=True), "workers": 4}
    full, whole = (server.train({**spec, "sharding": kind}, 2).peak_bytes for kind in ("full", "optimizer"))
    figure = f"{full / whole:.2f}x: {full / 1e9:.1f} and {whole / 1e9:.1f} GB"
    yield Finding("Memory of 4 sharded workers beside 4 unsharded, a 420M Llama", figure, "0.5x", full <= whole / 2)


def sharded_speed(server: Server, options: argparse.Namespace) -> Iterator[Finding]:
    spec = {**spec_of(server, "A 420M Llama", 128, rows=8), "workers": 2}
    full, whole = in_turns(
        options,
        lambda: speed(server.train({**spec, "sharding": "full"}, 2)),
        lambda: speed(server.train({**spec, "sharding": "optimizer"}, 2)),
    )
    figure = f"{full / whole:.2f}x: {full:.0f} and {whole:.0f} tokens/s"
    yield Finding("Speed of 2 beside 2, 512 tokens a step on each", figure, "0.85x", full >= 0.85 * whole)


def saving(server: Server, options: argparse.Namespace) -> Iterator[Finding]:
    """The peer is another build, or else this one with no memory for a copy. Saves are far enough apart to end."""

    def spec_on(host: Server) -> Json:
        args = {"save_strategy": "steps", "save_steps": 6, "save_total_limit": 1}
        return {**spec_of(host, "SmolLM2-360M", 128, rows=2, **args), "workers": 2}

    def pauses(host: Server, **fields: object) -> list[float]:
        trial = host.train({**spec_on(host), **fields}, 6 * (options.rounds + 1) + 1)
        first, *later = (trial.pause_after(step) for step in range(6, len(trial.steps), 6))
        return [first, statistics.median(later)]

    with serving(options.beside or BUILD) as other:
        need = server.plan({**spec_on(server), "device": "cpu"})["execution"]["memory_bytes"]
        theirs = pauses(other, memory_limit_bytes=None if options.beside else need)
    peer = f"at {options.beside.parent.name}" if options.beside else "without a copy"
    for which, ours, slow in zip(("The first save", "A later save"), pauses(server), theirs, strict=True):
        work = f"{which} of 4.3 GB holds up 2 workers, beside one {peer}"
        yield Finding(work, f"{ours / slow:.2f}x: {ours:.2f} and {slow:.2f} s", "under 0.2x", ours < slow / 5)


def calculated(server: Server, options: argparse.Namespace) -> Iterator[Finding]:
    qlora = {"lora": ALL_LINEAR, "quantization": "nf4"}
    for kind, model, gpus, size, fields in (
        ("QLoRA", "Qwen3-14B", 1, 24, qlora),
        ("QLoRA", "Llama-3.1-70B", 1, 80, qlora),
        ("All weights", "Gemma 3 27B", 8, 80, {}),
        ("LoRA", "Llama-3.1-70B", 8, 80, {"lora": ALL_LINEAR}),
    ):
        spec = {"model": {"config": SHAPES[model]}, "train_dataset": server.rows(2048), **fields}
        hardware = {"device": "cuda", "workers": gpus, "memory_limit_bytes": size * 10**9 - int(GPU_RESERVE)}
        plan = server.plan({**spec, **hardware, "args": {"bf16": True, "per_device_train_batch_size": 1}})["execution"]
        kinds = ", ".join(f"{name} {count / 1e9:.1f}" for name, count in plan["memory"].items() if name != "other")
        how = f"sharding {plan['sharding']}" + (", recomputing" if plan["gradient_checkpointing"] else "")
        figure = f"{plan['memory_bytes'] / 1e9:.1f} GB each ({kinds}); {how}"
        yield Finding(f"Calculated: {kind}, {model}, 2,048 tokens", figure, f"{gpus} x {size} GB", plan["fits"])


PARTS = {
    part.__name__.replace("_", "-"): part
    for part in (calculated, qlora_speed, sharded_memory, sharded_speed, saving, qlora_memory)
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each contender (default: 3)")
    parser.add_argument("--beside", type=lambda path: Path(path).resolve(), help="the build to compare saves with")
    options = parser.parse_args()
    if set(options.parts) - set(PARTS) or options.rounds < 1:
        parser.error(f"parts are {', '.join(PARTS)}, and there must be a round")
    print("| Work | Figure | Target | |\n|---|---|---|---|")
    missed = False
    for name in options.parts or PARTS:
        with serving() as server:
            for found in PARTS[name](server, options):
                print(
                    f"| {found.work} | {found.figure} | {found.target} | {'' if found.holds else 'missed'} |",
                    flush=True,
                )
                missed |= not found.holds
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
