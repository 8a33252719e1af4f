"""Trains with Lockstep and with Hugging Face Trainer in turns, on the same cores, and prints medians as a table."""

import argparse
import os
import statistics
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from contenders import BUILD, FOLDER, Contender, Lockstep, Trainer, Turn
from workloads import (
    DISTILBERT,
    GEMMA3,
    GPT2,
    QWEN3_5,
    SMOLLM2,
    Classification,
    Model,
    Preferences,
    Workload,
    log_normal_lengths,
)

FULL = Workload(GPT2)
LORA = Workload(GPT2, lora_rank=12)
UNEVEN = Workload(SMOLLM2, log_normal_lengths(12, median=90, sigma=0.7), lora_rank=12, masks_first_half=True)
LONG = Workload(GPT2, [1024], batch=1)
CLASSES = Classification(DISTILBERT, log_normal_lengths(48, median=40, sigma=0.6), batch=16)
PAIRS = Preferences(SMOLLM2, log_normal_lengths(8, median=90, sigma=0.5))
PREFIX = Workload(SMOLLM2, [360] * 8, lora_rank=12, trained=30, shared=300, repeats=50)
LONG_PROMPTS = Preferences(SMOLLM2, [360] * 4, lora_rank=12, trained=60, repeats=50)


def beside_trainer(workload: Workload, tuned: bool) -> list[Contender]:
    name = "DPOTrainer" if isinstance(workload, Preferences) else "Trainer"
    best = [Trainer(f"{name} at its best", workload, tuned=True)] if tuned else []
    return [Lockstep("Lockstep", workload), Trainer(name, workload), *best]


def in_bf16(workload: Workload, tuned: bool) -> list[Contender]:
    return [*beside_trainer(replace(workload, precision="bf16"), tuned), Lockstep("Lockstep in fp32", workload)]


def beside_shorter_rows(model: Model) -> list[Contender]:
    """As many tokens a step. Time grows no faster than the arithmetic if the first has no lower a share of peak."""
    shapes = {"One row of 4,096": [4096], "8 rows of 512": [512] * 8}
    return [Lockstep(name, Workload(model, rows, len(rows), lora_rank=12, repeats=4)) for name, rows in shapes.items()]


def comparisons(tuned: bool) -> dict[str, tuple[str, list[Contender]]]:
    """Ratios are of each comparison's first contender to the others."""
    return {
        "full": ("GPT-2 124M, all weights", beside_trainer(FULL, tuned)),
        "bf16": ("GPT-2 124M, all weights, bf16", in_bf16(FULL, tuned)),
        "lora": ("GPT-2 124M, LoRA", beside_trainer(LORA, tuned)),
        "uneven": ("SmolLM2-135M, LoRA, uneven rows", beside_trainer(UNEVEN, tuned)),
        "uneven-bf16": ("SmolLM2-135M, LoRA, uneven rows, bf16", in_bf16(UNEVEN, tuned)),
        "prefix": ("SmolLM2-135M, LoRA, 300 of 360 tokens shared", beside_trainer(PREFIX, tuned)),
        # A second Trainer would need another 12 GB.
        "prefix-16": (
            "SmolLM2-135M, LoRA, 300 of 360 tokens shared, 16 rows",
            beside_trainer(replace(PREFIX, lengths=[360] * 16, batch=16), tuned=False),
        ),
        "long": ("GPT-2 124M, one row of 1,024", beside_trainer(LONG, tuned=False)),
        "classes": ("DistilBERT, all weights", beside_trainer(CLASSES, tuned)),
        "dpo": ("SmolLM2-135M, DPO, all weights", beside_trainer(PAIRS, tuned)),
        "dpo-lora": (
            "SmolLM2-135M, DPO, LoRA, recomputing",
            beside_trainer(replace(PAIRS, lora_rank=12, recomputes=True), tuned=False),
        ),
        "dpo-prompt": ("SmolLM2-135M, DPO, LoRA, prompts of 300", beside_trainer(LONG_PROMPTS, tuned)),
        # Compiling it takes very long, and a second Trainer would need another 10 GB.
        "qwen3.5": ("Qwen3.5-0.8B, LoRA", beside_trainer(Workload(QWEN3_5, lora_rank=12), tuned=False)),
        "gemma3": ("Gemma 3 270M, LoRA", beside_trainer(Workload(GEMMA3, lora_rank=12), tuned)),
        "qwen3.5-long": ("Qwen3.5-0.8B, LoRA", beside_shorter_rows(QWEN3_5)),
        "gemma3-long": ("Gemma 3 270M, LoRA", beside_shorter_rows(GEMMA3)),
        "workers": ("GPT-2 124M, all weights", [Lockstep("2 workers", FULL, workers=2), Lockstep("1 worker", FULL)]),
        "dataset": (
            "GPT-2 124M, LoRA",
            [Lockstep("20,000 rows", replace(LORA, repeats=10 * LORA.repeats)), Lockstep("2,000 rows", LORA)],
        ),
    }


def beside_itself(ours: Contender, build: Path) -> list[Contender]:
    assert isinstance(ours, Lockstep)
    return [ours, Lockstep(f"{ours.name} at {build.parent.name}", ours.workload, ours.workers, build)]


def measure_peak() -> float:
    """Operations a second on all cores."""
    return 1e9 * float(subprocess.check_output([BUILD / "bench-products", "0", "peak"]))


def has_bf16() -> bool:
    return bool(subprocess.check_output([BUILD / "bench-products", "0", "bf16"]))


def play(contenders: list[Contender], rounds: int) -> tuple[list[list[Turn]], float]:
    """Returns each contender's turns, and the machine's peak while they were taken."""
    turns: list[list[Turn]] = [[] for _ in contenders]
    peaks = []
    with ExitStack() as stack:
        for contender in contenders:
            stack.callback(contender.close)
            contender.open()
        for _ in range(rounds):
            peaks.append(measure_peak())
            for contender, taken in zip(contenders, turns, strict=True):
                taken.append(contender.turn())
    return turns, statistics.median(peaks)


def typical(turns: list[Turn]) -> Turn:
    return Turn(
        statistics.median(turn.seconds for turn in turns),
        statistics.median(turn.start_up for turn in turns),
        max(turn.peak_bytes for turn in turns),
    )


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_comparison(title: str, contenders: list[Contender], turns: list[list[Turn]], peak: float) -> None:
    first = typical(turns[0])
    for index, (contender, taken) in enumerate(zip(contenders, turns, strict=True)):
        turn, workload = typical(taken), contender.workload
        speeds = [workload.tokens / each.seconds for each in taken]
        ratios = turn.seconds / first.seconds, first.peak_bytes / turn.peak_bytes, first.start_up / turn.start_up
        print_row(
            "" if index else title,
            contender.name,
            f"{workload.tokens / turn.seconds:.0f} ({min(speeds):.0f} to {max(speeds):.0f})",
            f"{workload.operations / turn.seconds / peak:.0%} of {peak / 1e9:.0f}",
            f"{turn.peak_bytes / 1e9:.2f}",
            f"{turn.start_up:.2f}",
            *(f"{ratio:.2f}x" if index else "" for ratio in ratios),
        )


def main() -> None:
    names = list(comparisons(tuned=False))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(names)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each contender (default: 3)")
    parser.add_argument("--quick", action="store_true", help="leave out the compiled Trainer, which is slow to start")
    parser.add_argument("--beside", type=Path, help="another build of Lockstep, to be the only peer")
    options = parser.parse_args()
    if set(options.rows) - set(names) or options.rounds < 1:
        parser.error(f"rows are {', '.join(names)}, and there must be a round")

    FOLDER.mkdir(parents=True, exist_ok=True)
    os.environ["HF_HUB_OFFLINE"] = "1"
    if os.getloadavg()[0] > 1:
        print("The machine has been busy; figures taken while it is mean little.", file=sys.stderr)
    columns = ["Work", "Contender", "Tokens/s (range)", "Share of peak GFLOP/s", "Memory, GB", "Start-up, s"]
    columns += ["Speed ratio", "Memory ratio", "Start-up ratio"]
    print_row(*columns)
    print("|---" * len(columns) + "|")
    for name in options.rows or names:
        title, contenders = comparisons(tuned=not options.quick)[name]
        if contenders[0].workload.precision == "bf16" and not has_bf16():
            print_row(title, "Skipped: this processor has no bf16", *[""] * (len(columns) - 2))
            continue
        if options.beside:
            contenders = beside_itself(contenders[0], options.beside.resolve())
        print_comparison(title, contenders, *play(contenders, options.rounds))


if __name__ == "__main__":
    main()
