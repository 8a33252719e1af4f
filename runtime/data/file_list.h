// The files of one dataset, in the order of their rows. Each is fetched only when its turn comes.
#pragma once

#include "runtime/common/base/files.h"

// The first member of each kind's own struct.
typedef struct FileList FileList;
struct FileList {
    size_t count;       // at least 1
    const char **names; // as the user knows them: for messages, and their extensions hint at the format
    // For a Hub dataset, and otherwise NULL. With the names it fixes the contents, so they need not be fetched to be
    // known.
    const char *hub_commit;
    // Gives a file's path, resolved and known to be allowed. One thread at a time.
    bool (*fetch)(FileList *files, size_t index, Path *path, Error *error);
};
