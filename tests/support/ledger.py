"""All that a server has acknowledged to a user, for checking after each accident that none of it is lost."""

import http.client
from dataclasses import dataclass

from support.api import FORM, form
from support.saves import contents, export, folder_of, result_of, saved_steps
from support.service import Job, eventually
from support.tiny import assert_same_training

KEPT_JOBS, KEPT_UPLOADS = 3, 4


def attempt(service, *request):
    """The reply's body if it was a success. Otherwise the request may or may not have taken effect."""
    try:
        reply = service.request(*request)
    except (OSError, http.client.HTTPException):
        return None
    return reply.json() if reply.status < 300 else None


def mended(job):
    """The job, after resuming it if it was stopped. The only failure that is allowed is one of I/O."""
    shown = job.show()
    if shown["state"] == "failed":
        assert shown["error"]["code"] == "io_error", shown["error"]
    if shown["state"] in ("paused", "cancelled", "failed"):
        return job.post("resume")
    return shown


def await_success(job):
    return eventually(lambda: (shown := mended(job))["state"] == "succeeded" and shown, "a job's success", 120)


def evaluations(job):
    return [(result["step"], result["loss"]) for result in job.records("evaluations")]


class Reference:
    """A job that nothing disturbed, with the result that each of its steps gives, exact or rounded."""

    def __init__(self, service, spec):
        self.spec, self.job = spec, service.run(**spec)
        self.step = self.job.show()["artifacts_step"]
        self.results = {(self.step, "fp32"): result_of(self.job)}
        self.saved = saved_steps(self.job)
        rounded = {"dtype": "bf16", "gguf": "q8_0" if spec.get("lora") and spec.get("tokenizer") else None}
        steps = [step for step in self.saved if step != self.step] + [self.step]
        self.orders = [{"step": step, **form} for step in steps for form in (rounded, {"dtype": "fp32"})]
        for order in self.orders:
            assert export(self.job, **order)["error"] is None
            result = result_of(self.job)
            assert self.results.setdefault((order["step"], order["dtype"]), result) == result

    def check(self, job):
        assert_same_training(job, self.job, 0)
        assert (evaluations(job), job.show()["artifacts_step"]) == (evaluations(self.job), self.step)
        assert set(saved_steps(job)) >= set(self.saved)
        secured = 0
        for event in job.records("events"):
            assert "damaged" not in event["message"]
            assert event["type"] != "restarted" or event["data"]["step"] == secured, event
            secured = event["data"]["step"] if event["type"] == "checkpoint" else secured


@dataclass
class Finished:
    job: Job
    reference: Reference
    checkpoints: dict

    def check(self):
        def settled():
            shown = self.job.show()
            return shown["artifacts_path"] and shown

        shown = eventually(settled, "the result to be there")
        exported = [event["data"] for event in self.job.events("export") if not event["data"]["error"]]
        step, dtype = (exported[-1]["step"], exported[-1]["dtype"]) if exported else (self.reference.step, "fp32")
        assert (shown["state"], shown["artifacts_step"]) == ("succeeded", step)
        assert result_of(self.job) == self.reference.results[step, dtype]
        assert saved_steps(self.job) == list(self.checkpoints)
        assert self.read_checkpoints(self.job) == self.checkpoints

    @staticmethod
    def read_checkpoints(job):
        return {step: contents(folder_of(job) / f"checkpoints/step-{step}") for step in saved_steps(job)}


class Ledger:
    def __init__(self, service):
        self.service, self.uploads, self.finished = service, {}, []
        self.errands = []  # short jobs of other kinds, each with a check for when it has succeeded

    def upload(self, content):
        if file := attempt(self.service, "POST", "/v1/files", form(content), FORM):
            self.uploads[file["id"]] = content

    def send_on_errand(self, spec, check):
        if job := attempt(self.service, "POST", "/v1/jobs", spec):
            self.errands.append((Job(self.service, job["id"]), check))

    def keep(self, job, reference):
        self.finished.append(Finished(job, reference, Finished.read_checkpoints(job)))

    def delete(self, finished):
        return attempt(self.service, "DELETE", finished.job.path)

    def confirm_deletion(self, finished, acknowledged):
        """A job that was not surely deleted must be either gone or whole."""
        status = self.service.request("GET", finished.job.path).status
        assert status == 404 or (status, bool(acknowledged)) == (200, False)
        if status == 404:
            self.finished.remove(finished)
            eventually(lambda: not folder_of(finished.job).exists(), "a deleted job's folder to go", 90)

    def check(self):
        for file, content in self.uploads.items():
            assert self.service.request("GET", f"/v1/files/{file}/content").body == content
        for finished in self.finished:
            finished.check()
        for errand in list(self.errands):
            if mended(errand[0])["state"] == "succeeded":
                assert errand[1](errand[0])
                self.errands.remove(errand)

    def settle(self):
        """Finishes the errands, and lets go of the oldest things, so that checking stays quick."""
        for job, _ in self.errands:
            await_success(job)
        self.check()
        for finished in self.finished:
            assert export(finished.job, step=finished.reference.step)["error"] is None
            finished.check()  # so no fault has cost it its exact weights
        for finished in self.finished[:-KEPT_JOBS]:
            self.confirm_deletion(finished, self.delete(finished))
        for file in list(self.uploads)[:-KEPT_UPLOADS]:
            self.service.expect(200, "DELETE", f"/v1/files/{file}")
            del self.uploads[file]
