"""Tokenizing speed beside the `tokenizers` library: one thread each, in turns, by CPU time, from cold caches."""

import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

from tokenizers import Tokenizer

from parity.tokenizer.support import family, hub_folder, mixed_text, write_folder

ROUNDS = 3


def texts():
    sources = sorted(Path(json.__file__).parents[1].glob("*.py"))[:40]
    return {
        "prose": [paragraph for topic in topics.values() for paragraph in topic.split("\n\n")],
        "code": [path.read_text() for path in sources],
        "mixed scripts": mixed_text(300_000, seed=1),
    }


def large_tokenizer(gpt2, size=150_000):
    """Qwen's pipeline on GPT-2's vocabulary, grown by random merges to the size of Qwen's."""
    document = json.loads(family("qwen").to_str())
    model = json.loads(Tokenizer.from_file(str(gpt2 / "tokenizer.json")).to_str())["model"]
    generator, tokens = random.Random(0), list(model["vocab"])[:5000]
    while len(model["vocab"]) < size:
        pair = generator.choices(tokens, k=2)
        if "".join(pair) not in model["vocab"]:
            model["vocab"]["".join(pair)] = len(model["vocab"])
            model["merges"].append(pair)
    return Tokenizer.from_str(json.dumps({**document, "model": model}))


def time_ours(timer, folder, rows, scratch):
    (scratch / "rows").write_text("".join(row + "\0" for row in rows), newline="")
    fields = subprocess.run([timer, folder, scratch / "rows"], check=True, stdout=subprocess.PIPE).stdout.split()
    return float(fields[0]), float(fields[1]), (int(fields[2]), int(fields[3])), int(fields[4]) / 1000


def time_library(folder, rows):
    start = time.process_time()
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    loaded = time.process_time()
    encodings = tokenizer.encode_batch_fast(rows, add_special_tokens=False)
    seconds = time.process_time() - loaded
    return loaded - start, seconds, (sum(map(len, encodings)), sum(sum(encoding.ids) for encoding in encodings))


def compare(timer, folder, rows, scratch):
    rounds = []
    for _ in range(ROUNDS):
        load, seconds, ids, peak = time_ours(timer, folder, rows, scratch)
        their_load, their_seconds, their_ids = time_library(folder, rows)
        if ids != their_ids:
            sys.exit(f"the ids differ for {folder}")
        rounds.append((seconds, their_seconds, load, their_load, peak))
    ours, theirs, load, their_load, peak = map(statistics.median, zip(*rounds, strict=True))
    megabytes = sum(len(row.encode()) for row in rows) / 1e6
    speeds = f"{megabytes / ours:6.1f} {megabytes / theirs:8.1f} {theirs / ours:6.1f}x"
    return f"{speeds} {load * 1e3:8.0f} {their_load * 1e3:8.0f} {peak:8.0f}"


def main(timer, scratch):
    gpt2 = hub_folder("openai-community/gpt2")
    folders = {
        "GPT-2": gpt2,
        "SmolLM2": hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct"),
        "Qwen form, 150k": write_folder(scratch / "qwen", large_tokenizer(gpt2)),
        "Llama 2 form, 1.5k": write_folder(scratch / "llama2", family("llama2")),
    }
    print(f"{'':34}{'MB/s':>6} {'library':>8} {'ratio':>7} {'load ms':>8} {'library':>8} {'peak MB':>8}")
    for name, folder in folders.items():
        for kind, rows in texts().items():
            print(f"{name:20}{kind:14}{compare(timer, folder, rows, scratch)}", flush=True)

    print("\nGPT-2 on one word that cannot be cut, where time should grow with length:")
    for mebibytes in [1, 4, 16]:
        _, seconds, _, peak = time_ours(timer, gpt2, ["a" * (mebibytes << 20)], scratch)
        print(f"{mebibytes:4} MiB {seconds:6.2f} s {peak:6.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(sys.argv[1], Path(directory))
