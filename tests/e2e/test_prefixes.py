"""Tokens that examples begin with alike are computed once. test_layouts.py holds the results to those without it."""

import random

import pytest

from support.tasks import predictions, task_spec
from support.tiny import BERT, GPT2, GPT2_WITHOUT_DROPOUT, GPT_NEOX, LLAMA, QWEN3_5, assert_same_training


def tokens(first, count):
    """Runs with different first tokens have nothing else in common either."""
    return [first, *random.Random(first).choices(range(256), k=count - 1)]


def train(service, rows, config=LLAMA, args=None, **fields):
    """One step of all the rows, which are lists of ids or whole rows."""
    rows = [{"input_ids": row} if isinstance(row, list) else row for row in rows]
    dataset = service.write(f"rows-{sum(1 for _ in service.files.iterdir())}.jsonl", rows)
    args = {"effective_batch_size": len(rows), "per_device_train_batch_size": len(rows), "max_steps": 1, **(args or {})}
    return service.run(model={"config": config}, train_dataset=dataset, eval_dataset=dataset, args=args, **fields)


def counts(job):
    (step,) = job.records("metrics")
    return step["batch_tokens"], step["batch_target_tokens"], step["batch_computed_tokens"]


def test_each_branch_of_a_tree_is_computed_once(service):
    trunk, bough = tokens(0, 30), tokens(1, 20)
    rows = [
        trunk + bough + tokens(2, 5),
        tokens(3, 9),
        trunk + tokens(4, 7),
        trunk + bough + tokens(5, 6),
        trunk[:9] + [7],
    ]
    assert counts(train(service, rows)) == (167, 162, 30 + 20 + 5 + 9 + 7 + 6 + 1)


def test_a_repeated_row_counts_each_time(service):
    row, other = tokens(0, 40), tokens(1, 40)
    job = train(service, [row, other, row, row])
    assert counts(job) == (160, 156, 82)  # an example's last token is always its own
    apart = train(service, [row, other, row, row], args={"per_device_train_batch_size": 1})
    assert counts(apart) == (160, 156, 160)
    assert_same_training(job, apart, 1e-6)


def test_equal_rows_keep_their_own_labels(service):
    """There are then more targets to compute than rows."""
    rows = [{"input_ids": tokens(0, 20), "labels": tokens(first, 20)} for first in (1, 2, 1, 3)]
    job, apart = (train(service, rows, args={"per_device_train_batch_size": size}) for size in (4, 1))
    assert counts(job) == (80, 76, 23)
    assert_same_training(job, apart, 1e-6)


def test_a_classifier_may_read_a_shared_token(service):
    """It reads the last one that is no padding."""
    rows = [{"input_ids": tokens(1, 20) + [0] * index, "label": label} for index, label in enumerate("abaa")]
    config, fields = {**LLAMA, "pad_token_id": 0}, {"task": "classification", "save_predictions": True}
    job, apart = (
        train(service, rows, config, {f"per_device_{use}_batch_size": size for use in ("train", "eval")}, **fields)
        for size in (4, 1)
    )
    assert counts(job) == (86, 4, 23 + 3)
    assert_same_training(job, apart, 1e-6)
    assert [row["loss"] for row in predictions(job)] == pytest.approx([row["loss"] for row in predictions(apart)])


@pytest.mark.parametrize(("shared", "own", "computed"), [(3, 2, 10), (4, 2, 8), (4, 60, 124), (4, 61, 130)])
def test_what_would_gain_nothing_is_not_shared(service, shared, own, computed):
    rows = [tokens(0, shared) + tokens(first, own) for first in (1, 2)]
    assert counts(train(service, rows))[2] == computed


@pytest.mark.parametrize(
    ("workers", "micro_batch", "sharding"), [(1, 4, "auto"), (3, 4, "auto"), (3, 8, "full"), (2, 4, "full")]
)
def test_rows_that_begin_alike_are_dealt_out_together(service, workers, micro_batch, sharding):
    rows = [tokens(index % 3, 50) + tokens(10 + index, 3 + index // 3) for index in range(12)]
    job = train(service, rows, args={"per_device_train_batch_size": micro_batch}, workers=workers, sharding=sharding)
    assert counts(job)[2] == 3 * (50 + 3 + 4 + 5 + 6)


def test_rows_are_dealt_out_by_their_side_of_the_switch_in_longrope(service):
    """In the order of their tokens alone, long and short rows would take turns, and none could share."""
    factors = {"short_factor": [1] * 4, "long_factor": [2] * 4}
    config = {**LLAMA, "model_type": "phi3", "hidden_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2}
    config |= {
        "pad_token_id": 0,
        "original_max_position_embeddings": 64,
        "rope_scaling": {"type": "longrope", **factors},
    }
    rows = [tokens(0, 40) + tokens(1 + index // 2, 10) + tokens(9 + index, 5 + index % 2 * 15) for index in range(8)]
    job, apart = (train(service, rows, config, {"per_device_train_batch_size": size}) for size in (4, 1))
    assert counts(job)[2] == (40 + 4 * 15) + (40 + 4 * 30)
    assert_same_training(job, apart, 2e-5)


def test_pairs_share_their_prompts_and_a_system_prompt(service):
    system = tokens(0, 25)
    answers = {"chosen_ids": [1, 2, 3, 4], "rejected_ids": [1, 2, 5]}
    pairs = [{"prompt_ids": system + tokens(first, 10), **answers} for first in (1, 2)]
    assert counts(train(service, pairs, GPT2, task="dpo")) == (2 * (39 + 38), 14, 25 + 2 * (10 + 5))


def test_a_shared_target_is_weighed_for_each_answer(service):
    """The second answer loses one pair and wins the next. The prompt is too short to be shared within a pair."""
    ranked = [tokens(first, 20) for first in (1, 2, 3)]
    pairs = [{"prompt_ids": [8, 9], "chosen_ids": ranked[i], "rejected_ids": ranked[i + 1]} for i in range(2)]
    args = {"shuffle": False, "max_steps": 2, "learning_rate": 0.001}
    job, apart = (train(service, pairs, args={**args, "per_device_train_batch_size": n}, task="dpo") for n in (2, 1))
    assert (job.column("batch_computed_tokens"), apart.column("batch_computed_tokens")) == ([88 - 21] * 2, [88] * 2)
    assert_same_training(job, apart, 2e-5)


def test_pairs_are_not_brought_together_for_a_chosen_answer(service):
    """A rejected one lies between any two, so a rank that counted on sharing them would get too many."""
    firsts = [0, 0, 1, 2, 0, 0, 3, 4]
    pairs = [
        {"prompt_ids": tokens(first, 5), "chosen_ids": tokens(10, 60), "rejected_ids": tokens(20 + index, 60)}
        for index, first in enumerate(firsts)
    ]
    job = train(service, pairs, args={"per_device_train_batch_size": 4, "shuffle": False}, task="dpo", workers=2)
    assert counts(job)[2] == 8 * (5 + 60 + 60)


def test_pairs_of_texts_are_dealt_out_by_both(service):
    rows = [
        {"text": "Is it so?", "text_pair": "ab"[index % 2] * 40 + "x" * index, "label": index % 2} for index in range(4)
    ]
    config, args = {**LLAMA, "pad_token_id": 0}, {"per_device_train_batch_size": 2}
    total, _, computed = counts(train(service, rows, config, args, task="classification", tokenizer="bytes"))
    assert total - computed == (9 + 40) + (9 + 41)


def test_conversations_share_their_system_prompt(service):
    system = {"role": "system", "content": "Answer in one word. " * 4}
    rows = [
        {"messages": [system, {"role": "user", "content": question}, {"role": "assistant", "content": "Yes"}]}
        for question in ("Is it?", "Was it?", "Can it?")
    ]
    template = "{% for message in messages %}{{ message.content }}{{ eos_token }}{% endfor %}"
    total, _, computed = counts(train(service, rows, tokenizer="bytes", chat_template=template))
    assert total - computed == 2 * (len(system["content"]) + 1)


@pytest.mark.parametrize(
    ("config", "fields", "shares"),
    [
        (GPT2_WITHOUT_DROPOUT, {}, True),
        *(({**GPT2_WITHOUT_DROPOUT, name: 0.1}, {}, False) for name in ("attn_pdrop", "embd_pdrop", "resid_pdrop")),
        (GPT_NEOX, {}, False),
        (LLAMA, {"lora": {"r": 2, "lora_dropout": 0.05}}, False),
        (QWEN3_5, {}, False),
        ({**BERT, "hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}, {"task": "classification"}, False),
    ],
)
def test_it_is_off_where_it_would_change_the_result(service, config, fields, shares):
    label = [{"label": "a"}, {"label": "b"}] if "task" in fields else [{}, {}]
    rows = [{"input_ids": tokens(0, 20) + tokens(1 + index, 5), **label[index]} for index in range(2)]
    job = train(service, rows, config, **fields)
    assert (job.show()["execution"]["shared_prefixes"], counts(job)[2]) == (shares, 30 if shares else 50)


def test_a_job_that_cannot_share_has_no_memory_for_it(service):
    """That would be the keys and values of a layer, and their gradients."""
    rows = [tokens(first, 64) for first in range(4)]
    dropping, sharing = (
        train(service, rows, {**GPT2_WITHOUT_DROPOUT, "attn_pdrop": chance}, dry_run=True).show()["execution"]
        for chance in (0.1, 0)
    )
    assert sharing["memory_bytes"] - dropping["memory_bytes"] == 2 * (4 * 64) * (2 * GPT2["n_embd"]) * 4


def test_each_example_gets_the_same_predictions_as_alone(service):
    """A forward pass on the CPU adds in the same order either way, so these are the same bits."""
    lengths = [2 + index * 37 % 150 for index in range(20)]
    spec = task_spec(service, "causal_lm", lengths, {**GPT2, "initializer_range": 0.2}, branching=True)
    spec |= {"eval_dataset": spec.pop("train_dataset"), "save_predictions": True}
    together, alone = (
        service.run(**{**spec, "args": {"do_train": False, "per_device_eval_batch_size": size}}) for size in (20, 1)
    )
    assert together.show()["execution"]["shared_prefixes"]
    assert predictions(together) == predictions(alone)
    assert together.show()["last_evaluation"]["accuracy"] == alone.show()["last_evaluation"]["accuracy"]


def test_accuracy_counts_a_shared_target_for_each_example(service):
    rows = [[5] * 30 + tokens(first, 10) for first in (1, 2, 3)]
    args = {"max_steps": 10, "learning_rate": 0.02}
    together, alone = (
        train(service, rows, args={**args, "per_device_eval_batch_size": size}).show()["last_evaluation"]
        for size in (3, 1)
    )
    assert together["accuracy"] == alone["accuracy"] >= 29 / 39
