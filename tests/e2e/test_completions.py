"""Asking a job's model through OpenAI's routes."""

import concurrent.futures
import contextlib
import shutil

import pytest

from support.api import ENDLESS
from support.chat import ANSWERS, CHAT, COMPLETE, chat, completed, events, learned_spec, said, send, user
from support.service import Service
from support.tasks import task_spec
from support.tiny import BERT, tiny_spec

PROMPT = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
PROMPT_TOKENS = 3 + len("user\nHi\nassistant\n")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with contextlib.closing(Service(tmp_path_factory.mktemp("completions"))) as service:
        yield service


@pytest.fixture(scope="module")
def job(server):
    samples = {"sample_prompts": [user("Hi")], "sample_max_new_tokens": 9}
    return server.run(**learned_spec(server, {"save_strategy": "steps", "save_steps": 50}, **samples))


def refusal(server, status, path, **request):
    return server.expect(status, "POST", path, request)["error"]


def test_a_reply_has_openais_shape_and_exact_counts(server, job):
    reply = chat(server, job.id, "Hi")
    assert reply.pop("id").startswith("chatcmpl-") and reply.pop("created") >= job.show()["created_at"]
    message = {"role": "assistant", "content": "Hello there"}
    assert reply == {
        "object": "chat.completion",
        "model": job.id,
        "choices": [{"index": 0, "logprobs": None, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": 12, "total_tokens": PROMPT_TOKENS + 12},
    }


def test_a_stream_sends_whole_characters_and_then_the_reason_and_the_counts(server, job):
    request = {"model": job.id, "messages": user("Où?"), "temperature": 0, "stream": True}
    with contextlib.closing(send(server, CHAT, {**request, "stream_options": {"include_usage": True}})) as connection:
        *pieces, end, counts, done = events(connection.getresponse())
    deltas = [piece["choices"][0]["delta"] for piece in pieces]
    assert [delta["content"] for delta in deltas] == list(ANSWERS["Où?"])
    assert [delta.get("role") for delta in deltas[:2]] == ["assistant", None]
    assert (end["choices"][0]["finish_reason"], counts["choices"], done) == ("stop", [], "[DONE]")
    assert counts["usage"] == chat(server, job.id, "Où?")["usage"]
    assert {(piece["id"], piece["object"]) for piece in pieces} == {(end["id"], "chat.completion.chunk")}


@pytest.mark.parametrize(
    ("options", "text", "reason"),
    [
        ({"stop": "lo t"}, "Hel", "stop"),
        ({"stop": ["x", "there!", "he"]}, "Hello t", "stop"),
        ({"stop": "there!"}, "Hello there", "stop"),
        ({"max_tokens": 4}, "Hell", "length"),
        ({"max_completion_tokens": 4, "stop": "llo"}, "Hell", "length"),
        (
            {"max_tokens": 10**9, "temperature": 2, "top_p": 0, "user": "u", "presence_penalty": 0},
            "Hello there",
            "stop",
        ),
    ],
)
def test_an_answer_ends_where_it_is_told_to(server, job, options, text, reason):
    [choice] = chat(server, job.id, "Hi", **options)["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == (text, reason)


def test_prompts_are_texts_or_ids_and_their_choices_come_in_order(server, job):
    ids = [257, *b"user\nHi", 258, *b"\n", 257, *b"assistant\nHello"]
    assert completed(server, job.id, [PROMPT, ids, PROMPT + "He"], n=2) == [
        text for text in ("Hello there", " there", "llo there") for _ in range(2)
    ]
    assert completed(server, job.id, ids) == [" there"]
    request = {"model": f"{job.id}@0", "prompt": "a", "temperature": 0}
    assert server.expect(200, "POST", COMPLETE, request)["usage"]["completion_tokens"] == 16
    [choice] = server.expect(200, "POST", COMPLETE, {**request, "prompt": "a" * 158})["choices"]
    assert choice["finish_reason"] == "length"


def test_a_seed_gives_the_same_draws_in_any_company(server, job):
    def draw(seed):
        return completed(server, f"{job.id}@0", "a", temperature=1, seed=seed, n=3, max_tokens=30)

    alone = [draw(seed) for seed in range(6)]
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert list(pool.map(draw, range(6))) == alone
    assert len({text for texts in [*alone, draw(None), draw(None)] for text in texts}) == 24


def test_step_0_is_the_model_that_the_first_sample_came_from(server, job):
    first, *_, last = [event["data"]["text"] for event in job.events("sample")]
    assert [said(server, model, "Hi", max_tokens=9) for model in (f"{job.id}@0", job.id)] == [first, last]
    assert first != last


def test_the_models_are_the_results_and_the_checkpoints(server, job):
    models = [model for model in server.get("/v1/models")["data"] if model["id"].startswith(job.id)]
    assert [model["id"] for model in models] == [job.id, *(f"{job.id}@{step}" for step in (50, 100, 120))]
    for model in models:
        assert server.get(f"/v1/models/{model['id']}") == model
    assert said(server, f"{job.id}@100", "Hi") == "Hello there"
    for name in f"{job.id}@51", f"{job.id}@x", "job-0", "gpt-4":
        server.expect(404, "GET", f"/v1/models/{name}")
        refusal(server, 404, CHAT, model=name, messages=user("Hi"))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "fields", "param", "words"),
    [
        (CHAT, {}, "messages", "is required"),
        (CHAT, {"messages": []}, "messages", "cannot be empty"),
        (CHAT, {"messages": "Hi"}, "messages", "a list of objects"),
        (CHAT, {"messages": [{"role": "pilot", "content": "Hi"}]}, "messages", "pilot"),
        (CHAT, {"messages": user([{"type": "image_url", "image_url": {"url": "a"}}])}, "messages", "image_url"),
        (CHAT, {"messages": user("a" * 141)}, "messages", "has 160 tokens, and the model can continue 1 to 159"),
        (CHAT, {"prompt": "Hi"}, "prompt", "belongs to /v1/completions"),
        (COMPLETE, {"messages": user("Hi")}, "messages", "belongs to /v1/chat/completions"),
        (COMPLETE, {"prompt": ""}, "prompt", "has 0 tokens"),
        (COMPLETE, {"prompt": [1, 259]}, "prompt", "the token 259, and the model's vocabulary is 259"),
        (COMPLETE, {"prompt": [1, "a"]}, "prompt", "a list of token ids"),
        (COMPLETE, {"prompt": ["a"] * 9, "n": 2}, "prompt", "18 answers, and the limit is 16"),
        (COMPLETE, {"prompt": "a", "stop": ["b"] * 17}, "stop", "at most 16"),
        (COMPLETE, {"prompt": "a", "temperature": -1}, "temperature", "at least 0"),
        (COMPLETE, {"prompt": "a", "temprature": 1}, "temprature", "the nearest is temperature"),
        (COMPLETE, {"prompt": "a", "frequency_penalty": 1}, "frequency_penalty", "is not implemented"),
    ],
)
def test_a_bad_request_is_refused_by_name_before_any_stream(server, job, stream, path, fields, param, words):
    error = refusal(server, 422, path, model=job.id, stream=stream, **fields)
    assert error["param"] == param and words in error["message"], error


def test_what_the_template_passes_over_is_named(server, job):
    reply = chat(server, job.id, "Hi", tools=[{"type": "function", "function": {"name": "f"}}])
    assert reply["warnings"] == ["the chat template does not read tools"]


def test_a_job_that_cannot_answer_says_why(server):
    def why(status, job, **fields):
        error = refusal(server, status, CHAT, model=job.id, messages=user("Hi"), **fields)
        return f"{error['code']}: {error['message']}"

    one_step = {"max_steps": 1}
    plain = server.run(**tiny_spec(server, args=one_step, tokenizer="bytes"))
    assert why(422, plain).startswith("no_chat_template: the tokenizer has no chat template: give /v1/completions")
    assert len(completed(server, plain.id, "a")) == 1
    assert "had no tokenizer" in why(422, server.run(**tiny_spec(server, args=one_step)))
    assert "is a dry run" in why(422, server.run(**tiny_spec(server, dry_run=True)))
    assert "is a classifier" in why(422, server.run(**task_spec(server, "classification", (4,) * 3, BERT, one_step)))


def test_a_checkpoint_answers_while_its_job_trains_on(server):
    job = server.submit(**learned_spec(server, {**ENDLESS, "save_strategy": "steps", "save_steps": 200}))
    job.when(lambda _: job.records("checkpoints"), "a checkpoint")
    assert f"has no result; name a checkpoint, such as {job.id}@" in str(
        refusal(server, 404, CHAT, model=job.id, messages=user("Hi"))
    )
    assert said(server, f"{job.id}@200", "Hi") == "Hello there"
    assert job.post("cancel")["state"] == "cancelled"


@pytest.mark.parametrize("quantization", [None, "nf4"])
def test_an_adapter_answers_as_it_was_trained_after_any_export(server, job, quantization):
    rows = [{"messages": [*user("Hi"), {"role": "assistant", "content": "Go"}]}]
    tuned = server.run(
        model=job.id,
        train_dataset=server.write("go.jsonl", rows),
        lora={"target_modules": "all-linear", "lora_alpha": 32, "modules_to_save": ["lm_head"], "merge": True},
        quantization=quantization,
        export={"dtype": "bf16"},
        args={"max_steps": 60, "learning_rate": 1e-2, "save_strategy": "no"},
    )
    assert [said(server, name, "Hi") for name in (f"{tuned.id}@0", tuned.id)] == ["Hello there", "Go"]


def test_a_whole_model_answers_when_its_base_is_gone(server, job):
    shutil.copytree(job.show()["artifacts_path"], server.files / "base")
    tuned = server.run(model="base", train_dataset="answers.jsonl", args={"max_steps": 1})
    shutil.rmtree(server.files / "base")
    assert said(server, tuned.id, "Hi") == "Hello there"
    error = refusal(server, 500, CHAT, model=f"{tuned.id}@0", messages=user("Hi"))
    assert error["code"] == "inputs_changed" and "base/model.safetensors" in error["message"]
