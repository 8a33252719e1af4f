#include "runtime/text/template/jinja/values.h"

#include "runtime/text/template/jinja/run.h"
#include "runtime/text/unicode.h"

const char *type_name(Value value) {
    static const char *const NAMES[] = {
        [TYPE_MISSING] = "nothing",
        [TYPE_UNDEFINED] = "an undefined value",
        [TYPE_NONE] = "none",
        [TYPE_BOOLEAN] = "a boolean",
        [TYPE_INTEGER] = "an integer",
        [TYPE_FLOAT] = "a float",
        [TYPE_STRING] = "a string",
        [TYPE_DIGITS] = "an integer beyond 64 bits",
        [TYPE_LIST] = "a list",
        [TYPE_TUPLE] = "a tuple",
        [TYPE_GENERATOR] = "a generator",
        [TYPE_VIEW] = "a view of a dictionary",
        [TYPE_RANGE] = "a range",
        [TYPE_DICTIONARY] = "a dictionary",
        [TYPE_NAMESPACE] = "a namespace",
        [TYPE_LOOP] = "a loop",
        [TYPE_MACRO] = "a macro",
        [TYPE_BUILTIN] = "a function",
    };
    return NAMES[value.type];
}

void refuse_value(JinjaRun *run, const char *what, Value value) {
    if (value.type == TYPE_UNDEFINED && value.length)
        run_fail(run, "cannot %s `%.*s`, which is undefined", what, SHOWN(value));
    run_fail(run, "cannot %s %s", what, type_name(value));
}

Value new_sequence(JinjaRun *run, ValueType type, size_t capacity) {
    spend(run, capacity / 4);
    return (Value){.type = type, .items = workspace_allocate(&run->workspace, capacity, sizeof(Value))};
}

Value new_object(JinjaRun *run, ValueType type, size_t capacity) {
    Object *object = workspace_allocate(&run->workspace, 1, sizeof *object);
    object->members = workspace_allocate(&run->workspace, capacity, sizeof(ObjectMember));
    object->capacity = capacity;
    return (Value){.type = type, .object = object};
}

ObjectMember *find_member(JinjaRun *run, const Object *object, Value key) {
    for (size_t i = 0; i < object->count; i++)
        if (are_equal(run, object->members[i].key, key))
            return &object->members[i];
    return NULL;
}

void set_member(JinjaRun *run, Object *object, Value key, Value value) {
    ObjectMember *member = find_member(run, object, key);
    if (!member && object->count == object->capacity) {
        object->capacity = 2 * object->count + 1;
        ObjectMember *members = workspace_allocate(&run->workspace, object->capacity, sizeof *members);
        object->members = memcpy(members, object->members, object->count * sizeof *members);
    }
    if (member)
        member->value = value;
    else
        object->members[object->count++] = (ObjectMember){.key = key, .value = value};
}

bool is_true(Value value) {
    if (is_number(value))
        return real_of(value) != 0;
    if (value.type == TYPE_DICTIONARY)
        return value.object->count;
    if (value.type == TYPE_GENERATOR || value.type > TYPE_DICTIONARY)
        return true;
    return value.type > TYPE_NONE && value.length;
}

// How many items from the start are equal.
static size_t count_equal_items(JinjaRun *run, Value left, Value right) {
    size_t count = 0;
    descend(run);
    while (count < left.length && count < right.length && are_equal(run, item_at(left, count), item_at(right, count)))
        count++;
    run->depth--;
    return count;
}

static bool have_equal_members(JinjaRun *run, const Object *left, const Object *right) {
    bool equal = left->count == right->count;
    descend(run);
    for (size_t i = 0; equal && i < left->count; i++) {
        const ObjectMember *other = find_member(run, right, left->members[i].key);
        equal = other && are_equal(run, left->members[i].value, other->value);
    }
    run->depth--;
    return equal;
}

bool are_equal(JinjaRun *run, Value left, Value right) {
    spend(run, 1);
    if (is_number(left) && is_number(right))
        return is_whole(left) && is_whole(right) ? left.integer == right.integer : real_of(left) == real_of(right);
    if (left.type != right.type || left.type <= TYPE_NONE)
        return left.type == right.type;
    if (left.length != right.length)
        return false;
    if (left.type == TYPE_STRING || left.type == TYPE_DIGITS) {
        spend(run, left.length / 32);
        return have_same_text(left, right);
    }
    if (left.type == TYPE_DICTIONARY)
        return have_equal_members(run, left.object, right.object);
    return left.type <= TYPE_RANGE ? count_equal_items(run, left, right) == left.length : left.object == right.object;
}

// UTF-8 has the order of its code points.
bool is_less(JinjaRun *run, Value left, Value right) {
    if (is_number(left) && is_number(right))
        return is_whole(left) && is_whole(right) ? left.integer < right.integer : real_of(left) < real_of(right);
    size_t shared = left.length < right.length ? left.length : right.length;
    if (left.type == TYPE_STRING && right.type == TYPE_STRING) {
        spend_bytes(run, shared);
        int order = memcmp(left.text, right.text, shared);
        return order ? order < 0 : left.length < right.length;
    }
    if (left.type != right.type || (left.type != TYPE_LIST && left.type != TYPE_TUPLE))
        run_fail(run, "cannot put %s and %s in order", type_name(left), type_name(right));
    size_t equal = count_equal_items(run, left, right);
    descend(run);
    bool less = equal < shared ? is_less(run, left.items[equal], right.items[equal]) : left.length < right.length;
    run->depth--;
    return less;
}

size_t count_characters(JinjaRun *run, const char *text, size_t length) {
    size_t count = 0;
    spend(run, length / 8);
    for (size_t i = 0; i < length; i++)
        count += !is_continuation_byte(text[i]);
    return count;
}

size_t length_of(JinjaRun *run, Value value) {
    if (value.type == TYPE_STRING)
        return count_characters(run, value.text, value.length);
    if (value.type == TYPE_DICTIONARY)
        return value.object->count;
    if (value.type == TYPE_UNDEFINED)
        return 0;
    if (value.type == TYPE_GENERATOR || (!has_items(value) && value.type != TYPE_RANGE))
        refuse_value(run, "take the length of", value);
    return value.length;
}

Value items_of(JinjaRun *run, Value value) {
    if (has_items(value))
        return value;
    if (value.type != TYPE_STRING && value.type != TYPE_DICTIONARY && value.type != TYPE_RANGE &&
        value.type != TYPE_UNDEFINED)
        refuse_value(run, "loop over", value);
    size_t count = length_of(run, value);
    Value list = new_sequence(run, TYPE_LIST, count);
    for (size_t at = 0; list.length < count; list.length++) {
        if (value.type == TYPE_STRING) {
            size_t start = at;
            unicode_next(value.text, &at);
            list.items[list.length] = string_value(value.text + start, at - start);
        } else {
            list.items[list.length] =
                value.type == TYPE_RANGE ? item_at(value, list.length) : value.object->members[list.length].key;
        }
    }
    return list;
}

Value pairs_of(JinjaRun *run, const Object *dictionary, ValueType type) {
    Value pairs = new_sequence(run, type, dictionary->count);
    for (; pairs.length < dictionary->count; pairs.length++) {
        const ObjectMember *member = &dictionary->members[pairs.length];
        Value pair = new_sequence(run, TYPE_TUPLE, 2);
        pair.items[pair.length++] = member->key;
        pair.items[pair.length++] = read_member(run, member);
        pairs.items[pairs.length] = pair;
    }
    return pairs;
}

int64_t need_integer(JinjaRun *run, Value value) {
    if (!is_whole(value))
        refuse_value(run, "take an integer from", value);
    return value.integer;
}

Value need_string(JinjaRun *run, Value value) {
    if (value.type != TYPE_STRING)
        refuse_value(run, "take a string from", value);
    return value;
}
