#include "runtime/common/base/json.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/files.h"
#include "runtime/common/base/json_view.h"
#include "runtime/common/base/utf8.h"

// A flag in a number's type, beyond cJSON's own.
enum { WRITTEN_AS_FLOAT = 1 << 12 };

static void add_position(const char *text, size_t offset, Error *error) {
    size_t line = 1, column = 1;
    for (size_t i = 0; i < offset; i++) {
        if (text[i] == '\n') {
            line++;
            column = 1;
        } else if ((text[i] & 0xc0) != 0x80) {
            column++;
        }
    }
    error_set(error, error->code, "%s at line %zu, column %zu", error->message, line, column);
}

// cJSON fails alike for bad text and for lack of memory, so it is only given text that is known to be good.
cJSON *json_parse(const char *text, size_t length, int max_depth, Error *error) {
    JsonView view;
    if (!json_view(text, length, (JsonRules){max_depth, .refuses_nul = true}, &view, error)) {
        if (error->code == ERROR_INVALID_JSON)
            add_position(text, error->offset, error);
        return NULL;
    }
    errno = 0;
    cJSON *value = cJSON_ParseWithLength(view.start, (size_t)(view.end - view.start));
    if (!value && errno == ENOMEM)
        error_set(error, ERROR_OUT_OF_MEMORY, "out of memory while parsing %zu bytes of JSON", length);
    else if (!value)
        error_set(error, ERROR_INVALID_JSON, "a number has more than the 63 characters that this cJSON reads");
    return value;
}

// Flags each number that has a point or an exponent. The text is that of `value`, so their numbers come in one order.
static const char *mark_floats(cJSON *value, const char *at, const char *end) {
    for (cJSON *child = value->child; child; child = child->next)
        at = mark_floats(child, at, end);
    if (!cJSON_IsNumber(value))
        return at;
    for (bool quoted = false; quoted || !isdigit((unsigned char)*at); at += quoted && *at == '\\' ? 2 : 1)
        quoted ^= *at == '"';
    for (; at < end && strchr("0123456789+-.eE", *at); at++)
        value->type |= isdigit((unsigned char)*at) ? 0 : WRITTEN_AS_FLOAT;
    return at;
}

cJSON *json_read_file(const char *path, ErrorCode code, Error *error) {
    MappedFile file;
    if (!file_map(path, code, &file, error))
        return NULL;
    cJSON *value = json_parse(file.data, file.size, 2 * JSON_MAX_DEPTH, error);
    if (value)
        mark_floats(value, file.data, file.data + file.size);
    file_unmap(&file);
    if (cJSON_IsObject(value))
        return value;
    if (value)
        error_set(error, code, "expected a JSON object");
    cJSON_Delete(value);
    error_wrap(error, code, "%s", path);
    return NULL;
}

void json_print_number(Buffer *out, double number) {
    if (!isfinite(number)) {
        buffer_append_text(out, "null");
    } else if (number == trunc(number) && fabs(number) <= JSON_MAX_INTEGER) {
        buffer_printf(out, "%lld", (long long)number);
    } else {
        char text[32];
        for (int digits = 15; digits <= 17; digits++) {
            snprintf(text, sizeof text, "%.*g", digits, number);
            if (strtod(text, NULL) == number)
                break;
        }
        buffer_append_text(out, text);
    }
}

static void print_escaped(Buffer *out, const char *text, size_t length) {
    size_t plain = 0;
    for (size_t i = 0; i < length; i++) {
        unsigned char c = (unsigned char)text[i];
        if (c >= 0x20 && c != '"' && c != '\\')
            continue;
        buffer_append(out, text + plain, i - plain);
        plain = i + 1;
        if (c == '\n')
            buffer_append_text(out, "\\n");
        else if (c == '\0') // json_parse refuses \u0000, and C strings cannot hold it
            buffer_append_text(out, "\\u2400");
        else if (c < 0x20)
            buffer_printf(out, "\\u%04x", c);
        else
            buffer_printf(out, "\\%c", c);
    }
    buffer_append(out, text + plain, length - plain);
}

void json_print_string(Buffer *out, const char *text, size_t length) {
    buffer_append_text(out, "\"");
    for (size_t at = 0; at < length; at++) {
        size_t valid = utf8_valid_prefix(text + at, length - at);
        print_escaped(out, text + at, valid);
        if ((at += valid) < length)
            buffer_append_text(out, "\xef\xbf\xbd");
    }
    buffer_append_text(out, "\"");
}

// `indent` is the current indentation in spaces, or negative for one line.
static void print_value(Buffer *out, const cJSON *value, int indent) {
    if (cJSON_IsNumber(value)) {
        json_print_number(out, value->valuedouble);
        if (indent >= 0 && value->type & WRITTEN_AS_FLOAT && json_is_integer(value))
            buffer_append_text(out, ".0");
    } else if (cJSON_IsString(value)) {
        json_print_string(out, value->valuestring, strlen(value->valuestring));
    } else if (cJSON_IsRaw(value)) {
        buffer_append_text(out, value->valuestring);
    } else if (cJSON_IsArray(value) || cJSON_IsObject(value)) {
        bool object = cJSON_IsObject(value);
        buffer_append_text(out, object ? "{" : "[");
        for (const cJSON *child = value->child; child; child = child->next) {
            if (indent >= 0)
                buffer_printf(out, "\n%*s", indent + 2, "");
            if (object) {
                json_print_string(out, child->string, strlen(child->string));
                buffer_append_text(out, indent >= 0 ? ": " : ":");
            }
            print_value(out, child, indent >= 0 ? indent + 2 : indent);
            if (child->next)
                buffer_append_text(out, ",");
        }
        if (indent >= 0 && value->child)
            buffer_printf(out, "\n%*s", indent, "");
        buffer_append_text(out, object ? "}" : "]");
    } else {
        buffer_append_text(out, cJSON_IsTrue(value) ? "true" : cJSON_IsFalse(value) ? "false" : "null");
    }
}

void json_print(Buffer *out, const cJSON *value) {
    print_value(out, value, -1);
}

void json_print_text_member(Buffer *out, const char *key, const char *text) {
    buffer_printf(out, ",\"%s\":%s", key, text ? "" : "null");
    if (text)
        json_print_string(out, text, strlen(text));
}

bool json_write_file(const char *path, const cJSON *value, Error *error) {
    Buffer text = {0};
    print_value(&text, value, 0);
    buffer_append_text(&text, "\n");
    bool written = text.failed || !value ? fail_memory(error) : file_replace(path, text.data, text.length, error);
    buffer_free(&text);
    return written;
}

const cJSON *json_get(const cJSON *object, const char *key) {
    const cJSON *member = cJSON_IsObject(object) ? cJSON_GetObjectItemCaseSensitive(object, key) : NULL;
    return cJSON_IsNull(member) ? NULL : member;
}

const char *json_string(const cJSON *object, const char *key, const char *fallback) {
    const cJSON *member = json_get(object, key);
    return member && cJSON_IsString(member) ? member->valuestring : fallback;
}

double json_number(const cJSON *object, const char *key, double fallback) {
    const cJSON *member = json_get(object, key);
    return member && cJSON_IsNumber(member) ? member->valuedouble : fallback;
}

int64_t json_integer(const cJSON *object, const char *key, int64_t fallback) {
    const cJSON *member = json_get(object, key);
    return json_is_integer(member) ? (int64_t)member->valuedouble : fallback;
}

bool json_bool(const cJSON *object, const char *key, bool fallback) {
    const cJSON *member = json_get(object, key);
    return cJSON_IsBool(member) ? cJSON_IsTrue(member) : fallback;
}

bool json_is_integer(const cJSON *value) {
    return value && cJSON_IsNumber(value) && fabs(value->valuedouble) <= JSON_MAX_INTEGER &&
           value->valuedouble == trunc(value->valuedouble);
}

void json_make_float(cJSON *value) {
    if (value && cJSON_IsNumber(value))
        value->type |= WRITTEN_AS_FLOAT;
}

bool json_has_string(const cJSON *array, const char *text) {
    const cJSON *item;
    cJSON_ArrayForEach(item, array) {
        if (cJSON_IsString(item) && strcmp(item->valuestring, text) == 0)
            return true;
    }
    return false;
}

bool json_set(cJSON *object, const char *key, cJSON *value) {
    if (object && value &&
        (cJSON_GetObjectItemCaseSensitive(object, key) ? cJSON_ReplaceItemInObjectCaseSensitive(object, key, value)
                                                       : cJSON_AddItemToObject(object, key, value)))
        return true;
    cJSON_Delete(value);
    return false;
}
