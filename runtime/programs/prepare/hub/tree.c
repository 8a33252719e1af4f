// The list of a commit's files. A snapshot cannot serve for it, since it has only those that were ever fetched.
#include <libgen.h>
#include <stdio.h>
#include <string.h>

#include "runtime/programs/prepare/hub/repo.h"

enum { TREE_FORMAT = 1, MAX_ENTRIES = 1000000, MAX_PAGES = 10000 };

static bool stays_within(const char *path) {
    for (const char *part = path;; part++) {
        size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") == length)
            return false;
        if (!*(part += length))
            return true;
    }
}

static bool all_stay_within(const cJSON *tree) {
    for (const cJSON *file = tree->child; file; file = file->next)
        if (!stays_within(file->string))
            return false;
    return true;
}

bool hub_tree_read(const HubCache *cache, const HubCommit *commit, cJSON **tree, Error *error) {
    Path path;
    bool exists;
    *tree = NULL;
    if (!hub_cache_tree(cache, commit, &path, error) || !file_exists(path.text, &exists, error))
        return false;
    cJSON *stored = exists ? json_read_file(path.text, ERROR_BAD_DATASET, error) : NULL;
    const cJSON *files = json_get(stored, "files");
    if (json_integer(stored, "format_version", 0) == TREE_FORMAT && cJSON_IsObject(files) && all_stay_within(files))
        *tree = cJSON_DetachItemFromObjectCaseSensitive(stored, "files");
    bool is_damaged_at_worst = !exists || stored || !error_blames_machine(error);
    cJSON_Delete(stored);
    return is_damaged_at_worst;
}

static bool copy_member(cJSON *to, const char *key, const cJSON *value) {
    return !value || json_set(to, key, cJSON_Duplicate(value, false));
}

static bool add_file(cJSON *tree, const cJSON *entry) {
    const cJSON *large = json_get(entry, "lfs");
    cJSON *file = cJSON_AddObjectToObject(tree, json_string(entry, "path", ""));
    return file && copy_member(file, "size", json_get(entry, "size")) &&
           copy_member(file, "blob_id", json_get(entry, "oid")) &&
           copy_member(file, "lfs_sha256", json_get(large, "oid")) &&
           copy_member(file, "lfs_size", json_get(large, "size")) &&
           copy_member(file, "xet_hash", json_get(entry, "xetHash"));
}

static bool add_page(const HubRepo *repo, const cJSON *page, cJSON *tree, size_t *entries, Error *error) {
    if (!cJSON_IsArray(page))
        return fail(error, ERROR_DOWNLOAD_FAILED, "the Hub's list of the files of %s is no list", repo->name);
    for (const cJSON *entry = page->child; entry; entry = entry->next) {
        if (++*entries > MAX_ENTRIES)
            return fail(error, repo->kind->code, "%s has over %d files and folders", repo->name, MAX_ENTRIES);
        if (!stays_within(json_string(entry, "path", "")))
            return fail(error, ERROR_DOWNLOAD_FAILED, "the Hub lists a file that lies outside %s", repo->name);
        if (strcmp(json_string(entry, "type", ""), "file") == 0 && !add_file(tree, entry))
            return fail_memory(error);
    }
    return true;
}

static bool add_pages(HubRepo *repo, cJSON *tree, Error *error) {
    HubReply reply = {0};
    size_t entries = 0;
    for (int pages = 0; pages == 0 || reply.last.has_next_page; pages++) {
        if (pages == MAX_PAGES || (pages && !*reply.last.cursor))
            return fail(error, ERROR_DOWNLOAD_FAILED, "the Hub's list of the files of %s cannot be read to its end",
                        repo->name);
        char query[sizeof reply.last.cursor + 32];
        snprintf(query, sizeof query, "recursive=true%s%s", pages ? "&" : "", reply.last.cursor);
        cJSON *page = hub_ask_api(repo, "tree", query, true, &reply, error);
        bool added = page && add_page(repo, page, tree, &entries, error);
        cJSON_Delete(page);
        if (!added)
            return false;
    }
    return true;
}

static bool store(const HubRepo *repo, const cJSON *stored, Error *error) {
    Path path;
    if (!hub_cache_tree(&repo->cache, &repo->commit, &path, error))
        return false;
    Path parent = path;
    return folder_create(dirname(parent.text), error) && json_write_file(path.text, stored, error);
}

cJSON *hub_tree_fetch(HubRepo *repo, Error *error) {
    cJSON *stored = cJSON_CreateObject();
    cJSON *tree = cJSON_AddNumberToObject(stored, "format_version", TREE_FORMAT)
                      ? cJSON_AddObjectToObject(stored, "files")
                      : NULL;
    bool fetched = tree ? add_pages(repo, tree, error) && store(repo, stored, error) : fail_memory(error);
    tree = fetched ? cJSON_DetachItemViaPointer(stored, tree) : NULL;
    cJSON_Delete(stored);
    return tree;
}
