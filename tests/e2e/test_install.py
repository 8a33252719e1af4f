from concurrent.futures import ThreadPoolExecutor

from support.installed import assert_stands_alone, make
from support.service import ROOT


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
