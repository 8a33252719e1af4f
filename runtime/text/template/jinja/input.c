#include "runtime/text/template/jinja/input.h"

#include <errno.h>
#include <stdlib.h>

#include "runtime/text/template/jinja/run.h"
#include "runtime/text/template/jinja/values.h"

// One without escapes stays where it lies.
static Value string_of_json(JinjaRun *run, JsonView json) {
    Value string = string_value(json.start + 1, (size_t)(json.end - json.start) - 2);
    if (!memchr(string.text, '\\', string.length))
        return string;
    size_t start = run->out.length;
    json_view_append(json, &run->out);
    if (run->out.failed)
        workspace_fail_memory(&run->workspace);
    return take_written(run, start);
}

// A comma or a bracket follows it, so strtoll stops in time.
static Value number_of_json(JsonView json) {
    char *end;
    errno = 0;
    int64_t integer = strtoll(json.start, &end, 10);
    if (end != json.end)
        return float_value(json_view_number(json));
    if (errno == 0)
        return integer_value(integer);
    return (Value){.type = TYPE_DIGITS, .length = (uint32_t)(json.end - json.start), .text = json.start};
}

static Value list_of_json(JinjaRun *run, JsonView json) {
    Value list = new_sequence(run, TYPE_LIST, json_items_count(json_items(json)));
    for (JsonItems items = json_items(json); json_items_next(&items);)
        list.items[list.length++] = value_of_json(run, items.value);
    return list;
}

static Value dictionary_of_json(JinjaRun *run, JsonView json) {
    Value dictionary = new_object(run, TYPE_DICTIONARY, json_items_count(json_items(json)));
    Object *object = dictionary.object;
    object->source = json.start;
    for (JsonItems items = json_items(json); json_items_next(&items);)
        object->members[object->count++] =
            (ObjectMember){string_of_json(run, items.key), value_of_json(run, items.value), items.value.start};
    return dictionary;
}

Value value_of_json(JinjaRun *run, JsonView json) {
    switch (json_view_kind(json)) {
    case JSON_BOOLEAN:
        return boolean_value(json_view_is_true(json));
    case JSON_NUMBER:
        return number_of_json(json);
    case JSON_STRING:
        return string_of_json(run, json);
    case JSON_LIST:
        return list_of_json(run, json);
    case JSON_OBJECT:
        return dictionary_of_json(run, json);
    default:
        return NONE;
    }
}
