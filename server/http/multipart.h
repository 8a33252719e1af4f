// A streaming parser of multipart/form-data, in bounded memory, for input cut anywhere.
// libmicrohttpd's loses the file of ordinary clients: where names have no quotes (.NET), or where a charset follows the
// boundary (Akka). It also cuts a file's name at an escaped quote. tests/e2e/test_upload_forms.py has these forms.
#pragma once

#include "runtime/common/base/buffer.h"

typedef struct {
    // `filename` is NULL for a part that gives none.
    bool (*begin)(void *context, const char *name, const char *filename, Error *error);
    bool (*data)(void *context, const char *bytes, size_t size, Error *error);
    void *context;
} MultipartSink;

enum { MULTIPART_MAX_BOUNDARY = 200 };

typedef struct {
    MultipartSink sink;
    enum { MULTIPART_PREAMBLE, MULTIPART_HEADERS, MULTIPART_DATA, MULTIPART_END } stage;
    char delimiter[MULTIPART_MAX_BOUNDARY + 5]; // CR LF, two dashes and the boundary
    Buffer held;                                // input that cannot be judged yet
} Multipart;

// `content_type` is the request's, or NULL. Errors of the parser itself are ERROR_INVALID_REQUEST.
bool multipart_begin(Multipart *parser, const char *content_type, MultipartSink sink, Error *error);
// After a failure, only multipart_free may follow.
bool multipart_feed(Multipart *parser, const char *bytes, size_t size, Error *error);
// Fails unless the closing boundary has come.
bool multipart_end(const Multipart *parser, Error *error);
void multipart_free(Multipart *parser);
