// A job's result: the regular files directly in one folder. No link is followed, so no name leads elsewhere.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/api/handlers.h"
#include "server/text.h"

// `folder` is -1 when the job has no result.
static bool open_artifacts(Request *request, int *folder, Error *error) {
    Path path;
    if (!jobs_artifacts_path(request->jobs, request->id, &path, error))
        return false;
    *folder = open(path.text, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return *folder >= 0 || !*path.text || errno == ENOTDIR || fail_errno(error, ERROR_IO, "cannot open %s", path.text);
}

// A list that lacked a file would make a download that looks whole.
static bool add_artifact(Request *request, int folder, const char *name, Error *error) {
    struct stat file;
    if (fstatat(folder, name, &file, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT || fail_errno(error, ERROR_IO, "cannot look at the artifact \"%s\"", name);
    if (!S_ISREG(file.st_mode))
        return true;
    reply_list_item(request, "{\"name\":", strlen("{\"name\":"));
    json_print_string(&request->reply.body, name, strlen(name));
    buffer_printf(&request->reply.body, ",\"bytes\":%lld}", (long long)file.st_size);
    return true;
}

static bool add_artifacts(Request *request, int folder, Error *error) {
    struct dirent **entries;
    int count = scandirat(folder, ".", &entries, NULL, alphasort);
    if (count < 0)
        return fail_errno(error, ERROR_IO, "cannot list the artifacts of %s", request->id);
    bool added = true;
    for (int i = 0; i < count; i++) {
        added = added && add_artifact(request, folder, entries[i]->d_name, error);
        free(entries[i]);
    }
    free(entries);
    return added;
}

bool api_list_artifacts(Request *request, Error *error) {
    int folder;
    if (!open_artifacts(request, &folder, error))
        return false;
    reply_list_begin(request);
    bool listed = folder < 0 || add_artifacts(request, folder, error);
    reply_list_end(request, false);
    if (folder >= 0)
        close(folder);
    return listed;
}

bool api_get_artifact(Request *request, Error *error) {
    int folder;
    if (!open_artifacts(request, &folder, error))
        return false;
    if (folder < 0)
        return fail(error, ERROR_NOT_FOUND, "%s has no artifacts yet", request->id);
    // The router leaves no slash in the name, and reply_download refuses "..", which is no regular file.
    int file = openat(folder, request->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        error_set_errno(error, errno == ENOENT || errno == ELOOP ? ERROR_NOT_FOUND : ERROR_IO,
                        "cannot open the artifact \"%s\" of %s", request->name, request->id);
    close(folder);
    return file >= 0 && reply_download(request, file, request->name, error);
}
