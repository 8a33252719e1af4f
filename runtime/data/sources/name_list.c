#include "runtime/data/sources/name_list.h"

#include <string.h>

#include "runtime/common/base/utf8.h"

enum { MOST_NAMES = 50 };

static void append(NameList *list, const char *name, size_t length) {
    list->more |= list->count == MOST_NAMES || list->length + 1 + length > sizeof list->names;
    if (list->more)
        return;
    list->names[list->length] = (char)length;
    memcpy(list->names + list->length + 1, name, length);
    list->length += (uint16_t)(1 + length);
    list->count++;
}

void name_list_append(NameList *list, const char *name) {
    append(list, name, strnlen(name, MOST_NAME_BYTES));
}

// An entry is a name with the byte before it.
static const char *next_entry(const char *entry) {
    return entry + 1 + *entry;
}

static void include(NameList *list, const char *name, size_t length) {
    for (const char *entry = list->names; entry < list->names + list->length; entry = next_entry(entry))
        if ((size_t)*entry == length && memcmp(entry + 1, name, length) == 0)
            return;
    append(list, name, length);
}

void name_list_include(NameList *list, const char *name) {
    include(list, name, strnlen(name, MOST_NAME_BYTES));
}

void name_list_merge(NameList *list, const NameList *more) {
    // Most rows have the names of the first.
    if (more->length > list->length || memcmp(list->names, more->names, more->length) != 0)
        for (const char *entry = more->names; entry < more->names + more->length && !list->more;
             entry = next_entry(entry))
            include(list, entry + 1, (size_t)*entry);
    list->more |= more->more;
}

bool name_list_find(const NameList *list, bool (*test)(const char *name), char name[MOST_NAME_BYTES + 1]) {
    for (const char *entry = list->names; entry < list->names + list->length; entry = next_entry(entry)) {
        memcpy(name, entry + 1, (size_t)*entry);
        name[(size_t)*entry] = '\0';
        if (test(name))
            return true;
    }
    return false;
}

void name_list_print(const NameList *list, size_t most_bytes, Buffer *text) {
    const char *entry = list->names, *end = entry + list->length;
    for (size_t start = text->length; entry < end && text->length - start < most_bytes; entry = next_entry(entry)) {
        char name[MOST_NAME_BYTES + 1] = "";
        memcpy(name, entry + 1, utf8_valid_prefix(entry + 1, (size_t)*entry));
        utf8_make_printable(name);
        buffer_printf(text, "%s\"%s%s\"", entry > list->names ? ", " : "", name, *entry == MOST_NAME_BYTES ? "…" : "");
    }
    buffer_append_text(text, list->more || entry < end ? " and more" : "");
}
