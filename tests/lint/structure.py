"""Holds the product to layers.py. Its argument is the folder of built objects."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import filter as matching
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path, PurePosixPath

from lint import layers
from lint.product import Product, Use, folder_of, module_of, read

# These rely on clang-format's layout, and on types being the only names in CamelCase.
TYPE_NAME = r"([A-Z]\w*[a-z]\w*)"
TYPE_DEFINITIONS = [
    rf"^(?:typedef |template <.*> )?(?:struct|union|enum|class) {TYPE_NAME} {{",
    rf"^(?:typedef .*)?}} {TYPE_NAME};",
    rf"^typedef (?!struct \w+ \w+;)[\w *]+?[ *]{TYPE_NAME}(?:[;\[]|\((?!\*)| __attribute__)",
    rf"^typedef [\w *]+\(\*{TYPE_NAME}\)",
    rf"^using {TYPE_NAME} =",
]
SQL = r'"\s*(?:SELECT|INSERT|REPLACE|UPDATE|DELETE FROM|PRAGMA|FROM|WHERE|ORDER BY) (?!\./)'  # but a Modelfile's


def places_of(pattern: str, product: Product, paths: Iterable[str]) -> Iterator[str]:
    for path in sorted(paths):
        for number, line in enumerate(product.code[path].split("\n"), 1):
            if re.search(pattern, line):
                yield f"{path}:{number}"


def table_errors(product: Product, table: dict[str, str]) -> Iterator[str]:
    folders = {folder_of(path) for path in product.code}
    for folder in sorted(folders - table.keys()):
        yield f"{folder} needs a row in tests/lint/layers.py"
    for index, (folder, row) in enumerate(table.items()):
        if folder not in folders:
            yield f"{folder} has a row but no source"
        for entry in row.split():
            if not matching(list(table)[:index], folder_of(entry) if entry in product.code else entry):
                yield f"the row of {folder} names {entry}, which is not above it"


def is_granted(use: Use, product: Product, table: dict[str, str]) -> bool:
    folder = folder_of(use.user)
    above = list(table)[: list(table).index(folder)]
    return folder_of(use.used) == folder or any(
        use.used == entry or re.search(rf"\b{re.escape(use.name)}[(\[;]", product.code[entry])
        if entry in product.code
        else folder_of(use.used) in matching(above, entry)
        for entry in table[folder].split()
    )


def wrong_directions(product: Product, table: dict[str, str]) -> Iterator[str]:
    for use in product.uses:
        if use.used and use.used not in product.code:
            yield f"{use}, which is not the path of a header of the product"
        elif use.used and folder_of(use.user) in table and not is_granted(use, product, table):
            yield f"{use}, but {folder_of(use.user)} may not use {folder_of(use.used)}"


def stray_libraries(product: Product) -> Iterator[str]:
    for header, prefix, tree in layers.LIBRARIES:
        for use in product.uses:
            if (use.name == header or use.name.startswith(prefix)) and not use.user.startswith(f"{tree}/"):
                yield f"{use}, which only {tree} may"


def stray_sql(product: Product) -> Iterator[str]:
    for place in places_of(SQL, product, (path for path in product.code if not path.startswith(f"{layers.STORE}/"))):
        yield f"{place} holds SQL, which only {layers.STORE} may"


def cycles(product: Product) -> Iterator[str]:
    """A module is x.c with x.h. Each cycle is cut at its thinnest link before the next is looked for."""
    graph: dict[str, dict[str, list[Use]]] = defaultdict(lambda: defaultdict(list))
    for use in product.uses:
        if use.used and module_of(use.user) != module_of(use.used):
            graph[module_of(use.user)][module_of(use.used)].append(use)
    while True:
        try:
            TopologicalSorter(graph).prepare()
            return
        except CycleError as error:
            cycle = error.args[1][::-1]
        steps = list(pairwise(cycle))
        reasons = [f"\n    {use}" for user, used in steps for use in graph[user][used]]
        yield f"a cycle: {' -> '.join(cycle)}{''.join(reasons)}"
        _, user, used = min((len(graph[user][used]), user, used) for user, used in steps)
        del graph[user][used]


def twin_types(product: Product) -> Iterator[str]:
    places = defaultdict(set)
    for path, code in product.code.items():
        for pattern in TYPE_DEFINITIONS:
            for name in re.findall(pattern, code, re.MULTILINE):
                places[name].add(path)
    for name, paths in sorted(places.items()):
        if len(paths) > 1:
            yield f"the type {name} is defined in {' and '.join(sorted(paths))}"


def twin_functions(product: Product) -> Iterator[str]:
    """From an archive, the linker takes the first without a word."""
    places = defaultdict(set)
    for path, name, kind in product.symbols:
        if kind == "T" and name != "main":
            places[name].add(path)
    for name, paths in sorted(places.items()):
        if len(paths) > 1:
            yield f"the function {name} is defined in {' and '.join(sorted(paths))}"


def named_families(product: Product) -> Iterator[str]:
    """A family's file is named after the model_type that it spells out. llama3, llama.cpp and Ollama differ."""
    inside = {path: PurePosixPath(path).stem for path in product.code if folder_of(path) == layers.FAMILIES}
    families = {name for path, name in inside.items() if f'"{name}"' in product.code[path]}
    outside = {
        path for path in product.code.keys() - inside.keys() if not {path, folder_of(path)} & layers.MAY_NAME_A_FAMILY
    }
    for family in sorted(families):
        for place in places_of(rf"(?<![a-z])(?<!\bO)(?i:{family})(?![a-z0-9]|\.cpp)", product, outside):
            yield f"{place} names the family {family}, which only {layers.FAMILIES} may"


def problems(product: Product, table: dict[str, str]) -> list[str]:
    return [
        *table_errors(product, table),
        *wrong_directions(product, table),
        *stray_libraries(product),
        *stray_sql(product),
        *cycles(product),
        *twin_types(product),
        *twin_functions(product),
        *named_families(product),
    ]


if __name__ == "__main__":
    sys.exit("\n".join(problems(read(Path(), Path(sys.argv[1])), layers.FOLDERS)) or 0)
