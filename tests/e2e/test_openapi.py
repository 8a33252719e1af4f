"""The descriptions that other services read, held against the server itself."""

import copy
import json
import os
import re
import subprocess

import jsonschema
import pytest

from support.api import ENDLESS, FORM, form, gauge
from support.commands import allow_commands, python
from support.service import ROOT, Job
from support.tasks import task_spec
from support.tiny import GPT2, tiny_spec

# The latest draft that the library knows: 2020-12, which OpenAPI uses, or on Ubuntu 22.04 draft 7.
Validator = jsonschema.validators.validator_for({})


class Auditor:
    """Makes requests by operation, and checks them and their replies against the document."""

    def __init__(self, service):
        self.service, document = service, service.get("/openapi.json")
        self.operations = {
            operation["operationId"]: (method.upper(), path, operation)
            for path, methods in document["paths"].items()
            for method, operation in methods.items()
        }
        self.unused = set(self.operations)
        # Clients must allow for new members, but here an undocumented one is a fault.
        self.components = copy.deepcopy(document["components"])
        for name, schema in self.components["schemas"].items():
            Validator.check_schema(schema)
            if name != "FineTuningRequest":
                schema["additionalProperties"] = False

    def resolve(self, item):
        *_, section, name = item.get("$ref", "//").split("/")
        return self.components[section][name] if name else item

    def check(self, value, schema):
        Validator({**schema, "components": self.components}).validate(value)

    def call(self, name, body=None, /, status=None, headers=None, **places):
        method, path, operation = self.operations[name]
        parameters = [self.resolve(parameter) for parameter in operation["parameters"]]
        assert {parameter["name"] for parameter in parameters if parameter["in"] == "path"} == set(places)
        if isinstance(body, dict) and not status:
            self.check(body, operation["requestBody"]["content"]["application/json"]["schema"])
        reply = self.service.request(method, path.format(**places), body, headers)
        assert reply.status == (status or int(min(operation["responses"]))), (name, reply.body)
        content = self.resolve(operation["responses"].get(str(reply.status), operation["responses"]["default"]))[
            "content"
        ]
        kind = reply.headers.get_content_type()
        assert {kind, "*/*"} & {media_type.split(";")[0] for media_type in content}
        if "schema" in content.get(kind, {}):
            self.check(reply.json(), content[kind]["schema"])
            assert reply.json().get("data") != [], f"{name} had nothing to check"
        self.unused.discard(name)
        return reply


def test_every_operation_answers_as_described(service):
    audit = Auditor(service)
    file = audit.call("uploadFile", form(b"one\ntwo\nthree\nfour\n", "rows.txt"), headers=FORM).json()["id"]
    args = {"max_steps": 4, "save_steps": 2}
    spec = {"model": {"config": GPT2}, "tokenizer": "bytes", "eval_dataset": {"split": 0.25}, "args": args}
    spec["chat_template"] = "{% for message in messages %}{{ message.content }}{{ eos_token }}{% endfor %}"
    done = Job(service, audit.call("submitJob", {**spec, "train_dataset": file}).json()["id"])
    done.wait()
    for name in (
        *("getJob", "listMetrics", "listEvaluations", "listEvents", "listCheckpoints", "streamJob", "getLogs"),
        *("listArtifacts", "getFineTuningJob", "listFineTuningEvents", "listFineTuningCheckpoints"),
    ):
        audit.call(name, id=done.id)
    audit.call("getArtifact", id=done.id, name="config.json")
    audit.call("listModels")
    audit.call("getModel", id=f"{done.id}@2")
    for stream in False, True:
        asked = {"model": done.id, "max_tokens": 3, "stream": stream}
        audit.call("createCompletion", {**asked, "prompt": ["a", [1, 2]]})
        reply = audit.call("createChatCompletion", {**asked, "messages": [{"role": "user", "content": "a"}]})
    for chunk in reply.body.removesuffix(b"\n\ndata: [DONE]\n\n").split(b"\n\n"):
        audit.check(json.loads(chunk.removeprefix(b"data: ")), {"$ref": "#/components/schemas/Completion"})
    audit.call("editJob", {"name": "other", "metadata": {"team": "a"}, "priority": None}, id=done.id)
    audit.call("exportJob", {"step": 2, "merge": False, "dtype": "fp32", "gguf": None}, id=done.id)
    service.submit(**{**spec, "train_dataset": service.write("empty.txt", "")}).failure()

    request = {**spec, "training_file": file, "args": ENDLESS, "workers": 2, "hyperparameters": {"batch_size": 2}}
    live = Job(service, audit.call("createFineTuningJob", request).json()["id"])
    for view in ("Job", "FineTuningJob"):
        live.pids_at(live.show()["progress"]["step"] + 1)
        audit.call(f"list{view}s")
        audit.call(f"pause{view}", id=live.id)
        live.wait("paused")
        audit.call(f"resume{view}", id=live.id)
    audit.call("cancelJob", id=live.id)
    audit.call("resumeJob", {"workers": 1}, id=live.id)
    audit.call("cancelFineTuningJob", id=live.id)

    for name in ("listFiles", "listDevices", "getSession", "openSession", "closeSession", "getHealth"):
        audit.call(name)
    for name in ("getPrometheus", "getOpenApi", "getDashboard"):
        audit.call(name)
    audit.call("getAsset", path="vendor/chart.js")
    for name in ("getFile", "getFileContent", "deleteFile"):
        audit.call(name, id=file)
    [result, _] = audit.call("getFineTuningJob", id=done.id).json()["result_files"]
    for name in ("getFile", "getFileContent"):
        audit.call(name, id=result)
    audit.call("streamChanges", status=400, headers={"Last-Event-ID": "x"})  # it would never end
    audit.call("deleteJob", id=service.get("/v1/jobs", state="failed")["data"][0]["id"])
    audit.call("submitJob", {"modle": "x"}, status=422)
    assert audit.unused == set()


@pytest.mark.parametrize("task", ["dpo", "classification"])
def test_other_tasks_have_the_described_shapes(service, task):
    auditor = Auditor(service)
    args = {"max_steps": 4, "learning_rate": 0, "eval_strategy": "steps", "eval_steps": 1, "early_stopping_patience": 1}
    spec = task_spec(service, task, args=args)
    job = Job(service, auditor.call("submitJob", {**spec, "eval_dataset": spec["train_dataset"]}).json()["id"])
    auditor.check(job.wait()["spec"], {"$ref": "#/components/schemas/Spec"})
    assert job.events("early_stopped")
    for name in "getJob", "listMetrics", "listEvaluations", "listEvents", "getFineTuningJob":
        auditor.call(name, id=job.id)


def test_the_manual_lists_every_route(service):
    manual = (ROOT / "docs/api.md").read_text()
    paths = set(service.get("/openapi.json")["paths"]) - {"/{path}"}
    assert paths - set(re.findall(r"`(?:[A-Z]+ )?(/[^` ]*)`", manual)) == set()


@pytest.mark.skipif("PROMTOOL" not in os.environ, reason="`make test` provides promtool")
def test_promtool_accepts_the_metrics(service):
    service.request("GET", "/v1/jobs/none")
    spec = tiny_spec(service, args={"max_steps": 2}, name='a\\"b", é')
    service.run(**spec, eval_dataset=spec["train_dataset"])
    text = service.request("GET", "/metrics").body
    result = subprocess.run([os.environ["PROMTOOL"], "check", "metrics"], input=text, capture_output=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, b"")


def test_metrics_count_exactly_and_have_bounded_labels(service):
    job = service.submit(**tiny_spec(service, args={"max_steps": 5}, name="private"))
    job.wait()
    for number in range(20):
        service.request("GET", f"/v1/jobs/private-{number}")
        service.request("GET", f"/v1/private-{number}")
    for series, value in {
        'jobs{state="succeeded"}': 1,
        "steps_total": 5,
        "tokens_total": 5 * 8 * 12,
        'http_requests_total{operation="getJob",status="4xx"}': 20,
        'http_requests_total{operation="unknown",status="4xx"}': 20,
    }.items():
        assert gauge(service, f"lockstep_{series}") == value
    lines = service.request("GET", "/metrics").body.decode().splitlines()
    assert all(line.startswith("lockstep_job_") for line in lines if job.id in line)
    info = f'lockstep_job_info{{job_id="{job.id}",name="private",state="succeeded"}} 1'
    assert [line for line in lines if "private" in line] == [info]


def test_a_command_job_has_the_described_shapes(launch):
    auditor = Auditor(allow_commands(launch))
    source = "lockstep.report(); lockstep.report('evaluation', metrics={'wer': 1}); sys.exit(1)"
    job = Job(auditor.service, auditor.call("submitJob", {"command": python(source)}).json()["id"])
    job.failure()
    for name in "getJob", "listMetrics", "listEvaluations", "listEvents":
        auditor.call(name, id=job.id)
