// An entry is a folder, tokens/KEY, that appears by one rename and never changes. Its files are hard links where
// possible, so jobs and the cache share the space, and removing either leaves the other whole.
#include "runtime/data/cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/data/reader.h"
#include "runtime/data/token_format.h"

enum {
    // Part of every key, so entries of other versions are never read. Raise it when a row rule or Manifest changes.
    CACHE_VERSION = 2,
    MOST_ENTRIES = 256,
};
static const int64_t DEFAULT_LIMIT_BYTES = (int64_t)16 << 30;
static const char *const PARTS[] = {"train.tokens", "held-out.tokens"};

typedef struct {
    DatasetReport report;
    Digest parts[COUNT_OF(PARTS)];
    Digest own; // of the bytes above
} Manifest;

Digest cache_key(const DatasetRequest *request, Digest content) {
    static const char *const OPTIONS[] = {"format", "text_field", "encoding",    "delimiter",
                                          "skip",   "limit",      "concatenate", "append_eos"};
    Buffer text = {0};
    buffer_printf(&text, "%s %d %d %s %d %s %s %d %d %d %a", LOCKSTEP_VERSION, CACHE_VERSION, TOKEN_FILE_VERSION,
                  content.hex, format_of_name(request->display_name),
                  request->tokenizer ? tokenizer_digest(request->tokenizer).hex : "-",
                  request->chat ? chat_template_digest(request->chat).hex : "-", request->vocabulary,
                  request->max_length, request->assistant_only_loss, request->held_out_share);
    for (size_t i = 0; i < COUNT_OF(OPTIONS); i++) {
        const cJSON *value = json_get(request->options, OPTIONS[i]);
        buffer_append_text(&text, " ");
        if (value)
            json_print(&text, value);
    }
    Digest key = text.failed ? (Digest){0} : hash_bytes(text.data, text.length);
    buffer_free(&text);
    return key;
}

// NULL for a part that the request does not have.
static const char *job_path(const DatasetRequest *request, size_t part) {
    return part == 0 ? request->output_path : request->held_out_share > 0 ? request->held_out_path : NULL;
}

static bool link_or_copy(const char *from, const char *to, Error *error) {
    unlink(to);
    return link(from, to) == 0 || file_copy(from, to, error);
}

static bool read_manifest(const char *entry, Manifest *manifest, Error *error) {
    Path path;
    FILE *file = path_format(&path, error, "%s/manifest", entry) ? fopen(path.text, "rbe") : NULL;
    if (!file)
        return false;
    bool complete = fread(manifest, sizeof *manifest, 1, file) == 1;
    fclose(file);
    return complete &&
           memcmp(hash_bytes(manifest, offsetof(Manifest, own)).hex, manifest->own.hex, sizeof(Digest)) == 0;
}

// Checks the job's own link or copy, which nothing that happens to the cache afterwards can take away.
static bool fetch_part(const char *entry, size_t part, const Manifest *manifest, const char *to, Error *error) {
    Path from, temporary;
    Digest digest;
    if (!path_format(&from, error, "%s/%s", entry, PARTS[part]) || !path_format(&temporary, error, "%s.cached", to))
        return false;
    bool fetched = link_or_copy(from.text, temporary.text, error) &&
                   hash_file(temporary.text, ERROR_IO, &digest, error) &&
                   strcmp(digest.hex, manifest->parts[part].hex) == 0 && file_publish(temporary.text, to, error);
    unlink(temporary.text);
    return fetched;
}

bool cache_fetch(const DatasetRequest *request, Digest key, DatasetReport *report) {
    Error ignored;
    Path entry;
    Manifest manifest;
    if (!key.hex[0] || !path_format(&entry, &ignored, "%s/tokens/%s", request->cache_folder, key.hex) ||
        !path_is_folder(entry.text))
        return false;
    bool sound = read_manifest(entry.text, &manifest, &ignored);
    for (size_t part = 0; sound && part < COUNT_OF(PARTS); part++)
        sound = !job_path(request, part) || fetch_part(entry.text, part, &manifest, job_path(request, part), &ignored);
    if (!sound) {
        folder_remove(entry.text, &ignored);
        return false;
    }
    utimensat(AT_FDCWD, entry.text, NULL, 0);
    *report = manifest.report;
    return true;
}

typedef struct {
    char name[NAME_MAX + 1];
    int64_t used_nanoseconds, bytes;
} Usage;

static int newest_first(const void *a, const void *b) {
    int64_t first = ((const Usage *)a)->used_nanoseconds, second = ((const Usage *)b)->used_nanoseconds;
    return (first < second) - (first > second);
}

// Appends a Usage for each entry, also for those that a killed process left half made.
static void list_entries(const char *folder, Buffer *list) {
    DIR *entries = opendir(folder);
    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        Error ignored;
        Path path;
        struct stat status;
        if (entry->d_name[0] == '.' || !path_format(&path, &ignored, "%s/%s", folder, entry->d_name) ||
            stat(path.text, &status) != 0)
            continue;
        Usage usage = {.used_nanoseconds = status.st_mtim.tv_sec * INT64_C(1000000000) + status.st_mtim.tv_nsec};
        snprintf(usage.name, sizeof usage.name, "%s", entry->d_name);
        for (size_t part = 0; part < COUNT_OF(PARTS); part++)
            if (path_format(&path, &ignored, "%s/%s/%s", folder, usage.name, PARTS[part]) &&
                stat(path.text, &status) == 0)
                usage.bytes += status.st_size;
        buffer_append(list, &usage, sizeof usage);
    }
    if (entries)
        closedir(entries);
}

// The entry just stored stays, whatever its size.
static void evict(const char *folder, int64_t limit_bytes, Digest stored) {
    Buffer list = {0};
    list_entries(folder, &list);
    Usage *entries = (Usage *)list.data;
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

static bool fill_entry(const char *entry, const DatasetRequest *request, const DatasetReport *report, Error *error) {
    Manifest manifest;
    memset(&manifest, 0, sizeof manifest);
    memcpy(&manifest.report, report, sizeof *report);
    Path path;
    for (size_t part = 0; part < COUNT_OF(PARTS); part++) {
        const char *from = job_path(request, part);
        if (from && !(hash_file(from, ERROR_IO, &manifest.parts[part], error) &&
                      path_format(&path, error, "%s/%s", entry, PARTS[part]) && link_or_copy(from, path.text, error)))
            return false;
    }
    manifest.own = hash_bytes(&manifest, offsetof(Manifest, own));
    return path_format(&path, error, "%s/manifest", entry) &&
           file_replace(path.text, &manifest, sizeof manifest, error);
}

void cache_store(const DatasetRequest *request, Digest key, const DatasetReport *report) {
    Error ignored;
    Path folder, entry, draft;
    if (!key.hex[0] || !path_format(&folder, &ignored, "%s/tokens", request->cache_folder) ||
        !path_format(&entry, &ignored, "%s/%s", folder.text, key.hex) ||
        !path_format(&draft, &ignored, "%s.XXXXXX", entry.text) || !folder_create(folder.text, &ignored) ||
        !mkdtemp(draft.text))
        return;
    // The rename fails if another job has just stored the same entry.
    if (!fill_entry(draft.text, request, report, &ignored) || !file_publish(draft.text, entry.text, &ignored))
        folder_remove(draft.text, &ignored);
    evict(folder.text, request->cache_limit_bytes ? request->cache_limit_bytes : DEFAULT_LIMIT_BYTES, key);
}
