// A growable run of bytes, kept NUL-terminated. Start from {0}.
// A failed allocation sets `failed` and turns later appends into no-ops, so one check at the end is enough.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "runtime/common/base/error.h"

typedef struct {
    char *data;
    size_t length, capacity;
    bool failed;
} Buffer;

// Makes room for `extra` more bytes and the terminator.
bool buffer_reserve(Buffer *buffer, size_t extra);
void buffer_append(Buffer *buffer, const void *bytes, size_t length);
void buffer_append_text(Buffer *buffer, const char *text);
void buffer_printf(Buffer *buffer, const char *format, ...) PRINTF_LIKE(2);
// Removes the first `length` bytes.
void buffer_consume(Buffer *buffer, size_t length);
// Empties the buffer and clears `failed`, keeping the memory.
void buffer_clear(Buffer *buffer);
void buffer_free(Buffer *buffer);

static inline const char *buffer_text(const Buffer *buffer) {
    return buffer->data ? buffer->data : "";
}
