"""The interpreter against Jinja as Transformers sets it up."""

import copy
import itertools

import pytest
from transformers.utils.chat_template_utils import _compile_jinja_template

from parity.tokenizer.support import lockstep

VARIABLES = {
    "text": ' Straße ΟΔΟΣ it\'s "q" <a&b>\t\u00a0é😀\x7f\x01\n\nlast-line ',
    "numbers": [3, -1, 2.5, 1e21, 1e-7, 100.0, 12345678901234567890123],
    "people": [{"name": "b", "age": 2, "tags": ["x"]}, {"name": "A", "age": 2}, {"name": "c", "age": 1, "items": 0}],
    "table": {"b": None, "A": [True, {}], "c": {"d": []}},
}
VALUES = ["missing", "none", "true", "0", "7", "-2.5", "''", "'a,b'", "' 12 '", "text", "[]", "[2, 1, 2]", "(1,)"]
VALUES += ["['b', 'A', 'a']", "{}", "numbers", "people", "table", "range(1, 6, 2)", "table.items()", "people | select"]
FILTERS = (  # noqa: SIM905
    "abs; capitalize; count; default('d'); d('d', true); dictsort; dictsort(true, reverse=true); escape; first; float; "
    "indent; indent(2, true, true); indent('>'); int; int(-1); items; join; join(', ', 'name'); last; length; list; "
    "lower; map('string'); map(attribute='age', default='-'); map(attribute='name.0'); max; min(attribute='age'); "
    "reject; reject('eq', 2); "
    "rejectattr('tags'); replace('a', 'bb'); replace('', '-', 2); reverse; safe + '<'; select('in', [1, 'a']); "
    "selectattr('age', '>', 1); selectattr('tags', 'undefined'); sort; sort(true, attribute='age'); string; sum; "
    "sort(case_sensitive=true); title; tojson; tojson(indent=2); tojson(true, 0, (';', '='), true); trim; trim(' a'); "
    "unique; unique(attribute='age'); upper"
).split("; ")
TESTS = (  # noqa: SIM905
    "defined; undefined; none; boolean; true; false; integer; float; number; string; mapping; iterable; sequence; "
    "callable; odd; even; divisibleby 7; sameas true; sameas none; in [0, 'a,b']; ne 0; lt 1; ge(7)"
).split("; ")
POSTFIXES = (  # noqa: SIM905
    "[0]; [-1]; [9]; .0; ['b']; .b; .items is defined; ['items'] is defined; [1:]; [:-1]; [::-1]; [5:1:-2]; "
    "[-99:99:3]; "
    ".get('b', 1); .get('z'); .keys(); .values(); .strip(); .lstrip(' S'); .rstrip('b '); .split(); .split(None, 1); "
    ".split(','); .split(' ', 2); .rsplit(' ', 2); .rsplit(); .splitlines(); .splitlines(true); "
    ".startswith(('a', ' ')); "
    ".endswith('b'); .find('é'); .find(' ', 2); .rfind('a'); .count(' '); .count(''); .replace(' ', ''); .title(); "
    ".upper(); .lower(); .capitalize(); .join(['x', 'y']); .removeprefix('a'); .removesuffix(' ')"
).split("; ")
OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "~", "==", "!=", "<", "<=", ">", ">=", "in", "not in", "and", "or"]
# What Python prints of these holds an address or a type's name.
SHOW = (
    "{%% set v = %s %%}{{ v | list if v is iterable and v is not string and v is not mapping and v is defined else v }}"
    "{{ ' yes' if v else ' no' }}"
)

TEMPLATES = [
    "a\n  {% if 1 %}\nb\n  {% endif %}\n {{- ' c' -}} \n d {# e #}\nf\n",
    "x {% if 1 %} y {% endif %}\r\n\t{%+ if 1 +%}\nz{% endif -%}\n\n w\n {#- c -#} \n\n",
    "  {% raw %}\n {{ a }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw %}",
    r"""{{ 'a\n\t\\\'\x41\u00e9\U0001f600\101\q' "b" }}{{ {'a': {'b': 1}} }}{{ '}}' }}""",
    "{{ 1e3 }} {{ 1.5e-5 }} {{ 1e16 }} {{ 0.1 + 0.2 }} {{ -2 ** 2 }} {{ 2 ** 3 ** 2 }} {{ 1 + 2 * 3 ~ '' == 1 if 0 }}",
    "{{ 1 < 2 < 2 }} {{ not 1 in [2] }} {{ 1 if 0 else 2 if 0 else 3 }} {{ -1 | abs }} {{ (), (1,), 2 }}",
    "{% set a = 1 %}{% for i in [2, 3] %}{{ a }}{% set a = i %}{{ a }}{% endfor %}{{ a }}{{ i }}",
    "{% set n = namespace(a=1) %}{% for i in range(9) if n.a < 5 %}{% set n.a = n.a + i %}{{ i }}{% endfor %}",
    "{% for i in 'abcd' if i != 'b' %}{{ loop.index }}{{ loop.revindex0 }}{{ loop.length }}{{ loop.first }}"
    "{{ loop.last }}{{ loop.previtem }}{{ loop.nextitem }}{{ loop.cycle(1, 2) }};{% endfor %}",
    "{% for i in range(5) %}{% if i == 1 %}{% continue %}{% elif i == 3 %}{% break %}{% endif %}{{ i }}{% endfor %}",
    "{% for i in [] %}a{% else %}b{% endfor %}{% for i in [1] %}{% break %}{% else %}c{% endfor %}",
    "{% for k, (a, b) in [(1, 'xy')] %}{% for j in [0] %}{{ loop.index }}{% endfor %}{{ k }}{{ b }}{% endfor %}",
    "{% set a, b = 1, 2 %}{% set c | upper | trim %} x{{ b }}{% set a = 5 %} {% endset %}{{ c }}{{ a }}"
    "{% filter replace('a', 'b') %}aa{% endfilter %}",
    "{% macro m(a, b=a ~ '!', c=none) %}{{ a }}{{ b }}{{ c }}{{ i }}{{ late }}{% endmacro %}{% set late = 'L' %}"
    "{% for i in [1] %}{{ m(i) }}{{ m(1, c=3) | length }}{{ m() }}{% endfor %}",
    "{% macro down(n) %}{{ n }}{% if n %}{{ down(n - 1) }}{% endif %}{% endmacro %}{{ down(20) }}",
    "{% for i in [1, 2] %}{% macro m() %}{{ i }}{{ j }}{% endmacro %}{% set j = i * 2 %}{{ m() }}{% endfor %}",
    "{% if false %}{{ x.y | unknown(z=1) }}{% endif %}{{ x is defined and x.y }}",
    "{{ '{} {0} {{{name}}}'[3:].format(1, name='n') }}{{ '{}{}'.format('a', [1]) }}{{ dict(table, b=1, **people[1]) }}",
    "{{ '<' + '&' | safe + '>' }}{{ '<' ~ '&' | safe }}{{ {1: 2, none: 3} | tojson }}",
    "{% set a = 1 %}{% generation %}{% set a = 2 %}{{ a }}{% endgeneration %}{{ a }}",
]


def compare(sources):
    """Returns the sources that Jinja renders, and of them those that Lockstep refuses."""
    replies = lockstep("bytes", [{"jinja": source, "variables": VARIABLES} for source in sources])
    rendered, refused, wrong = [], [], []
    for source, reply in zip(sources, replies, strict=True):
        try:
            want = _compile_jinja_template(source).render(copy.deepcopy(VARIABLES))  # `indent` changes a list
        except Exception:
            continue
        rendered.append(source)
        if "error" in reply:
            refused.append((source, reply["error"]))
        elif reply["text"] != want:
            wrong.append((source, reply["text"], want))
    assert wrong == []
    return rendered, refused


def test_syntax_scopes_and_loops():
    assert compare(TEMPLATES) == (TEMPLATES, [])


@pytest.mark.parametrize(
    "expressions",
    [
        [f"({value}) | {name}" for value, name in itertools.product(VALUES, FILTERS)],
        [f"({value}) is {name}" for value, name in itertools.product(VALUES, TESTS)],
        [f"({value}){postfix}" for value, postfix in itertools.product(VALUES, POSTFIXES)],
        [f"({left}) {sign} ({right})" for left, sign, right in itertools.product(VALUES[:15], OPERATORS, VALUES[:15])],
    ],
    ids=["filters", "tests", "postfixes", "operators"],
)
def test_every_operation_on_every_kind_of_value_agrees_or_says_what_it_lacks(expressions):
    rendered, refused = compare([SHOW % expression for expression in expressions])
    lacks = ["not implemented", "beyond 64 bits", "print a generator", "print a view", "print a range"]
    assert [each for each in refused if not any(lack in each[1] for lack in lacks)] == []
    assert len(refused) < len(rendered) / 10
