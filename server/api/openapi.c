// The OpenAPI document: openapi.json, with paths from the route table and the spec's schema from its table of fields.
#include "server/api/openapi.h"

#include <ctype.h>
#include <stdio.h>

#include "runtime/common/base/hash.h"
#include "runtime/common/spec/schema.h"
#include "server/api/handlers.h"
#include "server/embedded.h"
#include "server/text.h"

// The member, which is made if it is missing.
static cJSON *object_at(cJSON *parent, const char *key) {
    cJSON *member = cJSON_GetObjectItemCaseSensitive(parent, key);
    return member ? member : cJSON_AddObjectToObject(parent, key);
}

static cJSON *reference(const char *section, const char *name) {
    char target[96];
    snprintf(target, sizeof target, "#/components/%s/%s", section, name);
    cJSON *object = cJSON_CreateObject();
    cJSON_AddStringToObject(object, "$ref", target);
    return object;
}

static cJSON *list_schema(const char *item) {
    cJSON *schema = reference("schemas", "List");
    json_set(object_at(object_at(schema, "properties"), "data"), "items", reference("schemas", item));
    return schema;
}

static void describe_value(cJSON *schema, const Parameter *parameter) {
    static const char *const TYPES[] = {[PARAMETER_TEXT] = "string",
                                        [PARAMETER_COUNT] = "integer",
                                        [PARAMETER_CHOICE] = "string",
                                        [PARAMETER_PAIRS] = "object"};
    cJSON_AddStringToObject(schema, "type", TYPES[parameter->type]);
    if (parameter->type == PARAMETER_COUNT)
        cJSON_AddNumberToObject(schema, "minimum", (double)parameter->minimum);
    if (parameter->fallback)
        cJSON_AddNumberToObject(schema, "default", (double)parameter->fallback);
    if (parameter->type == PARAMETER_PAIRS)
        cJSON_AddStringToObject(object_at(schema, "additionalProperties"), "type", "string");
    if (parameter->type == PARAMETER_CHOICE) {
        int count = 0;
        while (parameter->choices[count])
            count++;
        json_set(schema, "enum", cJSON_CreateStringArray(parameter->choices, count));
    }
}

static cJSON *describe_parameter(const Parameter *parameter) {
    cJSON *object = cJSON_CreateObject();
    cJSON_AddStringToObject(object, "name", parameter->name);
    cJSON_AddStringToObject(object, "in", "query");
    cJSON_AddStringToObject(object, "description", parameter->description);
    if (parameter->type == PARAMETER_PAIRS) {
        cJSON_AddStringToObject(object, "style", "deepObject");
        cJSON_AddTrueToObject(object, "explode");
    }
    describe_value(object_at(object, "schema"), parameter);
    return object;
}

static void describe_parameters(cJSON *list, const Route *route) {
    for (const char *at = route->path; (at = strchr(at, '{')); at++) {
        char name[16];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(at + 1, "}"), at + 1);
        cJSON_AddItemToArray(list, reference("parameters", name));
    }
    for (const Parameter *parameter = route->parameters; parameter && parameter->name; parameter++)
        cJSON_AddItemToArray(list, describe_parameter(parameter));
    if (route->header)
        cJSON_AddItemToArray(list, reference("parameters", route->header));
}

static void describe_body(cJSON *body, const Route *route) {
    const char *media_type = route->body == BODY_UPLOAD ? "multipart/form-data" : "application/json";
    cJSON_AddBoolToObject(body, "required", route->body != BODY_OPTIONAL_JSON);
    json_set(object_at(object_at(body, "content"), media_type), "schema", reference("schemas", route->takes));
}

static void describe_replies(cJSON *replies, const Route *route) {
    cJSON *success = object_at(replies, route->creates ? "201" : "200");
    cJSON_AddStringToObject(success, "description", "Success");
    cJSON *content =
        object_at(object_at(success, "content"), route->media_type ? route->media_type : "application/json");
    if (route->gives || route->gives_list_of)
        json_set(content, "schema",
                 route->gives ? reference("schemas", route->gives) : list_schema(route->gives_list_of));
    Handler *handle = route->handle;
    if (handle == api_list_metrics || handle == api_list_evaluations || handle == api_get_file_content)
        object_at(object_at(success, "content"), "text/csv");
    if (handle == api_chat || handle == api_complete)
        object_at(object_at(success, "content"), "text/event-stream");
    if (handle == api_stream_job)
        json_set(replies, "204", reference("responses", "NothingLeft"));
    if (handle == api_stream_job || handle == api_stream_changes)
        object_at(object_at(success, "content"), "application/x-ndjson");
    else if (text_equals(route->method, "GET") && handle != api_get_logs)
        json_set(replies, "304", reference("responses", "NotModified"));
    json_set(replies, "default", reference("responses", "Error"));
}

static void describe_route(cJSON *paths, const Route *route) {
    char method[8] = "";
    for (size_t i = 0; route->method[i] && i + 1 < sizeof method; i++)
        method[i] = (char)tolower((unsigned char)route->method[i]);
    cJSON *operation = object_at(object_at(paths, route->path), method);
    cJSON_AddStringToObject(operation, "operationId", route->operation);
    cJSON_AddStringToObject(operation, "summary", route->summary);
    describe_parameters(cJSON_AddArrayToObject(operation, "parameters"), route);
    if (route->body != BODY_NONE)
        describe_body(object_at(operation, "requestBody"), route);
    describe_replies(object_at(operation, "responses"), route);
    if (route->public)
        cJSON_AddArrayToObject(operation, "security");
}

bool openapi_print(const Route *routes, size_t route_count, Buffer *out, Error *error) {
    cJSON *document = json_parse((const char *)API_FILES[0].bytes, API_FILES[0].size, JSON_MAX_DEPTH, error);
    if (!document)
        return fail_within(error, ERROR_INTERNAL, "%s", API_FILES[0].name);
    cJSON_AddStringToObject(object_at(document, "info"), "version", LOCKSTEP_VERSION);
    cJSON *schemas = object_at(object_at(document, "components"), "schemas");
    json_set(schemas, "Spec", spec_schema());
    json_set(schemas, "CompletionRequest", fields_schema(COMPLETION_FIELDS));
    for (size_t i = 0; i < route_count; i++)
        describe_route(object_at(document, "paths"), &routes[i]);
    json_print(out, document);
    buffer_append_text(out, "\n");
    cJSON_Delete(document);
    return !out->failed || fail_memory(error);
}

bool api_get_openapi(Request *request, Error *error) {
    const Buffer *text = &request->server->openapi;
    if (reply_is_cached(request, hash_bytes(text->data, text->length).hex))
        return true;
    request->reply.source = MHD_create_response_from_buffer(text->length, text->data, MHD_RESPMEM_PERSISTENT);
    return request->reply.source || fail_memory(error);
}
