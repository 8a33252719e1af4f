#include "runtime/data/parquet/schema.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_DEPTH = 100 };

// The footer has checked that its elements are a tree, so `next` never passes the last.
typedef struct {
    ParquetSchema *schema;
    const char *names;
    const ParquetElement *next;
    size_t node_count, chunk_count;
    Error *error;
} SchemaBuilder;

typedef struct {
    int depth, definition, repetition;
    bool is_outlined;
    char name[sizeof((ParquetColumn){0}).name];
} SchemaPlace;

static ParquetNode *build_field(SchemaBuilder *builder, SchemaPlace place);
static ParquetNode *build_type(SchemaBuilder *builder, SchemaPlace place);

static const char *name_of(const SchemaBuilder *builder, const ParquetElement *element) {
    return builder->names + element->name;
}

static ParquetNode *refuse(SchemaBuilder *builder, const SchemaPlace *place, const char *cause) {
    error_set(builder->error, ERROR_BAD_DATASET, "%s", cause);
    fail_in_column(place->name, builder->error);
    return NULL;
}

static ParquetColumn *next_column(const SchemaBuilder *builder) {
    return builder->schema->columns + builder->schema->column_count;
}

static ParquetNode *open_node(SchemaBuilder *builder, ParquetNodeKind kind, const SchemaPlace *place) {
    ParquetNode *node = &builder->schema->nodes[builder->node_count++];
    *node = (ParquetNode){.kind = kind, .first = next_column(builder), .definition = place->definition};
    return node;
}

// Also moves `place` into its items.
static ParquetNode *open_repeated(SchemaBuilder *builder, ParquetNodeKind kind, SchemaPlace *place) {
    ParquetNode *node = open_node(builder, kind, place);
    place->definition++;
    node->repetition = ++place->repetition;
    return node;
}

// NULL unless its children were built.
static ParquetNode *close_node(const SchemaBuilder *builder, ParquetNode *node, bool built) {
    node->end = next_column(builder);
    return built ? node : NULL;
}

static ParquetNode *build_value(SchemaBuilder *builder, const ParquetElement *element, SchemaPlace place) {
    ParquetNode *node = open_node(builder, NODE_VALUE, &place);
    bool outlines = place.is_outlined && element->type.storage == STORED_BYTES;
    if (!(node->print = outlines ? parquet_print_outline : parquet_printer(&element->type, builder->error)))
        return refuse(builder, &place, builder->error->message);
    *node->first = (ParquetColumn){.index = builder->chunk_count++,
                                   .type = element->type,
                                   .max_definition = place.definition,
                                   .max_repetition = place.repetition};
    memcpy(node->first->name, place.name, sizeof place.name);
    builder->schema->column_count++;
    return close_node(builder, node, true);
}

static ParquetNode *pass_over(SchemaBuilder *builder, const SchemaPlace *place) {
    for (int64_t left = 1; left > 0; left += builder->next++->children - 1)
        builder->chunk_count += builder->next->type.storage != STORED_NOTHING;
    return open_node(builder, NODE_UNREAD, place);
}

// Links the next `count` fields from `link` on. `choice` is NULL if all are read.
static bool build_members(SchemaBuilder *builder, int64_t count, const SchemaPlace *outer, const ColumnChoice *choice,
                          ParquetNode **link) {
    Buffer *keys = &builder->schema->keys;
    for (; count > 0; count--, link = &(*link)->next) {
        ParquetSpan name = {(const uint8_t *)name_of(builder, builder->next), builder->next->name_length};
        SchemaPlace place = *outer;
        size_t length = strlen(place.name);
        snprintf(place.name + length, sizeof place.name - length, "%s%s", length ? "." : "", (const char *)name.at);
        ColumnUse use = choice ? choice->use_of(choice->context, (const char *)name.at) : COLUMN_READ;
        place.is_outlined |= use == COLUMN_OUTLINED;
        if (!(*link = use == COLUMN_PASSED_OVER ? pass_over(builder, &place) : build_field(builder, place)))
            return false;
        (*link)->key = keys->length;
        buffer_append(keys, ",", 1);
        if (!parquet_print_text(name, keys, builder->error))
            return refuse(builder, &place, "its name is not UTF-8 text");
        buffer_append(keys, ":", 1);
        (*link)->key_length = keys->length - (*link)->key;
    }
    return true;
}

// Older writers repeat the item itself, and newer ones a group that wraps it. These are the format's rules to tell.
static bool wraps_item(const SchemaBuilder *builder, const ParquetElement *list, const ParquetElement *repeated) {
    const char *name = name_of(builder, repeated);
    bool is_tuple = strncmp(name, name_of(builder, list), list->name_length) == 0 &&
                    repeated->name_length > list->name_length && strcmp(name + list->name_length, "_tuple") == 0;
    return repeated->children == 1 && repeated[1].occurrence != OCCURS_REPEATEDLY && strcmp(name, "array") != 0 &&
           !is_tuple;
}

// At the repeated element.
static ParquetNode *build_list(SchemaBuilder *builder, SchemaPlace place, bool is_wrapper) {
    ParquetNode *node = open_repeated(builder, NODE_LIST, &place);
    builder->next += is_wrapper;
    node->children = is_wrapper ? build_field(builder, place) : build_type(builder, place);
    return close_node(builder, node, node->children);
}

// At the repeated group of a key and a value.
static ParquetNode *build_map(SchemaBuilder *builder, SchemaPlace place) {
    ParquetNode *node = open_repeated(builder, NODE_MAP, &place);
    builder->next++;
    ParquetNode *key = node->children = build_field(builder, place);
    if (key && (key->kind != NODE_VALUE || key->first->type.meaning == MEANS_JSON))
        return refuse(builder, &place, "it is a map whose keys are not single values, which JSON cannot hold");
    return close_node(builder, node, key && (key->next = build_field(builder, place)));
}

// The next element, whatever its occurrence.
static ParquetNode *build_type(SchemaBuilder *builder, SchemaPlace place) {
    const ParquetElement *element = builder->next++, *child = builder->next;
    ParquetMeaning meaning = element->type.meaning;
    if (++place.depth > MAX_DEPTH)
        return refuse(builder, &place, "it is nested too deeply");
    if (element->children == 0 || (meaning != MEANS_ITSELF && meaning != MEANS_LIST && meaning != MEANS_MAP))
        return build_value(builder, element, place); // which refuses a group
    if (meaning == MEANS_ITSELF) {
        ParquetNode *node = open_node(builder, NODE_STRUCT, &place);
        return close_node(builder, node, build_members(builder, element->children, &place, NULL, &node->children));
    }
    if (element->children != 1 || child->occurrence != OCCURS_REPEATEDLY ||
        (meaning == MEANS_MAP && child->children != 1 && child->children != 2))
        return refuse(builder, &place, "it is marked as a list or a map, and is not laid out as one");
    if (meaning == MEANS_LIST)
        return build_list(builder, place, wraps_item(builder, element, child));
    return child->children == 2 ? build_map(builder, place) : build_list(builder, place, true); // of keys alone
}

static ParquetNode *build_field(SchemaBuilder *builder, SchemaPlace place) {
    if (builder->next->occurrence == OCCURS_REPEATEDLY)
        return build_list(builder, place, false);
    bool is_optional = builder->next->occurrence == OCCURS_OPTIONALLY;
    place.definition += is_optional;
    ParquetNode *node = build_type(builder, place);
    if (node)
        node->is_optional = is_optional;
    return node;
}

bool parquet_schema_build(ParquetSchema *schema, const ParquetFooter *footer, ColumnChoice choice, Error *error) {
    const ParquetElement *root = (const ParquetElement *)footer->elements.data;
    // A repeated element can be both a list and its item.
    schema->nodes = calloc(2 * (footer->elements.length / sizeof *root), sizeof *schema->nodes);
    schema->columns = calloc(footer->column_count + 1, sizeof *schema->columns);
    if (!schema->nodes || !schema->columns)
        return fail_memory(error);
    SchemaBuilder builder = {.schema = schema, .names = footer->names.data, .next = root + 1, .error = error};
    return build_members(&builder, root->children, &(SchemaPlace){0}, &choice, &schema->row) &&
           (!schema->keys.failed || fail_memory(error));
}

void parquet_schema_free(ParquetSchema *schema) {
    for (size_t i = 0; i < schema->column_count; i++)
        parquet_column_free(&schema->columns[i]);
    free(schema->columns);
    free(schema->nodes);
    buffer_free(&schema->keys);
}
