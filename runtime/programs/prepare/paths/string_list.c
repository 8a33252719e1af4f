#include "runtime/programs/prepare/paths/string_list.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/utf8.h"

static bool make_room(StringList *list) {
    if (list->count < list->capacity)
        return true;
    size_t capacity = 2 * list->capacity + 8;
    char **items = reallocarray(list->items, capacity, sizeof *items);
    if (items) {
        list->items = items;
        list->capacity = capacity;
    }
    return items;
}

void string_list_add(StringList *list, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    list->failed = list->failed || !make_room(list) || vasprintf(&list->items[list->count], format, arguments) < 0;
    va_end(arguments);
    list->count += !list->failed;
}

void string_list_free(StringList *list) {
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (StringList){0};
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void string_list_sort(StringList *list) {
    if (!list->count)
        return;
    qsort(list->items, list->count, sizeof *list->items, compare_names);
    size_t kept = 1;
    for (size_t i = 1; i < list->count; i++)
        if (strcmp(list->items[i], list->items[kept - 1]) != 0)
            list->items[kept++] = list->items[i];
        else
            free(list->items[i]);
    list->count = kept;
}

size_t string_list_seek(const StringList *list, const char *name) {
    size_t low = 0;
    for (size_t high = list->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (strcmp(list->items[middle], name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool string_list_has(const StringList *list, const char *name) {
    size_t index = string_list_seek(list, name);
    return index < list->count && strcmp(list->items[index], name) == 0;
}

NamesInWords string_list_in_words(const StringList *list) {
    enum { NAME_BYTES = 160, ENOUGH_BYTES = 300 };
    NamesInWords words = {""};
    size_t length = 0, shown = 0;
    for (; shown < list->count && length < ENOUGH_BYTES; shown++)
        length += (size_t)snprintf(words.text + length, sizeof words.text - length, "%s%.*s", shown ? ", " : "",
                                   NAME_BYTES, list->items[shown]);
    if (shown < list->count)
        snprintf(words.text + length, sizeof words.text - length, " and %zu more", list->count - shown);
    utf8_make_printable(words.text);
    return words;
}
