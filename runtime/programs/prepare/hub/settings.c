#include "runtime/programs/prepare/hub/settings.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEFAULT_TIMEOUT_SECONDS = 10 };

static const char *variable(const char *name, const char *fallback) {
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

static bool expand_home(Path *path, const char *start, const char *rest, Error *error) {
    if (start[0] != '~' || (start[1] && start[1] != '/'))
        return path_format(path, error, "%s%s", start, rest);
    const char *home = variable("HOME", NULL);
    const struct passwd *user = home ? NULL : getpwuid(getuid());
    if (!home && !user)
        return fail(error, ERROR_IO, "this user has no home folder for the Hugging Face cache; set HF_HOME");
    return path_format(path, error, "%s%s%s", home ? home : user->pw_dir, start + 1, rest);
}

// `chosen` if it is set, and otherwise `entry` of Hugging Face's home folder.
static bool locate(Path *path, const char *chosen, const char *entry, Error *error) {
    if (chosen)
        return expand_home(path, chosen, "", error);
    const char *home = variable("HF_HOME", NULL);
    char rest[64];
    snprintf(rest, sizeof rest, "%s/%s", home ? "" : "/huggingface", entry);
    return expand_home(path, home ? home : variable("XDG_CACHE_HOME", "~/.cache"), rest, error);
}

bool hub_cache_folder(Path *folder, Error *error) {
    return locate(folder, variable("HF_HUB_CACHE", variable("HUGGINGFACE_HUB_CACHE", NULL)), "hub", error);
}

static bool keep_token(HubSettings *settings, const char *text, size_t length, Error *error) {
    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    for (; length && isspace((unsigned char)*text); length--)
        text++;
    bool valid = length < sizeof settings->token;
    for (size_t i = 0; valid && i < length; i++)
        valid = isgraph((unsigned char)text[i]);
    if (!valid)
        return fail(error, ERROR_DOWNLOAD_FAILED,
                    "the Hub token is too long, or holds spaces or control characters; check HF_TOKEN or its file");
    snprintf(settings->token, sizeof settings->token, "%.*s", (int)length, text);
    return true;
}

static bool is_true(const char *value) {
    return !strcmp(value, "1") || !strcasecmp(value, "on") || !strcasecmp(value, "yes") || !strcasecmp(value, "true");
}

// A server may have no home folder, or another user's, and so no token.
static bool read_token_file(HubSettings *settings, Error *error) {
    Path path;
    bool exists;
    if (!locate(&path, variable("HF_TOKEN_PATH", NULL), "token", error))
        return true;
    if (!file_exists(path.text, &exists, error))
        return errno == EACCES;
    MappedFile file = {0};
    bool kept =
        !exists || (file_map(path.text, ERROR_IO, &file, error) && keep_token(settings, file.data, file.size, error));
    file_unmap(&file);
    return kept;
}

// To huggingface_hub every token that is not an argument is implicit, HF_TOKEN too.
static bool read_token(HubSettings *settings, Error *error) {
    static const char *const VARIABLES[] = {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"};
    if (is_true(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN", "")))
        return true;
    for (size_t i = 0; i < COUNT_OF(VARIABLES); i++) {
        const char *token = variable(settings->token_source = VARIABLES[i], NULL);
        if (token)
            return keep_token(settings, token, strlen(token), error);
    }
    settings->token_source = "the file that `hf auth login` writes";
    return read_token_file(settings, error);
}

static double read_timeout(const char *name, double patience_seconds) {
    double seconds = strtod(variable(name, ""), NULL);
    return fmin(seconds > 0 ? seconds : DEFAULT_TIMEOUT_SECONDS, patience_seconds);
}

bool hub_settings_read(HubSettings *settings, double patience_seconds, Error *error) {
    *settings = (HubSettings){
        .certificates = variable("SSL_CERT_FILE", variable("REQUESTS_CA_BUNDLE", variable("CURL_CA_BUNDLE", NULL))),
        .offline = is_true(variable("HF_HUB_OFFLINE", variable("TRANSFORMERS_OFFLINE", ""))),
        .answer_seconds = read_timeout("HF_HUB_ETAG_TIMEOUT", patience_seconds),
        .download_seconds = read_timeout("HF_HUB_DOWNLOAD_TIMEOUT", patience_seconds),
    };
    const char *endpoint = variable("HF_ENDPOINT", "https://huggingface.co");
    size_t length = strlen(endpoint);
    while (length && endpoint[length - 1] == '/')
        length--;
    snprintf(settings->endpoint, sizeof settings->endpoint, "%.*s", (int)length, endpoint);
    return settings->offline || read_token(settings, error);
}
