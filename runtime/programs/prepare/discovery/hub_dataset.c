#include "runtime/programs/prepare/discovery/hub_dataset.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/programs/prepare/discovery/dataset_card.h"
#include "runtime/programs/prepare/discovery/repository.h"
#include "runtime/programs/prepare/discovery/splits.h"
#include "runtime/programs/prepare/hub/hub.h"

typedef struct {
    FileList list;
    HubRepo *repo;
    StringList names; // each is the repository's id, a slash, and the file's path
} HubFiles;

// A listed file that is absent can only be one that the cache lacks while the Hub is out of reach.
static bool fetch_listed(HubRepo *repo, const char *name, Path *path, Error *error) {
    FilePlace place;
    if (!hub_fetch(repo, name, &place, error))
        return false;
    const Error *offline = hub_offline_reason(repo);
    if (place == FILE_ABSENT && offline)
        return fail(error, offline->code, "the Hub cache lacks %s of %s: %s", name, hub_name(repo), offline->message);
    if (place == FILE_ABSENT)
        return fail(error, ERROR_DOWNLOAD_FAILED, "the Hub lists %s of %s, and does not serve it", name,
                    hub_name(repo));
    return path_format(path, error, "%s/%s", hub_folder(repo), name);
}

static bool fetch(FileList *list, size_t index, Path *path, Error *error) {
    HubRepo *repo = ((HubFiles *)list)->repo;
    return fetch_listed(repo, list->names[index] + strlen(hub_name(repo)) + 1, path, error);
}

// Past the next `count` parts of a path.
static const char *after_parts(const char *path, int count) {
    for (path = strchrnul(path, '/'); --count && *path;)
        path = strchrnul(path + 1, '/');
    return path;
}

// `id` gets any revision after an @. As for huggingface_hub, a revision in an address has a slash only in a ref such as
// refs/convert/parquet, or as %2F.
static bool read_address(const DatasetSpec *dataset, Path *id, const char **glob, Error *error) {
    const char *start = dataset->path, *end = start + strlen(start);
    if (strncmp(start, HUB_DATASET_SCHEME, strlen(HUB_DATASET_SCHEME)) == 0) {
        start += strlen(HUB_DATASET_SCHEME);
        end = after_parts(start, 2);
        const char *at = memchr(start, '@', (size_t)(end - start));
        end = at && strncmp(at, "@refs/", 6) == 0 ? after_parts(at, 3) : end;
    }
    *glob = *end && end[1] ? end + 1 : NULL;
    if (dataset->revision && memchr(start, '@', (size_t)(end - start)))
        return fail(error, ERROR_BAD_DATASET, "%s has a revision already, so leave `revision` out", dataset->path);
    char *text = curl_easy_unescape(NULL, start, (int)(end - start), NULL);
    bool read = text ? path_format(id, error, "%s%s%s", text, dataset->revision ? "@" : "",
                                   dataset->revision ? dataset->revision : "")
                     : fail_memory(error);
    curl_free(text);
    return read;
}

static bool list_repository(HubRepo *repo, Repository *repository, Error *error) {
    cJSON *tree = hub_list(repo, error);
    if (!tree)
        return false;
    for (const cJSON *file = tree->child; file; file = file->next)
        string_list_add(&repository->files, "%s", file->string);
    cJSON_Delete(tree);
    string_list_sort(&repository->files);
    return !repository->files.failed || fail_memory(error);
}

static bool read_cards(HubRepo *repo, Repository *repository, Error *error) {
    static const char *const CARDS[] = CARD_FILES;
    for (size_t i = 0; i < COUNT_OF(CARDS); i++) {
        Path name, path;
        if (string_list_has(&repository->files, CARDS[i]) &&
            !(fetch_listed(repo, CARDS[i], &path, error) &&
              path_format(&name, error, "%s/%s", hub_name(repo), CARDS[i]) &&
              card_read(name.text, path.text, &repository->configs, error)))
            return false;
    }
    return true;
}

static bool choose_by_glob(const Repository *repository, const char *glob, FileChoice *choice, Error *error) {
    if (!files_matching(glob, &repository->files, "", &choice->files, error))
        return fail_within(error, ERROR_BAD_DATASET, "%s", repository->title);
    return choice->files.count || fail(error, ERROR_BAD_DATASET, "no file of %s matches %s", repository->title, glob);
}

static bool choose(HubRepo *repo, const DatasetSpec *dataset, const char *param, const char *glob, FileChoice *choice,
                   Error *error) {
    Repository repository = {.title = hub_name(repo)};
    bool chosen =
        list_repository(repo, &repository, error) &&
        (glob ? check_nothing_to_choose(dataset, param, "a glob", error) &&
                    choose_by_glob(&repository, glob, choice, error)
              : read_cards(repo, &repository, error) && repository_choose(&repository, dataset, param, choice, error));
    repository_free(&repository);
    return chosen;
}

static bool list_files(HubFiles *files, Link *link, const DatasetSpec *dataset, const char *param, const char *glob,
                       Error *error) {
    FileChoice choice = {0};
    bool listed = choose(files->repo, dataset, param, glob, &choice, error);
    for (size_t i = 0; i < choice.files.count; i++)
        string_list_add(&files->names, "%s/%s", hub_name(files->repo), choice.files.items[i]);
    if (listed)
        file_choice_tell(&choice, link, param, hub_name(files->repo));
    file_choice_free(&choice);
    files->list = (FileList){.count = files->names.count,
                             .names = (const char **)files->names.items,
                             .hub_commit = hub_commit(files->repo),
                             .fetch = fetch};
    return listed && (!files->names.failed || fail_memory(error));
}

FileList *hub_dataset_open(Link *link, const DatasetSpec *dataset, const char *param, double patience_seconds,
                           Error *error) {
    HubFiles *files = calloc(1, sizeof *files);
    if (!files) {
        fail_memory(error);
        return NULL;
    }
    Path id;
    const char *glob;
    if (read_address(dataset, &id, &glob, error) &&
        (files->repo = hub_open_dataset(id.text, patience_seconds, link, error)) &&
        list_files(files, link, dataset, param, glob, error))
        return &files->list;
    hub_close(files->repo);
    string_list_free(&files->names);
    free(files);
    return NULL;
}
