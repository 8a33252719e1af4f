// CACHE/KINDs--ORG--NAME/ holds blobs/ETAG, refs/REVISION (a commit), snapshots/COMMIT/FILE (a link to a blob),
// trees/COMMIT.json and .no_exist/COMMIT/FILE (empty). CACHE/.locks/KINDs--ORG--NAME/ETAG.lock guards a download.
#include "runtime/programs/prepare/hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <unistd.h>

#include "runtime/programs/prepare/hub/settings.h"

bool hub_is_commit(const char *text) {
    return strspn(text, "0123456789abcdef") == HUB_COMMIT_DIGITS && !text[HUB_COMMIT_DIGITS];
}

bool hub_cache_locate(HubCache *cache, const char *kind, const char *repository, Error *error) {
    const char *slash = strchr(repository, '/');
    Path root, entry;
    return hub_cache_folder(&root, error) &&
           path_format(&entry, error, "%ss--%.*s%s%s", kind, (int)strcspn(repository, "/"), repository,
                       slash ? "--" : "", slash ? slash + 1 : "") &&
           path_format(&cache->folder, error, "%s/%s", root.text, entry.text) &&
           path_format(&cache->blobs, error, "%s/blobs", cache->folder.text) &&
           path_format(&cache->locks, error, "%s/.locks/%s", root.text, entry.text);
}

bool hub_cache_snapshot(const HubCache *cache, const HubCommit *commit, Path *folder, Error *error) {
    return path_format(folder, error, "%s/snapshots/%s", cache->folder.text, commit->hex);
}

bool hub_cache_tree(const HubCache *cache, const HubCommit *commit, Path *path, Error *error) {
    return path_format(path, error, "%s/trees/%s.json", cache->folder.text, commit->hex);
}

// In place: a commit is one small write of a fixed size, and a file that is still empty names no commit.
static bool write_small(const char *path, const char *text, Error *error) {
    Path parent;
    if (!path_format(&parent, error, "%s", path) || !folder_create(dirname(parent.text), error))
        return false;
    int descriptor = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return fail_errno(error, ERROR_IO, "cannot create %s", path);
    if (file_write(descriptor, text, strlen(text), path, error))
        return file_finish(descriptor, path, error);
    close(descriptor);
    return false;
}

static bool revision_path(const HubCache *cache, const char *revision, Path *path, Error *error) {
    return path_format(path, error, "%s/refs/%s", cache->folder.text, revision);
}

bool hub_cache_read_revision(const HubCache *cache, const char *revision, HubCommit *commit, Error *error) {
    Path path;
    bool exists;
    MappedFile file = {0};
    *commit = (HubCommit){0};
    if (!revision_path(cache, revision, &path, error) || !file_exists(path.text, &exists, error) ||
        (exists && !file_map(path.text, ERROR_IO, &file, error)))
        return false;
    if (file.size >= HUB_COMMIT_DIGITS)
        memcpy(commit->hex, file.data, HUB_COMMIT_DIGITS);
    file_unmap(&file);
    if (!hub_is_commit(commit->hex))
        *commit = (HubCommit){0};
    return true;
}

bool hub_cache_write_revision(const HubCache *cache, const char *revision, const HubCommit *commit, Error *error) {
    Path path;
    return revision_path(cache, revision, &path, error) && write_small(path.text, commit->hex, error);
}

bool hub_cache_holds(const HubCache *cache, const HubCommit *commit, const char *file, bool *held, Error *error) {
    Path snapshot, path;
    return hub_cache_snapshot(cache, commit, &snapshot, error) &&
           path_format(&path, error, "%s/%s", snapshot.text, file) && file_exists(path.text, held, error);
}

// From the link's folder to the blob.
static bool relative_target(const char *file, const char *etag, Path *target, Error *error) {
    if (!path_format(target, error, "../../blobs/%s", etag))
        return false;
    for (; (file = strchr(file, '/')); file++) {
        Path nearer = *target;
        if (!path_format(target, error, "../%s", nearer.text))
            return false;
    }
    return true;
}

bool hub_cache_link(const HubCache *cache, const HubCommit *commit, const char *file, const char *etag, Error *error) {
    Path snapshot, path, target;
    if (!hub_cache_snapshot(cache, commit, &snapshot, error) ||
        !path_format(&path, error, "%s/%s", snapshot.text, file) || !relative_target(file, etag, &target, error))
        return false;
    Path parent = path;
    const char *folder = dirname(parent.text);
    if (!folder_create(folder, error))
        return false;
    bool linked = symlink(target.text, path.text) == 0;
    if (!linked && errno == EEXIST) { // another process's link, which may be in use, or an old one that leads nowhere
        if (!file_exists(path.text, &linked, error))
            return false;
        linked = linked || (unlink(path.text) == 0 && symlink(target.text, path.text) == 0);
    }
    return linked ? folder_sync(folder, error) : fail_errno(error, ERROR_IO, "cannot create the link %s", path.text);
}

static bool mark_path(const HubCache *cache, const HubCommit *commit, const char *file, Path *path, Error *error) {
    return path_format(path, error, "%s/.no_exist/%s/%s", cache->folder.text, commit->hex, file);
}

bool hub_cache_knows_absent(const HubCache *cache, const HubCommit *commit, const char *file, bool *known,
                            Error *error) {
    Path path;
    return mark_path(cache, commit, file, &path, error) && file_exists(path.text, known, error);
}

void hub_cache_mark_absent(const HubCache *cache, const HubCommit *commit, const char *file) {
    Path path;
    Error unused;
    if (mark_path(cache, commit, file, &path, &unused))
        write_small(path.text, "", &unused);
}
