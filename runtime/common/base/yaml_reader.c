#include "runtime/common/base/yaml_reader.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <yaml.h>

#include "runtime/common/base/pulse.h"

typedef struct {
    const cJSON *value;
    size_t values, bytes;
    int height; // at most
    char name[];
} YamlAnchor;

// libyaml's own loader has no bound on nesting, and takes quadratic time over it. So this reads its events.
typedef struct {
    yaml_parser_t parser;
    const YamlOptions *options;
    const char *text;
    size_t size;
    void *anchors;     // a tree of YamlAnchor
    cJSON *kept;       // keys and other values that the result lacks, since anchors may point to them
    yaml_mark_t start; // of the value that was read last
    size_t values, bytes;
    int deepest;
    Error *error;
} YamlReader;

static bool refuse(const YamlReader *reader, yaml_mark_t mark, const char *cause) {
    return fail(reader->error, reader->options->code, "line %zu: %s", mark.line + 1, cause);
}

static size_t line_of_byte(const YamlReader *reader, size_t offset) {
    size_t line = 0;
    for (size_t i = 0; i < offset && i < reader->size; i++)
        line += reader->text[i] == '\n';
    return line;
}

static bool refuse_syntax(const YamlReader *reader) {
    const yaml_parser_t *parser = &reader->parser;
    if (parser->error == YAML_MEMORY_ERROR)
        return fail_memory(reader->error);
    if (parser->error == YAML_READER_ERROR) // which has no mark
        return refuse(reader, (yaml_mark_t){.line = line_of_byte(reader, parser->problem_offset)}, parser->problem);
    refuse(reader, parser->problem_mark, parser->problem);
    Error *error = reader->error;
    if (parser->error == YAML_SCANNER_ERROR && *parser->buffer.pointer == '\t')
        return fail(error, error->code, "%s; indent with spaces, not tabs", error->message);
    if (parser->context && parser->context_mark.line != parser->problem_mark.line)
        return fail(error, error->code, "%s %s that starts on line %zu", error->message, parser->context,
                    parser->context_mark.line + 1);
    return false;
}

static bool next_event(YamlReader *reader, yaml_event_t *event) {
    pulse_advance();
    return yaml_parser_parse(&reader->parser, event) || refuse_syntax(reader);
}

static bool count(YamlReader *reader, const yaml_event_t *event, size_t values, size_t bytes, int depth) {
    reader->deepest = depth > reader->deepest ? depth : reader->deepest;
    if ((reader->values += values) > reader->options->max_values ||
        (reader->bytes += bytes) > reader->options->max_bytes)
        return refuse(reader, event->start_mark, "there is too much YAML");
    return depth <= reader->options->max_depth || refuse(reader, event->start_mark, "the YAML is nested too deeply");
}

static int compare_anchors(const void *a, const void *b) {
    return strcmp(((const YamlAnchor *)a)->name, ((const YamlAnchor *)b)->name);
}

// Finds the anchor of that name, or adds it without a value.
static YamlAnchor *anchor_named(YamlReader *reader, const yaml_char_t *name) {
    size_t size = strlen((const char *)name) + 1;
    YamlAnchor *fresh = calloc(1, sizeof *fresh + size), **found = NULL;
    if (fresh) {
        memcpy(fresh->name, name, size);
        found = tsearch(fresh, &reader->anchors, compare_anchors);
    }
    YamlAnchor *anchor = found ? *found : NULL;
    if (anchor != fresh)
        free(fresh);
    if (!anchor)
        fail_memory(reader->error);
    return anchor;
}

static bool read_alias(YamlReader *reader, const yaml_event_t *event, int depth, cJSON **value) {
    const YamlAnchor *anchor = anchor_named(reader, event->data.alias.anchor);
    return anchor && (anchor->value || refuse(reader, event->start_mark, "an alias has no anchor")) &&
           count(reader, event, anchor->values, anchor->bytes, depth + anchor->height) &&
           ((*value = cJSON_Duplicate(anchor->value, true)) || fail_memory(reader->error));
}

static bool has_tag(const yaml_char_t *tag, const char *name) {
    return tag && strcmp((const char *)tag, name) == 0;
}

// PyYAML reads 2e-5 as text, so people write !!float before it.
static bool check_tag(const YamlReader *reader, const yaml_event_t *event, const yaml_char_t *tag) {
    static const char *const KNOWN[] = {YAML_STR_TAG,  YAML_INT_TAG, YAML_FLOAT_TAG, YAML_BOOL_TAG,
                                        YAML_NULL_TAG, YAML_SEQ_TAG, YAML_MAP_TAG};
    bool known = !tag || !reader->options->strict;
    for (size_t i = 0; i < COUNT_OF(KNOWN); i++)
        known |= has_tag(tag, KNOWN[i]);
    return known || refuse(reader, event->start_mark, "this tag is not known; text that starts with ! needs quotes");
}

static bool read_scalar(YamlReader *reader, const yaml_event_t *event, cJSON **value) {
    const char *text = (const char *)event->data.scalar.value;
    const yaml_char_t *tag = event->data.scalar.tag;
    if (strlen(text) != event->data.scalar.length)
        return refuse(reader, event->start_mark, "a text holds a NUL");
    bool is_plain = tag ? !has_tag(tag, YAML_STR_TAG) : event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    if (is_plain && (!*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0))
        *value = cJSON_CreateNull();
    else if (!is_plain || !reader->options->strict)
        *value = cJSON_CreateString(text);
    else if ((*value = cJSON_CreateRaw(text)))
        (*value)->valueint = (int)event->start_mark.line + 1;
    return *value || fail_memory(reader->error);
}

static bool read_next(YamlReader *reader, int depth, cJSON **value);

static bool read_items(YamlReader *reader, int depth, cJSON *list) {
    for (cJSON *item;; cJSON_AddItemToArray(list, item)) {
        if (!read_next(reader, depth, &item))
            return false;
        if (!item)
            return true;
    }
}

// A mapping that is being read.
typedef struct {
    cJSON *object;
    void *members;       // a tree of them, by key
    const cJSON *merged; // the value of its <<
    yaml_mark_t merge_start;
} YamlMapping;

static int compare_members(const void *a, const void *b) {
    return strcmp(((const cJSON *)a)->string, ((const cJSON *)b)->string);
}

static cJSON *find_member(const YamlMapping *mapping, char *key) {
    cJSON **found = tfind(&(cJSON){.string = key}, &mapping->members, compare_members);
    return found ? *found : NULL;
}

// Takes `value`, which may be NULL for lack of memory.
static bool set_member(YamlReader *reader, YamlMapping *mapping, const char *key, cJSON *value) {
    if (!cJSON_AddItemToObject(mapping->object, key, value)) {
        cJSON_Delete(value);
        return fail_memory(reader->error);
    }
    cJSON **slot = tsearch(value, &mapping->members, compare_members);
    if (!slot)
        return fail_memory(reader->error);
    if (*slot != value)
        cJSON_AddItemToArray(reader->kept, cJSON_DetachItemViaPointer(mapping->object, *slot));
    *slot = value;
    return true;
}

static bool is_merge_key(const cJSON *key) {
    return cJSON_IsRaw(key) && strcmp(key->valuestring, "<<") == 0;
}

static bool check_key(const YamlReader *reader, const YamlMapping *mapping, const cJSON *key) {
    if (!key->valuestring)
        return refuse(reader, reader->start, "a key must be text; a value that starts with { needs quotes");
    return !(is_merge_key(key) ? mapping->merged : find_member(mapping, key->valuestring)) ||
           fail(reader->error, reader->options->code, "line %zu: the key \"%.80s\" is repeated", reader->start.line + 1,
                key->valuestring);
}

static bool read_pairs(YamlReader *reader, int depth, YamlMapping *mapping) {
    for (cJSON *key, *value;;) {
        if (!read_next(reader, depth, &key))
            return false;
        if (!key)
            return true;
        cJSON_AddItemToArray(reader->kept, key);
        if ((reader->options->strict && !check_key(reader, mapping, key)) || !read_next(reader, depth, &value))
            return false;
        if (is_merge_key(key)) {
            cJSON_AddItemToArray(reader->kept, value);
            mapping->merged = value;
            mapping->merge_start = reader->start;
        } else if (!set_member(reader, mapping, key->valuestring ? key->valuestring : "?", value)) {
            return false;
        }
    }
}

// A mapping's own members win, and then those of the earlier sources.
static bool merge(YamlReader *reader, YamlMapping *mapping, const cJSON *source) {
    if (!cJSON_IsObject(source))
        return refuse(reader, mapping->merge_start, "<< takes a mapping, or a list of mappings");
    for (const cJSON *member = source->child; member; member = member->next)
        if (!find_member(mapping, member->string) &&
            !set_member(reader, mapping, member->string, cJSON_Duplicate(member, true)))
            return false;
    return true;
}

static void leave_member(void *member) {
    (void)member;
}

static bool read_members(YamlReader *reader, int depth, cJSON *object) {
    YamlMapping mapping = {.object = object};
    bool read = read_pairs(reader, depth, &mapping), is_list = cJSON_IsArray(mapping.merged);
    for (const cJSON *source = is_list ? mapping.merged->child : mapping.merged; read && source;
         source = is_list ? source->next : NULL)
        read = merge(reader, &mapping, source);
    tdestroy(mapping.members, leave_member);
    return read;
}

static bool read_value(YamlReader *reader, const yaml_event_t *event, int depth, cJSON **value) {
    size_t values_before = reader->values, bytes_before = reader->bytes;
    bool is_scalar = event->type == YAML_SCALAR_EVENT, is_list = event->type == YAML_SEQUENCE_START_EVENT;
    const yaml_char_t *tag = is_scalar ? event->data.scalar.tag
                             : is_list ? event->data.sequence_start.tag
                                       : event->data.mapping_start.tag;
    if (!check_tag(reader, event, tag) || !count(reader, event, 1, is_scalar ? event->data.scalar.length : 0, depth))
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
    YamlAnchor *anchor = name ? anchor_named(reader, name) : NULL;
    if (anchor) {
        anchor->value = *value;
        anchor->values = reader->values - values_before;
        anchor->bytes = reader->bytes - bytes_before;
        anchor->height = reader->deepest - depth;
    }
    return anchor || !name;
}

// Gives NULL at the end of a list, a mapping or the text.
static bool read_next(YamlReader *reader, int depth, cJSON **value) {
    yaml_event_t event;
    *value = NULL;
    if (!next_event(reader, &event))
        return false;
    bool read = true, is_value = event.type == YAML_SCALAR_EVENT || event.type == YAML_SEQUENCE_START_EVENT ||
                                 event.type == YAML_MAPPING_START_EVENT;
    if (event.type == YAML_STREAM_START_EVENT || event.type == YAML_DOCUMENT_START_EVENT ||
        event.type == YAML_DOCUMENT_END_EVENT) {
        read = read_next(reader, depth, value);
    } else if (is_value || event.type == YAML_ALIAS_EVENT) {
        read = (is_value ? read_value : read_alias)(reader, &event, depth, value);
        reader->start = event.start_mark;
    }
    yaml_event_delete(&event);
    if (!read) {
        cJSON_Delete(*value);
        *value = NULL;
    }
    return read;
}

// An empty document, as a last line of --- makes, does not count.
static bool read_only_document(YamlReader *reader, cJSON **document) {
    for (cJSON *value;;) {
        if (!read_next(reader, 0, &value))
            return false;
        if (!value)
            return true;
        if (!*document && !cJSON_IsNull(value)) {
            *document = value;
            continue;
        }
        cJSON_AddItemToArray(reader->kept, value);
        if (!cJSON_IsNull(value))
            return refuse(reader, reader->start, "a second document starts here, and there may be only one");
    }
}

bool yaml_read(const char *text, size_t size, const YamlOptions *options, cJSON **value, Error *error) {
    *value = NULL;
    if (size > options->max_bytes)
        return fail(error, options->code, "its YAML is longer than %zu MiB", options->max_bytes >> 20);
    YamlReader reader = {.options = options, .text = text, .size = size, .error = error, .kept = cJSON_CreateArray()};
    bool read = (reader.kept && yaml_parser_initialize(&reader.parser)) || fail_memory(error);
    if (read) {
        yaml_parser_set_input_string(&reader.parser, (const unsigned char *)text, size);
        read = options->strict ? read_only_document(&reader, value) : read_next(&reader, 0, value);
        yaml_parser_delete(&reader.parser);
    }
    tdestroy(reader.anchors, free);
    cJSON_Delete(reader.kept);
    if (!read) {
        cJSON_Delete(*value);
        *value = NULL;
    }
    return read;
}
