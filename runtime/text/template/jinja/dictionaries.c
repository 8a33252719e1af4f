#include "runtime/text/template/jinja/dictionaries.h"

#include "runtime/text/template/jinja/run.h"
#include "runtime/text/template/jinja/values.h"

static Value dictionary_get(JinjaRun *run, const CallArguments *arguments) {
    const ObjectMember *member = find_member(run, arguments->self.object, arguments->values[0]);
    return member ? read_member(run, member) : or_else(arguments->values[1], NONE);
}

static Value dictionary_items(JinjaRun *run, const CallArguments *arguments) {
    return pairs_of(run, arguments->self.object, TYPE_VIEW);
}

static Value dictionary_keys(JinjaRun *run, const CallArguments *arguments) {
    Value keys = items_of(run, arguments->self);
    keys.type = TYPE_VIEW;
    return keys;
}

static Value dictionary_values(JinjaRun *run, const CallArguments *arguments) {
    Value values = dictionary_keys(run, arguments);
    for (size_t i = 0; i < values.length; i++)
        values.items[i] = read_member(run, &arguments->self.object->members[i]);
    return values;
}

const Builtin DICTIONARY_METHODS[] = {
    {"get", dictionary_get, "*key default"},
    {"items", dictionary_items, ""},
    {"keys", dictionary_keys, ""},
    {"values", dictionary_values, ""},
    {0},
};
