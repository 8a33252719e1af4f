"""Configs of the real TRL, PEFT and Transformers, pasted into specs."""

import dataclasses
import json
import warnings

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    BitsAndBytesConfig,
    TrainingArguments,
    get_scheduler,
)
from trl import DPOConfig, SFTConfig, SFTTrainer

from parity.tokenizer.support import family, write_folder
from support.tiny import GPT2, LLAMA, tiny_spec

TEMPLATE = (
    "{% for message in messages %}{% if message.role == 'user' %}{{ message.content + eos_token }}"
    "{% else %}{% generation %}{{ message.content + eos_token }}{% endgeneration %}{% endif %}{% endfor %}"
)
PAIR = {"prompt": "1 + 1 =", "chosen": " 2", "rejected": " 11"}
CHAT = {"messages": [{"role": "user", "content": "why"}, {"role": "assistant", "content": "so"}]}
PROMPT = {"prompt": "why", "completion": " so it goes"}


def dump(config, **settings):
    """Without use_cpu, TRL's default of bf16 asks for a GPU."""
    return config(do_train=True, use_cpu=True, **settings).to_dict()


def spec_for(service, row, config=GPT2, **fields):
    rows = service.write("rows.jsonl", [row] * 2)
    return {"model": {"config": config}, "tokenizer": "bytes", "train_dataset": rows, **fields}


@pytest.mark.parametrize(
    "config, task, row",
    [(TrainingArguments, "causal_lm", PROMPT), (SFTConfig, "causal_lm", PROMPT), (DPOConfig, "dpo", PAIR)],
)
def test_a_config_at_its_defaults_trains_at_the_first_try(service, config, task, row):
    known = service.get("/openapi.json")["components"]["schemas"]["Spec"]["properties"]["args"]["properties"]
    assert {field.name for field in dataclasses.fields(config) if field.init} - known.keys() == set()
    args = dump(config)
    job = service.submit(**spec_for(service, row, task=task, args=args))
    done = job.wait()
    assert (done["progress"]["step"], job.column("learning_rate")[0]) == (3, args["learning_rate"])
    [unused] = done["warnings"]
    precision = done["execution"]["precision"]
    assert precision == "fp32" or args["bf16"]
    assert "args.hub_token" in unused and ("bf16 has no effect" in unused) == (args["bf16"] and precision == "fp32")
    ours = done["spec"]["args"]
    assert {name for name in ours.keys() & args.keys() if args[name] not in (None, ours[name])} <= {"loss_type"}
    assert service.submit(**{**done["spec"], "dry_run": True}).show()["spec"] == {**done["spec"], "dry_run": True}


def test_three_pasted_configs_give_one_warning(service):
    lora = json.loads(json.dumps(LoraConfig(task_type="CAUSAL_LM").to_dict()))
    quantization = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4").to_dict()
    spec = spec_for(service, PROMPT, LLAMA, args=dump(SFTConfig, bf16=False), lora=lora, quantization=quantization)
    [warning] = service.run(**spec, dry_run=True).show()["warnings"]
    assert all(name in warning for name in ("args.pad_token", "lora.peft_version", "quantization.llm_int8_threshold"))


def test_a_dpo_config_without_its_task_is_one_fault(service):
    [fault] = service.expect(422, "POST", "/v1/jobs", spec_for(service, PAIR, args=dump(DPOConfig)))["error"]["errors"]
    assert fault["message"].endswith('set task to "dpo"')


def test_sft_config_decides_the_tokens_and_the_targets_as_in_its_trainer(service):
    folder = write_folder(service.files / "tokenizer", family("gpt2"))
    tokenizer = AutoTokenizer.from_pretrained(folder, chat_template=TEMPLATE)
    tokenizer.pad_token = tokenizer.eos_token
    sizes = GPT2 | {"vocab_size": len(tokenizer), "n_positions": 1024}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**sizes))
    turns = {"prompt": CHAT["messages"][:1], "completion": CHAT["messages"][1:]}
    for row, settings in [
        (CHAT, {}),
        (CHAT, {"assistant_only_loss": True}),
        (PROMPT, {}),
        (PROMPT, {"completion_only_loss": False}),
        (PROMPT, {"max_length": len(tokenizer(PROMPT["prompt"]).input_ids) + 1}),
        (turns, {}),
        (turns, {"completion_only_loss": False}),
        ({"text": "the lazy dog"}, {}),
        ({"review": "the lazy dog", "text": "no"}, {"dataset_text_field": "review"}),
    ]:
        config = SFTConfig(str(service.files / "out"), do_train=True, use_cpu=True, **settings)
        spec = spec_for(service, row, sizes, tokenizer=str(folder), args=config.to_dict(), chat_template=TEMPLATE)
        plan = service.run(**spec, dry_run=True).show()["plan"]
        trainer = SFTTrainer(model, config, train_dataset=Dataset.from_list([row] * 2), processing_class=tokenizer)
        [batch] = trainer.get_train_dataloader()
        expected = batch["input_ids"].numel(), (batch["labels"][:, 1:] != -100).sum()
        assert (plan["num_tokens"], plan["num_target_tokens"]) == expected, (row, settings)


@pytest.mark.parametrize("settings", [{}, {"max_length": None}])
def test_the_context_bounds_the_length_of_a_pasted_config(service, settings):
    spec = spec_for(service, PROMPT, args=dump(SFTConfig, **settings), dry_run=True)
    assert service.run(**spec).show()["plan"]["max_length"] == GPT2["n_positions"]


SCHEDULES = [
    ("cosine", 2, {"num_cycles": 1.5}),
    ("cosine_with_min_lr", 3, {"min_lr": 1e-3}),
    ("cosine_with_min_lr", 0, {"min_lr_rate": 0.25, "num_cycles": 1}),
    ("warmup_stable_decay", 3, {"num_decay_steps": 5}),
    ("warmup_stable_decay", 3, {"num_decay_steps": 0}),
    ("warmup_stable_decay", 4, {"num_decay_steps": 4, "warmup_type": "cosine", "decay_type": "1-sqrt"}),
    ("warmup_stable_decay", 3, {"num_decay_steps": 3, "num_stable_steps": 2, "min_lr_ratio": 0.1, "num_cycles": 0.4}),
    ("warmup_stable_decay", 5, {"num_decay_steps": 10, "warmup_type": "1-sqrt", "decay_type": "linear"}),
    ("warmup_stable_decay", 0, {"num_decay_steps": 30}),
]


def test_schedules_have_the_values_of_transformers(service):
    steps, peak = 12, 0.01
    for index, (name, warmup, options) in enumerate(SCHEDULES):
        optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=peak)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Both num_training_steps and num_stable_steps")
            [factor] = get_scheduler(name, optimizer, warmup, steps, options).lr_lambdas
        args = {"max_steps": steps, "learning_rate": peak, "warmup_steps": warmup, "lr_scheduler_type": name}
        args["lr_scheduler_kwargs"] = json.dumps(options) if index % 2 else options
        rates = service.run(**tiny_spec(service, (4,), args=args)).column("learning_rate")
        assert rates == pytest.approx([peak * factor(step) for step in range(steps)], rel=1e-12, abs=1e-17), options
