"""bf16 on a CPU: over models of the instructions on any machine, and on this processor if it has them."""

import pytest

from support import gpu
from support.chat import completed
from support.saves import LENGTHS, stopped_after
from support.tasks import task_spec
from support.tiny import GPT2, LLAMA, assert_same_training, tiny_spec

XEON, ZEN, OLD = {"amx": True, "avx512_bf16": True}, {"avx512_bf16": True, "is_amd": True}, {}
TRUNCATES, AMX_SWAPS = 1, 2  # of ModelFlaw
NO_EFFECT = "bf16 has no effect on this cpu device, which computes in fp32"
STAYS = "the job began in fp32 and stays in it; a new job would get bf16 here"
QLORA = {"lora": {"r": 3}, "quantization": "nf4"}


def spec_for(service, config=GPT2, args=None, **fields):
    usual = {"bf16": True, "effective_batch_size": 4, "max_steps": 3, "learning_rate": 2e-3, "save_steps": 1}
    return tiny_spec(service, LENGTHS, config, usual | (args or {}), **fields)


def with_args(spec, **args):
    return {**spec, "args": spec["args"] | args}


def outcome(job):
    shown = job.wait()
    return shown["execution"]["precision"], shown["warnings"]


def assert_trains_in_bf16(service, spec):
    """Returns the job."""
    job, in_fp32 = service.submit(**spec), service.submit(**with_args(spec, bf16=False))
    assert (outcome(job), outcome(in_fp32)) == (("bf16", []), ("fp32", []))
    gpu.assert_same_training(job, in_fp32, "bf16")
    assert job.column("loss") != in_fp32.column("loss")
    assert job.column("grad_norm") != pytest.approx(in_fp32.column("grad_norm"), rel=1e-5)
    return job


@pytest.mark.parametrize(
    ("processor", "config", "fields"),
    [(XEON, GPT2, {}), (ZEN, LLAMA, {}), (XEON, LLAMA, QLORA), (ZEN, GPT2, {"lora": {"r": 3, "lora_dropout": 0.1}})],
    ids=["amx", "avx512", "amx-qlora", "avx512-lora"],
)
def test_it_follows_fp32_and_repeats_bit_for_bit(faulty, processor, config, fields):
    faulty.run_on(processor)
    spec = spec_for(faulty, config, **fields)
    unbroken = assert_trains_in_bf16(faulty, spec)
    job = stopped_after(faulty, with_args(spec, gradient_checkpointing=True), 1)
    job.post("resume")
    assert outcome(job) == ("bf16", [])
    assert_same_training(job, unbroken, 0)


def test_on_this_processor(service):
    spec = spec_for(service, {**LLAMA, "hidden_size": 96, "intermediate_size": 300}, workers=2)
    if service.run(**spec, dry_run=True).show()["execution"]["precision"] != "bf16":
        pytest.skip("this processor has no bf16, which is tested only over models of its instructions")
    assert_trains_in_bf16(service, spec)


def test_a_pause_changes_no_bit_and_layouts_agree_to_rounding(faulty):
    faulty.run_on(XEON)
    spec = spec_for(faulty, args={"save_strategy": "no"})
    unbroken = faulty.run(**spec)
    faulty.arm("slow_loss", step=2)
    job = faulty.submit(**spec)
    job.when(lambda _: faulty.has_struck(), "step 2")
    job.post("pause")
    job.when(lambda job: job["state"] == "paused", "the pause")
    job.post("resume")
    assert outcome(job) == ("bf16", [])
    assert_same_training(job, unbroken, 0)

    faulty.run_on(XEON, ZEN)
    spread = faulty.submit(**with_args(spec, per_device_train_batch_size=1), workers=2, sharding="full")
    assert outcome(spread) == ("bf16", [])
    gpu.assert_same_training(spread, unbroken, "bf16")
    # Before any update both round the same factors, so only the order of sums differs.
    assert spread.column("loss")[0] == pytest.approx(unbroken.column("loss")[0], rel=2e-5)


def test_a_job_that_began_in_fp32_stays_in_it(faulty):
    spec = spec_for(faulty)
    unbroken = faulty.run(**spec)
    assert outcome(unbroken) == ("fp32", [NO_EFFECT])
    job, spread = stopped_after(faulty, spec, 1), stopped_after(faulty, spec, 1)
    faulty.run_on(XEON)
    job.post("resume")
    spread.post("resume", workers=2)
    assert outcome(job) == outcome(spread) == ("fp32", [NO_EFFECT, STAYS])
    assert_same_training(job, unbroken, 0)
    assert_same_training(spread, unbroken, 2e-5)
    assert job.show()["execution"] == unbroken.show()["execution"]


def test_a_job_that_began_in_bf16_says_where_it_has_none_and_returns_to_it(faulty):
    faulty.run_on(ZEN)
    job = stopped_after(faulty, spec_for(faulty), 1)
    faulty.run_on(OLD)
    faulty.arm("nan_loss", step=3)
    job.post("resume")
    assert (job.failure()["step"], job.show()["execution"]["precision"]) == (3, "fp32")
    faulty.run_on(XEON)
    job.post("resume")
    assert outcome(job) == ("bf16", ["the job began in bf16, but was resumed in fp32, on a device that has no bf16"])
    changes = [(event["attempt"], event["message"]) for event in job.events("notice") if "changes" in event["message"]]
    assert changes == [
        (2, "With this attempt the precision changes from bf16 to fp32."),
        (3, "With this attempt the precision changes from fp32 to bf16."),
    ]


def test_if_one_rank_has_no_bf16_none_uses_it(faulty):
    spec = spec_for(faulty, workers=2)
    in_fp32 = faulty.run(**with_args(spec, bf16=False))
    for processors, failed_checks in ((OLD, XEON), 0), ((ZEN, {**ZEN, "flaw": TRUNCATES}), 1):
        faulty.run_on(*processors)
        job = faulty.submit(**spec)
        precision, warnings = outcome(job)
        assert (precision, len(warnings)) == ("fp32", 1 + failed_checks)
        assert "bf16 has no effect, since only 1 of the 2 workers have it: all compute in fp32" in warnings
        assert sum("AVX512-BF16 failed its check on rank 1 (a product" in line for line in warnings) == failed_checks
        assert_same_training(job, in_fp32, 0)


@pytest.mark.parametrize(("is_amd", "wanted"), [(False, ("fp32", [NO_EFFECT])), (True, ("bf16", []))])
def test_a_failed_check_leads_to_the_next_best_way(faulty, is_amd, wanted):
    faulty.run_on({**XEON, "is_amd": is_amd, "flaw": AMX_SWAPS})
    job = faulty.submit(**spec_for(faulty, args={"max_steps": 1}))
    precision, [failure, *warnings] = outcome(job)
    assert (precision, warnings) == wanted
    assert failure.startswith("AMX failed its check on rank 0 (")
    assert failure in [event["message"] for event in job.events("notice")]


@pytest.mark.parametrize(("processor", "precision"), [(XEON, "bf16"), ({**XEON, "refuses_amx": True}, "fp32")])
def test_a_dry_run_has_the_precision_and_memory_of_the_job(faulty, processor, precision):
    faulty.run_on(processor)
    spec = spec_for(faulty, args={"max_steps": 1})
    real, planned = (faulty.run(**spec, dry_run=dry).show()["execution"] for dry in (False, True))
    assert real["precision"] == precision
    assert planned.items() >= real.items()


def test_a_job_samples_in_bf16_and_its_loaded_model_needs_none(faulty):
    faulty.run_on(XEON)
    samples = {"sample_prompts": ["why"], "sample_max_new_tokens": 3}
    job = faulty.submit(**spec_for(faulty, tokenizer="bytes", **samples))
    assert outcome(job) == ("bf16", [])
    faulty.run_on({"amx": True})  # whose first conversion to bf16 would end the process
    assert completed(faulty, job.id, "why", max_tokens=3) == [job.events("sample")[-1]["data"]["text"]]


def test_dpo_scores_its_reference_as_it_scores_the_policy(faulty):
    """A reference in another precision would give the untrained policy a margin. The pairs share their prompts."""
    faulty.run_on(ZEN)
    job = faulty.submit(**task_spec(faulty, "dpo", config=LLAMA, args={"bf16": True, "max_steps": 1}))
    assert outcome(job) == ("bf16", [])
    assert job.column("reward_margin") == [pytest.approx(0, abs=1e-6)]
