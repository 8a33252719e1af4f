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

// Fills in the request's reply. After a failure, the reply is made from `error` instead.
typedef bool Handler(Request *request, Error *error);

typedef struct {
    const char *method;
    const char *path; // {id} and {name} each stand for one segment, and a last {path} for all the rest
    const char *operation, *summary;
    Handler *handle;
    bool public;  // needs no token. Otherwise GET needs ACCESS_READ, and the rest ACCESS_WRITE
    bool slow;    // a GET that may wait on the disk. Other methods always may
    bool creates; // answers 201
    const Parameter *parameters;
    const char *header; // one that the handler reads, by its name in openapi.json
    BodyKind body;
    const char *takes, *gives; // names of schemas
    const char *gives_list_of; // in place of `gives`
    const char *media_type;    // when it is not JSON
} Route;

// The first match wins.
extern const Route ROUTES[];
extern const size_t ROUTE_COUNT;
