"""Whole runs in Lockstep beside the same in PyTorch and PEFT, for a model that is saved in folder/model."""

import json
import warnings

import pytest
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file

from parity.models import reference
from parity.models.reference import ARGS
from support.tasks import branch, computed_share


def check_training(server, folder, model, workers=2, args=ARGS, longest=70, branching=False, **fields):
    """Trains folder/model in Lockstep and `model` in PyTorch, and compares curves, evaluation and export."""
    rows, held_out = reference.random_rows(longest=longest), reference.random_rows(7, 1, longest)
    if branching:
        rows, held_out = branch(rows), branch(held_out)
    job = server.submit(
        model=str(folder / "model"),
        train_dataset=reference.write_rows(folder / "train.jsonl", rows),
        eval_dataset=reference.write_rows(folder / "eval.jsonl", held_out),
        workers=workers,
        args=args,
        **fields,
    )
    start = reference.snapshot(model)
    records = reference.train(model, rows, args)
    ended = job.wait()
    assert ended["plan"]["parameters"] == sum(p.numel() for p in reference.text_parameters(model))
    assert ended["warnings"] == []
    reference.assert_same_curve(job, records)
    assert (computed_share(job) < 1) == branching
    exported = reference.load_model(ended["artifacts_path"])
    reference.assert_same_weights(exported, model, start)
    reference.assert_same_logits(exported, model, held_out)
    assert ended["last_evaluation"]["loss"] == pytest.approx(reference.evaluate(exported, held_out), rel=1e-5)
    return ended


def edit_weights(folder, edit):
    path = folder / "model" / "model.safetensors"
    save_file(edit(load_file(path)), path, metadata={"format": "pt"})


def edit_config(folder, edit):
    path = folder / "model" / "config.json"
    path.write_text(json.dumps(edit(json.loads(path.read_text()))))


def load_adapter(folder, adapter, **options):
    """PEFT only warns about tensors that it misses, so that warning is made an error."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*(missing adapter keys|Unexpected keyword)")
        return PeftModel.from_pretrained(reference.load_model(folder / "model"), adapter, **options)


def fresh_adapter(folder, settings):
    return get_peft_model(reference.load_model(folder / "model"), LoraConfig(task_type="CAUSAL_LM", **settings))


def submit_lora(server, folder, rows, lora, args=ARGS):
    dataset = reference.write_rows(folder / "rows.jsonl", rows)
    model = str(folder / "model")
    return server.submit(model=model, train_dataset=dataset, eval_dataset=dataset, workers=2, lora=lora, args=args)


def begin_adapter(folder, config, settings):
    reference.save_model(folder / "model", config)
    begun = fresh_adapter(folder, settings).float()
    reference.perturb(reference.trainable(begun).values(), 0.05)
    return begun


def assert_continues_as_peft(server, folder, args=ARGS, longest=70):
    """Returns the job, which continued the adapter in `folder`."""
    rows = reference.random_rows(longest=longest)
    job = submit_lora(server, folder, rows, {"from": str(folder / "adapter")}, args)
    merged = submit_lora(server, folder, rows, {"from": str(folder / "adapter"), "merge": True}, args)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*unexpected adapter keys")
        model = load_adapter(folder, folder / "adapter", is_trainable=True)
    start = reference.snapshot(model)
    records = reference.train(model, rows, args)

    ended = job.wait()
    assert ended["plan"]["trainable_parameters"] == model.get_nb_trainable_parameters()[0]
    reference.assert_same_curve(job, records)
    exported = load_adapter(folder, ended["artifacts_path"])
    reference.assert_same_weights(exported, model, start)
    reference.assert_same_logits(exported, model, rows)
    reference.assert_same_logits(reference.load_model(merged.wait()["artifacts_path"]), exported, rows, 1e-5)
    return job
