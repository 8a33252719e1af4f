"""predict_with_generate: what is asked, what counts as a match, and what is refused."""

import pytest

from support.tasks import answer_rows, answers, predictions
from support.tiny import GEMMA4, GPT2, LLAMA, QWEN3_5, tiny_spec, token_rows

GENERATES = {"predict_with_generate": True}
LEARNS = {**GENERATES, "max_steps": 80, "learning_rate": 0.01, "effective_batch_size": 3, "save_strategy": "no"}
MARKERS = {"additional_special_tokens": ["<|im_start|>", "<|im_end|>"]}
CHAT = {"model": {"config": LLAMA}, "tokenizer": "bytes", "chat_template": "chatml", "special_tokens": MARKERS}


def chat(*texts):
    return {"messages": [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]}


def row(prompt, answer):
    """With the EOS of the tokenizer "bytes"."""
    return {"input_ids": [*prompt, *answer, 256], "labels": [*[-100] * len(prompt), *answer, 256]}


def evaluation(service, rows, model, args=None, **fields):
    dataset = service.write(f"rows-{sum(1 for _ in service.files.iterdir())}.jsonl", rows)
    args = {**GENERATES, "do_train": False, **(args or {})}
    return service.submit(model=model, eval_dataset=dataset, args=args, **fields)


def test_answers_match_only_when_they_are_whole_and_stop(service):
    taught = [chat("a", "yés"), chat("b", "no"), chat("a", "yés", "c", "maybe")]
    asked = [*taught, chat("b", "n"), chat("b", "not"), chat("a", "no")]
    args = {**LEARNS, "eval_on_start": True, "metric_for_best_model": "exact_match"}
    datasets = {"train_dataset": service.write("t.jsonl", taught), "eval_dataset": service.write("e.jsonl", asked)}
    job = service.run(**CHAT, **datasets, args=args, workers=2)
    assert [record["exact_match"] for record in job.records("evaluations")] == [0, 0.5]
    assert (job.show()["best_evaluation"]["step"], job.show()["warnings"]) == (80, [])
    rows = predictions(job)
    assert [row["expected"] for row in rows] == ["yés", "no", "maybe", "n", "not", "no"]
    assert answers(job) == [("yés", True), ("no", True), ("maybe", True), ("no", False), ("no", False), ("yés", False)]
    assert rows[2]["prompt"].endswith("yés<|im_end|>\n<|im_start|>user\nc<|im_end|>\n<|im_start|>assistant\n")

    limited = evaluation(service, taught, job.id, {"generation_max_new_tokens": 4})
    assert "2 of 3 evaluation examples the answer, with its stop token, is longer" in limited.wait()["warnings"][0]
    assert answers(limited) == [("yés", False), ("no", True), ("mayb", False)]


def test_another_tokenization_matches_and_a_token_without_text_does_not(service):
    text = "<" + "long" * 5 + ">"  # far more tokens as bytes than as the one that is expected
    fields = {"tokenizer": "bytes", "special_tokens": {"additional_special_tokens": [text]}}
    job = service.run(
        model={"config": {**LLAMA, "vocab_size": 260}},
        train_dataset=service.write("t.jsonl", [row([1], text.encode())]),
        eval_dataset=service.write("e.jsonl", [row([1], [257]), row([1], [257, 259])]),
        args={**LEARNS, "max_steps": 150},
        **fields,
    )
    assert answers(job) == [(text, True), (text, False)]


def test_ids_are_compared_without_a_tokenizer_and_need_no_stop(service):
    rows = answer_rows([9, 6, 12])
    wrong = {**rows[0], "labels": [*rows[0]["labels"][:-1], 7]}
    job = service.run(
        model={"config": LLAMA},
        train_dataset=service.write("t.jsonl", rows),
        eval_dataset=service.write("e.jsonl", [*rows, *[rows[1]] * 4100, wrong]),  # more than a round
        args=LEARNS,
        workers=2,
    )
    assert job.show()["last_evaluation"]["exact_match"] == 4103 / 4104
    assert "in 4104 of 4104 evaluation examples no stop token ends the answer" in job.show()["warnings"][0]
    assert [row["exact_match"] for row in predictions(job)] == [True] * 4103 + [False]
    first, ids = predictions(job)[0], [str(id) for id in rows[0]["input_ids"]]
    assert (first["prompt"], first["expected"], first["generated"]) == (" ".join(ids[:6]), *[" ".join(ids[6:])] * 2)


@pytest.mark.parametrize(
    ("rows", "fields", "cause"),
    [
        (
            [chat("a", "b"), {"text": "c"}],
            {},
            "in 1 of 2 evaluation examples every token is a target (the first is example 2)",
        ),
        ([chat("a", "b")], {"assistant_only_loss": False}, "every token is a target"),
        (token_rows([5]), {}, "every token is a target"),
        ([chat("a", "b"), chat("a", "b" * 50)], {"max_length": 40}, "max_length 40 cuts 1 of 2"),
        ([chat("a", "b", "c" * 50, "d")], {"max_length": 40}, "max_length 40 cuts 1 of 1"),
        ([chat("a", "b"), chat("a" * 50, "b")], {"max_length": 40}, "max_length 40 cuts 1 of 2 rows"),
        ([chat("a", "b", "c", "d")], {"max_length": 22}, "max_length 22 cuts 1 of 1 rows"),  # just after an answer
        ([row([1], [2]), row([1] * 50, [2])], {"max_length": 40}, "max_length 40 cuts 1 of 2 rows"),
    ],
)
def test_rows_without_a_prompt_or_a_whole_answer_are_refused(service, rows, fields, cause):
    error = evaluation(service, rows, **CHAT, **fields).failure()
    assert error["code"] == "bad_dataset" and cause in error["message"]


def test_targets_after_a_stop_token_are_warned_of_unless_they_are_blank(service):
    rows = [row([1], [*b"a", 256, *b" \n", 256]), row([1], [*b"a", 256, *b"\nb"])]
    (warning,) = evaluation(service, rows, {"config": LLAMA}, tokenizer="bytes", dry_run=True).wait()["warnings"]
    assert "1 of 2 evaluation examples the last targets go on after a stop token (the first is example 2)" in warning


def test_joined_rows_are_refused(service):
    dataset = {"path": service.write("t.jsonl", [chat("a", "b")] * 4), "concatenate": True}
    job = service.submit(**CHAT, train_dataset=dataset, eval_dataset={"split": 0.5}, args=GENERATES)
    assert "train_dataset joins its rows with `concatenate`" in job.failure()["message"]


def test_exact_match_stops_a_job_early(service):
    dataset = service.write("t.jsonl", answer_rows([9, 6, 12]))
    args = {**LEARNS, "max_steps": 1000, "eval_strategy": "steps", "eval_steps": 60, "early_stopping_patience": 1}
    args["metric_for_best_model"] = "exact_match"
    job = service.run(model={"config": LLAMA}, train_dataset=dataset, eval_dataset=dataset, args=args)
    assert [(record["step"], record["exact_match"]) for record in job.records("evaluations")] == [(60, 1), (120, 1)]
    assert len(answers(job)) == 3


def test_generating_takes_the_memory_that_training_has(service):
    spec = tiny_spec(service, [100] * 8, dry_run=True, tokenizer="bytes")
    spec["eval_dataset"] = service.write("e.jsonl", answer_rows([60] * 40))
    plain = service.run(**spec).show()["execution"]
    generating = service.run(**{**spec, "args": GENERATES}, sample_prompts=["a"] * 8).show()["execution"]
    assert generating["memory"] == plain["memory"]

    spec = tiny_spec(service, [2], {**GPT2, "n_positions": 4000}, tokenizer="bytes", sample_prompts=["a"])
    limit = service.run(**spec, sample_max_new_tokens=1).show()["execution"]["memory_bytes"]
    error = service.submit(**spec, sample_max_new_tokens=3000, memory_limit_bytes=limit).failure()
    assert error["message"].startswith("generating one sequence of up to 3001 tokens needs")


@pytest.mark.parametrize("config", [QWEN3_5, GEMMA4], ids=["delta net", "windows"])
def test_generating_and_training_share_memory_and_change_no_bit_of_each_other(service, config):
    """The third worker has no answer to write."""
    spec = tiny_spec(service, [30, 90, 7, 140], {**config, "initializer_range": 0.3}, tokenizer="bytes", workers=3)
    spec |= {"eval_dataset": service.write("e.jsonl", answer_rows([140, 3])), "sharding": "full"}
    args = {"max_steps": 3, "effective_batch_size": 4, "eval_strategy": "steps", "eval_steps": 1}
    plain = service.run(**spec | {"args": args})
    job = service.run(**spec | {"args": args | GENERATES}, sample_prompts=["a" * 100, "b"])
    assert job.artifact("model.safetensors") == plain.artifact("model.safetensors")
    afterwards = evaluation(service, answer_rows([140, 3]), job.id)
    afterwards.wait()
    assert answers(job) == answers(afterwards)


@pytest.mark.parametrize("sharding", ["optimizer", "full"])
def test_a_pause_cuts_generating_short_and_a_resume_does_it_again(service, sharding):
    """The answers would take minutes, and nothing that the fresh model writes is a stop token."""
    config = {**LLAMA, "max_position_embeddings": 30000, "eos_token_id": None}
    args = {"generation_max_new_tokens": 29000}
    job = evaluation(service, answer_rows([4] * 30), {"config": config}, args, workers=2, sharding=sharding)

    def is_generating(shown):
        return any((rank["phase_progress"] or {}).get("unit") == "answers" for rank in shown["ranks"])

    job.when(is_generating, "generating")
    job.post("pause")
    job.wait("paused")
    job.post("resume")
    job.when(is_generating, "generating again")
    job.post("cancel")
    job.wait("cancelled")
    assert job.records("evaluations") == []


def test_the_best_perplexity_is_not_the_best_smoothed_loss(service):
    """A model that grows sure of its answers passes the smoothed loss's minimum."""
    rows = service.write("t.jsonl", token_rows([12] * 2))
    args = {"max_steps": 60, "learning_rate": 0.02, "label_smoothing_factor": 0.0, "save_strategy": "no"}
    sure = service.run(model={"config": LLAMA}, train_dataset=rows, args=args)
    args |= {"max_steps": 4, "learning_rate": 0.003, "label_smoothing_factor": 0.5, "eval_strategy": "epoch"}
    job = service.run(
        model=sure.id, train_dataset=rows, eval_dataset=rows, args=args | {"metric_for_best_model": "perplexity"}
    )
    records = job.records("evaluations")
    best = {name: min(records, key=lambda record, name=name: record[name])["step"] for name in ("loss", "perplexity")}
    assert job.show()["best_evaluation"]["step"] == best["perplexity"] != best["loss"]
