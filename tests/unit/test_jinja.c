// tests/parity/test_jinja.py holds the language to Jinja's. These are its errors, its limits and what it records.
#include <string.h>

#include "runtime/text/template/jinja/jinja.h"
#include "tests/unit/unit.h"

static const char VARIABLES[] = "{\"ms\": [{\"a\": \"x\\u0000\", \"b\": {\"c\": 1}}, {\"a\": \"y\", \"d\": 2}]}";
static const JsonView SCOPE = {VARIABLES, VARIABLES + sizeof VARIABLES - 1};

static Error error;
static Jinja *jinja;
static JinjaRun *run;
static Rendering rendering;

// The text, or the error's message. All that is above lasts until the next call.
static const char *render(const char *source) {
    jinja_run_free(run);
    jinja_free(jinja);
    run = (jinja = jinja_compile(source, &error)) ? jinja_run_create(jinja, &error) : NULL;
    return run && jinja_render(run, &SCOPE, 1, &rendering, &error) ? rendering.text : error.message;
}

static void renders_as_jinja_does(void **state) {
    (void)state;
    const char *cases[][2] = {
        {"a\n  {% if 1 %}\nb\n  {% endif %}\n {{- ' c' -}} \n d {# e #}\nf\n", "a\nb\n cd f"},
        {"{% set a = 1 %}{% for i in [2, 3] %}{{ a }}{% set a = i %}{% endfor %}{{ a }}", "111"},
        {"{% set n = namespace(a=1) %}{% for i in range(4) if i % 2 %}{% set n.a = n.a + i %}{% endfor %}{{ n.a }}",
         "5"},
        {"{{ -7 % 3 }} {{ not 'a' in 'b' }} {{ '' or none }} {{ 'a,b,c'.split(',')[::-1][1:] | join('-') }}",
         "2 True None b-a"},
        {"{{ ms | tojson }}", "[{\"a\": \"x\\u0000\", \"b\": {\"c\": 1}}, {\"a\": \"y\", \"d\": 2}]"},
        {"{{ strftime_now('%a %d %b %Y %H:%M') }}", "Fri 26 Jul 2024 00:00"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(render(cases[i][0]), cases[i][1]);
}

static void errors_name_the_line_and_the_cause(void **state) {
    (void)state;
    const char *cases[][2] = {
        {"\n{{ x.y }}", "line 2: cannot look into `x`, which is undefined"},
        {"{{ 'a' + none }}", "line 1: cannot apply + to a string and none"},
        {"{{ ms.append(1) }}", "line 1: the method append is not implemented for a list"},
        {"{{ ms | batch(2) }}", "line 1: the filter or test batch is not implemented"},
        {"{% include 'a' %}", "line 1: the tag include is not implemented"},
        {"{% for m in ms %}\n{% endif %}", "line 2: expected endfor, and found endif"},
        {"{{ 'a }}", "line 1: a string does not end"},
        {"{{ '\\ud800' }}", "line 1: an escape in a string is no character"},
        {"{{ 2 ** 64 }}", "line 1: integers beyond 64 bits are not implemented"},
        {"{{ raise_exception('Roles must alternate') }}", "Roles must alternate"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(render(cases[i][0]), cases[i][1]);
}

static void time_memory_and_depth_are_bounded(void **state) {
    (void)state;
    const char *cases[][2] = {
        {"{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "limit of 20 million steps"},
        {"{% set s = 'a' * 9999999 %}{% for a in range(999) %}{{ 'b' in s }}{% endfor %}", "limit of 20 million steps"},
        {"{% set n = namespace(s='ab') %}{% for a in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
         "limit of 64 MiB"},
        {"{{ [1] * 2 ** 23 }}", "limit of 64 MiB"},
        {"{% for a in range(9999) %}{{ 'a' * 99 * 999 }}{% endfor %}", "limit of 64 MiB"},
        {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nested too deeply"},
        {"{% set n = namespace(l=[]) %}{% for a in range(9999) %}{% set n.l = [n.l] %}{% endfor %}{{ n.l }}",
         "nested too deeply"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_contains(render(cases[i][0]), cases[i][1]);
        assert_int_equal(error.code, ERROR_BAD_DATASET);
    }
    char nested[5000] = "{{ ";
    memset(nested + 3, '(', 2000);
    memset(nested + 2003, ')', 2000);
    memset(nested + 4003, '}', 2);
    assert_contains(render(nested), "nested too deeply");
}

static bool was_read(const char *value) {
    return jinja_was_read(run, (JsonView){strstr(VARIABLES, value), NULL});
}

static void records_what_was_read(void **state) {
    (void)state;
    render("{% for m in ms %}{{ m.a }}{{ 'd' in m }}{% endfor %}");
    assert_true(was_read("\"y\"") && !was_read("{\"c\"") && !was_read("2}"));
    render("{{ ms[0] | tojson }}");
    assert_true(was_read("1}") && !was_read("\"y\""));
}

static void records_what_each_turn_and_mark_wrote(void **state) {
    (void)state;
    render("{% for m in ms %}{% endfor %}<{% for m in ms %}{{ m.a }}{% generation %}!{% endgeneration %}{% endfor %}");
    assert_memory_equal(rendering.text, "<x\0!y!", 6);
    assert_int_equal(rendering.generated_count, 2);
    assert_memory_equal(rendering.generated, ((TextRange[]){{3, 4}, {5, 6}}), 2 * sizeof(TextRange));
    const JinjaVisit *last = &rendering.visits[rendering.visit_count - 1];
    assert_ptr_equal(last->item, strstr(VARIABLES, "{\"a\": \"y\""));
    assert_memory_equal(&last->text, (&(TextRange){4, 6}), sizeof(TextRange));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(renders_as_jinja_does),
        cmocka_unit_test(errors_name_the_line_and_the_cause),
        cmocka_unit_test(time_memory_and_depth_are_bounded),
        cmocka_unit_test(records_what_was_read),
        cmocka_unit_test(records_what_each_turn_and_mark_wrote),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
