"""Reads the product's sources and objects, for structure.py to judge."""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

TREES = ("server", "jobs", "runtime")
SUFFIXES = (".c", ".h", ".cu", ".cuh", ".def")
LITERAL_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')|//[^\n]*|/\*.*?\*/""", re.DOTALL)
INCLUDE = re.compile(r'^\s*#\s*include\s*(["<])(.+)[">]', re.MULTILINE)


@dataclass(frozen=True, order=True)
class Use:
    """A file includes another, or links to a symbol that another defines."""

    user: str
    used: str  # empty for what a library provides
    name: str  # of the header or the symbol

    def __str__(self) -> str:
        if self.name.endswith(SUFFIXES):
            return f"{self.user} includes {self.name}"
        return f"{self.user} links to {self.name}" + (f" of {self.used}" if self.used else "")


class Symbol(NamedTuple):
    path: str
    name: str
    kind: str  # as nm has it


@dataclass(frozen=True)
class Product:
    code: dict[str, str]  # by path, without comments
    uses: list[Use]
    symbols: list[Symbol]


def folder_of(path: str) -> str:
    return str(PurePosixPath(path).parent)


def module_of(path: str) -> str:
    return str(PurePosixPath(path).with_suffix(""))


def without_comments(text: str) -> str:
    return LITERAL_OR_COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)


def includes(code: dict[str, str]) -> Iterator[Use]:
    for path, text in code.items():
        for bracket, header in INCLUDE.findall(text):
            yield Use(path, header if bracket == '"' or header in code else "", header)


def symbols_of(code: dict[str, str], objects: Path) -> list[Symbol]:
    """What this machine cannot build, for want of CUDA or MPI, has no object, and is judged by its includes alone."""
    sources = {objects / f"{path.removesuffix('.c')}.o": path for path in code if path.endswith((".c", ".cu"))}
    built = [file for file in sources if file.exists()]
    if not built:
        raise FileNotFoundError(f"nothing has been built in {objects}")
    listing = subprocess.check_output(["nm", "--extern-only", "--portability", "--print-file-name", *built], text=True)
    return [Symbol(sources[Path(file)], name, kind) for file, name, kind in re.findall(r"(.+): (\S+) (\w)", listing)]


def links(symbols: list[Symbol]) -> Iterator[Use]:
    definers = {name: path for path, name, kind in symbols if kind not in "Uwv"}
    return (Use(path, definers.get(name, ""), name) for path, name, kind in symbols if kind in "Uwv")


def read(root: Path, objects: Path) -> Product:
    files = sorted(file for tree in TREES for file in (root / tree).rglob("*") if file.suffix in SUFFIXES)
    code = {str(file.relative_to(root)): without_comments(file.read_text()) for file in files}
    symbols = symbols_of(code, objects)
    return Product(code, sorted({*includes(code), *links(symbols)}), symbols)
