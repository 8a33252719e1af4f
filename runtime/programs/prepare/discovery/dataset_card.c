#include "runtime/programs/prepare/discovery/dataset_card.h"

#include <ctype.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <yaml.h>

#include "runtime/common/base/files.h"
#include "runtime/common/base/pulse.h"

// Aliases count at their full size, so a small card cannot unfold into a huge one.
enum { MAX_CARD_BYTES = 32 << 20, MAX_CARD_VALUES = 2000000, MAX_CARD_DEPTH = 128 };

typedef struct {
    const cJSON *value;
    size_t values, bytes;
    int height; // at most
    char name[];
} CardAnchor;

// libyaml's own loader has no bound on nesting, and takes quadratic time over it. So this reads its events.
typedef struct {
    yaml_parser_t parser;
    void *anchors; // a tree of CardAnchor
    cJSON *keys;   // of all mappings, kept since anchors may point to them
    size_t values, bytes;
    int deepest;
    Error *error;
} CardReader;

// The header

static bool is_rule(const char *line, const char *end) {
    if (end - line < 3 || memcmp(line, "---", 3) != 0)
        return false;
    for (line += 3; line < end && (*line == ' ' || *line == '\t');)
        line++;
    return line == end || *line == '\n' || *line == '\r';
}

// From a first line of --- up to the next one, or nothing. The first stays, which keeps the lines' numbers.
static size_t header_size(const char *text, size_t size) {
    const char *end = text + size, *at = text + (size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
    while (at < end && isspace((unsigned char)*at))
        at++;
    if (is_rule(at, end))
        for (; at < end; at++)
            if ((*at == '\n' || *at == '\r') && is_rule(at + 1, end))
                return (size_t)(at + 1 - text);
    return 0;
}

// From events to values

static bool refuse(const CardReader *reader, yaml_mark_t mark, const char *cause) {
    return fail(reader->error, ERROR_BAD_DATASET, "line %zu: %s", mark.line + 1, cause);
}

static bool next_event(CardReader *reader, yaml_event_t *event) {
    pulse_advance();
    return yaml_parser_parse(&reader->parser, event) ||
           (reader->parser.error == YAML_MEMORY_ERROR
                ? fail_memory(reader->error)
                : refuse(reader, reader->parser.problem_mark, reader->parser.problem));
}

static bool count(CardReader *reader, const yaml_event_t *event, size_t values, size_t bytes, int depth) {
    reader->deepest = depth > reader->deepest ? depth : reader->deepest;
    if ((reader->values += values) > MAX_CARD_VALUES || (reader->bytes += bytes) > MAX_CARD_BYTES)
        return refuse(reader, event->start_mark, "there is too much YAML");
    return depth <= MAX_CARD_DEPTH || refuse(reader, event->start_mark, "the YAML is nested too deeply");
}

static int compare_anchors(const void *a, const void *b) {
    return strcmp(((const CardAnchor *)a)->name, ((const CardAnchor *)b)->name);
}

// Finds the anchor of that name, or adds it without a value.
static CardAnchor *anchor_named(CardReader *reader, const yaml_char_t *name) {
    size_t size = strlen((const char *)name) + 1;
    CardAnchor *fresh = calloc(1, sizeof *fresh + size), **found = NULL;
    if (fresh) {
        memcpy(fresh->name, name, size);
        found = tsearch(fresh, &reader->anchors, compare_anchors);
    }
    CardAnchor *anchor = found ? *found : NULL;
    if (anchor != fresh)
        free(fresh);
    if (!anchor)
        fail_memory(reader->error);
    return anchor;
}

static bool read_alias(CardReader *reader, const yaml_event_t *event, int depth, cJSON **value) {
    const CardAnchor *anchor = anchor_named(reader, event->data.alias.anchor);
    return anchor && (anchor->value || refuse(reader, event->start_mark, "an alias has no anchor")) &&
           count(reader, event, anchor->values, anchor->bytes, depth + anchor->height) &&
           ((*value = cJSON_Duplicate(anchor->value, true)) || fail_memory(reader->error));
}

static bool read_scalar(CardReader *reader, const yaml_event_t *event, cJSON **value) {
    const char *text = (const char *)event->data.scalar.value;
    if (strlen(text) != event->data.scalar.length)
        return refuse(reader, event->start_mark, "a text holds a NUL");
    bool is_null = event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
                   (!*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0);
    return (*value = is_null ? cJSON_CreateNull() : cJSON_CreateString(text)) || fail_memory(reader->error);
}

static bool read_next(CardReader *reader, int depth, cJSON **value);

static bool read_items(CardReader *reader, int depth, cJSON *list) {
    for (cJSON *item;; cJSON_AddItemToArray(list, item)) {
        if (!read_next(reader, depth, &item))
            return false;
        if (!item)
            return true;
    }
}

// Each member goes to the front, where lookups find it: of a repeated key the last one counts.
static bool read_members(CardReader *reader, int depth, cJSON *object) {
    for (cJSON *key, *value;;) {
        if (!read_next(reader, depth, &key))
            return false;
        if (!key)
            return true;
        cJSON_AddItemToArray(reader->keys, key);
        if (!read_next(reader, depth, &value))
            return false;
        if (!cJSON_AddItemToObject(object, cJSON_IsString(key) ? key->valuestring : "?", value)) {
            cJSON_Delete(value);
            return fail_memory(reader->error);
        }
        cJSON_InsertItemInArray(object, 0, cJSON_DetachItemViaPointer(object, value));
    }
}

static bool read_value(CardReader *reader, const yaml_event_t *event, int depth, cJSON **value) {
    size_t values_before = reader->values, bytes_before = reader->bytes;
    bool is_scalar = event->type == YAML_SCALAR_EVENT, is_list = event->type == YAML_SEQUENCE_START_EVENT;
    if (!count(reader, event, 1, is_scalar ? event->data.scalar.length : 0, depth))
        return false;
    if (!is_scalar && !(*value = is_list ? cJSON_CreateArray() : cJSON_CreateObject()))
        return fail_memory(reader->error);
    if (!(is_scalar ? read_scalar(reader, event, value)
          : is_list ? read_items(reader, depth + 1, *value)
                    : read_members(reader, depth + 1, *value)))
        return false;
    const yaml_char_t *name = is_scalar ? event->data.scalar.anchor
                              : is_list ? event->data.sequence_start.anchor
                                        : event->data.mapping_start.anchor;
    CardAnchor *anchor = name ? anchor_named(reader, name) : NULL;
    if (anchor) {
        anchor->value = *value;
        anchor->values = reader->values - values_before;
        anchor->bytes = reader->bytes - bytes_before;
        anchor->height = reader->deepest - depth;
    }
    return anchor || !name;
}

// Gives NULL at the end of a list, a mapping or the text.
static bool read_next(CardReader *reader, int depth, cJSON **value) {
    yaml_event_t event;
    *value = NULL;
    if (!next_event(reader, &event))
        return false;
    bool read = true;
    if (event.type == YAML_STREAM_START_EVENT || event.type == YAML_DOCUMENT_START_EVENT)
        read = read_next(reader, depth, value);
    else if (event.type == YAML_ALIAS_EVENT)
        read = read_alias(reader, &event, depth, value);
    else if (event.type == YAML_SCALAR_EVENT || event.type == YAML_SEQUENCE_START_EVENT ||
             event.type == YAML_MAPPING_START_EVENT)
        read = read_value(reader, &event, depth, value);
    yaml_event_delete(&event);
    if (!read) {
        cJSON_Delete(*value);
        *value = NULL;
    }
    return read;
}

static bool read_yaml(const char *text, size_t size, cJSON **card, Error *error) {
    if (size > MAX_CARD_BYTES)
        return fail(error, ERROR_BAD_DATASET, "its YAML is longer than %d MiB", MAX_CARD_BYTES >> 20);
    CardReader reader = {.error = error, .keys = cJSON_CreateArray()};
    bool read = (reader.keys && yaml_parser_initialize(&reader.parser)) || fail_memory(error);
    if (read) {
        yaml_parser_set_input_string(&reader.parser, (const unsigned char *)text, size);
        read = read_next(&reader, 0, card);
        yaml_parser_delete(&reader.parser);
    }
    tdestroy(reader.anchors, free);
    cJSON_Delete(reader.keys);
    return read;
}

bool card_parse(const char *name, const char *text, size_t size, cJSON **configs, Error *error) {
    const char *extension = strrchr(name, '.');
    if (size && extension && strcmp(extension, ".md") == 0)
        size = header_size(text, size);
    cJSON *card = NULL;
    if (size && !read_yaml(text, size, &card, error))
        return fail_within(error, ERROR_BAD_DATASET, "%s", name);
    cJSON *found = cJSON_IsObject(card) ? cJSON_DetachItemFromObjectCaseSensitive(card, "configs") : NULL;
    cJSON_Delete(card);
    if (found) {
        cJSON_Delete(*configs);
        *configs = found;
    }
    return true;
}

bool card_read(const char *name, const char *path, cJSON **configs, Error *error) {
    MappedFile file;
    bool read =
        file_map(path, ERROR_BAD_DATASET, &file, error) && card_parse(name, file.data, file.size, configs, error);
    file_unmap(&file);
    return read;
}
