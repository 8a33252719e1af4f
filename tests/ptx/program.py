"""Splits PTX text into kernels and statements. What a statement means is left to instructions.py."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Statement:
    guard: str | None  # "%p1" or "!%p1"
    opcode: str
    operands: tuple[str, ...]  # a vector keeps its braces, and an address its brackets


@dataclass(frozen=True)
class Kernel:
    parameters: dict[str, int]  # bytes, in order
    register_bits: dict[str, int]  # by prefix, such as "%rd"; a predicate has 1
    shared_symbols: list[str]  # each names the start of dynamic shared memory
    statements: list[Statement]
    labels: dict[str, int]  # the index of the statement that follows


def parse_kernels(ptx: str) -> dict[str, Kernel]:
    ptx = re.sub(r"//.*", "", ptx)
    shared_symbols = re.findall(r"\.extern \.shared .* (\w+)\[\];", ptx)
    entries = re.findall(r"\.entry (\w+)\((.*?)\).*?^\{(.*?)^\}", ptx, re.DOTALL | re.MULTILINE)
    return {name: parse_kernel(parameters, body, shared_symbols) for name, parameters, body in entries}


def parse_kernel(parameters: str, body: str, shared_symbols: list[str]) -> Kernel:
    declared = re.findall(r"\.[busf](\d+) (?:\.\w+ |\d+ )*(\w+)(?:\[(\d+)\])?", parameters)
    sizes = {name: int(bits) // 8 * int(count or 1) for bits, name, count in declared}
    kernel = Kernel(sizes, {}, shared_symbols, [], {})
    for text in body.split(";"):
        # Braces between statements only give inline assembly a scope.
        text = text.lstrip("{} \t\n")
        while label := re.match(r"([$\w]+):[{\s]+", text):
            kernel.labels[label[1]] = len(kernel.statements)
            text = text[label.end() :]
        if registers := re.fullmatch(r"\.reg \.(?:pred|[bf](\d+))\s+(%[a-z]+)<\d+>", text):
            kernel.register_bits[registers[2]] = int(registers[1] or 1)
        elif text and not text.startswith((".pragma", ".loc\t")):
            kernel.statements.append(parse_statement(text))
    return kernel


def parse_statement(text: str) -> Statement:
    guard = text.split()[0] if text.startswith("@") else ""
    opcode, *operands = re.findall(r"\{.*?\}|[^,\s]+", text[len(guard) :])
    return Statement(guard[1:] or None, opcode, tuple(operands))
