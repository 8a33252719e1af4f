// From bytes to UTF-8. ICU's detector says what an encoding is, and iconv converts it.
#pragma once

#include <iconv.h>

#include "runtime/common/base/buffer.h"

typedef struct {
    char name[64];     // as iconv knows it
    size_t mark_bytes; // of the byte-order mark that named it, or 0
    bool guessed;      // by ICU, which the user must be told
} Encoding;

// Whether the bytes start with a byte-order mark, and if so, what it says.
bool encoding_from_mark(const char *bytes, size_t size, Encoding *encoding);
// How many bytes a stream may take as ASCII before it has to settle its encoding by those that follow.
size_t encoding_plain_prefix(const char *bytes, size_t size);
// For bytes with no mark. What is not UTF-8 text goes to ICU. If that has no answer the encoding stays UTF-8, and
// decoding stops at the first byte that is not. Fails only for lack of memory.
bool encoding_detect(const char *bytes, size_t size, Encoding *encoding, Error *error);
// Appends a sentence that names a guessed encoding and quotes a line of the decoded `text` that would show a mistake.
void encoding_explain_guess(const Encoding *encoding, const char *text, size_t length, Buffer *warning);

// Start from {0}, which passes UTF-8 through.
typedef struct {
    bool converts;
    iconv_t converter;
} Transcoder;

// `code` is for a name that is not known.
bool transcoder_open(Transcoder *transcoder, const char *encoding, ErrorCode code, Error *error);
void transcoder_close(Transcoder *transcoder);
// Appends valid UTF-8, and returns how many bytes that took: it stops at one that is invalid or starts an incomplete
// character. `last` says that no more bytes follow.
size_t transcoder_run(Transcoder *transcoder, const char *bytes, size_t size, bool last, Buffer *text);

// All of the above, for bytes that are in memory whole. Appends their text without its mark.
bool encoding_decode(const char *bytes, size_t size, ErrorCode code, Encoding *encoding, Buffer *text, Error *error);
