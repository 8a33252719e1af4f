#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

// One row of a file, not yet interpreted: a line of text, a JSON value, or cells of a table that each end in a NUL.
typedef struct {
    const char *text;
    size_t length;
    int64_t line; // where it starts, from 1
    bool blank;
} Record;

// The outcome of looking for something in text of which more may follow.
typedef enum { SCAN_FOUND, SCAN_NEEDS_MORE, SCAN_FAILED } Scan;

// Text that is NUL-terminated and holds no other NUL.
typedef struct {
    const char *at;
    bool ended; // whether the terminator is the end of the file
} Cursor;

static inline bool is_blank(const char *text, size_t length) {
    for (size_t i = 0; i < length; i++)
        if (text[i] != ' ' && (text[i] < '\t' || text[i] > '\r'))
            return false;
    return true;
}

static inline int64_t count_line_ends(const char *from, const char *to) {
    int64_t count = 0;
    while ((from = memchr(from, '\n', (size_t)(to - from)))) {
        from++;
        count++;
    }
    return count;
}
