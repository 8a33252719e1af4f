// A file's text as valid UTF-8 with LF line ends, whatever its compression, encoding and line ends on disk.
#pragma once

#include "runtime/data/sources/dataset_file.h"

typedef struct TextStream TextStream;

// A byte-order mark decides the encoding, then the spec, then the bytes. A guess becomes the file's `warning`.
// Errors name the file.
TextStream *text_stream_open(DatasetFile *file, Error *error);
void text_stream_close(TextStream *stream);

// The name of the text itself: a zip archive's member, or else the file.
const char *text_stream_name(const TextStream *stream);
// Appends some more text, which holds no NUL, or sets `ended`.
// ERROR_BAD_DATASET is reported only once all the text before the fault has been delivered, so the caller knows its
// line. Other errors are the machine's, and say nothing about the file.
bool text_stream_read(TextStream *stream, Buffer *text, bool *ended, Error *error);
