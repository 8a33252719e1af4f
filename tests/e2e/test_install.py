import configparser
import os
import re
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.installed import assert_stands_alone, make
from support.service import BUILD, ROOT

UNIT = ROOT / "server/packaging/lockstep.service"


def test_a_staged_installation_runs_and_uninstalls(tmp_path, launch):
    stage = tmp_path / "a stage"
    places = ("--old-file=all", f"DESTDIR={stage}", "PREFIX=/opt/x")  # other tests are running these programs
    make(ROOT, "install", *places)
    prefix = stage / "opt/x"
    assert_stands_alone(prefix, launch)
    assert "ExecStart=/opt/x/bin/lockstep serve" in (prefix / "lib/systemd/system/lockstep.service").read_text()
    make(ROOT, "uninstall", *places)
    assert [path for path in stage.rglob("*") if not path.is_dir()] == []


def test_several_makes_may_embed_the_dashboard_at_once(tmp_path):
    target = tmp_path / "generated/web_files.c"
    words = ("--old-file=build-packages", f"BUILD={tmp_path}", target)
    make(ROOT, *words)
    made = target.stat().st_mtime_ns
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: make(ROOT, *words), range(4)))
    assert list(target.parent.iterdir()) == [target]
    assert target.stat().st_mtime_ns == made


def test_the_unit_lets_jobs_save_before_it_kills_them():
    unit = configparser.ConfigParser(interpolation=None, strict=False)
    unit.read(UNIT)
    saving = int(re.search(r"JOBS_SHUTDOWN_SECONDS = (\d+)", (ROOT / "jobs/common/terms.h").read_text())[1])
    assert unit["Service"]["KillMode"] == "mixed"
    assert unit["Service"].getint("TimeoutStopSec") > saving


def test_the_unit_uses_cuda_once_as_root_and_starts_even_if_that_fails():
    [(marks, command)] = re.findall(r"^ExecStartPre=([-+]*)(.* --probe)$", UNIT.read_text(), re.MULTILINE)
    assert sorted(marks) == ["+", "-"]
    *_, seconds, program, _ = command.split()
    assert program == "@PREFIX@/libexec/lockstep/lockstep-worker-cuda"
    assert int(re.search(r"TimeoutStartSec=(\d+)", UNIT.read_text())[1]) > int(seconds)


@pytest.mark.skipif(os.geteuid() or not shutil.which("systemd-tmpfiles"), reason="it needs root, and systemd")
def test_the_unit_lets_its_user_alone_write_in_the_working_folder(tmp_path):
    text, service_user, other_user = UNIT.read_text(), 61234, 61235
    assert {"WorkingDirectory=-/srv/lockstep", "ReadWritePaths=-/srv/lockstep", "RuntimeDirectory=lockstep"} <= set(
        text.splitlines()
    )
    working, runtime = tmp_path / "srv", tmp_path / "run"
    runtime.mkdir()
    os.chown(runtime, service_user, service_user)
    for line in re.findall(r"^ExecStartPre=[-+]*(.*/srv/lockstep.*)$", text, re.MULTILINE):
        line = line.replace("/srv/lockstep", str(working)).replace("/run/lockstep", str(runtime))
        subprocess.run(shlex.split(line.replace("$$", "$").replace("%%", "%")), check=True)

    def can_write(user):
        command = ["mkdir", f"by-{user}"]
        return subprocess.run(command, cwd=working, user=user, group=user, extra_groups=[]).returncode == 0

    assert (can_write(service_user), can_write(other_user), working.stat().st_uid) == (True, False, 0)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_unit(tmp_path):
    (tmp_path / "bin").symlink_to(BUILD)
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("@PREFIX@", str(tmp_path)))
    checked = subprocess.run(["systemd-analyze", "verify", "--man=no", unit], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr
    assert UNIT.name not in checked.stderr  # a setting that it does not know is only a warning
