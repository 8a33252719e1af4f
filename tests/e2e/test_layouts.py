"""A job's result depends on its spec, and not on workers, micro-batches, recomputation or sharding."""

import random

import pytest

from support.tasks import answer_rows, answers, computed_share, task_spec
from support.tiny import (
    BERT,
    DISTILBERT,
    GEMMA4,
    GPT2,
    GPT2_WITHOUT_DROPOUT,
    GPT_NEOX,
    LLAMA,
    QWEN3_5,
    ROBERTA,
    assert_same_training,
    tiny_spec,
)
from support.weights import unpack

QWEN3 = {**LLAMA, "model_type": "qwen3", "head_dim": 12, "attention_dropout": 0.2, "tie_word_embeddings": True}
MISTRAL = {**LLAMA, "model_type": "mistral", "sliding_window": 7}
# Rows on either side of its 30 tokens have other frequencies, whichever rows they are batched with.
LONGROPE = {"type": "longrope", "short_factor": [1] * 4, "long_factor": [9] * 4}
PHI3 = {**LLAMA, "model_type": "phi3", "original_max_position_embeddings": 30, "rope_scaling": LONGROPE}
MODELS = [GPT2, LLAMA, QWEN3, MISTRAL, QWEN3_5, GEMMA4, GPT_NEOX, PHI3]
LORA = {"r": 3, "lora_dropout": 0.2, "target_modules": "all-linear"}


# A task, a model, and LoRA or not.
JOBS = [("causal_lm", model, lora) for lora in (None, None, LORA) for model in MODELS]
JOBS += [("dpo", GPT2, None), ("dpo", QWEN3_5, LORA), ("dpo", GEMMA4, None), ("dpo", PHI3, LORA)]
JOBS += [("classification", *job) for job in [(BERT, None), (ROBERTA, LORA), (DISTILBERT, None), (QWEN3, LORA)]]
# Rows share prefixes in every other job above, and in all of these, which have nothing that prevents it.
STEADY_LORA = {**LORA, "lora_dropout": 0}
STEADY = [GPT2_WITHOUT_DROPOUT, MISTRAL, GEMMA4, {**GPT_NEOX, "hidden_dropout": 0}, PHI3]
SHARING = [("causal_lm", model, STEADY_LORA if index % 2 else None) for index, model in enumerate(STEADY)]
SHARING += [("dpo", MISTRAL, LORA), ("classification", {**LLAMA, "pad_token_id": 0}, STEADY_LORA)]
JOBS += SHARING


@pytest.mark.parametrize("seed", range(len(JOBS)))
def test_random_layouts_agree(service, seed):
    draw, (task, model, lora) = random.Random(seed), JOBS[seed]
    shares = seed >= len(JOBS) - len(SHARING)
    lengths = [draw.randint(2, 70) for _ in range(draw.randint(20 if shares else 1 if task == "causal_lm" else 5, 40))]
    args = {
        "effective_batch_size": draw.randint(8 if shares else 1, 17),
        "max_steps": draw.randint(3, 9),
        "learning_rate": 0.003,
        "weight_decay": 0.1,
        "seed": seed,
    }
    spec = task_spec(service, task, lengths, model, branching=shares or seed % 2 == 0, lora=lora)
    spec["eval_dataset"] = spec["train_dataset"]
    spec["quantization"] = "nf4" if spec["lora"] and seed % 2 else None

    def run(workers, micro_batch, recompute, sharding):
        layout = {
            "per_device_train_batch_size": micro_batch,
            "per_device_eval_batch_size": micro_batch,
            "gradient_checkpointing": recompute,
        }
        job = service.run(**{**spec, "workers": workers, "sharding": sharding, "args": args | layout})
        return job, job.show()["last_evaluation"]

    reference, expected = run(1, 64, False, "auto")
    layouts = [
        (draw.randint(fewest, 7), draw.randint(1, 9), draw.random() < 0.3, sharding)
        for sharding, fewest in [("optimizer", 1), ("full", 2)]
    ]
    if shares:
        assert computed_share(reference) < 0.9
        layouts.append((1, 1, False, "auto"))  # in which no two examples meet
    for layout in layouts:
        job, evaluation = run(*layout)
        assert_same_training(job, reference, 2e-5)
        assert evaluation["loss"] == pytest.approx(expected["loss"], rel=2e-5)
        assert evaluation["examples"] == len(lengths)
        assert evaluation["tokens"] == (expected["tokens"] if task == "dpo" else sum(lengths))
        for name in ("confusion", "reward_accuracy"):
            assert evaluation.get(name) == expected.get(name)


@pytest.mark.parametrize(
    ("config", "fields"), [(GPT2, {}), (QWEN3_5, {"lora": LORA, "quantization": "nf4"}), (GEMMA4, {}), (PHI3, {})]
)
def test_generated_answers_agree(service, config, fields):
    rows = service.write("answers.jsonl", answer_rows([2, 70, 31, 9, 44, 3, 120]))
    spec = {"model": {"config": {**config, "initializer_range": 0.2}}, "eval_dataset": rows, **fields}
    args = {"do_train": False, "predict_with_generate": True}
    reference = answers(service.run(**spec, args=args | {"per_device_eval_batch_size": 64}))
    assert len(set(reference)) == 7
    job = service.run(**spec, args=args | {"per_device_eval_batch_size": 1}, workers=3, sharding="full")
    assert answers(job) == reference


@pytest.mark.parametrize(
    ("config", "lora"), [(GPT2, None), (QWEN3, None), (GPT2, LORA), (LLAMA, LORA), (QWEN3_5, LORA), (GEMMA4, None)]
)
def test_recomputation_saves_memory_and_changes_no_bit(faulty, config, lora):
    spec = tiny_spec(faulty, [9, 30, 17, 4, 22], {**config, "num_hidden_layers": 3}, workers=2, lora=lora)
    args = {"max_steps": 4, "learning_rate": 0.01, "per_device_train_batch_size": 1, "effective_batch_size": 4}
    plain = faulty.run(**{**spec, "args": args})
    recomputing = faulty.run(**{**spec, "args": {**args, "gradient_checkpointing": True}})
    assert recomputing.show()["execution"]["memory_bytes"] < plain.show()["execution"]["memory_bytes"]
    assert_same_training(recomputing, plain, 0)


def test_model_of_several_buckets(service):
    config = {**GPT2, "vocab_size": 40000, "n_embd": 256, "n_head": 4, "n_layer": 1, "tie_word_embeddings": False}
    spec = tiny_spec(service, [9, 14, 5, 8], config, {"max_steps": 3, "weight_decay": 0.5, "save_strategy": "no"})
    spec["args"] |= {"effective_batch_size": 4, "learning_rate": 0.001}
    assert_same_training(service.run(**spec, workers=3), service.run(**spec, workers=1), 2e-5)


def test_dropout_is_new_each_step_and_off_in_evaluation(service):
    def run(dropout):
        config = {**GPT2, "resid_pdrop": dropout, "attn_pdrop": dropout, "embd_pdrop": dropout}
        spec = tiny_spec(service, [40], config, {"max_steps": 4, "learning_rate": 0})
        job = service.run(**spec, eval_dataset=spec["train_dataset"])
        return job.show()["last_evaluation"]["loss"], job.column("loss")

    (evaluated, steady), (evaluated_with_dropout, varying) = run(0), run(0.3)
    assert steady == [pytest.approx(evaluated, rel=1e-6)] * 4
    assert evaluated_with_dropout == evaluated
    assert len({*varying, steady[0]}) == 5


def test_fresh_weights_follow_the_seed_and_the_tensor_name(service):
    def weights(config, seed):
        job = service.run(**tiny_spec(service, config=config, args={"max_steps": 1, "learning_rate": 0, "seed": seed}))
        return {name: values for name, (_, values) in unpack(job.artifact("model.safetensors")).items()}

    first, deeper, reseeded = weights(LLAMA, 1), weights({**LLAMA, "num_hidden_layers": 3}, 1), weights(LLAMA, 2)
    assert all(deeper[name] == values for name, values in first.items())
    head = first["lm_head.weight"]
    assert head != reseeded["lm_head.weight"]
    assert head != first["model.embed_tokens.weight"]
    assert (sum(x * x for x in head) / len(head)) ** 0.5 == pytest.approx(0.02, rel=0.03)
    assert set(first["model.norm.weight"]) == {1}
