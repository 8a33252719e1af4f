"""Models to ask, and a client of the completion routes."""

import json
from pathlib import Path

from support.api import connect
from support.service import eventually, is_running
from support.tiny import LLAMA, tiny_spec

CHAT, COMPLETE = "/v1/chat/completions", "/v1/completions"
CHATML = {"chat_template": "chatml", "special_tokens": {"additional_special_tokens": ["<|im_start|>", "<|im_end|>"]}}
ANSWERS = {"Hi": "Hello there", "Où?": "Ici, à côté ✓"}


def user(text):
    return [{"role": "user", "content": text}]


def learned_spec(service, args=None, **fields):
    """A fresh model that learns ANSWERS by heart."""
    rows = [{"messages": [*user(text), {"role": "assistant", "content": answer}]} for text, answer in ANSWERS.items()]
    usual = {"max_steps": 120, "learning_rate": 1e-2, "save_strategy": "no"}
    data = {"train_dataset": service.write("answers.jsonl", rows), "tokenizer": "bytes", **CHATML}
    return {"model": {"config": LLAMA}, **data, "args": {**usual, **(args or {})}, **fields}


def babbler_spec(service, **fields):
    """An untrained model, which takes many minutes over `endless`."""
    config = {**LLAMA, "hidden_size": 256, "num_hidden_layers": 6, "max_position_embeddings": 8192}
    return tiny_spec(service, (4,), config, {"max_steps": 1, "learning_rate": 0}, tokenizer="bytes", **fields)


def endless(model, **options):
    return {"model": model, "prompt": "a", "temperature": 0, "max_tokens": 8000, "n": 16, **options}


def chat(service, model, text, **options):
    request = {"model": model, "messages": user(text), "temperature": 0, **options}
    return service.expect(200, "POST", CHAT, request)


def said(service, model, text, **options):
    return chat(service, model, text, **options)["choices"][0]["message"]["content"]


def completed(service, model, prompt, **options):
    request = {"model": model, "prompt": prompt, "temperature": 0, **options}
    return [choice["text"] for choice in service.expect(200, "POST", COMPLETE, request)["choices"]]


def send(service, path, request):
    """The connection, whose reply is yet to be read."""
    connection = connect(service)
    connection.request("POST", path, json.dumps(request), service.headers)
    return connection


def events(response):
    """A stream's data, as it comes."""
    assert (response.status, response.headers["Content-Type"]) == (200, "text/event-stream"), response.read()
    for line in response:
        if line.startswith(b"data: "):
            yield "[DONE]" if line == b"data: [DONE]\n" else json.loads(line[6:])


def loaded(service):
    """The names of the loaded models, by device."""
    return {device["id"]: device["models"] for device in service.get("/v1/devices")["data"] if device["models"]}


def only_worker(service):
    """The process id of the server's one child."""

    def probe():
        tasks = Path(f"/proc/{service.process.pid}/task").glob("*/children")
        children = [int(pid) for task in tasks for pid in task.read_text().split() if is_running(pid)]
        return len(children) == 1 and children[0]

    return eventually(probe, "one child")
