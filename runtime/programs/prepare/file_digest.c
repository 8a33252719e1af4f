// A remembered digest is the file CACHE/digests-VERSION/STAMP, which holds its hex digits.
#include "runtime/programs/prepare/file_digest.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/common/base/clock.h"
#include "runtime/common/base/files.h"

#define DIGESTS_FOLDER "digests-1"
// Until the coarsest file system clock has ticked, a file could change again and keep its times.
enum { REMEMBERED_BYTES = 8 << 20, SETTLED_SECONDS = 3, DIGITS = sizeof(Digest) - 1 };

// The change time is in it because no program can set that back.
static Digest stamp_of(const struct stat *status) {
    const int64_t facts[] = {(int64_t)status->st_dev, (int64_t)status->st_ino, status->st_size,
                             status->st_mtim.tv_sec,  status->st_mtim.tv_nsec, status->st_ctim.tv_sec,
                             status->st_ctim.tv_nsec};
    return hash_bytes(facts, sizeof facts);
}

static bool recall(const char *entry, Digest *digest) {
    MappedFile file;
    Error unused;
    *digest = (Digest){0};
    if (file_map(entry, ERROR_IO, &file, &unused) && file.size == DIGITS)
        memcpy(digest->hex, file.data, DIGITS);
    file_unmap(&file);
    return strspn(digest->hex, "0123456789abcdef") == DIGITS;
}

bool file_digest_refresh(FileDigest *digest, const char *path, const char *cache_folder, Error *error) {
    struct stat status;
    if (stat(path, &status) != 0)
        return fail_errno(error, ERROR_BAD_MODEL, "cannot read %s", path);
    Digest stamp = stamp_of(&status);
    if (strcmp(stamp.hex, digest->stamp.hex) == 0)
        return true;
    Path folder, entry;
    Error unused; // the cache only saves time
    bool cacheable = cache_folder && status.st_size >= REMEMBERED_BYTES &&
                     clock_unix() - (double)status.st_ctim.tv_sec >= SETTLED_SECONDS &&
                     path_format(&folder, &unused, "%s/" DIGESTS_FOLDER, cache_folder) &&
                     path_format(&entry, &unused, "%s/%s", folder.text, stamp.hex);
    if (!cacheable || !recall(entry.text, &digest->contents)) {
        if (!hash_file(path, ERROR_BAD_MODEL, &digest->contents, error))
            return false;
        if (cacheable && folder_create(folder.text, &unused))
            file_replace(entry.text, digest->contents.hex, DIGITS, &unused);
    }
    digest->stamp = stamp;
    return true;
}
