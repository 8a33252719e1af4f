#include "runtime/programs/prepare/paths/folder_walk.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/common/base/pulse.h"
#include "runtime/programs/prepare/paths/access.h"
#include "runtime/programs/prepare/paths/name_pattern.h"

enum { MAX_DEPTH = 64 };

typedef struct {
    const cJSON *start;
    const char *root;
    NamePattern pattern;
    StringList *found, *passed_over;
    size_t entries;
} FolderWalk;

typedef struct {
    FolderWalk *walk;
    const char *given; // from the root on, with a slash at the end unless it is empty
    PatternPlace place;
    int depth;
} WalkedFolder;

static bool visit(void *context, const char *folder, const char *name, Error *error);

static bool enter(WalkedFolder *folder, const char *resolved, Error *error) {
    if (folder->depth > MAX_DEPTH)
        return fail(error, ERROR_BAD_DATASET, "folders lie more than %d deep at %s", MAX_DEPTH, folder->given);
    return folder_visit(resolved, visit, folder, error);
}

// A folder, or a link to anything. What is closed to jobs is treated alike, whatever lies behind it.
static bool visit_way(const WalkedFolder *parent, const char *given, const char *name, bool is_link, Error *error) {
    FolderWalk *walk = parent->walk;
    Path resolved, inner_given;
    bool exists, is_open = access_resolve(walk->start, given, ERROR_BAD_DATASET, &resolved, &exists, error);
    PathKind kind = PATH_ABSENT;
    if (is_open ? exists && !path_inspect(resolved.text, &kind, error) : error->code != ERROR_BAD_DATASET)
        return false;
    WalkedFolder inner = {walk, inner_given.text, name_pattern_enter(&walk->pattern, parent->place, name, is_link),
                          parent->depth + 1};
    if (inner.place && kind == PATH_FOLDER)
        return path_format(&inner_given, error, "%s/", given) && enter(&inner, resolved.text, error);
    if (inner.place && is_link && !is_open)
        return false;
    bool matches = name_pattern_takes_file(&walk->pattern, parent->place, name);
    bool might_hold = name_pattern_enter(&walk->pattern, parent->place, name, false);
    const char *relative = given + strlen(walk->root);
    if (matches && is_link && kind != PATH_FOLDER)
        string_list_add(walk->found, "%s", relative);
    else if ((kind == PATH_FOLDER || !is_open) && (might_hold || (matches && strncmp(name, "__", 2) != 0)))
        string_list_add(walk->passed_over, "%s%s", relative, is_link ? " (a link)" : "/");
    return true;
}

static bool visit(void *context, const char *folder, const char *name, Error *error) {
    const WalkedFolder *parent = context;
    FolderWalk *walk = parent->walk;
    pulse_advance();
    if (++walk->entries > MAX_DATASET_FILES)
        return fail(error, ERROR_BAD_DATASET, "there are over %d files and folders to look through below %s",
                    MAX_DATASET_FILES, *walk->root ? walk->root : ".");
    bool matches = name_pattern_takes_file(&walk->pattern, parent->place, name);
    // At the top it describes the dataset. Further down it may be one of its documents.
    if (!matches && parent->depth && name_pattern_spares_file(&walk->pattern, parent->place, name))
        string_list_add(walk->passed_over, "%s%s", parent->given + strlen(walk->root), name);
    if (!matches && !name_pattern_enter(&walk->pattern, parent->place, name, false))
        return true;
    Path path, given;
    struct stat status;
    if (!path_format(&path, error, "%s/%s", folder, name) || !path_format(&given, error, "%s%s", parent->given, name))
        return false;
    if (lstat(path.text, &status) != 0)
        return errno == ENOENT || fail_errno(error, ERROR_BAD_DATASET, "cannot look at %s", given.text);
    if (S_ISDIR(status.st_mode) || S_ISLNK(status.st_mode))
        return visit_way(parent, given.text, name, S_ISLNK(status.st_mode), error);
    if (matches)
        string_list_add(walk->found, "%s", given.text + strlen(walk->root));
    return true;
}

bool folder_walk(const cJSON *start, const char *root, const char *pattern, StringList *found, StringList *passed_over,
                 Error *error) {
    FolderWalk walk = {.start = start, .root = root, .found = found, .passed_over = passed_over};
    Path resolved;
    bool exists;
    if (!name_pattern_compile(&walk.pattern, pattern, error) ||
        !access_resolve(start, *root ? root : ".", ERROR_BAD_DATASET, &resolved, &exists, error) ||
        (exists && !enter(&(WalkedFolder){&walk, root, name_pattern_start(&walk.pattern), 0}, resolved.text, error)))
        return false;
    string_list_sort(found);
    return (!found->failed && !passed_over->failed) || fail_memory(error);
}
