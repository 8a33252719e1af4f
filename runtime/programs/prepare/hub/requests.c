// Questions to the Hub about one repository, and what its refusals mean.
#include <ctype.h>
#include <string.h>

#include "runtime/programs/prepare/hub/repo.h"
#include "runtime/programs/prepare/hub/retry.h"

enum { MAX_ANSWER_BYTES = 32 << 20 };

static void append_escaped(Buffer *route, const char *text, const char *kept) {
    for (; *text; text++)
        if (isalnum((unsigned char)*text) || strchr(kept, *text))
            buffer_append(route, text, 1);
        else
            buffer_printf(route, "%%%02X", (unsigned char)*text);
}

static const char *revision_in_use(const HubRepo *repo) {
    return *repo->commit.hex ? repo->commit.hex : repo->revision;
}

Buffer hub_file_route(const HubRepo *repo, const char *name) {
    Buffer route = {0};
    buffer_printf(&route, "%s/%s/resolve/", repo->kind->route, repo->name);
    append_escaped(&route, revision_in_use(repo), "-_.");
    buffer_append_text(&route, "/");
    append_escaped(&route, name, "-_./");
    return route;
}

static const char *token_advice(const HubSettings *settings) {
    return *settings->token         ? "the token in use has no access"
           : settings->token_source ? "set HF_TOKEN for the server"
                                    : "HF_HUB_DISABLE_IMPLICIT_TOKEN keeps the server from sending a token";
}

// The Hub answers 401 both to a bad token and, lest it reveal a private repository, to a request for a missing one.
static bool explain_refusal(const HubRepo *repo, const HubReply *reply, Error *error) {
    const char *code = reply->last.error_code, *advice = token_advice(&repo->settings);
    long status = reply->last.status;
    hub_reply_fail(reply, ERROR_DOWNLOAD_FAILED, error);
    if (status != 401 && status != 403 && status != 404)
        return false;
    if (strcmp(code, "GatedRepo") == 0)
        return fail(error, repo->kind->code, "%s is gated (%s): accept its terms on the Hub; %s", repo->name,
                    error->message, advice);
    if (strcmp(code, "RevisionNotFound") == 0)
        return fail(error, repo->kind->code, "%s has no revision %s on the Hub (%s)", repo->name, revision_in_use(repo),
                    error->message);
    if (status == 401 && *repo->settings.token)
        return fail(error, repo->kind->code, "the Hub refused the token in %s for %s (%s); %s",
                    repo->settings.token_source, repo->name, error->message,
                    strcmp(code, "RepoNotFound") == 0 ? "check both" : "replace it");
    if (status == 403)
        return fail(error, repo->kind->code, "the Hub forbids access to %s (%s)", repo->name, error->message);
    return fail(error, repo->kind->code, "the Hub has no %s %s (%s); if it is private, %s", repo->kind->noun,
                repo->name, error->message, advice);
}

// A mirror may give no error codes. Once the commit is known, its 404 can only be about the file.
static bool tells_of_file(const HubRepo *repo, const HubReply *reply) {
    const char *code = reply->last.error_code;
    return reply->last.status == 200 ||
           (reply->last.status == 404 && (strcmp(code, "EntryNotFound") == 0 || (*repo->commit.hex && !*code)));
}

static bool keep_body(void *body, int64_t position, const char *bytes, size_t size, Error *error) {
    if (position + (int64_t)size > MAX_ANSWER_BYTES)
        return fail(error, ERROR_DOWNLOAD_FAILED, "its answer is longer than %d MiB", MAX_ANSWER_BYTES >> 20);
    buffer_append(body, bytes, size);
    return !((Buffer *)body)->failed || fail_memory(error);
}

// With a `body` it gets that, and without one it only asks about a file. Frees `route`.
static bool ask(HubRepo *repo, Buffer route, const char *what, Buffer *body, bool persist, HubReply *reply,
                Error *error) {
    *reply = (HubReply){0};
    HubRetry retry = {.client = repo->client, .link = repo->link, .file = what};
    bool told, may_pass;
    do {
        if (body)
            buffer_clear(body);
        bool answered = route.failed ? fail_memory(error)
                        : body       ? hub_client_get(repo->client, route.data, 0, keep_body, body, reply, error)
                                     : hub_client_head(repo->client, route.data, reply, error);
        told = answered &&
               ((body ? reply->last.status == 200 : tells_of_file(repo, reply)) || explain_refusal(repo, reply, error));
        may_pass = !answered || hub_status_may_pass(reply->last.status);
    } while (!told && may_pass && persist && hub_retry(&retry, reply, error));
    buffer_free(&route);
    repo->has_told |= told;
    if (!told && error->code == ERROR_DOWNLOAD_FAILED)
        error_wrap(error, ERROR_DOWNLOAD_FAILED, "cannot reach the Hub for %s of %s", what, repo->name);
    return told;
}

bool hub_describe_file(HubRepo *repo, const char *name, bool persist, HubReply *reply, Error *error) {
    return ask(repo, hub_file_route(repo, name), name, NULL, persist, reply, error);
}

cJSON *hub_ask_api(HubRepo *repo, const char *subject, const char *query, bool persist, HubReply *reply, Error *error) {
    Buffer route = {0}, body = {0};
    buffer_printf(&route, "/api/%ss/%s/%s/", repo->kind->noun, repo->name, subject);
    append_escaped(&route, revision_in_use(repo), "-_.");
    buffer_printf(&route, "?%s", query);
    cJSON *json = NULL;
    if (ask(repo, route, "the list of files", &body, persist, reply, error) &&
        !(json = json_parse(buffer_text(&body), body.length, JSON_MAX_DEPTH, error)))
        error_wrap(error, ERROR_DOWNLOAD_FAILED, "the answer for %s is not a Hub's", repo->name);
    buffer_free(&body);
    return json;
}
