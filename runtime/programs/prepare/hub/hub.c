#include "runtime/programs/prepare/hub/hub.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/buffer.h"
#include "runtime/common/base/pulse.h"
#include "runtime/programs/prepare/hub/blob.h"

#define LETTERS_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
#define NAME_CHARACTERS LETTERS_AND_DIGITS "-_."
enum { MAX_PART = 96, MAX_ID = 4 * MAX_PART };

struct HubRepo {
    HubSettings settings;
    HubClient *client;
    HubCache cache;
    Link *link;
    char name[MAX_ID + 1], revision[MAX_ID + 1];
    HubCommit commit;
    Path snapshot;
    bool moved;    // the cache does not know yet that the revision is this commit
    bool has_told; // the Hub has said of some file whether it exists
    Error offline; // an empty message while the Hub is asked
    Buffer guesses;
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

static void append_escaped(Buffer *route, const char *text) {
    for (; *text; text++)
        if (strchr(NAME_CHARACTERS, *text))
            buffer_append(route, text, 1);
        else
            buffer_printf(route, "%%%02X", (unsigned char)*text);
}

static const char *revision_in_use(const HubRepo *repo) {
    return *repo->commit.hex ? repo->commit.hex : repo->revision;
}

static Buffer route_of(const HubRepo *repo, const char *name) {
    Buffer route = {0};
    buffer_printf(&route, "/%s/resolve/", repo->name);
    append_escaped(&route, revision_in_use(repo));
    buffer_append_text(&route, "/");
    append_escaped(&route, name);
    return route;
}

static const char *token_advice(const HubSettings *settings) {
    return *settings->token         ? "the token in use has no access"
           : settings->token_source ? "set HF_TOKEN for the server"
                                    : "HF_HUB_DISABLE_IMPLICIT_TOKEN keeps the server from sending a token";
}

// The Hub answers 401 both to a bad token and, lest it reveal a private model, to a request for a missing one.
static bool explain_refusal(const HubRepo *repo, const HubReply *reply, Error *error) {
    const char *code = reply->last.error_code, *advice = token_advice(&repo->settings);
    long status = reply->last.status;
    hub_reply_fail(reply, ERROR_DOWNLOAD_FAILED, error);
    if (status != 401 && status != 403 && status != 404)
        return false;
    if (strcmp(code, "GatedRepo") == 0)
        return fail(error, ERROR_BAD_MODEL, "%s is gated (%s): accept its terms on the Hub; %s", repo->name,
                    error->message, advice);
    if (strcmp(code, "RevisionNotFound") == 0)
        return fail(error, ERROR_BAD_MODEL, "%s has no revision %s on the Hub (%s)", repo->name, revision_in_use(repo),
                    error->message);
    if (status == 401 && *repo->settings.token)
        return fail(error, ERROR_BAD_MODEL, "the Hub refused the token in %s for %s (%s); %s",
                    repo->settings.token_source, repo->name, error->message,
                    strcmp(code, "RepoNotFound") == 0 ? "check both" : "replace it");
    if (status == 403)
        return fail(error, ERROR_BAD_MODEL, "the Hub forbids access to %s (%s)", repo->name, error->message);
    return fail(error, ERROR_BAD_MODEL, "the Hub has no model %s (%s); if it is private, %s", repo->name,
                error->message, advice);
}

// A mirror may give no error codes. Once the commit is known, its 404 can only be about the file.
static bool tells_of_file(const HubRepo *repo, const HubReply *reply) {
    const char *code = reply->last.error_code;
    return reply->last.status == 200 ||
           (reply->last.status == 404 && (strcmp(code, "EntryNotFound") == 0 || (*repo->commit.hex && !*code)));
}

// Succeeds with the status 200, or with 404 for a file that is not there.
static bool describe(HubRepo *repo, const char *name, bool persist, HubReply *reply, Error *error) {
    *reply = (HubReply){0};
    Buffer route = route_of(repo, name);
    HubRetry retry = {.client = repo->client, .link = repo->link, .file = name};
    bool told, may_pass;
    do {
        bool answered = route.failed ? fail_memory(error) : hub_client_head(repo->client, route.data, reply, error);
        told = answered && (tells_of_file(repo, reply) || explain_refusal(repo, reply, error));
        may_pass = !answered || hub_status_may_pass(reply->last.status);
    } while (!told && may_pass && persist && hub_retry(&retry, reply, error));
    buffer_free(&route);
    repo->has_told |= told;
    if (!told && error->code == ERROR_DOWNLOAD_FAILED)
        error_wrap(error, ERROR_DOWNLOAD_FAILED, "cannot reach the Hub for %s of %s", name, repo->name);
    return told;
}

static bool blames_hub(const Error *error) {
    return error->code == ERROR_DOWNLOAD_FAILED || error->code == ERROR_BAD_MODEL;
}

static bool pin(HubRepo *repo, const char *commit, Error *error) {
    snprintf(repo->commit.hex, sizeof repo->commit.hex, "%.40s", commit);
    return hub_cache_snapshot(&repo->cache, &repo->commit, &repo->snapshot, error);
}

static bool pin_cached(HubRepo *repo, const HubCommit *cached, const Error *reason, Error *error) {
    link_send_event(repo->link, "notice", NULL, "Using the cached commit %s of %s: %s", cached->hex, repo->name,
                    reason->message);
    return pin(repo, cached->hex, error);
}

// The cached commit is `usable` if the cache holds its probe.
static bool find_cached_commit(const HubRepo *repo, const char *probe, HubCommit *cached, bool *usable, Error *error) {
    *usable = false;
    if (hub_is_commit(repo->revision))
        memcpy(cached->hex, repo->revision, sizeof cached->hex);
    else if (!hub_cache_read_revision(&repo->cache, repo->revision, cached, error))
        return false;
    return !*cached->hex || hub_cache_holds(&repo->cache, cached, probe, usable, error);
}

// A job whose files are all cached waits for nothing, so a usable commit is worth one try only.
static bool resolve(HubRepo *repo, const char *probe, Error *error) {
    HubCommit cached;
    HubReply reply;
    bool usable;
    if (!find_cached_commit(repo, probe, &cached, &usable, error))
        return false;
    if (repo->settings.offline) {
        error_set(&repo->offline, ERROR_BAD_MODEL, "HF_HUB_OFFLINE is set");
        return usable ? pin_cached(repo, &cached, &repo->offline, error)
                      : fail(error, ERROR_BAD_MODEL, "HF_HUB_OFFLINE is set, and the Hub cache lacks %s of %s", probe,
                             repo->name);
    }
    if (!(repo->client = hub_client_create(&repo->settings, error)))
        return false;
    if (!describe(repo, probe, !usable, &reply, error))
        return usable && blames_hub(error) && reply.last.status != 404 && pin_cached(repo, &cached, error, error);
    if (reply.last.status == 404)
        return fail(error, ERROR_BAD_MODEL, "%s has no %s on the Hub", repo->name, probe);
    if (!hub_is_commit(reply.commit))
        return fail(error, ERROR_DOWNLOAD_FAILED, "the answer for %s names no commit, so HF_ENDPOINT is not a Hub",
                    repo->name);
    repo->moved = !hub_is_commit(repo->revision) && strcmp(reply.commit, cached.hex) != 0;
    hub_blob_sweep(&repo->cache);
    return pin(repo, reply.commit, error);
}

static bool locate(HubRepo *repo, const char *id, Error *error) {
    if (!hub_is_id(id))
        return fail(error, ERROR_BAD_MODEL, "%s is not a Hub id", id);
    int length = (int)strcspn(id, "@");
    snprintf(repo->name, sizeof repo->name, "%.*s", length, id);
    snprintf(repo->revision, sizeof repo->revision, "%s", id[length] ? id + length + 1 : "main");
    return hub_cache_locate(&repo->cache, repo->name, error);
}

HubRepo *hub_open(const char *id, const char *probe, double patience_seconds, Link *link, Error *error) {
    HubRepo *repo = calloc(1, sizeof *repo);
    if (repo)
        repo->link = link;
    if (repo ? locate(repo, id, error) && hub_settings_read(&repo->settings, patience_seconds, error) &&
                   resolve(repo, probe, error)
             : fail_memory(error))
        return repo;
    hub_close(repo);
    return NULL;
}

void hub_close(HubRepo *repo) {
    if (!repo)
        return;
    hub_client_free(repo->client);
    buffer_free(&repo->guesses);
    free(repo);
}

const char *hub_name(const HubRepo *repo) {
    return repo->name;
}

const char *hub_commit(const HubRepo *repo) {
    return repo->commit.hex;
}

const char *hub_folder(const HubRepo *repo) {
    return repo->snapshot.text;
}

const Error *hub_offline_reason(const HubRepo *repo) {
    return *repo->offline.message ? &repo->offline : NULL;
}

const char *hub_guesses(const HubRepo *repo) {
    return repo->guesses.length ? buffer_text(&repo->guesses) : NULL;
}

static bool download(HubRepo *repo, const char *name, const HubReply *reply, Error *error) {
    if (!*reply->etag || reply->etag[strspn(reply->etag, LETTERS_AND_DIGITS "-_")])
        return fail(error, ERROR_DOWNLOAD_FAILED, "the Hub gave no usable ETag for %s of %s", name, repo->name);
    Buffer route = route_of(repo, name);
    HubBlob blob = {.cache = &repo->cache,
                    .client = repo->client,
                    .link = repo->link,
                    .file = name,
                    .route = route.data,
                    .etag = reply->etag,
                    .size = reply->size > 0 ? reply->size : -1}; // a proxy may give the length of the HEAD's own body
    const char *phase = pulse_snapshot().phase;
    pulse_enter("downloading");
    bool fetched = route.failed ? fail_memory(error) : hub_blob_download(&blob, error);
    buffer_free(&route);
    if (!fetched)
        return fail_within(error, error->code, "cannot download %s of %s", name, repo->name);
    pulse_enter(phase);
    return hub_cache_link(&repo->cache, &repo->commit, name, reply->etag, error);
}

// A cache that snapshot_download filled does not say which files the model lacks, and must still serve without the
// Hub. With HF_HUB_OFFLINE the user vouches for it.
static bool assume_absent(HubRepo *repo, const char *name, Error *error) {
    if (!repo->settings.offline)
        buffer_printf(&repo->guesses, "%s%s", repo->guesses.length ? ", " : "", name);
    return !repo->guesses.failed || fail_memory(error);
}

// `reply` describes a remote file.
static bool look(HubRepo *repo, const char *name, FilePlace *place, HubReply *reply, Error *error) {
    bool held, absent = false;
    if (!hub_cache_holds(&repo->cache, &repo->commit, name, &held, error) ||
        (!held && !hub_cache_knows_absent(&repo->cache, &repo->commit, name, &absent, error)))
        return false;
    *place = held ? FILE_AT_HAND : FILE_ABSENT;
    if (held || absent)
        return true;
    if (!hub_offline_reason(repo) && !describe(repo, name, true, reply, error)) {
        if (repo->has_told || !blames_hub(error))
            return false;
        repo->offline = *error;
    }
    if (hub_offline_reason(repo))
        return assume_absent(repo, name, error);
    if (reply->last.status == 200)
        *place = FILE_REMOTE;
    else if (*reply->last.error_code)
        hub_cache_mark_absent(&repo->cache, &repo->commit, name);
    return true;
}

bool hub_look(HubRepo *repo, const char *name, FilePlace *place, Error *error) {
    HubReply reply;
    return look(repo, name, place, &reply, error);
}

bool hub_fetch(HubRepo *repo, const char *name, FilePlace *place, Error *error) {
    HubReply reply;
    if (!look(repo, name, place, &reply, error) || (*place == FILE_REMOTE && !download(repo, name, &reply, error)))
        return false;
    if (*place == FILE_ABSENT)
        return true;
    *place = FILE_AT_HAND;
    // The revision moves only once the new commit has a file, so that it never hides a usable snapshot behind nothing.
    if (repo->moved && !hub_cache_write_revision(&repo->cache, repo->revision, &repo->commit, error))
        return false;
    repo->moved = false;
    return true;
}
