"""Builds of the project's earlier commits."""

import os
import subprocess
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]


def git(*words: str) -> bytes:
    return subprocess.check_output(["git", "-C", REPOSITORY, *words])


def built_server(revision: str) -> Path:
    """That commit's `lockstep`, built for the CPU in the folder that make exports as CACHE."""
    commit = git("rev-parse", "--verify", f"{revision}^{{commit}}").decode().strip()
    folder = Path(os.environ["CACHE"]) / "commits" / commit
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-x", "-C", folder], input=git("archive", commit), check=True)
    # The files keep the commit's time, so a second call finds everything up to date.
    subprocess.run(["env", "-u", "MAKEFLAGS", "-u", "MAKELEVEL", "make", "-s", "-C", folder, "NVCC="], check=True)
    return folder / "build" / "lockstep"
