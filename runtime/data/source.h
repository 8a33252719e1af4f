// A file's text as valid UTF-8 with LF line ends, whatever its compression, encoding and line ends on disk.
// The file is read, not mapped, so that truncating it meanwhile cannot raise a signal.
#pragma once

#include <stdint.h>

#include "runtime/common/base/buffer.h"

typedef struct Source Source;

// Reads from the start of `descriptor`, which stays the caller's. A byte-order mark decides the encoding, then
// `encoding` unless it is NULL, then the bytes. Guesses are added to `notices`. Errors begin with `name`.
Source *source_open(int descriptor, const char *name, const char *encoding, Buffer *notices, Error *error);
void source_close(Source *source);

// Appends some more text, which holds no NUL, or sets `ended`.
// ERROR_BAD_DATASET is reported only once all the text before the fault has been delivered, so the caller knows its
// line. Other errors are the machine's, and say nothing about the file.
bool source_read(Source *source, Buffer *text, bool *ended, Error *error);
// How many bytes of the file have been read.
int64_t source_offset(Source *source);

// Adds a sentence to a list of notices.
#define add_notice(notices, ...)                                                                                       \
    (buffer_append_text(notices, (notices)->length ? " " : ""), buffer_printf(notices, __VA_ARGS__))
