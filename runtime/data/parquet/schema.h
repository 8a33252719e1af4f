// The shape of a row: the stored schema, with its wrappers for lists and maps seen through, and its levels worked out.
#pragma once

#include "runtime/data/parquet/column.h"
#include "runtime/data/parquet/values.h"

typedef enum { NODE_UNREAD, NODE_VALUE, NODE_STRUCT, NODE_LIST, NODE_MAP } ParquetNodeKind;

// A list's one child is its item, and a map's two are its key and value.
typedef struct ParquetNode ParquetNode;
struct ParquetNode {
    ParquetNodeKind kind;
    ParquetNode *children, *next;
    size_t key, key_length;     // of `,"name":`, within the schema's `keys`
    ParquetColumn *first, *end; // the leaves below it
    bool is_optional;
    int definition; // from which it is not null. A list or map has items from the next one on
    int repetition; // of a list's or map's further items
    ValuePrinter *print;
};

typedef struct {
    ParquetNode *row; // its first member
    ParquetNode *nodes;
    ParquetColumn *columns; // only those that are read
    size_t column_count;
    Buffer keys;
} ParquetSchema;

typedef enum {
    COLUMN_PASSED_OVER, // it is never looked at, and is `true` in every row
    COLUMN_OUTLINED,    // its strings need not be text, and all but the empty ones are "?"
    COLUMN_READ,
} ColumnUse;

// Of the top-level columns.
typedef struct {
    ColumnUse (*use_of)(const void *context, const char *name);
    const void *context;
} ColumnChoice;

// Start from {0}, and free it after a failure too.
bool parquet_schema_build(ParquetSchema *schema, const ParquetFooter *footer, ColumnChoice choice, Error *error);
void parquet_schema_free(ParquetSchema *schema);

// Puts a column's name before the error's message, and returns false.
static inline bool fail_in_column(const char *name, Error *error) {
    return fail_within(error, ERROR_BAD_DATASET, "column \"%s\"", name);
}
