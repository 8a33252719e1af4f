#include "server/http/request.h"

#include <stdio.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/clock.h"
#include "server/text.h"

// A client that only closes its sending side, as `nc` does, looks like one that has left. It still gets quick replies.
static const double HALF_CLOSED_SECONDS = 0.5;
static const double SLEEP_SECONDS = 0.5;

const char *request_header(const Request *request, const char *name) {
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

const char *request_session(const Request *request) {
    if (!request_header(request, "Cookie"))
        return NULL;
    char name[48];
    snprintf(name, sizeof name, SESSION_COOKIE_PREFIX "%d", request->server->port);
    return MHD_lookup_connection_value(request->connection, MHD_COOKIE_KIND, name);
}

const char *request_text(const Request *request, const char *name) {
    const char *value = MHD_lookup_connection_value(request->connection, MHD_GET_ARGUMENT_KIND, name);
    return value && *value ? value : NULL;
}

// The "key]" of "name[key]", or NULL.
static const char *pair_key(const char *argument, const char *name) {
    const char *key = text_after(text_after(argument, name), "[");
    return key && *key && key[strlen(key) - 1] == ']' ? key : NULL;
}

static const Parameter *find_parameter(const Route *route, const char *argument) {
    for (const Parameter *parameter = route->parameters; parameter->name; parameter++)
        if (parameter->type == PARAMETER_PAIRS ? pair_key(argument, parameter->name) != NULL
                                               : text_equals(argument, parameter->name))
            return parameter;
    return NULL;
}

int64_t request_count(const Request *request, const char *name) {
    const Parameter *parameter = find_parameter(request->route, name);
    const char *text = request_text(request, name);
    int64_t count;
    if (!parameter || !text || !text_to_count(text, &count))
        return parameter ? parameter->fallback : 0;
    return parameter->maximum ? min_i64(count, parameter->maximum) : count;
}

typedef struct {
    const char *name;
    cJSON *pairs;
} PairSearch;

static enum MHD_Result add_pair(void *context, enum MHD_ValueKind kind, const char *argument, const char *value) {
    (void)kind;
    PairSearch *search = context;
    const char *bracketed = pair_key(argument, search->name);
    if (!bracketed)
        return MHD_YES;
    Buffer key = {0};
    buffer_append(&key, bracketed, strlen(bracketed) - 1);
    if (key.failed || !json_set(search->pairs, buffer_text(&key), cJSON_CreateString(value ? value : ""))) {
        cJSON_Delete(search->pairs);
        search->pairs = NULL;
    }
    buffer_free(&key);
    return MHD_YES;
}

cJSON *request_pairs(const Request *request, const char *name) {
    PairSearch search = {name, cJSON_CreateObject()};
    MHD_get_connection_values(request->connection, MHD_GET_ARGUMENT_KIND, add_pair, &search);
    return search.pairs;
}

static bool check_choice(const Parameter *parameter, const char *value, Error *error) {
    Buffer choices = {0};
    bool known = false;
    for (const char *const *choice = parameter->choices; *choice; choice++) {
        known = known || text_equals(*choice, value);
        buffer_printf(&choices, "%s%s", choices.length ? ", " : "", *choice);
    }
    if (!known)
        error_set_field(error, ERROR_INVALID_REQUEST, parameter->name, "%s must be one of %s, not \"%.100s\"",
                        parameter->name, buffer_text(&choices), value);
    buffer_free(&choices);
    return known;
}

static bool check_value(const Parameter *parameter, const char *value, Error *error) {
    int64_t count;
    if (parameter->type == PARAMETER_COUNT && (!text_to_count(value, &count) || count < parameter->minimum))
        return fail_field(error, ERROR_INVALID_REQUEST, parameter->name,
                          "%s must be a whole number of at least %lld, not \"%.100s\"", parameter->name,
                          (long long)parameter->minimum, value);
    return parameter->type != PARAMETER_CHOICE || check_choice(parameter, value, error);
}

static bool fail_unknown(const Route *route, const char *argument, Error *error) {
    Buffer names = {0};
    for (const Parameter *parameter = route->parameters; parameter->name; parameter++)
        buffer_printf(&names, "%s%s%s", names.length ? ", " : "", parameter->name,
                      parameter->type == PARAMETER_PAIRS ? "[key]" : "");
    error_set_field(error, ERROR_INVALID_REQUEST, argument, "unknown query parameter \"%.100s\"; this route takes %s",
                    argument, buffer_text(&names));
    buffer_free(&names);
    return false;
}

typedef struct {
    const Route *route;
    Error *error;
    bool valid;
} QueryCheck;

static enum MHD_Result check_argument(void *context, enum MHD_ValueKind kind, const char *argument, const char *value) {
    (void)kind;
    QueryCheck *check = context;
    const Parameter *parameter = find_parameter(check->route, argument);
    if (parameter)
        check->valid = !value || !*value || check_value(parameter, value, check->error);
    else if (argument[0] != '_' && argument[0] != '\0') // clients add `_=123` to get past caches
        check->valid = fail_unknown(check->route, argument, check->error);
    return check->valid ? MHD_YES : MHD_NO;
}

bool request_check_query(const Request *request, Error *error) {
    QueryCheck check = {request->route, error, true};
    if (request->route->parameters)
        MHD_get_connection_values(request->connection, MHD_GET_ARGUMENT_KIND, check_argument, &check);
    return check.valid;
}

bool request_is_awaited(const Request *request, Error *error) {
    return clock_monotonic() - request->start_time < HALF_CLOSED_SECONDS || !connection_is_hung_up(request->client) ||
           fail(error, ERROR_INVALID_REQUEST, "the client closed its connection before the reply was ready");
}

bool request_sleep(Request *request) {
    Sleeper *sleeper = &request->pending.sleeper;
    sleeper->connection = request->connection;
    sleeper->wake_at = clock_monotonic() + SLEEP_SECONDS;
    return waker_sleep(request->server->waker, sleeper);
}
