// JSON that is read where it lies. A tree takes up to 50 times the memory of its text, and a view takes none.
#pragma once

#include "runtime/common/base/buffer.h"

// A value within text that json_view has accepted. {0} is a missing one, which counts as null.
typedef struct {
    const char *start, *end;
} JsonView;

typedef enum { JSON_NULL, JSON_BOOLEAN, JSON_NUMBER, JSON_STRING, JSON_LIST, JSON_OBJECT } JsonKind;

typedef struct {
    int max_depth;
    bool nan_is_null; // also allows Python's NaN, Infinity and -Infinity
    bool refuses_nul; // as \u0000, for a reader whose strings would end there
} JsonRules;

// Checks that one value fills `text`, which needs no terminator. It accepts what cJSON does, less what cJSON would
// misread: bad UTF-8, malformed escapes and repeated keys. ERROR_INVALID_JSON has the fault's `offset`, which
// its message leaves out. Needs memory only for a pointer to each key of the objects that are open.
bool json_view(const char *text, size_t length, JsonRules rules, JsonView *view, Error *error);

// For JSON that this program has written, with no space around it.
static inline JsonView json_view_of(const Buffer *json) {
    return (JsonView){json->data, json->data + json->length};
}

JsonKind json_view_kind(JsonView view);
// Such as "a list", for messages.
const char *json_kind_name(JsonKind kind);
// NaN for what is not a number.
double json_view_number(JsonView view);
bool json_view_is_true(JsonView view);
// For what may be written as 0 and 1, or as false and true.
static inline double json_view_number_or_boolean(JsonView view) {
    return json_view_kind(view) == JSON_BOOLEAN ? json_view_is_true(view) : json_view_number(view);
}

// Appends a string's text, which may hold NULs.
void json_view_append(JsonView string, Buffer *text);
// Whether `view` is the string `name`, which is ASCII.
bool json_view_is(JsonView view, const char *name);
bool json_view_is_any_case(JsonView view, const char *name);

// for (JsonItems items = json_items(list); json_items_next(&items);)
typedef struct {
    JsonView key, value; // only an object's items have keys
    const char *at, *end;
} JsonItems;

// Anything but a list or an object has no items.
JsonItems json_items(JsonView view);
bool json_items_next(JsonItems *items);
// Of those that are left.
size_t json_items_count(JsonItems items);
// Missing if there is none.
JsonView json_view_first(JsonView view);
JsonView json_view_member(JsonView object, const char *name);
