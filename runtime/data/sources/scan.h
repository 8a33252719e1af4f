// Looking through text of which more may follow.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef enum { SCAN_FOUND, SCAN_NEEDS_MORE, SCAN_FAILED } Scan;

// Text that is NUL-terminated and holds no other NUL.
typedef struct {
    const char *at;
    bool ended; // whether the terminator is the end of the file
} ScanCursor;

static inline bool is_blank(const char *text, size_t length) {
    for (size_t i = 0; i < length; i++)
        if (text[i] != ' ' && (text[i] < '\t' || text[i] > '\r'))
            return false;
    return true;
}

static inline const char *after_spaces(const char *at) {
    return at + strspn(at, " \t\n");
}

static inline int64_t count_line_ends(const char *from, const char *to) {
    int64_t count = 0;
    while ((from = memchr(from, '\n', (size_t)(to - from)))) {
        from++;
        count++;
    }
    return count;
}
