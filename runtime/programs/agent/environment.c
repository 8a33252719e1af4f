#include "runtime/programs/agent/environment.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Takes the text from `value`, and frees that.
static bool set_text(const char *name, Buffer *value) {
    bool set = !value->failed && setenv(name, buffer_text(value), true) == 0;
    buffer_free(value);
    return set;
}

static bool set_number(const char *name, int64_t number) {
    Buffer value = {0};
    buffer_printf(&value, "%lld", (long long)number);
    return set_text(name, &value);
}

// A path reaches programs that close their descriptors before starting others, and leaves nothing to clean up.
static bool set_descriptor_path(const char *name, int descriptor) {
    Buffer value = {0};
    buffer_printf(&value, "/proc/%d/fd/%d", getpid(), descriptor);
    return set_text(name, &value);
}

static bool set_like_torchrun(const ProgramContext *context) {
    static const char *const COPIED[][2] = {{"RANK", "rank"},
                                            {"ROLE_RANK", "rank"},
                                            {"WORLD_SIZE", "world"},
                                            {"ROLE_WORLD_SIZE", "world"},
                                            {"LOCAL_RANK", "local_rank"},
                                            {"LOCAL_WORLD_SIZE", "local_world"},
                                            {"GROUP_RANK", "node_rank"},
                                            {"GROUP_WORLD_SIZE", "nodes"}};
    const cJSON *start = context->start;
    bool set = true;
    for (size_t i = 0; i < COUNT_OF(COPIED); i++)
        set &= set_number(COPIED[i][0], json_integer(start, COPIED[i][1], 0));
    char *host;
    return set && set_number("MASTER_PORT", strtol(context->rendezvous, &host, 10)) &&
           setenv("MASTER_ADDR", host + (*host == ' '), true) == 0 && setenv("ROLE_NAME", "default", true) == 0 &&
           setenv("TORCHELASTIC_RUN_ID", json_string(start, "job_id", ""), true) == 0 &&
           set_number("TORCHELASTIC_RESTART_COUNT", json_integer(start, "attempt", 1) - 1) &&
           set_number("TORCHELASTIC_MAX_RESTARTS", context->spec->max_restarts);
}

// The indexes count the GPUs that this process sees, which its own CUDA_VISIBLE_DEVICES may have chosen.
static bool show_gpus(const cJSON *indexes) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    Buffer chosen = {0};
    const cJSON *index;
    cJSON_ArrayForEach(index, indexes) {
        const char *entry = visible;
        for (int skipped = 0; entry && skipped < index->valueint; skipped++)
            entry = (entry = strchr(entry, ',')) ? entry + 1 : NULL;
        buffer_append_text(&chosen, chosen.length ? "," : "");
        if (entry)
            buffer_append(&chosen, entry, strcspn(entry, ","));
        else
            buffer_printf(&chosen, "%d", visible ? -1 : index->valueint);
    }
    return set_text("CUDA_VISIBLE_DEVICES", &chosen);
}

static bool set_rank_variables(const ProgramContext *context, const char *folder) {
    const cJSON *start = context->start;
    // Trainer would take LOCAL_RANK as a reason to use only one of the GPUs.
    bool alone_with_many = json_integer(start, "world", 1) == 1 && cJSON_GetArraySize(json_get(start, "gpus")) > 1;
    return (alone_with_many || set_like_torchrun(context)) && show_gpus(json_get(start, "gpus")) &&
           (getenv("OMP_NUM_THREADS") || set_number("OMP_NUM_THREADS", json_integer(start, "threads", 1))) &&
           setenv("PYTHONUNBUFFERED", "1", false) == 0 && setenv("LOCKSTEP_JOB_DIR", folder, true) == 0 &&
           setenv("LOCKSTEP_JOB_ID", json_string(start, "job_id", ""), true) == 0 &&
           set_number("LOCKSTEP_ATTEMPT", json_integer(start, "attempt", 1)) &&
           set_descriptor_path("LOCKSTEP_REPORT", context->reports) &&
           set_descriptor_path("LOCKSTEP_STACKS", context->dumps);
}

static bool offer_python_module(Error *error) {
    Path self;
    if (!path_of_program("lockstep-agent", &self, error))
        return false;
    const char *others = getenv("PYTHONPATH");
    Buffer value = {0};
    buffer_printf(&value, "%s/python", dirname(self.text));
    if (others && *others)
        buffer_printf(&value, ":%s", others);
    return set_text("PYTHONPATH", &value) || fail_memory(error);
}

static bool enter_folder(const ProgramContext *context, Error *error) {
    const char *base = json_string(context->start, "base_folder", ".");
    const char *given = context->spec->cwd ? context->spec->cwd : ".";
    Path path, resolved;
    if (!(given[0] == '/' ? path_format(&path, error, "%s", given) : path_format(&path, error, "%s/%s", base, given)))
        return false;
    if (realpath(path.text, resolved.text) && chdir(resolved.text) == 0)
        return setenv("PWD", resolved.text, true) == 0 || fail_memory(error);
    error_set_errno(error, ERROR_INVALID_SPEC, "cannot enter %s", path.text);
    strcpy(error->param, "cwd");
    return false;
}

bool environment_prepare(const ProgramContext *context, Error *error) {
    Path folder;
    if (!path_format(&folder, error, "%s/artifacts", json_string(context->start, "job_folder", ".")) ||
        !folder_create(folder.text, error) || !enter_folder(context, error))
        return false;
    bool set = set_rank_variables(context, folder.text);
    const cJSON *variable;
    cJSON_ArrayForEach(variable, context->spec->env) {
        set &= setenv(variable->string, variable->valuestring, true) == 0;
    }
    return set ? offer_python_module(error) : fail_memory(error);
}
