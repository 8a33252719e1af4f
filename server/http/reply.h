// Building and sending replies.
#pragma once

#include "server/http/request.h"

// `name` must be a literal.
void reply_header(Request *request, const char *name, const char *format, ...) PRINTF_LIKE(3);

// Each replaces whatever the reply held.
void reply_error(Request *request, const Error *error);
// For refusals that belong to HTTP and have no ErrorCode.
void reply_refusal(Request *request, unsigned status, const char *code, const char *message);
void reply_unauthorized(Request *request);
// The body that reply_error gives, for a stream that has begun.
void reply_print_error(Buffer *out, const Error *error);
// For an instant read that proves long: its handler is run again, as WORK_READ.
void reply_later(Request *request);

// A list is begun, given items, and ended. reply_list_item is an ItemVisitor whose context is the request.
void reply_list_begin(Request *request);
void reply_list_item(void *request, const char *json, size_t length);
void reply_list_end(Request *request, bool has_more);
// Adds a member after the end of the list, or of any other object that the body holds.
void reply_add_member(Request *request, const char *name, const char *text_or_null);
void reply_add_count(Request *request, const char *name, int64_t count);

// Says that the `object` with the request's id is gone.
void reply_deleted(Request *request, const char *object);
// Prints the value as the body, and deletes it. NULL stands for a failure to build it.
bool reply_json(Request *request, cJSON *value, Error *error);
// Tags the reply. True if the client holds this version, in which case the reply is a finished 304.
bool reply_is_cached(Request *request, const char *version);

// A file to save under `filename`, with a tag and support for a Range. Takes the descriptor, even on failure.
bool reply_download(Request *request, int descriptor, const char *filename, Error *error);

// For a content reader: copies what fits of the page after `*sent`, and counts it there.
ssize_t reply_copy_out(const Buffer *page, size_t *sent, char *out, size_t room);

// A large reply is refused while too many others wait for their clients to read them.
enum MHD_Result reply_send(Request *request);
void reply_free(Reply *reply);
