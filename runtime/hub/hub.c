// The cache: CACHE/models--ORG--NAME/ holds blobs/ETAG, refs/REVISION (a commit), snapshots/COMMIT/FILE (a link to a
// blob) and .no_exist/COMMIT/FILE (empty). CACHE/.locks/models--ORG--NAME/ETAG.lock guards a download.
#include "runtime/hub/hub.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/buffer.h"
#include "runtime/base/pulse.h"
#include "runtime/hub/blob.h"

#define LETTERS_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
#define NAME_CHARACTERS LETTERS_AND_DIGITS "-_."
enum { MAX_PART = 96, MAX_ID = 4 * MAX_PART, COMMIT_DIGITS = 40, TRIES = 4 };

struct HubRepo {
    HubSettings settings;
    HubClient *client;
    char name[MAX_ID + 1], revision[MAX_ID + 1], commit[COMMIT_DIGITS + 1];
    Path folder, locks, snapshot;
    Error offline; // an empty message while the Hub answers
};

static size_t part_length(const char *text) {
    size_t length = strspn(text, NAME_CHARACTERS);
    return length && length <= MAX_PART && !strchr("-.", text[0]) && !strchr("-.", text[length - 1]) ? length : 0;
}

bool hub_is_id(const char *text) {
    size_t length = part_length(text);
    if (length && text[length] == '/' && part_length(text + length + 1))
        length += 1 + part_length(text + length + 1);
    if (!length || strlen(text) > MAX_ID || strstr(text, "..") || memmem(text, length, "--", 2))
        return false;
    const char *revision = text + length + 1;
    return !text[length] ||
           (text[length] == '@' && part_length(revision) && !revision[strspn(revision, NAME_CHARACTERS "/+")]);
}

static bool is_commit(const char *text) {
    return strspn(text, "0123456789abcdef") == COMMIT_DIGITS && !text[COMMIT_DIGITS];
}

static void append_escaped(Buffer *route, const char *text) {
    for (; *text; text++)
        if (strchr(NAME_CHARACTERS, *text))
            buffer_append(route, text, 1);
        else
            buffer_printf(route, "%%%02X", (unsigned char)*text);
}

static Buffer route_of(const HubRepo *repo, const char *name) {
    Buffer route = {0};
    buffer_printf(&route, "/%s/resolve/", repo->name);
    append_escaped(&route, *repo->commit ? repo->commit : repo->revision);
    buffer_append_text(&route, "/");
    append_escaped(&route, name);
    return route;
}

static bool explain_refusal(const HubRepo *repo, const HubReply *reply, Error *error) {
    const char *token = *repo->settings.token ? "the token in use has no access" : "set HF_TOKEN for the server";
    if (strcmp(reply->error_code, "GatedRepo") == 0)
        return fail(error, ERROR_BAD_MODEL, "%s is gated: accept its terms on the Hub; %s", repo->name, token);
    if (strcmp(reply->error_code, "RevisionNotFound") == 0)
        return fail(error, ERROR_BAD_MODEL, "%s has no revision %s on the Hub", repo->name, repo->revision);
    if (reply->status == 401 || reply->status == 403 || reply->status == 404)
        return fail(error, ERROR_BAD_MODEL, "the Hub has no model %s (HTTP status %ld); if it is private, %s",
                    repo->name, reply->status, token);
    return fail(error, ERROR_DOWNLOAD_FAILED, "HTTP status %ld", reply->status);
}

// Succeeds with the status 200, or with 404 for a file that is not there.
static bool describe(HubRepo *repo, const char *name, int tries, HubReply *reply, Error *error) {
    if (!repo->client && !(repo->client = hub_client_create(&repo->settings, error)))
        return false;
    Buffer route = route_of(repo, name);
    bool answered;
    int failures = 0;
    do
        answered = route.failed ? fail_memory(error) : hub_client_head(repo->client, route.data, reply, error);
    while ((!answered || hub_status_may_pass(reply->status)) && hub_client_retry(repo->client, &failures, tries));
    buffer_free(&route);
    if (answered) {
        bool no_file = strcmp(reply->error_code, "EntryNotFound") == 0 || (*repo->commit && !*reply->error_code);
        if (reply->status == 200 || (reply->status == 404 && no_file))
            return true;
        explain_refusal(repo, reply, error);
    }
    if (error->code == ERROR_DOWNLOAD_FAILED)
        error_wrap(error, ERROR_DOWNLOAD_FAILED, "cannot reach the Hub for %s of %s", name, repo->name);
    return false;
}

static bool create_parent(const char *path, Error *error) {
    Path copy;
    return path_format(&copy, error, "%s", path) && folder_create(dirname(copy.text), error);
}

static bool write_small(const char *path, const char *text, Error *error) {
    return create_parent(path, error) && file_replace(path, text, strlen(text), error);
}

static bool pin(HubRepo *repo, const char *commit, Error *error) {
    snprintf(repo->commit, sizeof repo->commit, "%.40s", commit);
    return path_format(&repo->snapshot, error, "%s/snapshots/%s", repo->folder.text, repo->commit);
}

// `commit` stays empty unless the cache knows the revision and holds the probe.
static void find_cached_commit(const HubRepo *repo, const char *reference, const char *probe,
                               char commit[COMMIT_DIGITS + 1]) {
    Error unused;
    MappedFile file = {0};
    Path path;
    if (is_commit(repo->revision))
        memcpy(commit, repo->revision, COMMIT_DIGITS + 1);
    else if (file_map(reference, ERROR_IO, &file, &unused) && file.size >= COMMIT_DIGITS)
        snprintf(commit, COMMIT_DIGITS + 1, "%.*s", COMMIT_DIGITS, file.data);
    file_unmap(&file);
    if (!is_commit(commit) || !path_format(&path, &unused, "%s/snapshots/%s/%s", repo->folder.text, commit, probe) ||
        !path_is_file(path.text))
        *commit = '\0';
}

static bool resolve(HubRepo *repo, const char *probe, Error *error) {
    Path reference;
    char cached[COMMIT_DIGITS + 1] = "";
    if (!path_format(&reference, error, "%s/refs/%s", repo->folder.text, repo->revision))
        return false;
    find_cached_commit(repo, reference.text, probe, cached);
    HubReply reply = {0};
    if (repo->settings.offline) {
        error_set(&repo->offline, ERROR_BAD_MODEL, "HF_HUB_OFFLINE is set");
        return *cached ? pin(repo, cached, error)
                       : fail(error, ERROR_BAD_MODEL, "HF_HUB_OFFLINE is set, and the Hub cache lacks %s of %s", probe,
                              repo->name);
    }
    if (!describe(repo, probe, *cached ? 1 : TRIES, &reply, error)) {
        repo->offline = *error;
        return *cached && reply.status != 404 && pin(repo, cached, error);
    }
    if (reply.status == 404)
        return fail(error, ERROR_BAD_MODEL, "%s has no %s on the Hub", repo->name, probe);
    if (!is_commit(reply.commit))
        return fail(error, ERROR_DOWNLOAD_FAILED, "the answer for %s names no commit, so HF_ENDPOINT is not a Hub",
                    repo->name);
    return pin(repo, reply.commit, error);
}

// The reference moves only once the new commit has a file, so that it never hides a usable snapshot behind nothing.
static bool record_revision(const HubRepo *repo, Error *error) {
    Path reference;
    MappedFile file;
    if (is_commit(repo->revision) || *repo->offline.message)
        return true;
    if (!path_format(&reference, error, "%s/refs/%s", repo->folder.text, repo->revision))
        return false;
    bool current = file_map(reference.text, ERROR_IO, &file, error) && file.size >= COMMIT_DIGITS &&
                   memcmp(file.data, repo->commit, COMMIT_DIGITS) == 0;
    file_unmap(&file);
    return current || write_small(reference.text, repo->commit, error);
}

static bool locate(HubRepo *repo, const char *id, Error *error) {
    if (!hub_is_id(id))
        return fail(error, ERROR_BAD_MODEL, "%s is not a Hub id", id);
    int length = (int)strcspn(id, "@");
    snprintf(repo->name, sizeof repo->name, "%.*s", length, id);
    snprintf(repo->revision, sizeof repo->revision, "%s", id[length] ? id + length + 1 : "main");
    const char *slash = strchr(repo->name, '/');
    Path cache, entry;
    return hub_cache_folder(&cache, error) &&
           path_format(&entry, error, "models--%.*s%s%s", (int)strcspn(repo->name, "/"), repo->name, slash ? "--" : "",
                       slash ? slash + 1 : "") &&
           path_format(&repo->folder, error, "%s/%s", cache.text, entry.text) &&
           path_format(&repo->locks, error, "%s/.locks/%s", cache.text, entry.text);
}

HubRepo *hub_open(const char *id, const char *probe, double patience_seconds, Error *error) {
    HubRepo *repo = calloc(1, sizeof *repo);
    if (repo ? locate(repo, id, error) && hub_settings_read(&repo->settings, patience_seconds, error) &&
                   resolve(repo, probe, error)
             : fail_memory(error))
        return repo;
    hub_close(repo);
    return NULL;
}

void hub_close(HubRepo *repo) {
    if (repo)
        hub_client_free(repo->client);
    free(repo);
}

const char *hub_name(const HubRepo *repo) {
    return repo->name;
}

const char *hub_commit(const HubRepo *repo) {
    return repo->commit;
}

const char *hub_folder(const HubRepo *repo) {
    return repo->snapshot.text;
}

const char *hub_offline_reason(const HubRepo *repo) {
    return *repo->offline.message ? repo->offline.message : NULL;
}

static bool link_blob(const char *etag, const char *path, Error *error) {
    Path target, temporary;
    if (!path_format(&target, error, "../../blobs/%s", etag) || !create_parent(path, error) ||
        !path_format(&temporary, error, "%s.%d.tmp", path, (int)getpid()))
        return false;
    unlink(temporary.text);
    if (symlink(target.text, temporary.text) != 0)
        return fail_errno(error, ERROR_IO, "cannot create the link %s", path);
    return file_publish(temporary.text, path, error);
}

static bool download(HubRepo *repo, const char *name, const HubReply *reply, const char *link_path, Error *error) {
    if (!*reply->etag || reply->etag[strspn(reply->etag, LETTERS_AND_DIGITS "-_")] || reply->size < 0)
        return fail(error, ERROR_DOWNLOAD_FAILED, "the Hub gave no usable ETag and size for %s of %s", name,
                    repo->name);
    Path path, lock_path;
    if (!path_format(&path, error, "%s/blobs/%s", repo->folder.text, reply->etag) || !create_parent(path.text, error) ||
        !path_format(&lock_path, error, "%s/%s.lock", repo->locks.text, reply->etag) ||
        !create_parent(lock_path.text, error))
        return false;
    Buffer route = route_of(repo, name);
    HubBlob blob = {.client = repo->client,
                    .route = route.data,
                    .etag = reply->etag,
                    .size = reply->size,
                    .path = path.text,
                    .lock_path = lock_path.text,
                    .patience_seconds = repo->settings.download_seconds};
    const char *phase = pulse_snapshot().phase;
    pulse_enter("downloading");
    bool fetched = route.failed ? fail_memory(error) : hub_blob_download(&blob, error);
    buffer_free(&route);
    if (!fetched)
        return fail_within(error, error->code, "cannot download %s of %s", name, repo->name);
    pulse_enter(phase);
    return link_blob(reply->etag, link_path, error);
}

static bool look_up(HubRepo *repo, const char *name, bool fetch, bool *exists, Error *error) {
    Path path, absence;
    if (!path_format(&path, error, "%s/%s", repo->snapshot.text, name) ||
        !path_format(&absence, error, "%s/.no_exist/%s/%s", repo->folder.text, repo->commit, name))
        return false;
    if ((*exists = path_is_file(path.text)) || *repo->offline.message || path_is_file(absence.text))
        return true;
    HubReply reply;
    if (!describe(repo, name, TRIES, &reply, error))
        return false;
    if ((*exists = reply.status == 200))
        return !fetch || download(repo, name, &reply, path.text, error);
    Error unused; // the mark only saves a request, and the cache may be read-only
    if (strcmp(reply.error_code, "EntryNotFound") == 0)
        write_small(absence.text, "", &unused);
    return true;
}

bool hub_exists(HubRepo *repo, const char *name, bool *exists, Error *error) {
    return look_up(repo, name, false, exists, error);
}

bool hub_fetch(HubRepo *repo, const char *name, bool *exists, Error *error) {
    return look_up(repo, name, true, exists, error) && (!*exists || record_revision(repo, error));
}
