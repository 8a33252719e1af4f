#include "runtime/text/template/jinja/subscripts.h"

#include "runtime/text/template/jinja/builtins.h"
#include "runtime/text/template/jinja/dictionaries.h"
#include "runtime/text/template/jinja/loops.h"
#include "runtime/text/template/jinja/run.h"
#include "runtime/text/template/jinja/slices.h"
#include "runtime/text/template/jinja/strings.h"
#include "runtime/text/template/jinja/values.h"

const Builtin *method_named(ValueType type, Value name) {
    const Builtin *table = type == TYPE_STRING       ? STRING_METHODS
                           : type == TYPE_DICTIONARY ? DICTIONARY_METHODS
                           : type == TYPE_LOOP       ? LOOP_METHODS
                                                     : NULL;
    return table ? builtin_named(table, name) : NULL;
}

bool names_a_method(Value name) {
    return method_named(TYPE_STRING, name) || method_named(TYPE_DICTIONARY, name) || method_named(TYPE_LOOP, name);
}

static Value method_or_undefined(JinjaRun *run, Value subject, Value name) {
    const Builtin *method = name.type == TYPE_STRING ? method_named(subject.type, name) : NULL;
    return method ? builtin_value(&run->workspace, method, subject) : undefined_value(name);
}

// Missing if it has none.
static Value member_of(JinjaRun *run, Value subject, Value key) {
    if (subject.type == TYPE_UNDEFINED)
        refuse_value(run, "look into", subject);
    if (subject.type == TYPE_LOOP && key.type == TYPE_STRING)
        return loop_attribute(run, subject.loop, key);
    bool has_members = subject.type == TYPE_DICTIONARY || subject.type == TYPE_NAMESPACE;
    const ObjectMember *member = has_members ? find_member(run, subject.object, key) : NULL;
    return member ? read_member(run, member) : (Value){0};
}

Value get_attribute(JinjaRun *run, Value subject, Value name, bool may_be_method) {
    Value found = may_be_method ? method_or_undefined(run, subject, name) : undefined_value(name);
    Value member = found.type == TYPE_UNDEFINED ? member_of(run, subject, name) : (Value){0};
    return member.type == TYPE_MISSING ? found : member;
}

static Value get_at_index(JinjaRun *run, Value subject, int64_t index) {
    int64_t length = (int64_t)length_of(run, subject), place = index < 0 ? index + length : index;
    if (place < 0 || place >= length)
        return undefined_value(NONE);
    if (subject.type == TYPE_STRING)
        return substring(subject, place, 1);
    note_indexing(run, index, item_at(subject, (size_t)place));
    return item_at(subject, (size_t)place);
}

Value get_item(JinjaRun *run, Value subject, Value key) {
    if (is_whole(key) && is_indexable(subject))
        return get_at_index(run, subject, key.integer);
    Value member = member_of(run, subject, key);
    return member.type == TYPE_MISSING ? method_or_undefined(run, subject, key) : member;
}
