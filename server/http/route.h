// A route declares what it takes and gives. One gate enforces that before the handler runs, and the OpenAPI document
// is made from the same rows.
#pragma once

#include "server/http/access.h"

typedef struct Request Request;

typedef enum {
    PARAMETER_TEXT,
    PARAMETER_COUNT,  // a whole number from `minimum`; one above `maximum` counts as `maximum`
    PARAMETER_CHOICE, // one of `choices`
    PARAMETER_PAIRS,  // name[key]=value, any number of times
} ParameterType;

// A query parameter. Lists of them end with {0}.
typedef struct {
    const char *name, *description;
    ParameterType type;
    int64_t minimum, maximum, fallback; // a `maximum` of 0 sets no bound
    const char *const *choices;         // ends with NULL
} Parameter;

typedef enum { BODY_NONE, BODY_JSON, BODY_OPTIONAL_JSON, BODY_UPLOAD } BodyKind;

// Where a handler runs. Each kind has threads of its own, so that none waits for another.
typedef enum {
    WORK_INSTANT, // on the connection's thread, which serves many: it must be brief, or call reply_later
    WORK_READ,
    WORK_SCAN, // a read whose cost has no relation to its reply
    WORK_CHANGE,
    WORK_STOP, // never refused for load
    WORK_KINDS
} WorkKind;

// Fills in the request's reply. After a failure, the reply is made from `error` instead.
typedef bool Handler(Request *request, Error *error);

typedef struct {
    const char *method;
    const char *path; // {id} stands for one segment, and a last {name} or {path} for all the rest
    const char *operation, *summary;
    Handler *handle;
    WorkKind work;
    bool public;  // needs no token. Otherwise GET needs ACCESS_READ, and the rest ACCESS_WRITE
    bool creates; // answers 201
    const Parameter *parameters;
    const char *header; // one that the handler reads, by its name in openapi.json
    BodyKind body;
    const char *takes, *gives; // names of schemas
    const char *gives_list_of; // in place of `gives`
    const char *media_type;    // when it is not JSON
} Route;
