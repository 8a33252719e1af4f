#include "runtime/common/spec/schema.h"

#include <stdio.h>

#include "runtime/common/spec/spec_fields.h"

static cJSON *typed(const char *type) {
    cJSON *schema = cJSON_CreateObject();
    cJSON_AddStringToObject(schema, "type", type);
    return schema;
}

static cJSON *with_choices(cJSON *schema, const char *key, const Field *field) {
    cJSON *values = field->choices ? cJSON_AddArrayToObject(schema, key) : NULL;
    for (const char *const *choice = field->choices; values && *choice; choice++)
        cJSON_AddItemToArray(values, cJSON_CreateString(*choice));
    return schema;
}

static cJSON *describe_type(const Field *field) {
    static const char *const TYPE_NAMES[] = {
        [FIELD_JSON] = "object",   [FIELD_BOOLEAN] = "boolean", [FIELD_INTEGER] = "integer",
        [FIELD_NUMBER] = "number", [FIELD_STRING] = "string",   [FIELD_ENUM] = "string"};
    if (field->schema || !field_is_member(field))
        return with_choices(cJSON_Parse(field->schema ? field->schema : "{}"), "examples", field);
    cJSON *schema = field->section ? fields_schema(field->section) : typed(TYPE_NAMES[field->type]);
    if (field->shorthand || field->flags & FIELD_MAY_BE_JSON_TEXT)
        json_set(schema, "type", cJSON_Parse("[\"string\", \"object\"]"));
    if (field->item_size) {
        json_set(schema, "items", cJSON_Duplicate(schema, true));
        json_set(schema, "type", cJSON_Parse("[\"string\", \"object\", \"array\"]"));
        cJSON_AddNumberToObject(schema, "minItems", 1);
        cJSON_AddNumberToObject(schema, "maxItems", FIELD_MAX_ITEMS);
    }
    if (field->type == FIELD_INTEGER || field->type == FIELD_NUMBER) {
        cJSON_AddNumberToObject(schema, field->range.above ? "exclusiveMinimum" : "minimum", field->range.minimum);
        cJSON_AddNumberToObject(schema, field->range.below ? "exclusiveMaximum" : "maximum", field->range.maximum);
    }
    return with_choices(schema, "enum", field);
}

// Null stands for the default everywhere.
static void allow_null(cJSON *schema) {
    cJSON *type = cJSON_GetObjectItemCaseSensitive(schema, "type");
    if (type && cJSON_IsString(type)) {
        const char *both[] = {type->valuestring, "null"};
        json_set(schema, "type", cJSON_CreateStringArray(both, 2));
    } else if (type) {
        cJSON_AddItemToArray(type, cJSON_CreateString("null"));
    }
    cJSON *values = cJSON_GetObjectItemCaseSensitive(schema, "enum");
    if (values)
        cJSON_AddItemToArray(values, cJSON_CreateNull());
}

static cJSON *describe_field(const Field *field) {
    static const char *const LEADS[] = {[FIELD_USED] = "",
                                        [FIELD_FOLDED] = "",
                                        [FIELD_RENAMED] = "Another name for",
                                        [FIELD_IGNORED] = "Ignored, with a warning",
                                        [FIELD_REFUSED] = "Not implemented"};
    const char *lead = LEADS[field->role], *help = field->help ? field->help : "";
    const char *separator = !*lead || !*help ? "" : field->role == FIELD_RENAMED ? " " : ": ";
    char description[256];
    snprintf(description, sizeof description, "%s%s%s", lead, separator, help);

    cJSON *schema = describe_type(field);
    cJSON_AddStringToObject(schema, "description", description);
    if (field->role == FIELD_REFUSED)
        json_set(schema, "enum", cJSON_Parse(field->neutral ? field->neutral : "[]"));
    if (field->fallback)
        json_set(schema, "default", cJSON_Parse(field->fallback));
    allow_null(schema);
    return schema;
}

cJSON *fields_schema(const Field *table) {
    cJSON *schema = typed("object"), *properties = cJSON_AddObjectToObject(schema, "properties");
    for (const Field *field = table; field->name; field++)
        json_set(properties, field->name, describe_field(field));
    cJSON_AddFalseToObject(schema, "additionalProperties");
    return schema;
}

cJSON *spec_schema(void) {
    cJSON *schema = fields_schema(SPEC_FIELDS);
    json_set(schema, "anyOf", cJSON_Parse("[{\"required\": [\"model\"]}, {\"required\": [\"command\"]}]"));
    return schema;
}
