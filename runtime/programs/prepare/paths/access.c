#include "runtime/programs/prepare/paths/access.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/programs/prepare/hub/settings.h"

// Fails only if the machine is to blame, since the path may then well be there. Otherwise errno says why it is not.
static bool resolve(const char *path, Path *resolved, bool *exists, Error *error) {
    if ((*exists = realpath(path, resolved->text)))
        return true;
    error_set_errno(error, ERROR_NOT_FOUND, "cannot resolve %s", path);
    return !error_blames_machine(error);
}

static bool lies_within(const char *path, const char *folder, bool *within, Error *error) {
    Path resolved;
    bool exists = false;
    if (folder && !resolve(folder, &resolved, &exists, error))
        return false;
    *within = exists && path_is_within(path, resolved.text);
    return true;
}

static bool check_allowed(const cJSON *start, const char *given, const char *resolved, ErrorCode code, Error *error) {
    bool within;
    if (!lies_within(resolved, json_string(start, "data_folder", NULL), &within, error))
        return false;
    if (within)
        return fail(error, code, "%s is in the server's data folder; name a job or an upload by its id instead", given);
    const cJSON *allowed = json_get(start, "allowed_paths");
    for (const cJSON *folder = allowed ? allowed->child : NULL; folder && !within; folder = folder->next)
        if (!lies_within(resolved, cJSON_GetStringValue(folder), &within, error))
            return false;
    Path cache;
    if (!within && hub_cache_folder(&cache, error) && !lies_within(resolved, cache.text, &within, error))
        return false;
    return within ||
           fail(error, code, "%s leads outside the folders that the server may read; --allow-path adds one", given);
}

bool access_resolve(const cJSON *start, const char *given, ErrorCode code, Path *resolved, bool *exists, Error *error) {
    Path whole;
    if (!(*given == '/' ? path_format(&whole, error, "%s", given)
                        : path_format(&whole, error, "%s/%s", json_string(start, "base_folder", "."), given)))
        return fail(error, code, "cannot use a path that is longer than %d bytes: %.200s...", PATH_MAX - 1, given);
    if (!resolve(whole.text, resolved, exists, error))
        return false;
    int cause = errno;
    // A missing path is judged by the deepest folder of it that exists.
    bool found = *exists;
    for (char *rest = whole.text; !found;) {
        if (!resolve(rest = dirname(rest), resolved, &found, error))
            return false;
        if (!found && strlen(rest) == 1)
            return fail_errno(error, code, "cannot resolve %s", given);
    }
    if (!check_allowed(start, given, resolved->text, code, error))
        return false;
    errno = cause;
    return *exists || cause == ENOENT || cause == ENOTDIR || fail_errno(error, code, "cannot open %s", given);
}
