#include "runtime/prepare/access.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/hub/hub.h"

static bool lies_within(const char *path, const char *folder) {
    Path resolved;
    return folder && realpath(folder, resolved.text) && path_is_within(path, resolved.text);
}

static bool check_allowed(const cJSON *start, const char *given, const char *resolved, ErrorCode code, Error *error) {
    if (lies_within(resolved, json_string(start, "data_folder", NULL)))
        return fail(error, code, "%s is in the server's data folder; name a job or an upload by its id instead", given);
    const cJSON *allowed = json_get(start, "allowed_paths");
    for (const cJSON *folder = allowed ? allowed->child : NULL; folder; folder = folder->next)
        if (lies_within(resolved, cJSON_GetStringValue(folder)))
            return true;
    Path cache;
    return (hub_cache_folder(&cache, error) && lies_within(resolved, cache.text)) ||
           fail(error, code, "%s leads outside the folders that the server may read; --allow-path adds one", given);
}

bool access_resolve(const cJSON *start, const char *given, ErrorCode code, Path *resolved, bool *exists, Error *error) {
    Path whole;
    if (!(*given == '/' ? path_format(&whole, error, "%s", given)
                        : path_format(&whole, error, "%s/%s", json_string(start, "base_folder", "."), given)))
        return fail_within(error, code, "cannot use the path");
    *exists = realpath(whole.text, resolved->text);
    int cause = errno;
    // A missing path is judged by the deepest folder of it that exists.
    for (char *rest = whole.text; !*exists && !realpath(rest = dirname(rest), resolved->text);)
        if (strlen(rest) == 1)
            return fail_errno(error, code, "cannot resolve %s", given);
    if (!check_allowed(start, given, resolved->text, code, error))
        return false;
    errno = cause;
    return *exists || cause == ENOENT || cause == ENOTDIR || fail_errno(error, code, "cannot open %s", given);
}
