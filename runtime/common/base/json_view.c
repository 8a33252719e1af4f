#include "runtime/common/base/json_view.h"

#include <ctype.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "runtime/common/base/utf8.h"

static const char ESCAPE_LETTERS[] = "\"\\/bfnrt", ESCAPED[] = "\"\\/\b\f\n\r\t";
enum { STRING_END = -1 };

// Lexing

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

// To cJSON every control character is a space.
static const char *skip_spaces(const char *at, const char *end) {
    while (at < end && (unsigned char)*at <= ' ')
        at++;
    return at;
}

static const char *skip_digits(const char *at, const char *end) {
    while (at < end && is_digit(*at))
        at++;
    return at;
}

// Returns where the number at `start` ends, which is `start` if there is none. Like cJSON, it takes what strtod does.
static const char *skip_number(const char *start, const char *end) {
    const char *digits = start + (*start == '-'), *at = skip_digits(digits, end);
    bool has_point = at < end && *at == '.';
    at = skip_digits(at + has_point, end);
    if (at == digits + has_point)
        return start;
    if (end - at < 2 || (*at != 'e' && *at != 'E'))
        return at;
    const char *exponent = at + 1 + (at[1] == '+' || at[1] == '-'), *after = skip_digits(exponent, end);
    return after > exponent ? after : at;
}

// The code unit of the \u escape at `at`, or -1.
static int32_t read_unit(const char *at, const char *end) {
    if (end - at < 6 || at[0] != '\\' || at[1] != 'u')
        return -1;
    int32_t unit = 0;
    for (int i = 2; i < 6; i++) {
        if (!isxdigit((unsigned char)at[i]))
            return -1;
        unit = 16 * unit + (is_digit(at[i]) ? at[i] - '0' : tolower((unsigned char)at[i]) - 'a' + 10);
    }
    return unit;
}

// Reads a character of a string that is known to be valid, and moves past it. Stops at STRING_END.
static int32_t next_character(const char **at) {
    const char *c = *at;
    int32_t character = (unsigned char)*c;
    if (character == '"')
        return STRING_END;
    if (character != '\\') {
        *at += character < 0x80 ? 1 : utf8proc_iterate((const utf8proc_uint8_t *)c, -1, &character);
        return character;
    }
    if (c[1] != 'u') {
        *at += 2;
        return ESCAPED[strchr(ESCAPE_LETTERS, c[1]) - ESCAPE_LETTERS];
    }
    character = read_unit(c, c + 6);
    bool paired = character >> 10 == 0xd800 >> 10;
    *at += paired ? 12 : 6;
    return paired ? 0x10000 + ((character & 0x3ff) << 10 | (read_unit(c + 6, c + 12) & 0x3ff)) : character;
}

// Checking

typedef struct {
    const char *at, *end; // `at` stops at a fault
    JsonRules rules;
    Buffer keys; // where the text of each key starts, for the objects that are open
    Error *error;
} Checker;

static bool refuse(Checker *checker, const char *cause) {
    return fail(checker->error, ERROR_INVALID_JSON, "%s", cause);
}

static bool refuse_syntax(Checker *checker) {
    return refuse(checker, "invalid JSON");
}

// Moves past any spaces, and then past `word` if that comes next.
static bool take(Checker *checker, const char *word) {
    size_t length = strlen(word);
    checker->at = skip_spaces(checker->at, checker->end);
    if ((size_t)(checker->end - checker->at) < length || memcmp(checker->at, word, length) != 0)
        return false;
    checker->at += length;
    return true;
}

static bool check_escape(Checker *checker) {
    const char *at = checker->at;
    if (checker->end - at < 2 || at[1] != 'u') {
        if (checker->end - at < 2 || !strchr(ESCAPE_LETTERS, at[1]))
            return refuse_syntax(checker);
        checker->at += 2;
        return true;
    }
    int32_t unit = read_unit(at, checker->end);
    if (unit < 0 || (unit == 0 && checker->rules.refuses_nul))
        return refuse(checker, unit ? "a \\u escape without four hex digits" : "a \\u0000 escape");
    bool paired = unit >= 0xd800 && unit <= 0xdfff;
    if (paired && (unit >= 0xdc00 || read_unit(at + 6, checker->end) >> 10 != 0xdc00 >> 10))
        return refuse_syntax(checker);
    checker->at += paired ? 12 : 6;
    return true;
}

// From just past the opening quote, where a string that is never closed has its fault.
static bool check_string(Checker *checker) {
    const char *start = checker->at, *quote = start - 1; // the next one, or the end
    for (;;) {
        if (quote < checker->at && !(quote = memchr(checker->at, '"', (size_t)(checker->end - checker->at))))
            quote = checker->end;
        const char *escape = memchr(checker->at, '\\', (size_t)(quote - checker->at));
        if (!escape)
            break;
        checker->at = escape;
        if (!check_escape(checker))
            return false;
    }
    checker->at = quote < checker->end ? quote + 1 : start;
    return quote < checker->end || refuse_syntax(checker);
}

static int compare_keys(const void *left, const void *right) {
    const char *a = *(const char *const *)left, *b = *(const char *const *)right;
    for (;;) {
        int32_t first = next_character(&a), second = next_character(&b);
        if (first != second || first == STRING_END)
            return first - second;
    }
}

// Takes the keys from byte `first` on off the list.
static bool check_keys(Checker *checker, size_t first) {
    if (checker->keys.failed)
        return fail_memory(checker->error);
    const char **keys = (const char **)(checker->keys.data + first);
    size_t count = (checker->keys.length - first) / sizeof *keys;
    checker->keys.length = first;
    qsort(keys, count, sizeof *keys, compare_keys);
    for (size_t i = 1; i < count; i++) {
        if (compare_keys(&keys[i - 1], &keys[i]) != 0)
            continue;
        const char *end = checker->at = keys[i - 1] > keys[i] ? keys[i - 1] : keys[i];
        while (next_character(&end) != STRING_END && end - checker->at < 100)
            continue;
        return fail(checker->error, ERROR_INVALID_JSON, "the key \"%.*s\" appears twice in one object",
                    (int)(end - checker->at), checker->at);
    }
    return true;
}

static bool check_value(Checker *checker, int depth);

static bool check_list(Checker *checker, int depth) {
    if (take(checker, "]"))
        return true;
    do {
        if (!check_value(checker, depth))
            return false;
    } while (take(checker, ","));
    return take(checker, "]") || refuse_syntax(checker);
}

static bool check_object(Checker *checker, int depth) {
    if (take(checker, "}"))
        return true;
    size_t first = checker->keys.length;
    do {
        if (!take(checker, "\""))
            return refuse_syntax(checker);
        buffer_append(&checker->keys, &checker->at, sizeof checker->at);
        if (!check_string(checker) || !(take(checker, ":") || refuse_syntax(checker)) || !check_value(checker, depth))
            return false;
    } while (take(checker, ","));
    return (take(checker, "}") || refuse_syntax(checker)) && check_keys(checker, first);
}

// `depth` counts the lists and objects around the value.
static bool check_value(Checker *checker, int depth) {
    if (take(checker, "\""))
        return check_string(checker);
    const char *at = checker->at;
    if (at == checker->end)
        return refuse_syntax(checker);
    if (*at == '[' || *at == '{') {
        if (depth == checker->rules.max_depth)
            return fail(checker->error, ERROR_INVALID_JSON, "nesting deeper than the limit of %d", depth);
        checker->at++;
        return (*at == '[' ? check_list : check_object)(checker, depth + 1);
    }
    if ((*at == '-' || is_digit(*at)) && (checker->at = skip_number(at, checker->end)) > at)
        return true;
    return take(checker, "null") || take(checker, "true") || take(checker, "false") ||
           (checker->rules.nan_is_null &&
            (take(checker, "NaN") || take(checker, "Infinity") || take(checker, "-Infinity"))) ||
           refuse_syntax(checker);
}

static bool check_text(Checker *checker, JsonView *view) {
    const char *text = checker->at;
    size_t length = (size_t)(checker->end - text);
    if ((checker->at = text + utf8_valid_prefix(text, length)) < checker->end)
        return refuse(checker, "invalid UTF-8");
    if ((checker->at = text + strnlen(text, length)) < checker->end)
        return refuse(checker, "a NUL byte");
    bool has_mark = length > 4 && memcmp(text, "\xef\xbb\xbf", 3) == 0;
    view->start = checker->at = skip_spaces(text + (has_mark ? 3 : 0), checker->end);
    if (!check_value(checker, 0))
        return false;
    view->end = checker->at;
    while (checker->at < checker->end && isspace((unsigned char)*checker->at))
        checker->at++;
    return checker->at == checker->end || refuse(checker, "text after the JSON value");
}

bool json_view(const char *text, size_t length, JsonRules rules, JsonView *view, Error *error) {
    text = length ? text : "";
    Checker checker = {.at = text, .end = text + length, .rules = rules, .error = error};
    bool valid = check_text(&checker, view);
    if (!valid)
        error->offset = (size_t)(checker.at - text);
    buffer_free(&checker.keys);
    return valid;
}

// Reading

const char *json_kind_name(JsonKind kind) {
    static const char *const NAMES[] = {
        [JSON_NULL] = "null",       [JSON_BOOLEAN] = "a boolean", [JSON_NUMBER] = "a number",
        [JSON_STRING] = "a string", [JSON_LIST] = "a list",       [JSON_OBJECT] = "an object",
    };
    return NAMES[kind];
}

JsonKind json_view_kind(JsonView view) {
    switch (view.start ? *view.start : 'n') {
    case '"':
        return JSON_STRING;
    case '[':
        return JSON_LIST;
    case '{':
        return JSON_OBJECT;
    case 't':
    case 'f':
        return JSON_BOOLEAN;
    case '-':
        return view.start[1] == 'I' ? JSON_NULL : JSON_NUMBER;
    case 'n':
    case 'N':
    case 'I':
        return JSON_NULL;
    default:
        return JSON_NUMBER;
    }
}

double json_view_number(JsonView view) {
    enum { EXACT_DIGITS = 15 };
    if (json_view_kind(view) != JSON_NUMBER)
        return NAN;
    // Token ids come by the million, and strtod is slow.
    if (view.end - view.start <= EXACT_DIGITS && skip_digits(view.start, view.end) == view.end) {
        int64_t whole = 0;
        for (const char *at = view.start; at < view.end; at++)
            whole = 10 * whole + (*at - '0');
        return (double)whole;
    }
    char *text = strndup(view.start, (size_t)(view.end - view.start));
    double number = text ? strtod(text, NULL) : NAN;
    free(text);
    return number;
}

bool json_view_is_true(JsonView view) {
    return view.start && *view.start == 't';
}

void json_view_append(JsonView string, Buffer *text) {
    const char *at = string.start + 1, *end = string.end - 1;
    for (const char *escape; (escape = memchr(at, '\\', (size_t)(end - at)));) {
        utf8proc_uint8_t bytes[4];
        buffer_append(text, at, (size_t)(escape - at));
        at = escape;
        buffer_append(text, bytes, (size_t)utf8proc_encode_char(next_character(&at), bytes));
    }
    buffer_append(text, at, (size_t)(end - at));
}

static bool spells(JsonView view, const char *name, bool any_case) {
    if (json_view_kind(view) != JSON_STRING)
        return false;
    for (const char *at = view.start + 1;; name++) {
        int32_t c = next_character(&at);
        if (c == STRING_END || *name == '\0')
            return c == STRING_END && *name == '\0';
        if (c >= 0x80 || (any_case ? tolower(c) != tolower(*name) : c != *name))
            return false;
    }
}

bool json_view_is(JsonView view, const char *name) {
    return spells(view, name, false);
}

bool json_view_is_any_case(JsonView view, const char *name) {
    return spells(view, name, true);
}

// From the opening quote to just past the closing one, which is the first that an even number of backslashes precede.
static const char *skip_string(const char *at, const char *end) {
    for (;;) {
        const char *before = at = memchr(at + 1, '"', (size_t)(end - at - 1));
        while (before[-1] == '\\')
            before--;
        if ((at - before) % 2 == 0)
            return at + 1;
    }
}

// Takes the value that starts after any spaces, and the comma or colon that follows it.
static JsonView take_value(JsonItems *items) {
    const char *start = skip_spaces(items->at, items->end), *at = start;
    if (*at == '"' || *at == '[' || *at == '{') {
        int depth = 0;
        do {
            depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
            at = *at == '"' ? skip_string(at, items->end) : at + 1;
        } while (depth > 0);
    } else {
        while (at < items->end && *at != ',' && *at > ' ')
            at++;
    }
    items->at = skip_spaces(at, items->end);
    items->at += items->at < items->end;
    return (JsonView){start, at};
}

// `end` is the closing bracket.
JsonItems json_items(JsonView view) {
    JsonKind kind = json_view_kind(view);
    if (kind != JSON_LIST && kind != JSON_OBJECT)
        return (JsonItems){0};
    return (JsonItems){.at = skip_spaces(view.start + 1, view.end), .end = view.end - 1};
}

bool json_items_next(JsonItems *items) {
    if (items->at == items->end)
        return false;
    if (*items->end == '}')
        items->key = take_value(items);
    items->value = take_value(items);
    return true;
}

size_t json_items_count(JsonItems items) {
    size_t count = 0;
    while (json_items_next(&items))
        count++;
    return count;
}

JsonView json_view_first(JsonView view) {
    JsonItems items = json_items(view);
    json_items_next(&items);
    return items.value;
}

JsonView json_view_member(JsonView object, const char *name) {
    for (JsonItems items = json_items(object); json_items_next(&items);)
        if (json_view_is(items.key, name))
            return items.value;
    return (JsonView){0};
}
