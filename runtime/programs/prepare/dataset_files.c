#include "runtime/programs/prepare/dataset_files.h"

#include <stdlib.h>

#include "runtime/programs/prepare/access.h"

typedef struct {
    FileList list;
    const char *name;
    Path path;
} OneFile;

static bool fetch_one(FileList *files, size_t index, Path *path, Error *error) {
    (void)index;
    (void)error;
    *path = ((OneFile *)files)->path;
    return true;
}

static bool locate(const cJSON *start, const char *given, OneFile *file, Error *error) {
    const cJSON *upload = json_get(json_get(start, "references"), given);
    file->name = json_string(upload, "filename", given);
    if (json_get(upload, "path"))
        return path_format(&file->path, error, "%s", json_string(upload, "path", ""));
    bool exists;
    if (!access_resolve(start, given, ERROR_BAD_DATASET, &file->path, &exists, error))
        return false;
    if (!exists)
        return fail(error, ERROR_BAD_DATASET, "%s does not exist; relative paths start at %s", given,
                    json_string(start, "base_folder", "."));
    PathKind kind;
    if (!path_inspect(file->path.text, &kind, error))
        return false;
    return kind == PATH_FILE || fail(error, ERROR_BAD_DATASET, "%s is %s", given,
                                     kind == PATH_FOLDER ? "a folder; name one file" : "not a regular file");
}

FileList *dataset_files_locate(Link *link, const Spec *spec, const DatasetSpec *dataset, const char *param,
                               Error *error) {
    (void)spec;
    (void)param;
    OneFile *file = malloc(sizeof *file);
    if (!file) {
        fail_memory(error);
        return NULL;
    }
    file->list = (FileList){.count = 1, .names = &file->name, .fetch = fetch_one};
    if (locate(link_start(link), dataset->path, file, error))
        return &file->list;
    free(file);
    return NULL;
}
