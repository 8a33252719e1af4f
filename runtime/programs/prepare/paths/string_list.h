// A growable list of names, which it owns. Start from {0}.
// A failed allocation sets `failed` and turns later additions into no-ops, so one check at the end is enough.
#pragma once

#include "runtime/common/base/error.h"

// The most entries that a dataset's folder or repository may have.
enum { MAX_DATASET_FILES = 1000000 };

typedef struct {
    char **items;
    size_t count, capacity;
    bool failed;
} StringList;

void string_list_add(StringList *list, const char *format, ...) PRINTF_LIKE(2);
void string_list_free(StringList *list);

// By their bytes, and keeps one of each.
void string_list_sort(StringList *list);
// Of a sorted list: the index of the first name that is not below `name`, and whether it has `name`.
size_t string_list_seek(const StringList *list, const char *name);
bool string_list_has(const StringList *list, const char *name);

typedef struct {
    char text[512];
} NamesInWords;

// Such as "a, b, c and 9 more", with as many as fit.
NamesInWords string_list_in_words(const StringList *list);
