#include "runtime/common/logs/parts.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"

bool log_part_path(const char *log, int64_t part, Path *path, Error *error) {
    return part ? path_format(path, error, "%s.%lld", log, (long long)part) : path_format(path, error, "%s", log);
}

typedef struct {
    const char *log_name;
    int64_t newest;
} Search;

static bool note_part(void *context, const char *folder, const char *name, Error *error) {
    (void)folder, (void)error;
    Search *search = context;
    size_t length = strlen(search->log_name);
    if (strncmp(name, search->log_name, length) != 0 || name[length] != '.')
        return true;
    char *rest;
    int64_t part = strtoll(name + length + 1, &rest, 10);
    if (!*rest && part <= INT32_MAX)
        search->newest = max_i64(search->newest, part);
    return true;
}

bool log_newest_part(const char *log, int64_t *part, Error *error) {
    Search search = {basename(log), 0};
    Path folder;
    PathKind kind;
    bool listed = path_format(&folder, error, "%.*s.", (int)(search.log_name - log), log) &&
                  path_inspect(folder.text, &kind, error) &&
                  (kind == PATH_ABSENT || folder_visit(folder.text, note_part, &search, error));
    *part = search.newest;
    return listed;
}
