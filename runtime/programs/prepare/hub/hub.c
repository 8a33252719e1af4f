#include "runtime/programs/prepare/hub/hub.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/pulse.h"
#include "runtime/programs/prepare/hub/blob.h"
#include "runtime/programs/prepare/hub/repo.h"

#define LETTERS_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
#define NAME_CHARACTERS LETTERS_AND_DIGITS "-_."

static const HubKind MODEL = {"model", "", ERROR_BAD_MODEL}, DATASET = {"dataset", "/datasets", ERROR_BAD_DATASET};

static size_t part_length(const char *text) {
    size_t length = strspn(text, NAME_CHARACTERS);
    return length && length <= HUB_MAX_PART && !strchr("-.", text[0]) && !strchr("-.", text[length - 1]) ? length : 0;
}

bool hub_is_id(const char *text) {
    size_t length = part_length(text);
    if (length && text[length] == '/' && part_length(text + length + 1))
        length += 1 + part_length(text + length + 1);
    if (!length || strlen(text) > HUB_MAX_ID || strstr(text, "..") || memmem(text, length, "--", 2))
        return false;
    const char *revision = text + length + 1;
    return !text[length] ||
           (text[length] == '@' && part_length(revision) && !revision[strspn(revision, NAME_CHARACTERS "/+")]);
}

static bool blames_hub(const Error *error) {
    return error->code == ERROR_DOWNLOAD_FAILED || error->code == MODEL.code || error->code == DATASET.code;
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

// The cached commit is `usable` if the cache holds its probe, or without a probe its tree.
static bool find_cached_commit(const HubRepo *repo, const char *probe, HubCommit *cached, bool *usable, Error *error) {
    *usable = false;
    if (hub_is_commit(repo->revision))
        memcpy(cached->hex, repo->revision, sizeof cached->hex);
    else if (!hub_cache_read_revision(&repo->cache, repo->revision, cached, error))
        return false;
    Path tree;
    return !*cached->hex ||
           (probe ? hub_cache_holds(&repo->cache, cached, probe, usable, error)
                  : hub_cache_tree(&repo->cache, cached, &tree, error) && file_exists(tree.text, usable, error));
}

// Leaves it in `reply`.
static bool ask_for_commit(HubRepo *repo, const char *probe, bool persist, HubReply *reply, Error *error) {
    if (probe)
        return hub_describe_file(repo, probe, persist, reply, error) &&
               (reply->last.status == 200 ||
                fail(error, ERROR_BAD_MODEL, "%s has no %s on the Hub", repo->name, probe));
    cJSON *answer = hub_ask_api(repo, "revision", "expand=sha", persist, reply, error);
    snprintf(reply->commit, sizeof reply->commit, "%s", json_string(answer, "sha", ""));
    bool answered = answer;
    cJSON_Delete(answer);
    return answered;
}

// A job whose files are all cached waits for nothing, so a usable commit is worth one try only.
static bool resolve(HubRepo *repo, const char *probe, Error *error) {
    HubCommit cached;
    HubReply reply;
    bool usable;
    if (!find_cached_commit(repo, probe, &cached, &usable, error))
        return false;
    if (repo->settings.offline) {
        error_set(&repo->offline, repo->kind->code, "HF_HUB_OFFLINE is set");
        return usable ? pin_cached(repo, &cached, &repo->offline, error)
                      : fail(error, repo->kind->code, "HF_HUB_OFFLINE is set, and the Hub cache lacks %s of %s",
                             probe ? probe : "the list of files", repo->name);
    }
    if (!(repo->client = hub_client_create(&repo->settings, error)))
        return false;
    if (!ask_for_commit(repo, probe, !usable, &reply, error))
        return usable && blames_hub(error) && reply.last.status != 404 && pin_cached(repo, &cached, error, error);
    if (!hub_is_commit(reply.commit))
        return fail(error, ERROR_DOWNLOAD_FAILED, "the answer for %s names no commit, so HF_ENDPOINT is not a Hub",
                    repo->name);
    repo->moved = !hub_is_commit(repo->revision) && strcmp(reply.commit, cached.hex) != 0;
    hub_blob_sweep(&repo->cache);
    return pin(repo, reply.commit, error);
}

static bool locate(HubRepo *repo, const char *id, Error *error) {
    if (!hub_is_id(id))
        return fail(error, repo->kind->code, "%s is not a Hub id", id);
    int length = (int)strcspn(id, "@");
    snprintf(repo->name, sizeof repo->name, "%.*s", length, id);
    snprintf(repo->revision, sizeof repo->revision, "%s", id[length] ? id + length + 1 : "main");
    return hub_cache_locate(&repo->cache, repo->kind->noun, repo->name, error);
}

static HubRepo *open_repo(const HubKind *kind, const char *id, const char *probe, double patience_seconds, Link *link,
                          Error *error) {
    HubRepo *repo = calloc(1, sizeof *repo);
    if (repo) {
        repo->kind = kind;
        repo->link = link;
    }
    if (repo ? locate(repo, id, error) && hub_settings_read(&repo->settings, patience_seconds, error) &&
                   resolve(repo, probe, error)
             : fail_memory(error))
        return repo;
    hub_close(repo);
    return NULL;
}

HubRepo *hub_open(const char *id, const char *probe, double patience_seconds, Link *link, Error *error) {
    return open_repo(&MODEL, id, probe, patience_seconds, link, error);
}

HubRepo *hub_open_dataset(const char *id, double patience_seconds, Link *link, Error *error) {
    return open_repo(&DATASET, id, NULL, patience_seconds, link, error);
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
    Buffer route = hub_file_route(repo, name);
    HubBlob blob = {.cache = &repo->cache,
                    .client = repo->client,
                    .link = repo->link,
                    .file = name,
                    .route = route.data,
                    .etag = reply->etag,
                    .size = reply->size > 0 ? reply->size : -1}; // a proxy may give the length of the HEAD's own body
    Pulse before = pulse_snapshot();
    pulse_enter("downloading");
    bool fetched = route.failed ? fail_memory(error) : hub_blob_download(&blob, error);
    buffer_free(&route);
    if (!fetched)
        return fail_within(error, error->code, "cannot download %s of %s", name, repo->name);
    pulse_enter(before.phase);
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
    if (!hub_offline_reason(repo) && !hub_describe_file(repo, name, true, reply, error)) {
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

// The revision moves only once the new commit has something, so that it never hides a usable snapshot behind nothing.
static bool move_revision(HubRepo *repo, Error *error) {
    if (repo->moved && !hub_cache_write_revision(&repo->cache, repo->revision, &repo->commit, error))
        return false;
    repo->moved = false;
    return true;
}

bool hub_fetch(HubRepo *repo, const char *name, FilePlace *place, Error *error) {
    HubReply reply;
    if (!look(repo, name, place, &reply, error) || (*place == FILE_REMOTE && !download(repo, name, &reply, error)))
        return false;
    if (*place == FILE_ABSENT)
        return true;
    *place = FILE_AT_HAND;
    return move_revision(repo, error);
}

cJSON *hub_list(HubRepo *repo, Error *error) {
    cJSON *tree;
    if (!hub_tree_read(&repo->cache, &repo->commit, &tree, error))
        return NULL;
    if (!tree && hub_offline_reason(repo))
        error_set(error, repo->kind->code, "the Hub cache has a damaged list of the files of %s, and %s", repo->name,
                  repo->offline.message);
    else if (!tree)
        tree = hub_tree_fetch(repo, error);
    if (!tree || move_revision(repo, error))
        return tree;
    cJSON_Delete(tree);
    return NULL;
}
