// Reads bytes and little-endian numbers from memory, never past its end.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Reading too far sets `overrun` and gives NULL or 0, so one check after several reads is enough.
typedef struct {
    const char *at, *end;
    bool overrun;
} ByteCursor;

static inline const char *byte_cursor_take(ByteCursor *cursor, uint64_t size) {
    if ((cursor->overrun |= size > (uint64_t)(cursor->end - cursor->at)))
        return NULL;
    cursor->at += size;
    return cursor->at - size;
}

// Of at most 8 bytes.
static inline uint64_t byte_cursor_number(ByteCursor *cursor, size_t size) {
    const char *bytes = byte_cursor_take(cursor, size);
    uint64_t number = 0;
    while (bytes && size--)
        number = number << 8 | (unsigned char)bytes[size];
    return number;
}

// Takes the next `size` bytes as a cursor of their own.
static inline ByteCursor byte_cursor_part(ByteCursor *cursor, uint64_t size) {
    const char *bytes = byte_cursor_take(cursor, size);
    return bytes ? (ByteCursor){bytes, bytes + size, false} : *cursor;
}
