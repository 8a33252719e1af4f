#include "server/cli/upload.h"

#include <ctype.h>

#include "runtime/common/base/files.h"
#include "server/text.h"

// The id of an upload or of a Hub dataset, unlike the name of a file, has no extension. It may end as set-v1.5 does.
static bool is_for_server(const char *path) {
    const char *ending = strrchr(path, '.');
    bool has_extension = ending && isalpha((unsigned char)ending[1]) && !strpbrk(ending, "/-_@");
    return text_after(path, "file-") || text_after(path, "hf://") || !(has_extension || strpbrk(path, "*?["));
}

static bool upload_file(Client *client, const char *path, cJSON *uploaded, Error *error) {
    cJSON *file = client_fetch(client, (ApiCall){.path = "/v1/files", .upload = path}, error);
    bool noted = file && (cJSON_AddStringToObject(uploaded, path, json_string(file, "id", "")) || fail_memory(error));
    cJSON_Delete(file);
    return noted;
}

static bool upload_dataset(Client *client, cJSON *dataset, cJSON *uploaded, Error *error) {
    cJSON *path = cJSON_IsObject(dataset) ? cJSON_GetObjectItemCaseSensitive(dataset, "path") : dataset;
    const char *text = cJSON_GetStringValue(path);
    PathKind kind = PATH_ABSENT;
    if (text && !path_inspect(text, &kind, error))
        return false;
    if (!text || (kind == PATH_ABSENT && is_for_server(text)))
        return true;
    if (kind == PATH_FOLDER || (kind == PATH_ABSENT && strpbrk(text, "*?[")))
        return fail(error, ERROR_INVALID_REQUEST,
                    "--upload sends single files, and %s is a folder or a glob; list its files as datasets", text);
    return (json_get(uploaded, text) || upload_file(client, text, uploaded, error)) &&
           (cJSON_SetValuestring(path, json_string(uploaded, text, "")) || fail_memory(error));
}

static bool upload_member(Client *client, cJSON *spec, const char *key, cJSON *uploaded, Error *error) {
    cJSON *value = cJSON_GetObjectItemCaseSensitive(spec, key);
    if (!cJSON_IsArray(value))
        return upload_dataset(client, value, uploaded, error);
    for (cJSON *dataset = value->child; dataset; dataset = dataset->next)
        if (!upload_dataset(client, dataset, uploaded, error))
            return false;
    return true;
}

bool upload_datasets(Client *client, cJSON *spec, cJSON *uploaded, Error *error) {
    return upload_member(client, spec, "train_dataset", uploaded, error) &&
           upload_member(client, spec, "eval_dataset", uploaded, error);
}
