#include "runtime/common/protocol/cache_drafts.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

static int lock_folder(const char *path) {
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0 || flock(descriptor, LOCK_EX | LOCK_NB) == 0)
        return descriptor;
    close(descriptor);
    return -1;
}

// A sweep may take the draft before it is locked, which only costs the cache this entry.
int cache_draft_create(const char *entry, Path *draft) {
    Error ignored;
    if (!path_format(draft, &ignored, "%s.XXXXXX", entry) || !mkdtemp(draft->text))
        return -1;
    int lock = lock_folder(draft->text);
    if (lock < 0)
        rmdir(draft->text);
    return lock;
}

static bool sweep_draft(void *context, const char *folder, const char *name, Error *error) {
    (void)context;
    Path draft;
    int lock = strchr(name, '.') && path_format(&draft, error, "%s/%s", folder, name) ? lock_folder(draft.text) : -1;
    if (lock >= 0) {
        folder_remove(draft.text, error);
        close(lock);
    }
    return true;
}

void cache_drafts_sweep(const char *cache_folder) {
    Error ignored;
    Path folder;
    if (path_format(&folder, &ignored, "%s/tokens", cache_folder))
        folder_visit(folder.text, sweep_draft, NULL, &ignored);
}
