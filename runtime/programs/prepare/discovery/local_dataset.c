#include "runtime/programs/prepare/discovery/local_dataset.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/pulse.h"
#include "runtime/programs/prepare/discovery/dataset_card.h"
#include "runtime/programs/prepare/discovery/repository.h"
#include "runtime/programs/prepare/paths/access.h"
#include "runtime/programs/prepare/paths/folder_walk.h"
#include "runtime/programs/prepare/paths/name_pattern.h"

typedef struct {
    FileList list;
    const cJSON *start;
    const char *upload_path; // NULL unless it is an upload
    StringList names;
} LocalFiles;

// The path is checked anew, since a link may have changed while the earlier files were read.
static bool fetch(FileList *list, size_t index, Path *path, Error *error) {
    const LocalFiles *files = (LocalFiles *)list;
    const char *name = list->names[index];
    if (files->upload_path)
        return path_format(path, error, "%s", files->upload_path);
    bool exists, is_regular;
    return access_resolve(files->start, name, ERROR_BAD_DATASET, path, &exists, error) &&
           (exists || fail(error, ERROR_BAD_DATASET, "%s is gone, or is a link that leads nowhere", name)) &&
           file_exists(path->text, &is_regular, error) &&
           (is_regular || fail(error, ERROR_BAD_DATASET, "%s is not a regular file", name));
}

static bool read_cards(const cJSON *start, const char *root, cJSON **configs, Error *error) {
    static const char *const CARDS[] = CARD_FILES;
    for (size_t i = 0; i < COUNT_OF(CARDS); i++) {
        Path name, path;
        bool exists;
        if (!path_format(&name, error, "%s%s", root, CARDS[i]) ||
            !access_resolve(start, name.text, ERROR_BAD_DATASET, &path, &exists, error) ||
            (exists && !file_exists(path.text, &exists, error)) ||
            (exists && !card_read(name.text, path.text, configs, error)))
            return false;
    }
    return true;
}

static bool choose_in_folder(const cJSON *start, const DatasetSpec *dataset, const char *param, Path *root,
                             FileChoice *choice, Error *error) {
    size_t length = strlen(dataset->path);
    while (length && dataset->path[length - 1] == '/')
        length--;
    Path title;
    Repository repository = {.title = title.text, .is_local = true};
    bool chosen = path_format(&title, error, "%.*s", (int)length, dataset->path) &&
                  path_format(root, error, "%s/", title.text) &&
                  read_cards(start, root->text, &repository.configs, error) &&
                  folder_walk(start, root->text, "**", &repository.files, &choice->passed_over, error) &&
                  repository_choose(&repository, dataset, param, choice, error);
    repository_free(&repository);
    return chosen;
}

// The folders that a glob starts with: those without a wildcard, or which really have one in their names.
static bool find_root(const cJSON *start, const char *glob, Path *root, Error *error) {
    if (!path_format(root, error, "%s", glob))
        return false;
    for (size_t length = strlen(glob);;) {
        const char *slash = memrchr(glob, '/', length - 1);
        root->text[length = slash ? (size_t)(slash + 1 - glob) : 0] = '\0';
        if (!strpbrk(root->text, PATTERN_WILDCARDS))
            return true;
        Path resolved;
        bool exists;
        bool is_open = access_resolve(start, root->text, ERROR_BAD_DATASET, &resolved, &exists, error);
        if (is_open ? exists : error_blames_machine(error))
            return is_open;
    }
}

static bool choose_by_glob(const cJSON *start, const char *glob, Path *root, FileChoice *choice, Error *error) {
    if (!find_root(start, glob, root, error) ||
        !folder_walk(start, root->text, glob + strlen(root->text), &choice->files, &choice->passed_over, error))
        return false;
    string_list_sort(&choice->passed_over);
    if (!choice->files.count && choice->passed_over.count)
        return fail(error, ERROR_BAD_DATASET, "no file matches %s, which does not enter: %s", glob,
                    string_list_in_words(&choice->passed_over).text);
    return choice->files.count ||
           fail(error, ERROR_BAD_DATASET, "%s does not exist, and no file matches it; relative paths start at %s", glob,
                json_string(start, "base_folder", "."));
}

static bool choose(LocalFiles *files, const DatasetSpec *dataset, const char *param, LocalSource source, Path *root,
                   FileChoice *choice, Error *error) {
    if (dataset->revision) {
        error_set(error, ERROR_BAD_DATASET, "`revision` is for a Hub dataset, and %s is on the server", dataset->path);
        snprintf(error->param, sizeof error->param, "%s.revision", param);
        return false;
    }
    if (source == LOCAL_FOLDER)
        return choose_in_folder(files->start, dataset, param, root, choice, error);
    if (!check_nothing_to_choose(dataset, param, source == LOCAL_GLOB ? "a glob" : "one file", error))
        return false;
    if (source == LOCAL_GLOB)
        return choose_by_glob(files->start, dataset->path, root, choice, error);
    const cJSON *upload = json_get(json_get(files->start, "references"), dataset->path);
    files->upload_path = json_string(upload, "path", NULL);
    string_list_add(&choice->files, "%s", json_string(upload, "filename", dataset->path));
    return !choice->files.failed || fail_memory(error);
}

// Every file is checked now, so that the last one cannot refuse the job after a long wait.
static bool list_files(LocalFiles *files, const char *root, const StringList *chosen, Error *error) {
    for (size_t i = 0; i < chosen->count; i++)
        string_list_add(&files->names, "%s%s", root, chosen->items[i]);
    if (files->names.failed)
        return fail_memory(error);
    files->list = (FileList){.count = files->names.count, .names = (const char **)files->names.items, .fetch = fetch};
    for (size_t i = 0; i < files->list.count; i++, pulse_advance())
        if (!fetch(&files->list, i, &(Path){0}, error))
            return false;
    return true;
}

FileList *local_dataset_open(Link *link, const DatasetSpec *dataset, const char *param, LocalSource source,
                             Error *error) {
    LocalFiles *files = calloc(1, sizeof *files);
    if (!files) {
        fail_memory(error);
        return NULL;
    }
    files->start = link_start(link);
    FileChoice choice = {0};
    Path root = {""};
    bool listed = choose(files, dataset, param, source, &root, &choice, error) &&
                  list_files(files, root.text, &choice.files, error);
    if (listed)
        file_choice_tell(&choice, link, param, dataset->path);
    file_choice_free(&choice);
    if (listed)
        return &files->list;
    string_list_free(&files->names);
    free(files);
    return NULL;
}
