"""A dry run calculates memory as a worker would, and a job that does not fit is told what would."""

import re

import pytest

from support.gpu import emulated_machine, gpu_spec, needs_emulation
from support.tiny import LLAMA, tiny_spec

LLAMA_8B = {
    **LLAMA,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": 32,
}
PARAMETERS = 8_030_261_248
QLORA = {"lora": {}, "quantization": "nf4"}


def assert_calculates_what_runs(service, spec):
    calculated, real = (service.run(**spec, dry_run=dry).show()["execution"] for dry in (True, False))
    assert (calculated.pop("calculated"), calculated.pop("fits")) == (True, True)
    assert calculated.pop("memory_limit_bytes") >= real["memory_bytes"] == sum(real["memory"].values())
    assert calculated == real


@pytest.mark.parametrize("fields", [{}, {"workers": 3, "sharding": "full"}, {"workers": 2, **QLORA}], ids=str)
def test_a_dry_run_calculates_what_the_cpu_takes(service, fields):
    assert_calculates_what_runs(service, tiny_spec(service, args={"max_steps": 1}, **fields))


@needs_emulation
def test_a_dry_run_calculates_what_the_servers_gpus_take(launch):
    service = launch(**emulated_machine(2))
    spec = gpu_spec(service, "llama", "bf16", {"max_steps": 1}, lengths=(3, 2), sharding="full", **QLORA)
    service.get("/v1/devices")
    assert_calculates_what_runs(service, spec)


def on_gpus(service, gigabytes=None, args=None, **fields):
    spec = tiny_spec(service, [2048], LLAMA_8B, {"bf16": True, **(args or {})}, device="cuda", dry_run=True)
    return service.run(**{**spec, "memory_limit_bytes": gigabytes and int(gigabytes * 1e9), **fields}).show()


def test_memory_by_kind_for_gpus_that_are_not_there(service):
    for sharding, bytes_each in ("optimizer", [2, 4, 12 / 8]), ("full", [2 / 8, 4 / 8, 12 / 8]):
        execution = on_gpus(service, workers=8, sharding=sharding)["execution"]
        windows = (128256 * 4096 + 2 * 218_112_000) * (sharding == "full")  # the embedding and two blocks
        expected = [PARAMETERS * each + windows * whole for each, whole in zip(bytes_each, (2, 4, 0), strict=True)]
        assert list(execution["memory"].values())[:3] == pytest.approx(expected, rel=1e-3)
        assert (execution["device"], execution["precision"], execution["fits"]) == ("cuda", "bf16", None)


@pytest.mark.parametrize(
    ("gigabytes", "fields", "advice"),
    [
        (78, {}, "is workers 3; on these workers it is lora {}, and changes the result"),
        (12, {}, 'on these workers it is lora {} and quantization "nf4", and'),
        (24, {"tokenizer": "bytes", "special_tokens": {"pad_token": "<p>"}}, "it is lora {} and quantization"),
        (17, {"lora": {}}, 'on these workers it is quantization "nf4", or max_length 1'),
        (7.1, QLORA, 'is quantization "nf4" with bnb_4bit_use_double_quant'),
        (20, {"lora": {"r": 2048}}, "on these workers it is lora.r "),
        (24, {"lora": {}, "args": {"bf16": False}}, "on these workers it is args.bf16 true, and"),
        (20, {"lora": {}, "args": {"auto_find_batch_size": False}}, "would fit is args.auto_find_batch_size true"),
        (24, {"devices": [0, 1]}, "with as many devices"),
        (0.5, {}, "No small change would fit"),
    ],
)
def test_the_smallest_change_is_named(service, gigabytes, fields, advice):
    job = on_gpus(service, gigabytes, **fields)
    assert job["execution"]["fits"] is False
    assert advice in job["warnings"][-1]


def test_the_number_that_is_advised_fits_and_the_next_does_not(service):
    [warning] = on_gpus(service, 17, lora={})["warnings"]
    [many] = on_gpus(service, 24)["warnings"]
    length, workers = int(re.search(r"max_length (\d+)", warning)[1]), int(re.search(r"is workers (\d+)", many)[1])
    assert [on_gpus(service, 17, lora={}, max_length=n)["execution"]["fits"] for n in (length, length + 1)] == [1, 0]
    assert [on_gpus(service, 24, workers=n)["execution"]["fits"] for n in (workers, workers - 1)] == [1, 0]
