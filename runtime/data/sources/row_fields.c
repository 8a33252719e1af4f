#include "runtime/data/sources/row_fields.h"

#include <stdio.h>

#include "runtime/data/sources/scan.h"

void row_fields_clear(RowFields *fields) {
    for (; fields->present; fields->present &= fields->present - 1)
        fields->values[row_first_field(fields->present)] = (RowValue){0};
    name_list_clear(&fields->others);
}

void row_fields_free(RowFields *fields) {
    for (RowField field = 0; field < ROW_FIELD_COUNT; field++) {
        buffer_free(&fields->strings[field]);
        buffer_free(&fields->names[field]);
    }
    buffer_free(&fields->key);
}

static bool is_padding_text(const char *text, size_t length) {
    return is_blank(text, length) || (length == 2 && (memcmp(text, "[]", 2) == 0 || memcmp(text, "{}", 2) == 0));
}

bool row_value_is_padding(const RowValue *value) {
    if (value->text)
        return is_padding_text(value->text, value->length);
    if (value->kind == JSON_NULL || value->kind == JSON_BOOLEAN || value->kind == JSON_NUMBER)
        return value->kind == JSON_NULL;
    const char *inside = value->json.start + 1;
    return (value->kind == JSON_STRING ? is_padding_text : is_blank)(inside, (size_t)(value->json.end - 1 - inside));
}

static bool has_quoted(const RowValue *value, char quote, const char *word) {
    char quoted[16];
    int length = snprintf(quoted, sizeof quoted, "%c%s%c", quote, word, quote);
    return memmem(value->text, value->length, quoted, (size_t)length);
}

// Python's single quotes count too, so that such a cell is refused, and not taken for text.
static bool is_written_as_messages(const RowValue *value) {
    const char *at = after_spaces(value->text);
    if (*at != '[' || *(at = after_spaces(at + 1)) != '{')
        return false;
    const char *last = memrchr(value->text, ']', value->length);
    char quote = *after_spaces(at + 1);
    if (!last || after_spaces(last + 1) != value->text + value->length || (quote != '"' && quote != '\''))
        return false;
    return (has_quoted(value, quote, "role") &&
            (has_quoted(value, quote, "content") || has_quoted(value, quote, "tool_calls"))) ||
           (has_quoted(value, quote, "from") && has_quoted(value, quote, "value"));
}

bool row_value_is_messages(const RowValue *value) {
    if (value->text)
        return is_written_as_messages(value);
    return value->kind == JSON_LIST && message_role(json_view_first(value->json)).start;
}

JsonView message_role(JsonView message) {
    for (JsonItems items = json_items(message); json_items_next(&items);)
        if ((json_view_is_any_case(items.key, "role") || json_view_is_any_case(items.key, "from")) &&
            json_view_kind(items.value) == JSON_STRING)
            return items.value;
    return (JsonView){0};
}

void row_values_print_columns(const RowValue values[ROW_FIELD_COUNT], RowFieldSet fields, Buffer *text) {
    const char *separator = "";
    buffer_append_text(text, "\"columns\": {");
    for (; fields; fields &= fields - 1) {
        RowField field = row_first_field(fields);
        if (!values[field].name)
            continue;
        buffer_printf(text, "%s\"%s\": ", separator, ROW_FIELDS[field].name);
        json_print_string(text, values[field].name, strlen(values[field].name));
        separator = ", ";
    }
    buffer_append_text(text, "}");
}

void row_values_print_wrapped(const RowValue values[ROW_FIELD_COUNT], const char *question, const char *answer,
                              Buffer *text) {
    RowValue wrapped[ROW_FIELD_COUNT];
    memcpy(wrapped, values, sizeof wrapped);
    wrapped[ROW_INSTRUCTION].name = question;
    wrapped[ROW_OUTPUT].name = answer;
    if (wrapped[ROW_INPUT].name && strcmp(wrapped[ROW_INPUT].name, question) == 0)
        wrapped[ROW_INPUT].name = NULL;
    row_values_print_columns(wrapped,
                             answer ? row_shape_fields(SHAPE_ALPACA)
                                    : row_shape_fields(SHAPE_PAIR) & ~(ROW_HAS(PROMPT) | ROW_HAS(MESSAGES)),
                             text);
}
