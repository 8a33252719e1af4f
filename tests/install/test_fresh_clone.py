"""Builds what is committed, so changes that are not do not count."""

import shutil
import subprocess

from support.installed import assert_stands_alone, make
from support.service import ROOT


def test_both_installations_work_with_the_clone_deleted(tmp_path, launch):
    clone, prefix, unpacked = tmp_path / "clone", tmp_path / "prefix", tmp_path / "unpacked"
    subprocess.run(["git", "clone", "--quiet", ROOT.as_uri(), clone], check=True)
    make(clone, "install", f"PREFIX={prefix}")
    make(clone, "deb")
    package = shutil.move(next(clone.glob("build/*.deb")), tmp_path)
    shutil.rmtree(clone)

    assert_stands_alone(prefix, launch)
    shutil.rmtree(prefix)

    # The machine's own packages stay as they are: apt only works out whether the dependencies can be met.
    subprocess.run(["apt-get", "--simulate", "install", package], check=True)
    subprocess.run(["dpkg-deb", "--extract", package, unpacked], check=True)
    assert_stands_alone(unpacked / "usr", launch)
    assert "ExecStart=/usr/bin/lockstep serve" in (unpacked / "usr/lib/systemd/system/lockstep.service").read_text()
    assert (unpacked / "usr/share/man/man1/lockstep.1.gz").is_file()
