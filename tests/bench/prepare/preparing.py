"""Prepares datasets as dry runs of a real server: text at two sizes, and conversations beside Transformers."""

import argparse
import importlib.util
import shutil
import statistics
import sys
from pathlib import Path

from corpus import FORMATS, make_sentences, write_conversations, write_corpus
from dry_runs import DryRuns, serving
from peer import measure_peer

MEGABYTE = 10**6


def compare_sizes(server: DryRuns, sentences: list[str], kind: str, options: argparse.Namespace) -> None:
    corpus = server.folder / f"corpus.{kind}"
    write_corpus(corpus, sentences, 1000)
    server.measure(corpus, tokenizer=options.tokenizer)  # fetches the tokenizer
    print(f"\n{kind:>7} MB {'tokens':>13} {'seconds':>8} {'CPU s':>7} {'MB/CPU s':>9} {'peak MB':>8} {'cached, s':>10}")
    runs = []
    for megabytes in (options.megabytes, 10 * options.megabytes):
        write_corpus(corpus, sentences, megabytes * MEGABYTE)
        run, cached = (server.measure(corpus, tokenizer=options.tokenizer) for _ in range(2))
        runs.append(run)
        print(
            f"{megabytes:10} {run.tokens:13,} {run.seconds:8.2f} {run.cpu_seconds:7.2f}",
            f"{megabytes / run.cpu_seconds:9.1f} {run.peak_bytes / MEGABYTE:8.1f} {cached.seconds:10.2f}",
        )
    corpus.unlink()
    small, large = runs
    print(
        f"Ten times the data took {large.cpu_seconds / small.cpu_seconds:.1f} times the CPU time",
        f"and {large.peak_bytes / small.peak_bytes:.2f} times the memory.",
    )


def trl_template(name: str) -> str:
    package = importlib.util.find_spec("trl")
    assert package and package.origin
    return (Path(package.origin).parent / "chat_templates" / f"{name}.jinja").read_text()


def compare_conversations(server: DryRuns, sentences: list[str], options: argparse.Namespace) -> None:
    path, tokenizer = server.folder / "chat.jsonl", options.chat_tokenizer
    print(f"\n{'chat':28} {'tokens':>11} {'rows/s':>8} {'Transformers':>13} {'ratio':>6}")
    for title, template in {
        "The model's own template": None,
        "Qwen3's, tools and reasoning": trl_template("qwen3"),
    }.items():
        write_conversations(path, sentences, options.rows, with_tools=bool(template))
        ours, theirs = [], []
        for _ in range(options.rounds):
            seconds, tokens = measure_peer(path, tokenizer, template)
            shutil.rmtree(server.folder / "data/cache", ignore_errors=True)
            run = server.measure(path, tokenizer=tokenizer, chat_template=template)
            if run.tokens != tokens:
                sys.exit(f"Lockstep made {run.tokens} tokens, and Transformers {tokens}")
            ours.append(options.rows / run.seconds)
            theirs.append(options.rows / seconds)
        speed, peer = statistics.median(ours), statistics.median(theirs)
        print(f"{title:28} {tokens:11,} {speed:8,.0f} {peer:13,.0f} {speed / peer:6.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["chat", "txt", "parquet"], help=f"of chat, {', '.join(FORMATS)}")
    parser.add_argument("--server", type=Path, required=True)
    parser.add_argument("--megabytes", type=int, default=100, help="the smaller size (default: 100)")
    parser.add_argument("--tokenizer", default="openai-community/gpt2", help='a Hub id, or "bytes" for no download')
    parser.add_argument("--chat-tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rows", type=int, default=30_000, help="conversations (default: 30000)")
    parser.add_argument("--rounds", type=int, default=3, help="turns beside Transformers (default: 3)")
    options = parser.parse_args()
    if unknown := set(options.parts) - {"chat", *FORMATS}:
        parser.error(f"there is no part {unknown.pop()}")
    sentences = make_sentences()
    with serving(options.server) as server:
        for part in options.parts:
            if part == "chat":
                compare_conversations(server, sentences, options)
            else:
                compare_sizes(server, sentences, part, options)


if __name__ == "__main__":
    main()
