#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/files.h"
#include "runtime/common/base/json.h"
#include "runtime/common/base/json_view.h"
#include "runtime/common/base/random.h"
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
        {"{\"\\u00e9\": 1, \"\xc3\xa9\": 2}", "appears twice"},
        {"[1,]", "invalid JSON at line 1, column 4"},
        {"{\"a\": NaN}", "invalid JSON at line 1, column 7"},
        {"\"\\ud83d.\"", "invalid JSON"},
        {"\"\\ude00\"", "invalid JSON"},
        {"\"\\x\"", "invalid JSON"},
        {"[1e]", "invalid JSON"},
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

static int allocations_left;

static void *allocate_while_allowed(size_t size) {
    errno = ENOMEM;
    return allocations_left-- > 0 ? malloc(size) : NULL;
}

static void lack_of_memory_is_not_taken_for_bad_text(void **state) {
    (void)state;
    const char *text = "{\"a\": [1, \"b\", {\"c\": null}]}";
    cJSON *value = NULL;
    int allowed = 0;
    cJSON_InitHooks(&(cJSON_Hooks){allocate_while_allowed, free});
    for (Error error; !value; allowed++) {
        allocations_left = allowed;
        if (!(value = json_parse(text, strlen(text), 3, &error)))
            assert_int_equal(error.code, ERROR_OUT_OF_MEMORY);
    }
    cJSON_InitHooks(NULL);
    cJSON_Delete(value);
    assert_true(allowed > 6);
}

static void assert_same_value(JsonView view, const cJSON *value) {
    JsonKind kind = json_view_kind(view);
    static const int TYPES[] = {[JSON_NULL] = cJSON_NULL,     [JSON_BOOLEAN] = cJSON_True | cJSON_False,
                                [JSON_NUMBER] = cJSON_Number, [JSON_STRING] = cJSON_String,
                                [JSON_LIST] = cJSON_Array,    [JSON_OBJECT] = cJSON_Object};
    assert_true(value->type & TYPES[kind]);
    assert_true(kind != JSON_NUMBER || json_view_number(view) == value->valuedouble);
    if (kind == JSON_STRING) {
        Buffer text = {0};
        json_view_append(view, &text);
        assert_string_equal(buffer_text(&text), value->valuestring);
        buffer_free(&text);
    }
    JsonItems items = json_items(view);
    for (const cJSON *child = value->child; child; child = child->next) {
        assert_true(json_items_next(&items));
        if (kind == JSON_OBJECT)
            assert_same_value(items.key, &(cJSON){.type = cJSON_String, .valuestring = child->string});
        assert_same_value(items.value, child);
    }
    assert_false(json_items_next(&items));
}

// Were a view to accept what cJSON does not, json_parse would call it lack of memory.
static void views_read_what_cjson_reads(void **state) {
    (void)state;
    static const char SAMPLE[] = " {\"a\\\\\": [0, -1.5e+3, 12345678901234567, true, false, null, [], {}],\n"
                                 "\"b\": {\"c\": \"\\u00e9\\ud83d\\ude00\\n\\\"]\xc3\xa9\", \"d\": [[\"\"] ,07 ]}}";
    static const char LETTERS[] = "\"\\,:[]{} \t\1-+.eE019udn";
    int accepted = 0;
    for (uint64_t trial = 0; trial < 100000; trial++) {
        size_t length = sizeof SAMPLE - 1;
        char *text = memcpy(malloc(length), SAMPLE, length); // with no terminator, for the sanitizer to guard
        for (uint64_t change = 0; change < trial % 4; change++) {
            uint64_t bits = random_derive(trial, change);
            text[bits % length] = LETTERS[(bits >> 32) % (sizeof LETTERS - 1)];
        }
        JsonView view;
        Error error;
        cJSON *value = cJSON_ParseWithLength(text, length);
        if (json_view(text, length, (JsonRules){JSON_MAX_DEPTH, .refuses_nul = true}, &view, &error)) {
            assert_non_null(value);
            assert_same_value(view, value);
            accepted++;
        } else {
            assert_true(error.offset <= length && !(value && strcmp(error.message, "invalid JSON") == 0));
        }
        cJSON_Delete(value);
        free(text);
    }
    assert_in_range(accepted, 30000, 70000);
}

static void a_view_keeps_nuls_as_text(void **state) {
    (void)state;
    static const char TEXT[] = "{\"a\\u0000b\": \"\\u0000c\\u0000\", \"a\\u0000\": false, \"a\": true}";
    static const char TWICE[] = "{\"a\\u0000b\": 1, \"\\u0061\\u0000b\": 2}";
    JsonRules rules = {.max_depth = 1};
    JsonView view;
    Error error;
    assert_ok(json_view(TEXT, strlen(TEXT), rules, &view, &error), &error);
    assert_true(json_view_is_true(json_view_member(view, "a")));
    Buffer text = {0};
    json_view_append(json_view_first(view), &text);
    assert_int_equal(text.length, 3);
    assert_memory_equal(text.data, "\0c\0", 3);
    buffer_free(&text);
    assert_false(json_view(TWICE, strlen(TWICE), rules, &view, &error));
    assert_contains(error.message, "\"\\u0061\\u0000b\" appears twice");
}

static void a_file_keeps_the_points_of_its_whole_floats(void **state) {
    (void)state;
    static const char TEXT[] = "{\"1.0\\\"\": [-8.0, \"2.0\\\\\", 8, 1E2, true, 0.5], \"b\": -3}";
    static const char WRITTEN[] = "{\n  \"1.0\\\"\": [\n    -8.0,\n    \"2.0\\\\\",\n    8,\n    100.0,\n    true,\n   "
                                  " 0.5\n  ],\n  \"b\": -3\n}\n";
    Error error;
    MappedFile file;
    const char *path = scratch_file("floats.json", TEXT, strlen(TEXT));
    cJSON *json = json_read_file(path, ERROR_IO, &error);
    assert_ok(json && json_write_file(path, json, &error) && file_map(path, ERROR_IO, &file, &error), &error);
    assert_int_equal(file.size, strlen(WRITTEN));
    assert_memory_equal(file.data, WRITTEN, file.size);
    file_unmap(&file);
    cJSON_Delete(json);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(refuses_what_cjson_would_misread),
        cmocka_unit_test(prints_what_it_read),
        cmocka_unit_test(always_prints_valid_json),
        cmocka_unit_test(lack_of_memory_is_not_taken_for_bad_text),
        cmocka_unit_test(views_read_what_cjson_reads),
        cmocka_unit_test(a_view_keeps_nuls_as_text),
        cmocka_unit_test(a_file_keeps_the_points_of_its_whole_floats),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
