#include "runtime/programs/prepare/discovery/dataset_files.h"

#include <string.h>

#include "runtime/programs/prepare/discovery/data_kinds.h"
#include "runtime/programs/prepare/discovery/hub_dataset.h"
#include "runtime/programs/prepare/discovery/local_dataset.h"
#include "runtime/programs/prepare/hub/hub.h"
#include "runtime/programs/prepare/paths/access.h"
#include "runtime/programs/prepare/paths/name_pattern.h"

// The name of a file that is missing is not sent to the Hub.
static bool may_be_hub_id(const char *given) {
    return hub_is_id(given) && !is_data_file(given, true);
}

FileList *dataset_files_locate(Link *link, const Spec *spec, const DatasetSpec *dataset, const char *param,
                               Error *error) {
    const cJSON *start = link_start(link);
    const char *given = dataset->path, *base = json_string(start, "base_folder", ".");
    if (json_get(json_get(json_get(start, "references"), given), "path"))
        return local_dataset_open(link, dataset, param, LOCAL_FILE, error);
    if (strncmp(given, HUB_DATASET_SCHEME, strlen(HUB_DATASET_SCHEME)) == 0)
        return hub_dataset_open(link, dataset, param, hub_patience(spec), error);
    Path path;
    PathKind kind = PATH_ABSENT;
    bool exists = false, allowed = access_resolve(start, given, ERROR_BAD_DATASET, &path, &exists, error);
    // What is there, or cannot be seen just now, must not give way to the Hub's dataset of that name.
    if (allowed ? exists && !path_inspect(path.text, &kind, error) : exists || error->code != ERROR_BAD_DATASET)
        return NULL;
    if (exists)
        return local_dataset_open(link, dataset, param, kind == PATH_FOLDER ? LOCAL_FOLDER : LOCAL_FILE, error);
    if (allowed && strpbrk(given, PATTERN_WILDCARDS))
        return local_dataset_open(link, dataset, param, LOCAL_GLOB, error);
    if (!may_be_hub_id(given)) {
        if (allowed)
            error_set(error, ERROR_BAD_DATASET, "%s does not exist; relative paths start at %s", given, base);
        return NULL;
    }
    FileList *files = hub_dataset_open(link, dataset, param, hub_patience(spec), error);
    if (!files && !*error->param)
        error_wrap(error, error->code, "%s does not exist in %s", given, base);
    return files;
}
