// OpenAI's routes for models, which here are jobs' results and checkpoints.
#include <stdio.h>

#include "server/api/handlers.h"

enum { MAX_JOBS_LISTED = 1000 };

// `job` has `name` and `created_at`.
static void print_model(Buffer *out, const char *id, const cJSON *job) {
    buffer_printf(out, "{\"object\":\"model\",\"owned_by\":\"lockstep\",\"created\":%lld",
                  (long long)json_integer(job, "created_at", 0));
    json_print_text_member(out, "id", id);
    json_print_text_member(out, "name", json_string(job, "name", NULL));
    buffer_append_text(out, "}");
}

static void add_model(Request *request, const char *id, const cJSON *job) {
    reply_list_item(request, "", 0);
    print_model(&request->reply.body, id, job);
}

static void add_models(void *request, const char *json, size_t length) {
    cJSON *job = cJSON_ParseWithLength(json, length);
    ((Request *)request)->reply.body.failed |= !job;
    const char *id = json_string(job, "id", "");
    if (json_get(job, "artifacts_step"))
        add_model(request, id, job);
    const cJSON *step, *steps = json_get(job, "checkpoints");
    cJSON_ArrayForEach(step, steps) {
        char name[64];
        snprintf(name, sizeof name, "%s@%.0f", id, step->valuedouble);
        add_model(request, name, job);
    }
    cJSON_Delete(job);
}

bool api_list_models(Request *request, Error *error) {
    reply_list_begin(request);
    if (!jobs_list_models(request->jobs, MAX_JOBS_LISTED, add_models, request, error))
        return false;
    reply_list_end(request, false);
    return true;
}

bool api_get_model(Request *request, Error *error) {
    Buffer text = {0};
    cJSON *job = NULL;
    bool found = jobs_get_of_model(request->jobs, request->id, &text, error) &&
                 ((job = cJSON_ParseWithLength(text.data, text.length)) || fail_memory(error));
    if (found)
        print_model(&request->reply.body, request->id, job);
    cJSON_Delete(job);
    buffer_free(&text);
    return found;
}
