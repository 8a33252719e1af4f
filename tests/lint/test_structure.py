"""Each rule of `make lint-layers`, seen to fail on a small made-up tree."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from lint.layers import FOLDERS
from lint.product import Product, Use, read
from lint.structure import is_granted, problems

TABLE = {
    "runtime/base": "",
    "runtime/model/families": "runtime/base",
    "jobs/store": "runtime/base",
    "jobs": "runtime/base jobs/*",
    "server": "runtime/base jobs/jobs.h",
}
SOUND_TREE = {
    "runtime/base/text.h": "typedef struct Text Text;\nint text(void);",
    "runtime/base/text.c": '#include "runtime/base/text.h"\nstruct Text {\n int size;\n};\nint text(void) {return 0;}',
    "runtime/model/families/alpaca.c": 'const char *ALPACA = "alpaca";',
    "runtime/model/families/family.h": "",
    "jobs/store/store.h": '#include <sqlite3.h>\n#define ALL "SELECT id FROM jobs"\nint store(void);',
    "jobs/store/store.c": '#include "runtime/base/text.h"\nint store(void) { return text(); }',
    "jobs/jobs.h": "typedef struct Text Text;\nint jobs(void); // not secret()",
    "jobs/jobs.c": "int store(void);\nint jobs(void) { return store(); }\nint secret(void) { return 0; }",
    "server/main.c": '#include "jobs/jobs.h"\nint main(void) { return jobs(); }',
    "server/http.h": "#include <microhttpd.h>",
}


def calling(symbol, name="caller"):
    return f"int {symbol}(void);\nint {name}(void) {{ return {symbol}(); }}"


@pytest.fixture
def check(tmp_path):
    """Gives the problems of the sound tree with some files added or replaced."""

    def run(files, table=TABLE, unbuilt=()):
        for path, text in (SOUND_TREE | files).items():
            for folder in (tmp_path, tmp_path / "objects"):
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(text + "\n")
        for source in tmp_path.rglob("*.c"):
            path = source.relative_to(tmp_path)
            if str(path) not in unbuilt:
                subprocess.check_call(["cc", "-I.", "-c", path, "-o", "objects" / path.with_suffix(".o")], cwd=tmp_path)
        return problems(read(tmp_path, tmp_path / "objects"), table)

    return run


def test_a_sound_tree_passes(check):
    assert check({}) == []


@pytest.mark.parametrize(
    ("path", "text", "problem"),
    [
        ("jobs/store/deep/er.h", "", "jobs/store/deep needs a row"),
        ("runtime/base/up.h", '#include "jobs/jobs.h"', "includes jobs/jobs.h, but runtime/base may not use jobs"),
        ("runtime/base/up.h", "#include <jobs/jobs.h>", "includes jobs/jobs.h, but runtime/base may not use jobs"),
        ("runtime/base/up.c", calling("jobs"), "links to jobs of jobs/jobs.c, but runtime/base may not use jobs"),
        ("server/peek.h", '#include "jobs/store/store.h"', "server may not use jobs/store"),
        ("server/peek.c", calling("secret"), "links to secret of jobs/jobs.c, but server may not use jobs"),
        ("server/peek.h", '#include "../jobs/store/store.h"', "is not the path of a header of the product"),
        ("server/peek.h", '#include "tests/helper.h"', "is not the path of a header of the product"),
        ("jobs/sql.h", "#include <sqlite3.h>", "includes sqlite3.h, which only jobs/store may"),
        ("jobs/sql.c", calling("sqlite3_step"), "links to sqlite3_step, which only jobs/store may"),
        ("jobs/sql.h", 'query("SELECT id FROM jobs");', "jobs/sql.h:1 holds SQL, which only jobs/store may"),
        ("jobs/http.h", "#include <microhttpd.h>", "includes microhttpd.h, which only server may"),
        ("jobs/http.c", calling("MHD_run"), "links to MHD_run, which only server may"),
        ("jobs/pet.c", '\nchar *pet = "//alpaca";', "jobs/pet.c:2 names the family alpaca"),
        ("jobs/pet.c", "int FAMILY_ALPACA;", "jobs/pet.c:1 names the family alpaca"),
        ("jobs/pet.h", "AlpacaConfig config;", "jobs/pet.h:1 names the family alpaca"),
    ],
)
def test_one_file_breaks_one_rule(check, path, text, problem):
    (found,) = check({path: text})
    assert problem in found


@pytest.mark.parametrize(
    "definition",
    [
        "typedef struct {\n    int size;\n} Text;",
        "typedef struct Text {\n    int size;\n} Text;",
        "struct Text {\n    int size;\n};",
        "typedef enum { SHORT, LONG } Text;",
        "typedef const char *Text;",
        "typedef char Text[8];",
        "typedef float Text __attribute__((vector_size(16)));",
        "typedef void (*Text)(int size);",
        "typedef void Text(int size);",
        "template <int SIZE> struct Text {\n};",
        "using Text = int;",
    ],
)
def test_a_type_defined_twice(check, definition):
    assert check({"server/twin.h": definition}) == ["the type Text is defined in runtime/base/text.c and server/twin.h"]


def test_a_function_defined_twice(check):
    twins = dict.fromkeys(["jobs/one.c", "jobs/two.c"], "void twin(void) {}")
    assert check(twins) == ["the function twin is defined in jobs/one.c and jobs/two.c"]


def test_comments_and_longer_words_name_no_family(check):
    assert check({"jobs/pet.c": '// As Alpaca does.\nchar *family = "alpaca3";'}) == []


def test_a_cycle_of_includes_is_found_in_what_is_not_built(check):
    files = {"jobs/a.c": '#include "jobs/b.h"', "jobs/a.h": "", "jobs/b.cu": '#include "jobs/a.h"', "jobs/b.h": ""}
    (found,) = check(files, unbuilt=["jobs/a.c"])
    assert found.splitlines() == [
        "a cycle: jobs/a -> jobs/b -> jobs/a",
        "    jobs/a.c includes jobs/b.h",
        "    jobs/b.cu includes jobs/a.h",
    ]


def test_a_shared_header_hides_no_cycle(check):
    files = {"jobs/internal.h": "int a(void), b(void), c(void);"}
    for name, callee in ("ab", "bc", "ca"):
        files[f"jobs/{name}.c"] = f'#include "jobs/internal.h"\nint {name}(void) {{ return {callee}(); }}'
    (found,) = check(files)
    assert found.splitlines() == [
        "a cycle: jobs/a -> jobs/b -> jobs/c -> jobs/a",
        "    jobs/a.c links to b of jobs/b.c",
        "    jobs/b.c links to c of jobs/c.c",
        "    jobs/c.c links to a of jobs/a.c",
    ]


def test_every_cycle_is_reported(check):
    assert len(check({f"jobs/{name}.c": calling(callee, name) for name, callee in ("ab", "ba", "cd", "dc")})) == 2


def test_the_table_cannot_point_both_ways(check):
    files = {"jobs/store/up.h": '#include "jobs/jobs.h"'}
    assert check(files, TABLE | {"jobs/store": "runtime/base jobs"}) == [
        "the row of jobs/store names jobs, which is not above it",
        "jobs/store/up.h includes jobs/jobs.h, but jobs/store may not use jobs",
    ]


def test_a_row_does_not_outlive_its_folder(check):
    assert check({}, TABLE | {"jobs/gone": ""}) == ["jobs/gone has a row but no source"]


def test_nothing_built_is_an_error(check):
    with pytest.raises(FileNotFoundError):
        check({}, unbuilt=SOUND_TREE)


def test_the_command_fails_on_a_problem(check, tmp_path):
    check({})
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-m", "lint.structure", "objects"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert "runtime/base needs a row" in result.stderr


@pytest.mark.parametrize("user", FOLDERS)
def test_no_row_crosses_the_line_between_two_programs(user):
    """A program takes only its own tree and runtime/, and the server's process only runtime/common of that."""
    in_server = user.startswith(("server", "jobs"))
    own = "/".join(user.split("/")[: 1 if in_server else 3])
    for used in FOLDERS:
        shared = used.startswith("runtime/common" if in_server else "runtime/") and "/programs/" not in used
        use = Use(f"{user}/a.c", f"{used}/b.h", f"{used}/b.h")
        if is_granted(use, Product({"jobs/jobs.h": ""}, [], []), FOLDERS):
            assert shared or used.startswith(own), used
