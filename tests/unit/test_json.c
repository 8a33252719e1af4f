#include <math.h>
#include <string.h>

#include "runtime/base/json.h"
#include "tests/unit/unit.h"

static void refuses_what_cjson_would_misread(void **state) {
    (void)state;
    static const struct {
        const char *text, *cause;
    } CASES[] = {
        {"{\"a\": 1, \"a\": 2}", "\"a\" appears twice"},
        {"[[{\"b\": 1, \"c\": 1, \"b\": 2}]]", "\"b\" appears twice"},
        {"\"a\\u0000b\"", "\\u0000 escape at line 1, column 3"},
        {"\"\\uZZZZ\"", "four hex digits"},
        {"\"\\u12", "four hex digits"},
        {"[\n\"\xff\"]", "invalid UTF-8 at line 2, column 2"},
        {"{} x", "text after"},
        {"[[[[1]]]]", "limit of 3"},
        {"", "invalid JSON"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        Error error;
        assert_null(json_parse(CASES[i].text, strlen(CASES[i].text), 3, &error));
        assert_int_equal(error.code, ERROR_INVALID_JSON);
        assert_contains(error.message, CASES[i].cause);
    }
}

static void prints_what_it_read(void **state) {
    (void)state;
    const char *text = "{\"a\":[9007199254740991,0.30000000000000004,1e-07,true,null],\"b\":\"\\\\u0000 [[[[\\n\\\"\"}";
    Error error;
    cJSON *value = json_parse(text, strlen(text), 3, &error);
    assert_ok(value, &error);
    Buffer out = {0};
    json_print(&out, value);
    assert_string_equal(out.data, text);
    buffer_free(&out);
    cJSON_Delete(value);
}

static void always_prints_valid_json(void **state) {
    (void)state;
    Buffer out = {0};
    json_print_string(&out, "a\xc3", 2);
    json_print_number(&out, NAN);
    assert_string_equal(out.data, "\"a\xef\xbf\xbd\"null");
    buffer_free(&out);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(refuses_what_cjson_would_misread),
        cmocka_unit_test(prints_what_it_read),
        cmocka_unit_test(always_prints_valid_json),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
