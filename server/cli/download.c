// Files arrive in a hidden folder and move into place together, so a download that fails leaves nothing behind.
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "server/cli/commands.h"
#include "server/cli/interrupt.h"
#include "server/text.h"

typedef struct {
    Client *client;
    const char *id, *folder;
    Path staging;
} Download;

typedef struct {
    int descriptor;
    Path path;
} Target;

static bool write_bytes(void *context, const char *bytes, size_t size, Error *error) {
    const Target *target = context;
    return file_write(target->descriptor, bytes, size, target->path.text, error);
}

static bool check_name(Download *download, const char *name, Error *error) {
    if (!*name || strchr(name, '/') || text_equals(name, ".") || text_equals(name, ".."))
        return fail(error, ERROR_INVALID_REQUEST, "\"%s\" is not the name of an artifact", name);
    Path path;
    return path_format(&path, error, "%s/%s", download->folder, name) &&
           (faccessat(AT_FDCWD, path.text, F_OK, AT_SYMLINK_NOFOLLOW) != 0 ||
            fail(error, ERROR_CONFLICT, "%s exists already; choose another folder with --output", path.text));
}

static bool fetch(Download *download, const char *name, Error *error) {
    Target target;
    if (!path_format(&target.path, error, "%s/%s", download->staging.text, name))
        return false;
    if ((target.descriptor = open(target.path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) < 0)
        return fail_errno(error, ERROR_IO, "cannot create %s", target.path.text);
    Buffer path = {0};
    buffer_append_text(&path, "/artifacts/");
    text_append_escaped(&path, name);
    ApiCall call = {.job_id = download->id, .path = path.data, .sink = write_bytes, .context = &target};
    bool fetched = path.failed ? fail_memory(error) : client_call(download->client, &call, error);
    buffer_free(&path);
    if (!fetched)
        close(target.descriptor);
    return fetched && file_finish(target.descriptor, target.path.text, error);
}

static bool publish(Download *download, const char *name, Error *error) {
    Path from, to;
    return path_format(&from, error, "%s/%s", download->staging.text, name) &&
           path_format(&to, error, "%s/%s", download->folder, name) && file_publish(from.text, to.text, error);
}

static bool for_each(Download *download, const cJSON *names, bool (*step)(Download *, const char *, Error *),
                     Error *error) {
    for (const cJSON *name = names->child; name; name = name->next)
        if (!step(download, name->valuestring, error))
            return false;
    return true;
}

static bool save_all(Download *download, const cJSON *names, Error *error) {
    if (!names->child)
        return fail(error, ERROR_NOT_FOUND, "%s has no artifacts", download->id);
    if (!for_each(download, names, check_name, error) || !folder_create(download->folder, error) ||
        !path_format(&download->staging, error, "%s/.download-XXXXXX", download->folder))
        return false;
    if (!mkdtemp(download->staging.text))
        return fail_errno(error, ERROR_IO, "cannot write in %s", download->folder);
    bool saved = for_each(download, names, fetch, error) && for_each(download, names, publish, error);
    folder_remove(download->staging.text, &(Error){0});
    return saved;
}

// An array of strings, or NULL.
static cJSON *list_names(Client *client, const char *id, const Words *given, Error *error) {
    cJSON *page = client_fetch(client, (ApiCall){.job_id = id, .path = "/artifacts"}, error);
    if (!page)
        return NULL;
    cJSON *names = cJSON_CreateStringArray(given->items, (int)given->count);
    const cJSON *artifact;
    cJSON_ArrayForEach(artifact, (given->count ? NULL : json_get(page, "data"))) {
        cJSON_AddItemToArray(names, cJSON_CreateString(json_string(artifact, "name", "")));
    }
    cJSON_Delete(page);
    if (!names)
        fail_memory(error);
    return names;
}

bool download_artifacts(Client *client, const char *id, const Words *given, const char *folder, Error *error) {
    Download download = {.client = client, .id = id, .folder = folder};
    cJSON *names = list_names(client, id, given, error);
    bool saved = names && save_all(&download, names, error);
    cJSON_Delete(names);
    return saved;
}

ExitCode command_download(Client *client, const CliSettings *settings) {
    const char *id = settings->operands.items[0], *folder = settings->output ? settings->output : id;
    Words names = {.count = settings->operands.count - 1};
    memcpy(names.items, settings->operands.items + 1, names.count * sizeof *names.items);
    Error error;
    interrupt_catch();
    if (!download_artifacts(client, id, &names, folder, &error))
        return interrupt_requested() ? EXIT_INTERRUPTED : display_error(&error);
    cJSON *result = cJSON_CreateObject();
    cJSON_AddStringToObject(result, "path", folder);
    if (settings->json)
        display_json(result);
    else
        display_line("%s", folder);
    cJSON_Delete(result);
    return EXIT_DONE;
}
