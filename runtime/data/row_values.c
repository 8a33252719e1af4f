// A row's values, checked to be of the kind that a rule needs.
#include "runtime/data/row_encoder.h"
#include "runtime/data/sources/scan.h"

bool row_is_empty(const RowEncoder *encoder, RowField field) {
    const RowValue *value = &encoder->values[field];
    if (value->text)
        return is_blank(value->text, value->length);
    return value->kind == JSON_NULL || (value->kind == JSON_LIST && row_value_is_padding(value));
}

const RowValue *row_get_string(RowEncoder *encoder, RowField field, bool required, Error *error) {
    static const RowValue EMPTY = {JSON_STRING, .text = ""};
    const RowValue *value = &encoder->values[field];
    encoder->read |= 1U << field;
    if (value->text)
        return value;
    if (value->kind == JSON_NULL && !required)
        return &EMPTY;
    error_set(error, ERROR_BAD_DATASET, "`%.100s` is %s, and must be a string%s", value->name,
              json_kind_name(value->kind),
              row_value_is_messages(value) && encoder->request->task == TASK_CAUSAL_LM
                  ? "; `columns` can name it as messages, prompt or completion"
                  : "");
    return NULL;
}

static bool parse_text(const RowValue *value, JsonKind kind, JsonView *json, Error *error) {
    if (json_view(value->text, value->length, (JsonRules){JSON_MAX_DEPTH, .nan_is_null = true}, json, error))
        return true;
    if (error->code != ERROR_INVALID_JSON)
        return false;
    if (value->text[error->offset] == '\'')
        return fail(error, ERROR_BAD_DATASET,
                    "`%.100s` has Python's quotes, and must be JSON; write it with json.dumps", value->name);
    return fail_within(error, ERROR_BAD_DATASET, "`%.100s` is a string, and must be %s or the JSON of one", value->name,
                       json_kind_name(kind));
}

bool row_get_json(RowEncoder *encoder, RowField field, JsonKind kind, JsonView *json, Error *error) {
    const RowValue *value = &encoder->values[field];
    encoder->read |= 1U << field;
    *json = value->text ? (JsonView){0} : value->json;
    if (value->text && !row_is_empty(encoder, field) && !parse_text(value, kind, json, error))
        return false;
    JsonKind found = json_view_kind(*json);
    if (found == JSON_NULL)
        *json = (JsonView){0};
    return found == JSON_NULL || found == kind ||
           fail(error, ERROR_BAD_DATASET, "`%.100s` is %s, and must be %s", value->name, json_kind_name(found),
                json_kind_name(kind));
}

bool row_holds_messages(const RowValue *value) {
    return value->kind == JSON_LIST || message_role(value->json).start || row_value_is_messages(value);
}
