"""TRL's trainers as command jobs. A token is a word here, so the true counts come from the rows' text alone."""

import json
import sys
from pathlib import Path

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from support.commands import allow_commands, batch_counts, false_alarms

pytestmark = pytest.mark.skipif(sys.version_info < (3, 11), reason="TRL needs Python 3.11")

SCRIPT = str(Path(__file__).with_name("trl_script.py"))
WORDS = ["<pad>", "<end>", "<unk>", *"abcdefg"]
UNKNOWN = (None, None, None)


def words(count, start):
    return "".join(f" {'abcdefg'[(start + place) % 7]}" for place in range(count))


PAIRS = [
    {"prompt": words(1 + row % 3, row), "chosen": words(1 + row % 5, 2), "rejected": words(1 + row % 7, 3)}
    for row in range(16)
]
ROWS = {
    "pairs": PAIRS,
    "answers": [{"prompt": pair["prompt"], "completion": pair["chosen"]} for pair in PAIRS],
    "judged": [{"prompt": words(2, row), "completion": words(3, row), "label": row % 2 == 0} for row in range(16)],
    "prompts": [{"prompt": pair["prompt"]} for pair in PAIRS],
    "fives": [{"text": words(4, row)} for row in range(16)],  # with their EOS
}


def counts(rows, *answers):
    """Examples, tokens and targets of those rows of PAIRS. Each answer follows the prompt, and ends with an EOS."""
    pairs = [PAIRS[row % len(PAIRS)] for row in rows]
    targets = sum(len(pair[answer].split()) + 1 for pair in pairs for answer in answers)
    return len(pairs), targets + len(answers) * sum(len(pair["prompt"].split()) for pair in pairs), targets


def steps(count, *answers, size=4):
    return [counts(range(size * step, size * (step + 1)), *answers) for step in range(count)]


@pytest.fixture
def run(launch):
    service = allow_commands(launch)
    tokenizer = Tokenizer(models.WordLevel({word: id for id, word in enumerate(WORDS)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    folder = service.files / "model"
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", eos_token="<end>").save_pretrained(folder)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    LlamaForCausalLM(LlamaConfig(vocab_size=len(WORDS), pad_token_id=0, eos_token_id=1, **sizes)).save_pretrained(
        folder
    )
    for name, rows in ROWS.items():
        service.write(name, rows)

    def run(*runs, workers=1):
        runs = [{"per_device_train_batch_size": 4 // workers, "max_steps": 2, **run} for run in runs]
        job = service.submit(command=[sys.executable, SCRIPT, json.dumps(runs)], workers=workers)
        job.wait(seconds=280)
        return job

    return run


def assert_carries_the_log(job, *names):
    """Each step's record has what Trainer logged at it, and nothing that it logged at another."""
    logged = {entry["step"]: entry for entry in json.loads(job.artifact("log.json")) if "loss" in entry}
    assert logged
    for record in job.records("metrics"):
        expected = {name: value for name, value in logged.get(record["step"], {}).items() if name != "loss"}
        assert {name: record[name] for name in expected} == pytest.approx(expected)
        assert all((name in record) == bool(expected) for name in names)


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.full)])
def test_a_pair_is_one_example(run, workers):
    job = run({"trainer": "DPO", "rows": "pairs", "max_steps": 6, "logging_steps": 2}, workers=workers)
    assert batch_counts(job) == steps(6, "chosen", "rejected")
    progress = job.show()["progress"]
    assert [progress[name] for name in ("examples_seen", "num_examples", "effective_batch_size")] == [24, 16, 4]
    assert false_alarms(job) == []
    assert_carries_the_log(job, "rewards/margins", "rewards/accuracies")
    assert json.loads(job.artifact("checkpoint-6/trainer_state.json"))["global_step"] == 6


@pytest.mark.full
def test_supervised_tuning_on_two_ranks(run):
    settings = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2, "logging_strategy": "epoch"}
    job = run({"trainer": "SFT", "rows": "answers", "max_steps": 6, **settings}, workers=2)
    assert batch_counts(job) == steps(6, "chosen")
    assert false_alarms(job) == []
    assert_carries_the_log(job, "mean_token_accuracy")


@pytest.mark.full
@pytest.mark.parametrize("workers", [1, 2])
def test_counts_are_true_or_null_whatever_the_collator_and_the_loader_do(run, workers):
    sft, dpo = {"trainer": "SFT", "rows": "answers"}, {"trainer": "DPO", "rows": "pairs"}
    flat = {**sft, "padding_free": True, "max_length": None}
    cases = [
        (flat, steps(2, "chosen")),
        ({**flat, "pad_to_multiple_of": 16}, steps(2, "chosen")),
        # Two texts fill a packed row, which is then the example.
        ({**sft, "rows": "fives", "packing": True, "max_length": 10}, [(4, 40, 32)] * 2),
        ({**dpo, "dataloader_num_workers": 1}, steps(2, "chosen", "rejected")),
        ({**dpo, "streaming": True}, steps(2, "chosen", "rejected")),
        (
            {**dpo, "per_device_train_batch_size": 4, "accelerator_config": {"split_batches": True}},
            steps(2, "chosen", "rejected"),
        ),
        ({"trainer": "Reward", "rows": "pairs"}, [(*step[:2], None) for step in steps(2, "chosen", "rejected")]),
        ({"trainer": "KTO", "rows": "judged"}, [(4, 24, 16)] * 2),  # it shuffles them, so all have one length
        ({"trainer": "GRPO", "rows": "prompts", "num_generations": 2, "max_completion_length": 2}, [UNKNOWN] * 2),
    ]
    job = run(*(case for case, _ in cases), workers=workers)
    assert batch_counts(job) == [step for _, expected in cases for step in expected]
    assert job.show()["progress"]["examples_seen"] is None
    assert false_alarms(job) == []


@pytest.mark.full
def test_a_short_batch_is_counted_after_a_resume_that_skips_others(run):
    dpo = {"trainer": "DPO", "rows": "pairs", "per_device_train_batch_size": 6, "dataloader_num_workers": 1}
    job = run({**dpo, "max_steps": 1}, {**dpo, "max_steps": 4, "resume": "checkpoint-1"})
    batches = range(6), range(6, 12), range(12, 16), range(6)
    assert batch_counts(job) == [counts(rows, "chosen", "rejected") for rows in batches]
    assert false_alarms(job) == []
