"""Artifacts in the subfolders that a command makes."""

import os
from urllib.parse import quote

import pytest

from support.api import lockstep
from support.commands import TOKEN, allow_commands, job_folder

# In the order of the list: each folder's names by their bytes.
NAMES = [".hidden/a", "a/b/c.txt", "a/b.txt", "a-b", "a.txt", "odd %2F+#?/é \\\n.bin", "z/" + "n" * 255]


@pytest.fixture
def job(launch):
    job = allow_commands(launch).run(command=["true"])
    for name in NAMES:
        write(job_folder(job) / name, name)
    return job


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def pages(job, limit):
    found = [job.service.get(f"{job.path}/artifacts", limit=limit)]
    while found[-1]["has_more"]:
        found.append(job.service.get(f"{job.path}/artifacts", limit=limit, after=found[-1]["data"][-1]["name"]))
    return found


def download(job, *words, **options):
    return lockstep(job.service, "download", job.id, *words, LOCKSTEP_TOKEN=TOKEN, **options)


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_they_are_listed_in_pages_and_served(job):
    for limit in 1, 3, 100:
        listed = [entry for page in pages(job, limit) for entry in page["data"]]
        assert listed == [{"name": name, "bytes": len(name.encode())} for name in NAMES]
    for name in NAMES:
        assert job.artifact(quote(name)) == job.artifact(quote(name, safe="")) == name.encode()
    reply = job.service.request("GET", f"{job.path}/artifacts/a/b/c.txt")
    assert reply.headers["Content-Disposition"] == 'attachment; filename="c.txt"'


def test_no_name_leads_out_of_the_result(job):
    before = pages(job, 100)
    private = job.service.files / job.service.write("private/key", "private")
    folder = job_folder(job) / "a"
    (folder / "file-link").symlink_to(private)
    (folder / "folder-link").symlink_to(private.parent)
    (folder / "loop").symlink_to("..")
    os.mkfifo(folder / "pipe")
    assert pages(job, 100) == before
    names = ["file-link", "folder-link/key", "loop/a.txt", "pipe", "pipe/x", "b", "b/", "/b.txt", "./b.txt", "b.txt/x"]
    for name in (*names, "../a.txt", "../../logs/rank-0.log", "%2e%2e/a.txt", "n" * 300, "n/" * 600):
        job.service.expect(404, "GET", f"{job.path}/artifacts/a/{name}")
    job.service.expect(404, "GET", f"{job.path}/artifacts/{private}")


def test_what_cannot_be_served_is_counted_once(job):
    folder = job_folder(job)
    deepest, longest = "d/" * 32 + "file", ("l" * 254 + "/") * 4 + "abc"
    for name in deepest, longest, "d/" * 33 + "file", longest + "d", os.fsdecode(b"a/caf\xe9"):
        write(folder / name, "text")
    for limit in 1, 100:
        found = pages(job, limit)
        assert {entry["name"] for page in found for entry in page["data"]} == {*NAMES, deepest, longest}
        assert sum(page.get("left_out", 0) for page in found) == 3
    assert "3 of the job's files and folders cannot be served" in download(job, "-o", "out").stderr
    assert set(files_in(job.service.files / "out")) == {*NAMES, deepest, longest}


def test_the_command_line_downloads_files_and_folders(job):
    here = job.service.files
    download(job, "-o", "all")
    assert files_in(here / "all") == {name: name for name in NAMES}
    download(job, "a/b/", "a/b/c.txt", "-o", "some")
    download(job, "a/b.txt", "-o", "some")
    assert set(files_in(here / "some")) == {"a/b/c.txt", "a/b.txt"}
    assert "exists already" in download(job, "a", "-o", "some", status=2).stderr
    assert 'no artifact "a/b/c"' in download(job, "a/b/c", "-o", "none", status=2).stderr

    (here / "linked").mkdir()
    (here / "linked/z").symlink_to(here / "some")
    assert "linked/z exists already" in download(job, "-o", "linked", status=2).stderr
    assert os.listdir(here / "linked") == ["z"]


def test_the_command_line_reads_past_the_first_page(job):
    many = job_folder(job) / "many"
    many.mkdir()
    for number in range(10_000):
        os.link(job_folder(job) / "a.txt", many / str(number))
    assert job.service.get(f"{job.path}/artifacts")["has_more"]
    download(job, "z", "-o", "out")
    assert list(files_in(job.service.files / "out")) == NAMES[-1:]
