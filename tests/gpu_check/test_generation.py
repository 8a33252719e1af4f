"""Generating on all GPUs, against the CPU, which `make parity` holds to Transformers' generate."""

import pytest

from gpu_check.machine import note, train
from gpu_check.models import config_of
from support.gpu import precision_args
from support.tasks import answer_rows, answers


@pytest.mark.parametrize("model", ["gpt2-124m", "qwen3.5-0.8b", "gemma3-270m"])
def test_gpus_generate_what_the_cpu_does(server, machine, model):
    """A head of its own keeps a fresh model from repeating its last token, whatever came before."""
    lengths = [3 + index * 221 % (4 if machine.emulated else 900) for index in range(5)]
    args = {
        "do_train": False,
        "predict_with_generate": True,
        "generation_max_new_tokens": 2 if machine.emulated else 70,
    }
    config = {**config_of(machine, model), "vocab_size": 257, "tie_word_embeddings": False}
    spec = {
        "model": {"config": config},
        "eval_dataset": server.write("answers.jsonl", answer_rows(lengths)),
        "args": args,
    }
    job = train(server, spec, "fp32", workers=len(machine.gpus))
    on_cpu = server.run(**{**spec, "device": "cpu", "args": {**args, **precision_args("fp32")}})
    note(f"The evaluation took {job.show()['last_evaluation']['seconds']:.2f} s")
    assert answers(job) == answers(on_cpu)
