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
