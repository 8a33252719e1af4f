// A node's first leaf says whether it is null, and whether a list goes on. Every entry that is then taken, from any
// leaf, must have the levels that follow from this, so columns that disagree cannot give a wrong row.
#include "runtime/data/parquet/records.h"

typedef struct {
    const char *keys;
    size_t max_bytes;
    Buffer *json;
    Error *error;
} RecordPrinter;

// `repetition` is the level that the node's first entries must have.
static bool print_node(const RecordPrinter *printer, const ParquetNode *node, int repetition);

static bool peek(ParquetColumn *column, Error *error) {
    return column->peeked || parquet_column_advance(column, error) || fail_in_column(column->name, error);
}

static bool refuse_levels(const ParquetColumn *column, Error *error) {
    return fail_damaged(error, "its values do not line up with the rows") || fail_in_column(column->name, error);
}

static bool take_entry(ParquetColumn *column, int definition, int repetition, Error *error) {
    if (!peek(column, error))
        return false;
    column->peeked = false;
    return (column->definition == definition && column->repetition == repetition) || refuse_levels(column, error);
}

// What is null or empty still has one entry in each leaf.
static bool take_nothing(const ParquetNode *node, int definition, int repetition, Error *error) {
    for (ParquetColumn *column = node->first; column < node->end; column++)
        if (!take_entry(column, definition, repetition, error))
            return false;
    return true;
}

// Once its first leaf has been peeked at.
static bool is_null(const ParquetNode *node) {
    return node->is_optional && node->first->definition < node->definition;
}

static bool check_room(const RecordPrinter *printer, size_t extra) {
    if (printer->json->failed)
        return fail_memory(printer->error);
    return printer->json->length + extra <= printer->max_bytes ||
           fail(printer->error, ERROR_BAD_DATASET, "the row is longer than the limit of %zu MiB",
                printer->max_bytes >> 20);
}

static bool print_value(const RecordPrinter *printer, const ParquetNode *node, int repetition) {
    ParquetColumn *column = node->first;
    ParquetSpan value;
    return take_entry(column, node->definition, repetition, printer->error) &&
           ((parquet_column_take_value(column, &value, printer->error) &&
             check_room(printer, column->type.width ? 0 : value.size) &&
             node->print(&column->type, value, printer->json, printer->error)) ||
            fail_in_column(column->name, printer->error));
}

// A struct has every member that any row has, so those that are null are padding. A row's own nulls are kept.
static bool print_object(const RecordPrinter *printer, const ParquetNode *member, int repetition, bool keeps_nulls) {
    buffer_append(printer->json, "{", 1);
    for (bool is_first = true; member; member = member->next) {
        if (!keeps_nulls && !peek(member->first, printer->error))
            return false;
        if (!keeps_nulls && is_null(member)) {
            if (!take_nothing(member, member->definition - 1, repetition, printer->error))
                return false;
            continue;
        }
        buffer_append(printer->json, printer->keys + member->key + is_first, member->key_length - is_first);
        is_first = false;
        if (member->kind == NODE_UNREAD)
            buffer_append_text(printer->json, "true");
        else if (!print_node(printer, member, repetition))
            return false;
    }
    buffer_append(printer->json, "}", 1);
    return check_room(printer, 0);
}

// A key that is not text is quoted, as Python's json does.
static bool print_pair(const RecordPrinter *printer, const ParquetNode *key, int repetition) {
    Buffer *json = printer->json;
    size_t start = json->length;
    if (!print_node(printer, key, repetition) || !check_room(printer, 0))
        return false;
    size_t length = json->length - start;
    if (json->data[start] != '"') {
        buffer_append(json, "\"\"", 2);
        if (!check_room(printer, 0))
            return false;
        memmove(json->data + start + 1, json->data + start, length);
        json->data[start] = '"';
    }
    buffer_append(json, ":", 1);
    return print_node(printer, key->next, repetition);
}

static bool print_items(const RecordPrinter *printer, const ParquetNode *node, int repetition) {
    bool is_map = node->kind == NODE_MAP;
    if (node->first->definition <= node->definition) {
        buffer_append(printer->json, is_map ? "{}" : "[]", 2);
        return take_nothing(node, node->definition, repetition, printer->error);
    }
    const char *before = is_map ? "{" : "[";
    do {
        buffer_append(printer->json, before, 1);
        if (!(is_map ? print_pair : print_node)(printer, node->children, repetition) || !check_room(printer, 0) ||
            !peek(node->first, printer->error))
            return false;
        before = ",";
        repetition = node->repetition;
    } while (node->first->repetition == repetition);
    buffer_append(printer->json, is_map ? "}" : "]", 1);
    return true;
}

static bool print_node(const RecordPrinter *printer, const ParquetNode *node, int repetition) {
    if (!peek(node->first, printer->error))
        return false;
    if (is_null(node)) {
        buffer_append_text(printer->json, "null");
        return take_nothing(node, node->definition - 1, repetition, printer->error);
    }
    if (node->kind == NODE_VALUE)
        return print_value(printer, node, repetition);
    return node->kind == NODE_STRUCT ? print_object(printer, node->children, repetition, false)
                                     : print_items(printer, node, repetition);
}

bool parquet_record_print(const ParquetSchema *schema, size_t max_bytes, Buffer *json, Error *error) {
    return print_object(&(RecordPrinter){schema->keys.data, max_bytes, json, error}, schema->row, 0, true);
}

bool parquet_records_check_ended(const ParquetSchema *schema, Error *error) {
    for (size_t i = 0; i < schema->column_count; i++)
        if (!take_entry(&schema->columns[i], 0, COLUMN_ENDED, error))
            return false;
    return true;
}
