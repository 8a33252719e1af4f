// Files arrive in a hidden folder and move into place together, so a download that fails leaves nothing behind.
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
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

// What is there already may only be a folder on the way. Through a link, a name could lead out of the download's.
static bool check_place(const char *path, bool is_folder, Error *error) {
    struct stat status;
    if (lstat(path, &status) != 0)
        return errno == ENOENT || fail_errno(error, ERROR_IO, "cannot look at %s", path);
    return (is_folder && S_ISDIR(status.st_mode)) ||
           fail(error, ERROR_CONFLICT, "%s exists already; choose another folder with --output", path);
}

static bool check_name(Download *download, const char *name, Error *error) {
    for (const char *part = name, *end;; part = end + 1) {
        end = strchrnul(part, '/');
        if (end - part <= 2 && strspn(part, ".") == (size_t)(end - part))
            return fail(error, ERROR_INVALID_REQUEST, "\"%s\" is not the name of an artifact", name);
        Path path;
        if (!path_format(&path, error, "%s/%.*s", download->folder, (int)(end - name), name) ||
            !check_place(path.text, *end, error))
            return false;
        if (!*end)
            return true;
    }
}

// Gives the name's path below `folder`, and makes the folders on the way.
static bool prepare_place(const char *folder, const char *name, Path *path, Error *error) {
    if (!path_format(path, error, "%s/%s", folder, name))
        return false;
    Path parent = *path;
    return folder_create(dirname(parent.text), error);
}

// Slashes stay as they are, since proxies often refuse escaped ones.
static void append_route(Buffer *route, const char *name) {
    Path parts;
    snprintf(parts.text, sizeof parts.text, "%s", name);
    buffer_append_text(route, "/artifacts");
    for (char *rest = parts.text; rest;) {
        buffer_append_text(route, "/");
        text_append_escaped(route, strsep(&rest, "/"));
    }
}

static bool fetch(Download *download, const char *name, Error *error) {
    Target target;
    if (!prepare_place(download->staging.text, name, &target.path, error))
        return false;
    if ((target.descriptor = open(target.path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) < 0)
        return fail_errno(error, ERROR_IO, "cannot create %s", target.path.text);
    Buffer path = {0};
    append_route(&path, name);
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
           prepare_place(download->folder, name, &to, error) && file_publish(from.text, to.text, error);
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

// Whether `word` is the name, or that of a folder above it.
static bool selects(const char *word, const char *name) {
    const char *rest = *word ? text_after(name, word) : NULL;
    return rest && (!*rest || *rest == '/' || rest[-1] == '/');
}

static bool is_wanted(const Words *given, const char *name) {
    for (size_t i = 0; i < given->count; i++)
        if (selects(given->items[i], name))
            return true;
    return !given->count;
}

static cJSON *fetch_page(const Download *download, const char *after, Error *error) {
    Buffer path = {0};
    buffer_append_text(&path, "/artifacts?after=");
    text_append_escaped(&path, after);
    cJSON *page = NULL;
    if (!path.failed || fail_memory(error))
        page = client_fetch(download->client, (ApiCall){.job_id = download->id, .path = path.data}, error);
    buffer_free(&path);
    return page;
}

static bool list_names(const Download *download, const Words *given, cJSON *names, Error *error) {
    Path after = {0};
    int64_t left_out = 0;
    bool listed = true;
    for (bool more = true; listed && more;) {
        cJSON *page = fetch_page(download, after.text, error);
        listed = page;
        more = false;
        left_out += json_integer(page, "left_out", 0);
        const cJSON *artifact;
        cJSON_ArrayForEach(artifact, json_get(page, "data")) {
            const char *name = json_string(artifact, "name", "");
            more = json_bool(page, "has_more", false);
            listed = listed && path_format(&after, error, "%s", name) &&
                     (!is_wanted(given, name) || cJSON_AddItemToArray(names, cJSON_CreateString(name)) ||
                      fail_memory(error));
        }
        cJSON_Delete(page);
    }
    if (left_out)
        fprintf(stderr,
                "lockstep: %lld of the job's files and folders cannot be served: they are unreadable, or their names "
                "are too long, too deep or not UTF-8\n",
                (long long)left_out);
    return listed;
}

static bool check_found(const Download *download, const char *word, const cJSON *names, Error *error) {
    for (const cJSON *name = names->child; name; name = name->next)
        if (selects(word, name->valuestring))
            return true;
    return fail(error, ERROR_NOT_FOUND, "%s has no artifact \"%s\"", download->id, word);
}

bool download_artifacts(Client *client, const char *id, const Words *given, const char *folder, Error *error) {
    Download download = {.client = client, .id = id, .folder = folder};
    cJSON *names = cJSON_CreateArray();
    if (!names)
        return fail_memory(error);
    bool listed = list_names(&download, given, names, error);
    for (size_t i = 0; listed && i < given->count; i++)
        listed = check_found(&download, given->items[i], names, error);
    bool saved = listed && save_all(&download, names, error);
    cJSON_Delete(names);
    return saved;
}

ExitCode command_download(Client *client, const char *id, const CliSettings *settings) {
    const char *folder = settings->output ? settings->output : id;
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
