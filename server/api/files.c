// Uploaded datasets, and the result files that share their routes.
#include <fcntl.h>
#include <stdio.h>

#include "server/api/handlers.h"
#include "server/api/result_files.h"
#include "server/http/upload_form.h"
#include "server/text.h"

bool api_upload_file(Request *request, Error *error) {
    return upload_form_commit(request->form, &request->reply.body, error);
}

typedef struct {
    Request *request;
    char first_id[64], last_id[64];
} FilePage;

static void add_file(void *context, const char *json, size_t length) {
    FilePage *page = context;
    reply_list_item(page->request, json, length);
    cJSON *file = cJSON_ParseWithLength(json, length);
    snprintf(page->last_id, sizeof page->last_id, "%s", json_string(file, "id", ""));
    if (!*page->first_id)
        memcpy(page->first_id, page->last_id, sizeof page->first_id);
    cJSON_Delete(file);
}

bool api_list_files(Request *request, Error *error) {
    UploadQuery query = {.after = request_text(request, "after"),
                         .purpose = request_text(request, "purpose"),
                         .oldest_first = text_equals(request_text(request, "order"), "asc"),
                         .limit = (int)request_count(request, "limit")};
    FilePage page = {.request = request};
    bool has_more;
    reply_list_begin(request);
    if (!uploads_list(request->jobs, &query, add_file, &page, &has_more, error))
        return false;
    reply_list_end(request, has_more);
    reply_add_member(request, "first_id", page.first_id);
    reply_add_member(request, "last_id", page.last_id);
    return true;
}

bool api_get_file(Request *request, Error *error) {
    if (is_result_file(request->id))
        return result_file_show(request, error);
    return uploads_get(request->jobs, request->id, &request->reply.body, error);
}

bool api_get_file_content(Request *request, Error *error) {
    if (is_result_file(request->id))
        return result_file_send(request, error);
    Path path;
    if (!uploads_path(request->jobs, request->id, &path, error))
        return false;
    int file = open(path.text, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    return file >= 0 ? reply_download(request, file, request->id, error)
                     : fail_errno(error, ERROR_IO, "cannot open %s", path.text);
}

bool api_delete_file(Request *request, Error *error) {
    if (is_result_file(request->id))
        return fail(error, ERROR_CONFLICT, "a result file is its job's records, and goes when the job is deleted");
    reply_deleted(request, "file");
    return uploads_delete(request->jobs, request->id, error);
}
