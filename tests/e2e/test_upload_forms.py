import json
import os
import random
import re
import signal
import subprocess
from pathlib import Path

import pytest

from support.api import FORM, connect, form, upload
from support.service import eventually
from support.tiny import GPT2


def stored_bytes(service):
    return sum(file.stat().st_size for file in service.data.glob("*/**/*") if file.is_file())


def peak_memory(service):
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{service.process.pid}/status").read_text())[1])


def test_curl_uploads_a_file_that_a_job_trains_on(service):
    name = service.write("my notes é.txt", "first line\r\nsecond line\r\n")
    command = ["curl", "-sS", "--noproxy", "*", "-F", f"file=@{name}", f"{service.url}/v1/files"]
    file = json.loads(subprocess.run(command, cwd=service.files, capture_output=True, check=True).stdout)
    assert (file["filename"], file["bytes"], file["purpose"]) == (name, 25, "fine-tune")
    assert service.get("/v1/files") == {
        "object": "list",
        "data": [file],
        "has_more": False,
        "first_id": file["id"],
        "last_id": file["id"],
    }
    job = service.submit(model={"config": GPT2}, tokenizer="bytes", train_dataset=file["id"], dry_run=True)
    assert job.wait()["plan"]["num_examples"] == 2
    assert service.expect(200, "DELETE", f"/v1/files/{file['id']}")["deleted"]
    service.expect(404, "GET", f"/v1/files/{file['id']}/content")


@pytest.mark.parametrize(
    ("parameters", "disposition", "filename"),
    [
        ('boundary="xyz"', "name=file; filename=rows.csv; filename*=utf-8''rows.csv", "rows.csv"),
        ("boundary=xyz; charset=UTF-8", 'name="file"; filename="rows.csv"', "rows.csv"),
        ("boundary=xyz", r'name="file"; filename="my \"best\" rows.csv"', 'my "best" rows.csv'),
    ],
    ids=[".NET", "Akka", "curl --form-escape"],
)
def test_forms_that_libmicrohttpds_parser_gets_wrong(service, parameters, disposition, filename):
    body = f"--xyz\r\nContent-Disposition: form-data; {disposition}\r\n\r\nrows\r\n--xyz--\r\n".encode()
    file = service.expect(200, "POST", "/v1/files", body, {"Content-Type": f"multipart/form-data; {parameters}"})
    assert (file["filename"], file["bytes"]) == (filename, 4)


def test_a_large_upload_goes_to_disk_unchanged(service):
    content = (random.Random(0).randbytes(99_990) + b"\r\n--cut-he") * 400
    before = peak_memory(service)
    file = upload(service, content, "../../up/rows.bin", purpose="evals")
    assert (file["filename"], file["purpose"]) == ("rows.bin", "evals")
    assert service.request("GET", f"/v1/files/{file['id']}/content").body == content
    assert peak_memory(service) - before < len(content) / 4


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (form(b"rows")[:-10], "incomplete"),
        (form(None, purpose="fine-tune"), "no file"),
        (form(None, file="rows.txt"), "file=@"),
        (form(b"rows", porpoise="x"), "porpoise"),
        (form(b"rows", purpose="x" * 100), "purpose"),
        (form(b"rows", **{"expires_after[seconds]": "soon"}), "expires_after[seconds]"),
        (form(b"rows").replace(b"--cut-here--\r\n", form(b"more")), "several"),
    ],
)
def test_a_bad_form_is_refused_and_leaves_nothing(service, body, cause):
    assert cause in service.expect(400, "POST", "/v1/files", body, FORM)["error"]["message"]
    assert service.get("/v1/files")["data"] == []
    eventually(lambda: stored_bytes(service) == 0, "the partial file to go")


def test_the_limit_is_on_the_file_and_is_named(launch):
    service = launch("--max-upload-bytes", "1000")
    assert upload(service, b"x" * 1000)["bytes"] == 1000
    assert "1000" in service.expect(413, "POST", "/v1/files", form(b"x" * 1001), FORM)["error"]["message"]
    connection = connect(service)
    connection.request("POST", "/v1/files", headers={**FORM, "Content-Length": str(10**12)})
    assert connection.getresponse().status == 413


def test_an_upload_that_breaks_off_leaves_nothing(service):
    connection = connect(service)
    beginning = form(b"x" * 1000)[:-20]  # small, or a send to the stopped server could block on full socket buffers
    connection.request("POST", "/v1/files", beginning, {**FORM, "Content-Length": str(10**7)})
    eventually(lambda: stored_bytes(service) > 0, "the upload to reach the disk")
    service.process.send_signal(signal.SIGSTOP)  # so that the last bytes and the hang-up reach it together
    os.waitpid(service.process.pid, os.WUNTRACED)
    connection.send(b"x" * 100)
    connection.close()
    service.process.send_signal(signal.SIGCONT)
    eventually(lambda: stored_bytes(service) == 0, "the partial file to go")
