// A job's result: the regular files below one folder. Names are opened a part at a time, and no link is followed, so
// none leads elsewhere.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/common/base/utf8.h"
#include "server/api/handlers.h"
#include "server/text.h"

enum { MAX_DEPTH = 32, ENTER = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC };

// One page of a walk that goes depth first, each folder in the order of its names' bytes.
typedef struct {
    Request *request;
    char name[REQUEST_NAME_BYTES]; // of the entry at hand
    int depth;
    int64_t room;
    bool has_more;
    int64_t left_out, left_out_before_last; // what follows the last item is the next page's, if there is one
} ArtifactWalk;

// `folder` is -1 when the job has no result.
static bool open_artifacts(Request *request, int *folder, Error *error) {
    Path path;
    if (!jobs_artifacts_path(request->jobs, request->id, &path, error))
        return false;
    *folder = open(path.text, ENTER);
    return *folder >= 0 || !*path.text || errno == ENOTDIR || fail_errno(error, ERROR_IO, "cannot open %s", path.text);
}

static void add_file(ArtifactWalk *walk, int64_t bytes) {
    walk->has_more = walk->room-- == 0;
    if (walk->has_more)
        return;
    Request *request = walk->request;
    reply_list_item(request, "{\"name\":", strlen("{\"name\":"));
    json_print_string(&request->reply.body, walk->name, strlen(walk->name));
    buffer_printf(&request->reply.body, ",\"bytes\":%lld}", (long long)bytes);
    walk->left_out_before_last = walk->left_out;
}

// A list that lacked a file without saying so would make a download that looks whole.
static bool pass_over(ArtifactWalk *walk, Error *error) {
    walk->left_out += errno == EACCES;
    return errno == ENOENT || errno == EACCES ||
           fail_errno(error, ERROR_IO, "cannot look at the artifact \"%s\"", walk->name);
}

static bool add_folder(ArtifactWalk *walk, int folder, const char *after, Error *error);

// `after` is NULL, or the part of the page's start that lies below this entry.
static bool add_entry(ArtifactWalk *walk, int folder, const char *entry, const char *after, Error *error) {
    struct stat status;
    if (fstatat(folder, entry, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return pass_over(walk, error);
    bool is_folder = S_ISDIR(status.st_mode);
    if (!is_folder && (after || !S_ISREG(status.st_mode)))
        return true;
    size_t start = strlen(walk->name), length = strlen(entry);
    if (utf8_valid_prefix(entry, length) < length || start + length + is_folder >= sizeof walk->name ||
        walk->depth + is_folder > MAX_DEPTH) {
        walk->left_out++;
        return true;
    }
    stpcpy(stpcpy(walk->name + start, entry), is_folder ? "/" : "");
    bool added = true;
    if (is_folder) {
        int inner = openat(folder, entry, ENTER);
        walk->depth++;
        added = inner < 0 ? pass_over(walk, error) : add_folder(walk, inner, after ? after : "", error);
        walk->depth--;
    } else {
        add_file(walk, status.st_size);
    }
    walk->name[start] = '\0';
    return added;
}

static bool leads_down(const char *entry) {
    return *entry && !text_equals(entry, ".") && !text_equals(entry, "..");
}

static int by_bytes(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

// Adds what follows `after`, a name within the folder. Takes the descriptor.
static bool add_folder(ArtifactWalk *walk, int folder, const char *after, Error *error) {
    struct dirent **entries = NULL;
    int count = scandirat(folder, ".", &entries, NULL, by_bytes);
    bool added = count >= 0 || pass_over(walk, error);
    size_t first = strcspn(after, "/");
    for (int i = 0; i < count; i++) {
        const char *entry = entries[i]->d_name;
        int order = strncmp(entry, after, first);
        const char *rest = order == 0 && !entry[first] ? after + first + (after[first] == '/') : NULL;
        if (added && !walk->has_more && order >= 0 && leads_down(entry))
            added = request_is_awaited(walk->request, error) && add_entry(walk, folder, entry, rest, error);
        free(entries[i]);
    }
    free(entries);
    close(folder);
    return added;
}

bool api_list_artifacts(Request *request, Error *error) {
    int folder;
    if (!open_artifacts(request, &folder, error))
        return false;
    ArtifactWalk walk = {.request = request, .room = request_count(request, "limit")};
    const char *after = request_text(request, "after");
    reply_list_begin(request);
    if (folder >= 0 && !add_folder(&walk, folder, after ? after : "", error))
        return false;
    reply_list_end(request, walk.has_more);
    int64_t left_out = walk.has_more ? walk.left_out_before_last : walk.left_out;
    if (left_out)
        reply_add_count(request, "left_out", left_out);
    return true;
}

// Takes the descriptor of the folder. Returns -1 with errno set on failure.
static int open_below(int folder, const char *name) {
    char parts[REQUEST_NAME_BYTES], *rest = parts;
    memcpy(parts, name, strlen(name) + 1);
    int place = folder;
    while (rest && place >= 0) {
        const char *part = strsep(&rest, "/");
        errno = ENOENT;
        int flags = rest ? ENTER : O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
        int next = leads_down(part) ? openat(place, part, flags) : -1, cause = errno;
        close(place);
        errno = cause;
        place = next;
    }
    return place;
}

bool api_get_artifact(Request *request, Error *error) {
    int folder;
    if (!open_artifacts(request, &folder, error))
        return false;
    if (folder < 0)
        return fail(error, ERROR_NOT_FOUND, "%s has no artifacts yet", request->id);
    int file = open_below(folder, request->name);
    if (file < 0) {
        bool absent = errno == ENOENT || errno == ELOOP || errno == ENOTDIR || errno == ENAMETOOLONG || errno == ENXIO;
        return fail_errno(error, absent ? ERROR_NOT_FOUND : ERROR_IO, "cannot open the artifact \"%s\" of %s",
                          request->name, request->id);
    }
    const char *slash = strrchr(request->name, '/');
    return reply_download(request, file, slash ? slash + 1 : request->name, error);
}
