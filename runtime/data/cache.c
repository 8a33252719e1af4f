// An entry is a folder, tokens/KEY, that appears by one rename and never changes. Its files are hard links where
// possible, so jobs and the cache share the space, and removing either leaves the other whole.
#include "runtime/data/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/common/base/files.h"
#include "runtime/common/protocol/cache_drafts.h"
#include "runtime/data/input_file.h"
#include "runtime/data/sources/formats.h"
#include "runtime/data/token_format.h"

enum {
    // Part of every key, so entries of other versions are never read. Raise it when a file would be read
    // differently, or when CacheManifest changes.
    CACHE_VERSION = 6,
    MOST_ENTRIES = 256,
};
static const int64_t DEFAULT_LIMIT_BYTES = (int64_t)16 << 30;
static const char *const PARTS[] = {"train.tokens", "held-out.tokens"};

typedef struct {
    DatasetReading reading;
    Digest contents; // of the local files that were read
    Digest parts[COUNT_OF(PARTS)];
    Digest labels, declared; // of the entry's files of a LabelSet, if it has one
    Digest own;              // of the bytes above
} CacheManifest;

// Of the first `count` files together, or empty for a Hub dataset.
static bool digest_contents(FileList *files, const CacheKey *key, size_t count, Digest *contents, Error *error) {
    for (size_t i = 0; key->files && i < count; i++) {
        if (key->files[i].hex[0])
            continue;
        InputFile input;
        bool read = input_file_open(&input, files, i, error) && input_file_digest(&input, &key->files[i], error);
        input_file_close(&input);
        if (!read)
            return false;
    }
    *contents = key->files ? hash_bytes(key->files, count * sizeof *key->files) : (Digest){0};
    return true;
}

static Digest name_entry(const DatasetRequest *request, Digest first_file) {
    const FileList *files = request->files;
    cJSON *options = fields_to_json(DATASET_FIELDS, request->spec, FIELD_NAMES_INPUT);
    if (!options)
        return (Digest){0};
    cJSON_DeleteItemFromObjectCaseSensitive(options, "repeat"); // which comes after the cache
    Buffer text = {0};
    buffer_printf(&text, "%s %d %d %d %s %s %s %d %d %d %d %a ", LOCKSTEP_VERSION, CACHE_VERSION, TOKEN_FILE_VERSION,
                  request->task, files->hub_commit ? files->hub_commit : first_file.hex,
                  request->tokenizer ? tokenizer_digest(request->tokenizer).hex : "-",
                  request->chat ? chat_template_digest(request->chat).hex : "-", request->vocabulary,
                  request->max_length, request->assistant_only_loss, request->completion_only_loss,
                  request->held_out_share);
    json_print(&text, options);
    cJSON_Delete(options);
    for (size_t i = 0; i < files->count; i++)
        buffer_printf(&text, "%s%c", files->hub_commit ? files->names[i] : format_of_name(files->names[i]), '\0');
    Digest name = text.failed ? (Digest){0} : hash_bytes(text.data, text.length);
    buffer_free(&text);
    return name;
}

bool cache_key(const DatasetRequest *request, CacheKey *key, Error *error) {
    *key = (CacheKey){0};
    if (!request->cache_folder)
        return true;
    if (!request->files->hub_commit && !(key->files = calloc(request->files->count, sizeof *key->files)))
        return fail_memory(error);
    Digest first_file;
    if (!digest_contents(request->files, key, 1, &first_file, error))
        return false;
    key->name = name_entry(request, first_file);
    return true;
}

// NULL for a part that the request does not have.
static const char *job_path(const DatasetRequest *request, size_t part) {
    return part == 0 ? request->output_path : request->held_out_share > 0 ? request->held_out_path : NULL;
}

static bool link_or_copy(const char *from, const char *to, Error *error) {
    unlink(to);
    return link(from, to) == 0 || file_copy(from, to, error);
}

typedef enum { ENTRY_SOUND, ENTRY_UNREADABLE, ENTRY_DAMAGED, ENTRY_OUTDATED } EntryState;

static bool is_missing(const char *path) {
    PathKind kind;
    return path_inspect(path, &kind, &(Error){0}) && kind == PATH_ABSENT;
}

static EntryState read_manifest(const char *entry, CacheManifest *manifest) {
    Error ignored;
    Path path;
    if (!path_format(&path, &ignored, "%s/manifest", entry))
        return ENTRY_UNREADABLE;
    FILE *file = fopen(path.text, "rbe");
    if (!file)
        return errno == ENOENT ? ENTRY_DAMAGED : ENTRY_UNREADABLE;
    bool complete = fread(manifest, sizeof *manifest, 1, file) == 1, failed = ferror(file);
    fclose(file);
    if (!complete)
        return failed ? ENTRY_UNREADABLE : ENTRY_DAMAGED;
    Digest own = hash_bytes(manifest, offsetof(CacheManifest, own));
    return memcmp(own.hex, manifest->own.hex, sizeof own) == 0 ? ENTRY_SOUND : ENTRY_DAMAGED;
}

static EntryState check_contents(FileList *files, const CacheKey *key, const CacheManifest *manifest) {
    Digest contents;
    if (manifest->reading.files > files->count)
        return ENTRY_DAMAGED;
    if (!digest_contents(files, key, manifest->reading.files, &contents, &(Error){0}))
        return ENTRY_UNREADABLE;
    return strcmp(contents.hex, manifest->contents.hex) == 0 ? ENTRY_SOUND : ENTRY_OUTDATED;
}

// Checks the job's own link or copy, which nothing that happens to the cache afterwards can take away.
static EntryState fetch_part(const char *entry, size_t part, const CacheManifest *manifest, const char *to) {
    Error ignored;
    Path from, temporary;
    Digest digest;
    if (!path_format(&from, &ignored, "%s/%s", entry, PARTS[part]) ||
        !path_format(&temporary, &ignored, "%s.cached.tmp", to))
        return ENTRY_UNREADABLE;
    EntryState state;
    if (!link_or_copy(from.text, temporary.text, &ignored) || !hash_file(temporary.text, ERROR_IO, &digest, &ignored))
        state = is_missing(from.text) ? ENTRY_DAMAGED : ENTRY_UNREADABLE;
    else if (strcmp(digest.hex, manifest->parts[part].hex) != 0)
        state = ENTRY_DAMAGED;
    else
        state = file_publish(temporary.text, to, &ignored) ? ENTRY_SOUND : ENTRY_UNREADABLE;
    unlink(temporary.text);
    return state;
}

// Unmap it whatever its state.
static EntryState map_checked(const char *entry, const char *name, const Digest *digest, MappedFile *file) {
    Error ignored;
    Path path;
    if (!path_format(&path, &ignored, "%s/%s", entry, name))
        return ENTRY_UNREADABLE;
    if (!file_map(path.text, ERROR_IO, file, &ignored))
        return is_missing(path.text) ? ENTRY_DAMAGED : ENTRY_UNREADABLE;
    return strcmp(hash_bytes(file->data, file->size).hex, digest->hex) == 0 ? ENTRY_SOUND : ENTRY_DAMAGED;
}

static EntryState fetch_labels(const char *entry, const CacheManifest *manifest, LabelSet *set) {
    MappedFile file = {0}, declared = {0};
    EntryState state = map_checked(entry, "labels", &manifest->labels, &file);
    if (state == ENTRY_SOUND)
        state = map_checked(entry, "declared", &manifest->declared, &declared);
    const Label *labels = (const Label *)file.data;
    for (size_t i = 0; state == ENTRY_SOUND && i < file.size / sizeof *labels; i++)
        if (!label_set_include(set, labels[i].name, labels[i].first, &(int){0}, &(Error){0}))
            state = ENTRY_UNREADABLE;
    if (state == ENTRY_SOUND && declared.size)
        buffer_append(&set->declared, declared.data, declared.size);
    file_unmap(&file);
    file_unmap(&declared);
    return set->declared.failed ? ENTRY_UNREADABLE : state;
}

bool cache_fetch(const DatasetRequest *request, const CacheKey *key, DatasetReading *reading) {
    Error ignored;
    Path entry;
    CacheManifest manifest;
    if (!key->name.hex[0] || !path_format(&entry, &ignored, "%s/tokens/%s", request->cache_folder, key->name.hex) ||
        is_missing(entry.text))
        return false;
    EntryState state = read_manifest(entry.text, &manifest);
    if (state == ENTRY_SOUND)
        state = check_contents(request->files, key, &manifest);
    LabelSet labels = {0};
    if (state == ENTRY_SOUND && request->labels)
        state = fetch_labels(entry.text, &manifest, &labels);
    for (size_t part = 0; state == ENTRY_SOUND && part < COUNT_OF(PARTS); part++)
        if (job_path(request, part))
            state = fetch_part(entry.text, part, &manifest, job_path(request, part));
    if (state == ENTRY_DAMAGED || state == ENTRY_OUTDATED)
        folder_remove(entry.text, &ignored);
    if (state != ENTRY_SOUND) {
        label_set_free(&labels);
        return false;
    }
    if (request->labels)
        *request->labels = labels;
    utimensat(AT_FDCWD, entry.text, NULL, 0);
    *reading = manifest.reading;
    return true;
}

typedef struct {
    char name[NAME_MAX + 1];
    int64_t used_nanoseconds, bytes;
} EntryUsage;

static int newest_first(const void *a, const void *b) {
    int64_t first = ((const EntryUsage *)a)->used_nanoseconds, second = ((const EntryUsage *)b)->used_nanoseconds;
    return (first < second) - (first > second);
}

// Appends a EntryUsage to the list, for an entry or a draft.
static bool list_entry(void *list, const char *folder, const char *name, Error *error) {
    Path path;
    struct stat status;
    if (!path_format(&path, error, "%s/%s", folder, name) || stat(path.text, &status) != 0)
        return true;
    EntryUsage usage = {.used_nanoseconds = status.st_mtim.tv_sec * INT64_C(1000000000) + status.st_mtim.tv_nsec};
    snprintf(usage.name, sizeof usage.name, "%s", name);
    for (size_t part = 0; part < COUNT_OF(PARTS); part++)
        if (path_format(&path, error, "%s/%s/%s", folder, name, PARTS[part]) && stat(path.text, &status) == 0)
            usage.bytes += status.st_size;
    buffer_append(list, &usage, sizeof usage);
    return true;
}

static void evict(const char *folder, int64_t limit_bytes, Digest stored) {
    Buffer list = {0};
    folder_visit(folder, list_entry, &list, &(Error){0});
    EntryUsage *entries = (EntryUsage *)list.data;
    size_t count = list.length / sizeof *entries;
    if (count)
        qsort(entries, count, sizeof *entries, newest_first);
    int64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += entries[i].bytes;
    for (size_t i = count; i-- > 0 && (bytes > limit_bytes || i >= MOST_ENTRIES);) {
        Error ignored;
        Path path;
        if (strcmp(entries[i].name, stored.hex) != 0 &&
            path_format(&path, &ignored, "%s/%s", folder, entries[i].name) && folder_remove(path.text, &ignored))
            bytes -= entries[i].bytes;
    }
    buffer_free(&list);
}

static bool make_manifest(const DatasetRequest *request, const CacheKey *key, const DatasetReading *reading,
                          CacheManifest *manifest, Error *error) {
    memset(manifest, 0, sizeof *manifest);
    memcpy(&manifest->reading, reading, sizeof *reading);
    if (!digest_contents(request->files, key, reading->files, &manifest->contents, error))
        return false;
    for (size_t part = 0; part < COUNT_OF(PARTS); part++)
        if (job_path(request, part) && !hash_file(job_path(request, part), ERROR_IO, &manifest->parts[part], error))
            return false;
    const LabelSet *set = request->labels;
    if (set) {
        manifest->labels = hash_bytes(set->labels.data, set->labels.length);
        manifest->declared = hash_bytes(set->declared.data, set->declared.length);
    }
    manifest->own = hash_bytes(manifest, offsetof(CacheManifest, own));
    return true;
}

static bool fill_draft(const char *draft, const DatasetRequest *request, const CacheManifest *manifest, Error *error) {
    Path path;
    for (size_t part = 0; part < COUNT_OF(PARTS); part++) {
        const char *from = job_path(request, part);
        if (from && !(path_format(&path, error, "%s/%s", draft, PARTS[part]) && link_or_copy(from, path.text, error)))
            return false;
    }
    const LabelSet *set = request->labels;
    if (set && !(path_format(&path, error, "%s/labels", draft) &&
                 file_replace(path.text, set->labels.data, set->labels.length, error) &&
                 path_format(&path, error, "%s/declared", draft) &&
                 file_replace(path.text, set->declared.data, set->declared.length, error)))
        return false;
    return path_format(&path, error, "%s/manifest", draft) &&
           file_replace(path.text, manifest, sizeof *manifest, error);
}

void cache_store(const DatasetRequest *request, const CacheKey *key, const DatasetReading *reading) {
    Error ignored;
    Path folder, entry, draft;
    CacheManifest manifest;
    if (!key->name.hex[0] || !path_format(&folder, &ignored, "%s/tokens", request->cache_folder) ||
        !path_format(&entry, &ignored, "%s/%s", folder.text, key->name.hex) || !folder_create(folder.text, &ignored) ||
        !make_manifest(request, key, reading, &manifest, &ignored))
        return;
    int lock = cache_draft_create(entry.text, &draft);
    if (lock < 0)
        return;
    // The rename fails if another job has just stored the same entry.
    if (!fill_draft(draft.text, request, &manifest, &ignored) || !file_publish(draft.text, entry.text, &ignored))
        folder_remove(draft.text, &ignored);
    close(lock);
    evict(folder.text, request->cache_limit_bytes ? request->cache_limit_bytes : DEFAULT_LIMIT_BYTES, key->name);
}
