// The first few of any number of names, kept to show to the user. Plain data.
#pragma once

#include <stdint.h>

#include "runtime/common/base/buffer.h"

enum { MOST_NAME_BYTES = 80 };

// Start from {0}.
typedef struct {
    uint16_t count, length;
    bool more;        // some did not fit
    char names[1024]; // each after a byte that gives its length
} NameList;

static inline void name_list_clear(NameList *list) {
    list->count = list->length = 0;
    list->more = false;
}

// For a name that the list is known to lack. A long one is cut.
void name_list_append(NameList *list, const char *name);
// The same for one that it may have.
void name_list_include(NameList *list, const char *name);
// Appends the names of `more` that `list` lacks. Merging lists in order gives the same, however they are grouped.
void name_list_merge(NameList *list, const NameList *more);
// Copies out the first name that passes the test, if one does.
bool name_list_find(const NameList *list, bool (*test)(const char *name), char name[MOST_NAME_BYTES + 1]);
// As `"a", "b"`, in about `most_bytes` at most, and says so if there are more.
void name_list_print(const NameList *list, size_t most_bytes, Buffer *text);
