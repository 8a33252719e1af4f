#include "server/http/upload_form.h"

#include <stdio.h>
#include <stdlib.h>

#include "runtime/common/base/utf8.h"
#include "server/http/multipart.h"
#include "server/text.h"

typedef enum { PART_PURPOSE, PART_ANCHOR, PART_SECONDS, PART_COUNT, PART_FILE } FormPart;

static const char *const PART_NAMES[PART_COUNT] = {
    [PART_PURPOSE] = "purpose", [PART_ANCHOR] = "expires_after[anchor]", [PART_SECONDS] = "expires_after[seconds]"};

// What a body may hold beside the file: boundaries, headers and fields.
enum { MAX_FRAMING_BYTES = 64 << 10 };

struct UploadForm {
    Jobs *jobs;
    Multipart parser;
    Upload *upload;
    int64_t body_bytes, file_bytes, max_bytes;
    FormPart current;
    char filename[NAME_MAX + 1], values[PART_COUNT][64];
};

static bool fail_too_large(int64_t max_bytes, Error *error) {
    return fail_field(error, ERROR_TOO_LARGE, "file",
                      "the upload is larger than the limit of %lld bytes, which --max-upload-bytes raises",
                      (long long)max_bytes);
}

static bool begin_file(UploadForm *form, const char *filename, Error *error) {
    if (form->upload)
        return fail_field(error, ERROR_INVALID_REQUEST, "file", "an upload takes one file, and this has several");
    if (!filename)
        return fail_field(error, ERROR_INVALID_REQUEST, "file",
                          "the part named file is a field, not a file; with curl, write -F file=@PATH");
    // The name is only a label, but its ending tells the format, so that is the part that a long one keeps.
    const char *name = filename + strlen(filename);
    while (name > filename && !strchr("/\\", name[-1]) && strlen(name) < NAME_MAX)
        name--;
    snprintf(form->filename, sizeof form->filename, "%s", *name ? name : "upload");
    utf8_make_printable(form->filename);
    form->current = PART_FILE;
    form->upload = upload_begin(form->jobs, error);
    return form->upload;
}

static bool begin_part(void *context, const char *name, const char *filename, Error *error) {
    UploadForm *form = context;
    if (text_equals(name, "file"))
        return begin_file(form, filename, error);
    for (form->current = 0; form->current < PART_COUNT; form->current++)
        if (text_equals(name, PART_NAMES[form->current]))
            return !*form->values[form->current] ||
                   fail_field(error, ERROR_INVALID_REQUEST, name, "the form gives %s twice", name);
    return fail_field(error, ERROR_INVALID_REQUEST, name,
                      "unknown form field \"%.100s\"; an upload has a file, and optionally a purpose and expires_after",
                      name);
}

static bool add_data(void *context, const char *bytes, size_t size, Error *error) {
    UploadForm *form = context;
    if (form->current == PART_FILE)
        return (form->file_bytes += (int64_t)size) > form->max_bytes ? fail_too_large(form->max_bytes, error)
                                                                     : upload_write(form->upload, bytes, size, error);
    char *value = form->values[form->current];
    size_t length = strlen(value);
    if (length + size >= sizeof form->values[0] || memchr(bytes, '\0', size))
        return fail_field(error, ERROR_INVALID_REQUEST, PART_NAMES[form->current], "%s must be text of under %zu bytes",
                          PART_NAMES[form->current], sizeof form->values[0]);
    memcpy(value + length, bytes, size);
    return true;
}

UploadForm *upload_form_begin(Jobs *jobs, const char *content_type, int64_t declared_bytes, int64_t max_bytes,
                              Error *error) {
    if (declared_bytes > max_bytes + MAX_FRAMING_BYTES) {
        fail_too_large(max_bytes, error);
        return NULL;
    }
    UploadForm *form = malloc(sizeof *form);
    if (!form) {
        fail_memory(error);
        return NULL;
    }
    *form = (UploadForm){.jobs = jobs, .max_bytes = max_bytes};
    if (multipart_begin(&form->parser, content_type, (MultipartSink){begin_part, add_data, form}, error))
        return form;
    upload_form_free(form);
    return NULL;
}

bool upload_form_feed(UploadForm *form, const char *bytes, size_t size, Error *error) {
    if ((form->body_bytes += (int64_t)size) > form->max_bytes + MAX_FRAMING_BYTES)
        return fail_too_large(form->max_bytes, error);
    return multipart_feed(&form->parser, bytes, size, error);
}

static bool read_lifetime(const UploadForm *form, int64_t *seconds, Error *error) {
    const char *anchor = form->values[PART_ANCHOR], *text = form->values[PART_SECONDS];
    if (*anchor && !text_equals(anchor, "created_at"))
        return fail_field(error, ERROR_INVALID_REQUEST, PART_NAMES[PART_ANCHOR], "%s must be created_at",
                          PART_NAMES[PART_ANCHOR]);
    *seconds = 0;
    return (!*anchor && !*text) || (text_to_count(text, seconds) && *seconds > 0 && *seconds <= INT32_MAX) ||
           fail_field(error, ERROR_INVALID_REQUEST, PART_NAMES[PART_SECONDS], "%s must be a whole number from 1 to %d",
                      PART_NAMES[PART_SECONDS], INT32_MAX);
}

bool upload_form_commit(UploadForm *form, Buffer *out, Error *error) {
    int64_t lifetime;
    if (!multipart_end(&form->parser, error) || !read_lifetime(form, &lifetime, error))
        return false;
    if (!form->upload)
        return fail_field(error, ERROR_INVALID_REQUEST, "file", "the form has no file; with curl, add -F file=@PATH");
    char *purpose = form->values[PART_PURPOSE];
    utf8_make_printable(purpose);
    Upload *upload = form->upload;
    form->upload = NULL;
    return upload_commit(upload, form->filename, *purpose ? purpose : "fine-tune", lifetime, out, error);
}

void upload_form_free(UploadForm *form) {
    if (!form)
        return;
    if (form->upload)
        upload_abort(form->upload);
    multipart_free(&form->parser);
    free(form);
}
