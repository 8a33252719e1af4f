"""DPO against TRL's DPOTrainer, and label smoothing against Trainer, each run as it is."""

import math

import pytest
import transformers

from parity.models import reference
from parity.models.checks import begin_adapter, load_adapter

# They average each micro-batch, so theirs is the whole step.
BATCH = 5
SHARED = {
    "max_steps": 8,
    "learning_rate": 1e-3,
    "warmup_steps": 2,
    "weight_decay": 0.1,
    "adam_epsilon": 1e-5,
    "save_strategy": "no",
    "train_sampling_strategy": "sequential",
}
OURS = {**SHARED, "effective_batch_size": BATCH, "per_device_train_batch_size": 2}
THEIRS = {**SHARED, "per_device_train_batch_size": BATCH, "per_device_eval_batch_size": 1, "logging_steps": 1}
THEIRS |= {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "disable_tqdm": True, "report_to": "none"}
REWARDS = {
    "reward_chosen": "rewards/chosen",
    "reward_rejected": "rewards/rejected",
    "reward_margin": "rewards/margins",
}
CONFIG = {**reference.LLAMA, "vocab_size": 290}


def pairs(count, seed):
    texts = iter(reference.sentences(3 * count, seed))
    return [{"prompt": next(texts), "chosen": f" {next(texts)}", "rejected": f" {next(texts)}"} for _ in range(count)]


def submit(server, folder, rows, held_out, settings, **fields):
    return server.submit(
        model=str(folder / "model"),
        train_dataset=reference.write_rows(folder / "train.jsonl", rows),
        eval_dataset=reference.write_rows(folder / "eval.jsonl", held_out),
        workers=2,
        args=OURS | settings,
        **fields,
    )


def check_dpo(server, folder, settings, model, **fields):
    trl = pytest.importorskip("trl")
    from datasets import Dataset

    tokenizer = reference.save_tokenizer(folder / "model")
    rows, held_out = pairs(13, 1), pairs(4, 2)
    job = submit(server, folder, rows, held_out, settings, task="dpo", **fields)
    trainer = trl.DPOTrainer(
        model,
        ref_model=None if "lora" in fields else reference.load_model(folder / "model"),
        args=trl.DPOConfig(str(folder / "output"), **THEIRS, **settings),
        train_dataset=Dataset.from_list(rows),
        eval_dataset=Dataset.from_list(held_out),
        processing_class=tokenizer,
    )
    trainer.train()
    steps, evaluation = trainer.state.log_history[: SHARED["max_steps"]], trainer.evaluate()
    ended = job.wait()
    for name in ("loss", "grad_norm", "learning_rate"):
        assert job.column(name) == pytest.approx([step[name] for step in steps], rel=1e-4), name
    for ours, theirs in REWARDS.items():
        assert job.column(ours) == pytest.approx([step[theirs] for step in steps], rel=1e-4, abs=1e-5), ours
        assert ended["last_evaluation"][ours] == pytest.approx(evaluation[f"eval_{theirs}"], rel=1e-4, abs=1e-5)
    assert job.column("reward_accuracy") == pytest.approx([step["rewards/accuracies"] for step in steps])
    assert job.column("tokens_seen") == [step["num_tokens"] for step in steps]
    assert ended["last_evaluation"]["loss"] == pytest.approx(evaluation["eval_loss"], rel=1e-4)
    assert ended["last_evaluation"]["reward_accuracy"] == pytest.approx(evaluation["eval_rewards/accuracies"])
    return ended


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"loss_type": ["hinge"], "beta": 0.5},
        {"loss_type": ["ipo"]},
        {"loss_type": ["robust"], "label_smoothing": 0.2},
        {"loss_type": ["sigmoid_norm"], "beta": 2.0},
        {"loss_type": ["apo_zero"], "beta": 0.3},
        {"loss_type": ["sigmoid", "ipo", "apo_zero"], "loss_weights": [0.7, 0.1, 2.0]},
    ],
    ids=lambda settings: "+".join(settings.get("loss_type", ["default"])),
)
def test_each_loss_is_trls(server, folder, settings):
    model = reference.load_model(reference.save_model(folder / "model", CONFIG))
    start = reference.snapshot(model)
    ended = check_dpo(server, folder, settings, model)
    reference.assert_same_weights(reference.load_model(ended["artifacts_path"]), model, start)


def test_a_continued_adapter_is_its_own_reference(server, folder):
    begin_adapter(folder, CONFIG, {"r": 4, "lora_dropout": 0.3}).save_pretrained(folder / "adapter")
    model = load_adapter(folder, folder / "adapter", is_trainable=True)
    check_dpo(server, folder, {}, model, lora={"from": str(folder / "adapter")})


def test_label_smoothing_is_trainers(server, folder):
    model = reference.load_model(reference.save_model(folder / "model", reference.LLAMA))
    rows, held_out = reference.random_rows(13), reference.random_rows(1, 1)
    settings = {"label_smoothing_factor": 0.15}
    job = submit(server, folder, rows, held_out, settings)
    trainer = transformers.Trainer(
        model,
        transformers.TrainingArguments(str(folder / "output"), **THEIRS, **settings),
        data_collator=transformers.DataCollatorWithFlattening(),
        train_dataset=rows,
        eval_dataset=held_out,
    )
    trainer.train()
    evaluation = job.wait()["last_evaluation"]
    reference.assert_same_curve(job, trainer.state.log_history[: SHARED["max_steps"]])
    assert evaluation["loss"] == pytest.approx(trainer.evaluate()["eval_loss"], rel=1e-4)
    assert math.log(evaluation["perplexity"]) == pytest.approx(reference.evaluate(model, held_out), rel=1e-4)
