"""The official client, with nothing changed but its base URL."""

import json
import math

import openai
import pytest

from support.chat import learned_spec, user
from support.service import Job, eventually
from support.tiny import GPT2

ROWS = "".join(json.dumps({"prompt": f"{n} + 1 =", "completion": f" {n + 1}"}) + "\n" for n in range(12)).encode()


@pytest.fixture
def service(launch):
    service = launch("--token", "key")
    service.headers = {"Authorization": "Bearer key"}
    return service


@pytest.fixture
def client(service, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    return openai.OpenAI(base_url=f"{service.url}/v1", api_key="key", _strict_response_validation=True)


@pytest.fixture
def file(client):
    return client.files.create(file=("sums.jsonl", ROWS), purpose="fine-tune")


@pytest.fixture
def model(service, file):
    """An earlier job, which stands in for a model of the Hub."""
    job = service.submit(model={"config": GPT2}, tokenizer="bytes", train_dataset=file.id, args={"max_steps": 1})
    return job.wait()["id"]


def when(client, job, status):
    return eventually(lambda: (now := client.fine_tuning.jobs.retrieve(job.id)).status == status and now, status)


def test_files(client, file):
    brief = client.files.create(
        file=("é.jsonl", b"{}"), purpose="user_data", expires_after={"anchor": "created_at", "seconds": 3600}
    )
    assert (brief.filename, brief.expires_at) == ("é.jsonl", brief.created_at + 3600)
    assert client.files.wait_for_processing(file.id) == file
    assert client.files.content(file.id).read() == ROWS
    assert list(client.files.list(limit=1)) == [brief, file]
    assert list(client.files.list(order="asc")) == [file, brief]
    assert list(client.files.list(purpose="user_data")) == [brief]
    assert client.files.delete(file.id).deleted
    with pytest.raises(openai.NotFoundError):
        client.files.retrieve(file.id)


def test_a_job_is_the_same_job_in_both_views(service, client, file, model):
    jobs, chosen = client.fine_tuning.jobs, {"n_epochs": 2, "batch_size": 4, "learning_rate_multiplier": 1.8}
    job = jobs.create(
        model=model,
        training_file=file.id,
        validation_file=file.id,
        suffix="sums",
        seed=7,
        metadata={"team": "a"},
        method={"type": "supervised", "supervised": {"hyperparameters": chosen}},
        extra_body={"lora": {"r": 2}, "args": {"save_steps": 3, "eval_strategy": "epoch"}},
    )
    assert (job.status, job.fine_tuned_model, job.hyperparameters.to_dict()) == ("validating_files", None, chosen)
    native = Job(service, job.id)
    done, view = native.wait(), when(client, job, "succeeded")
    assert (done["name"], done["plan"]["total_steps"], done["spec"]["lora"]["r"]) == ("sums", 6, 2)
    assert native.column("learning_rate")[0] == pytest.approx(9e-5)
    assert (view.seed, view.fine_tuned_model, view.trained_tokens) == (7, job.id, done["progress"]["tokens_seen"])
    assert [found.id for found in jobs.list(limit=1)] == [job.id, model]
    assert list(jobs.list(metadata={"team": "a"})) == [view]

    events = list(jobs.list_events(job.id, limit=4))[::-1]
    assert [event.data["train_loss"] for event in events if "train_loss" in event.data] == native.column("loss")
    assert [event.message for event in events if event.type == "message"] == [
        event["message"] for event in native.records("events")
    ]
    checkpoints = list(jobs.checkpoints.list(job.id, limit=1))[::-1]
    assert [checkpoint.fine_tuned_model_checkpoint for checkpoint in checkpoints] == [f"{job.id}@3", f"{job.id}@6"]
    assert [checkpoint.metrics.train_loss for checkpoint in checkpoints] == native.column("loss")[2::3]
    assert [checkpoint.metrics.full_valid_loss for checkpoint in checkpoints] == [
        evaluation["loss"] for evaluation in native.records("evaluations")
    ]


def test_from_an_upload_to_an_answer(service, client):
    base = service.run(**learned_spec(service)).id
    row = {"messages": [*user("Hi"), {"role": "assistant", "content": "Good day"}]}
    file = client.files.create(file=("chats.jsonl", json.dumps(row).encode()), purpose="fine-tune")
    settings = {"n_epochs": 50, "learning_rate_multiplier": 100}
    job = client.fine_tuning.jobs.create(model=base, training_file=file.id, hyperparameters=settings)
    tuned = when(client, job, "succeeded").fine_tuned_model
    assert client.models.retrieve(tuned) in list(client.models.list())

    asked = {"messages": user("Hi"), "temperature": 0}
    before, after = (client.chat.completions.create(model=model, **asked) for model in (f"{tuned}@0", tuned))
    assert [reply.choices[0].message.content for reply in (before, after)] == ["Hello there", "Good day"]
    with client.chat.completions.stream(model=tuned, **asked, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    assert (streamed.choices[0].message.content, streamed.usage) == ("Good day", after.usage)

    prompt = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nGood"
    assert client.completions.create(model=tuned, prompt=prompt, temperature=0).choices[0].text == " day"
    lenient = openai.OpenAI(base_url=client.base_url, api_key="key")  # its strict types want a reason in each piece
    pieces = lenient.completions.create(model=tuned, prompt=prompt, temperature=0, stream=True)
    assert "".join(piece.choices[0].text for piece in pieces) == " day"
    with pytest.raises(openai.NotFoundError):
        client.chat.completions.create(model="gpt-4o", **asked)


def test_dpo(service, client, model):
    def answer(text):
        return [{"role": "assistant", "content": text}]

    question = {"messages": [{"role": "user", "content": "1 + 1?"}]}
    row = {"input": question, "preferred_output": answer("2"), "non_preferred_output": answer("11")}
    file = client.files.create(file=("pairs.jsonl", json.dumps(row).encode()), purpose="fine-tune")
    template = "{% for message in messages %}{{ message.content }}{{ eos_token }}{% endfor %}"
    request = {"model": model, "training_file": file.id, "extra_body": {"chat_template": template}}
    chosen = {"beta": 0.3, "n_epochs": 2, "batch_size": 1, "learning_rate_multiplier": 500}
    job = client.fine_tuning.jobs.create(**request, method={"type": "dpo", "dpo": {"hyperparameters": chosen}})
    native = Job(service, job.id)
    assert (native.wait()["spec"]["task"], native.column("learning_rate")[0]) == ("dpo", pytest.approx(5e-4))
    assert native.column("loss")[0] == pytest.approx(math.log(2)) and native.column("reward_margin")[1] > 0
    assert when(client, job, "succeeded").method.to_dict() == {"type": "dpo", "dpo": {"hyperparameters": chosen}}

    job = client.fine_tuning.jobs.create(
        **request, method={"type": "dpo", "dpo": {"hyperparameters": {"beta": "auto"}}}
    )
    assert (job.method.dpo.hyperparameters.beta, job.hyperparameters.learning_rate_multiplier) == (0.1, 1)
    assert Job(service, job.id).show()["spec"]["args"]["learning_rate"] == 1e-6


def test_pause_resume_and_cancel(service, client, file, model):
    client = openai.OpenAI(base_url=client.base_url, api_key="key")  # its strict types lack the status "paused"
    jobs = client.fine_tuning.jobs
    job = jobs.create(model=model, training_file=file.id, extra_body={"args": {"max_steps": 10**7}})
    when(client, job, "running")
    jobs.pause(job.id)
    when(client, job, "paused")
    assert jobs.resume(job.id).status in {"queued", "running"}
    assert jobs.cancel(job.id).status == "cancelled"
    with pytest.raises(openai.ConflictError) as refusal:
        jobs.pause(job.id)
    assert refusal.value.response.request.headers["x-stainless-retry-count"] == "0"


def test_errors_reach_the_client_as_its_own(client, file, model):
    jobs = client.fine_tuning.jobs
    for param, fields in {
        "training_file": {"training_file": "file-000000000000000000000000"},
        "method.type": {"method": {"type": "reinforcement"}},
        "beta": {"method": {"type": "supervised", "supervised": {"hyperparameters": {"beta": 0.1}}}},
        "n_epochs": {"hyperparameters": {"n_epochs": 1}, "extra_body": {"args": {"num_train_epochs": 2}}},
        "batch_size": {"hyperparameters": {"batch_size": 2.5}},
        "integrations": {"integrations": [{"type": "wandb", "wandb": {"project": "p"}}]},
    }.items():
        with pytest.raises(openai.UnprocessableEntityError) as refusal:
            jobs.create(**{"model": model, "training_file": file.id, **fields})
        assert [refusal.value.param] == [fault["param"] for fault in refusal.value.body["errors"]] == [param]
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").files.list()

    broken = client.files.create(file=("broken.jsonl", b'{"text": "a"}\n{oops\n'), purpose="fine-tune")
    failed = when(client, jobs.create(model=model, training_file=broken.id), "failed")
    assert failed.error.code == "bad_dataset"
    assert jobs.list_events(failed.id, limit=1).data[0].level == "error"
