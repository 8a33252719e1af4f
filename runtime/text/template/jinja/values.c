// Values and operators, by Python's rules.
#include <stdio.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/text/template/jinja/machine.h"

Value string_value(Machine *machine, const char *text, size_t length) {
    char *copy = machine_allocate(machine, length + 1);
    return copy ? (Value){.type = STRING, .text = memcpy(copy, text, length)} : (Value){0};
}

Value list_value(Machine *machine, int64_t length) {
    Value *items = machine_allocate(machine, (size_t)length * sizeof *items);
    return items ? (Value){.type = LIST, .number = length, .items = items} : (Value){0};
}

Value mapping_value(Machine *machine) {
    Binding **members = machine_allocate(machine, sizeof(Binding *));
    return members ? (Value){.type = MAPPING, .members = members} : (Value){0};
}

void bind_value(Machine *machine, Binding **newest, const char *name, Value value) {
    Binding *binding = machine_allocate(machine, sizeof *binding);
    if (binding) {
        *binding = (Binding){name, value, *newest};
        *newest = binding;
    }
}

Value look_up(Machine *machine, const Binding *newest, const char *name) {
    for (; newest && machine_spend(machine, 1); newest = newest->older)
        if (strcmp(newest->name, name) == 0)
            return newest->value;
    return (Value){0};
}

bool is_true(Value value) {
    if (value.type == STRING)
        return *value.text;
    return value.type == MAPPING ? *value.members != NULL : value.number != 0;
}

static bool is_number(Value value) {
    return value.type == BOOLEAN || value.type == INTEGER;
}

static bool is_within(Machine *machine, Value mapping, Value other) {
    for (const Binding *member = *mapping.members; member; member = member->older)
        if (!are_equal(machine, member->value, look_up(machine, *other.members, member->name)))
            return false;
    return true;
}

bool are_equal(Machine *machine, Value left, Value right) {
    if ((left.type != right.type && !(is_number(left) && is_number(right))) || left.number != right.number ||
        !machine_spend(machine, 1) || !machine_descend(machine))
        return false;
    bool equal = true;
    if (left.type == STRING)
        equal = strcmp(left.text, right.text) == 0;
    else if (left.type == MAPPING)
        equal = is_within(machine, left, right) && is_within(machine, right, left);
    for (int64_t i = 0; left.type == LIST && equal && i < left.number; i++)
        equal = are_equal(machine, left.items[i], right.items[i]);
    machine->depth--;
    return equal;
}

const char *text_of(Machine *machine, Value value) {
    char digits[24];
    switch (value.type) {
    case STRING:
        return machine_spend(machine, strlen(value.text) / 64) ? value.text : "";
    case NONE:
        return "None";
    case BOOLEAN:
        return value.number ? "True" : "False";
    case INTEGER:
        value = string_value(machine, digits, (size_t)snprintf(digits, sizeof digits, "%lld", (long long)value.number));
        return value.type == STRING ? value.text : "";
    case UNDEFINED:
        return "";
    default:
        machine_fail(machine, "printing a list or a mapping is not implemented");
        return "";
    }
}

Value get_item(Machine *machine, Value container, Value key) {
    if (container.type == UNDEFINED)
        return machine_fail(machine, "it uses a member of an undefined value");
    if (container.type == STRING && key.type == INTEGER)
        return machine_fail(machine, "indexing a string is not implemented");
    if (container.type == MAPPING && key.type == STRING)
        return look_up(machine, *container.members, key.text);
    int64_t index = key.number < 0 ? key.number + container.number : key.number;
    bool found = container.type == LIST && key.type == INTEGER && index >= 0 && index < container.number;
    return found ? container.items[index] : (Value){0};
}

static int64_t slice_bound(Value bound, int64_t length, int64_t fallback) {
    if (bound.type != INTEGER)
        return fallback;
    return bound.number < 0 ? max_i64(bound.number + length, 0) : min_i64(bound.number, length);
}

Value get_slice(Machine *machine, Value list, const Value bounds[3]) {
    bool reversed = bounds[2].number == -1 && bounds[0].type == UNDEFINED && bounds[1].type == UNDEFINED;
    if (list.type != LIST || (bounds[2].type != UNDEFINED && !reversed))
        return machine_fail(machine, "this kind of slice is not implemented");
    int64_t start = slice_bound(bounds[0], list.number, 0), end = slice_bound(bounds[1], list.number, list.number);
    Value slice = list_value(machine, max_i64(end - start, 0));
    for (int64_t i = 0; i < slice.number; i++)
        slice.items[i] = list.items[reversed ? end - 1 - i : start + i];
    return slice;
}

static bool contains(Machine *machine, Value container, Value value) {
    if (container.type == STRING && value.type == STRING)
        return strstr(text_of(machine, container), value.text) != NULL;
    if (container.type == MAPPING)
        return get_item(machine, container, value).type != UNDEFINED;
    if (container.type != LIST && container.type != UNDEFINED)
        machine_fail(machine, "it uses \"in\" on a value that holds nothing");
    for (int64_t i = 0; container.type == LIST && i < container.number && machine_spend(machine, 1); i++)
        if (are_equal(machine, container.items[i], value))
            return true;
    return false;
}

static Value join_texts(Machine *machine, const char *left, const char *right) {
    char *joined = machine_allocate(machine, strlen(left) + strlen(right) + 1);
    if (!joined)
        return (Value){0};
    stpcpy(stpcpy(joined, left), right);
    return (Value){.type = STRING, .text = joined};
}

static Value join_lists(Machine *machine, Value left, Value right) {
    Value joined = list_value(machine, left.number + right.number);
    for (int64_t i = 0; i < joined.number; i++)
        joined.items[i] = i < left.number ? left.items[i] : right.items[i - left.number];
    return joined;
}

// Integers stay within 32 bits, so that no result overflows.
static Value calculate(Machine *machine, const char *name, int64_t left, int64_t right) {
    if (name[0] == '<' || name[0] == '>')
        return boolean_value(left == right ? name[1] == '=' : (left < right) == (name[0] == '<'));
    if (name[0] == '%' && right > 0)
        return integer_value((left % right + right) % right);
    int64_t result = name[0] == '+' ? left + right : name[0] == '-' ? left - right : left * right;
    if (!strchr("+-*", name[0]) || result > INT32_MAX || result < INT32_MIN)
        return machine_fail(machine, "%lld %s %lld is not implemented", (long long)left, name, (long long)right);
    return integer_value(result);
}

Value apply_operator(Machine *machine, const char *name, Value left, Value right) {
    bool adds = strcmp(name, "+") == 0;
    if (strcmp(name, "==") == 0 || strcmp(name, "!=") == 0)
        return boolean_value(are_equal(machine, left, right) == (name[0] == '='));
    if (strcmp(name, "in") == 0)
        return boolean_value(contains(machine, right, left));
    if (strcmp(name, "~") == 0 || (adds && left.type == STRING && right.type == STRING))
        return join_texts(machine, text_of(machine, left), text_of(machine, right));
    if (adds && left.type == LIST && right.type == LIST)
        return join_lists(machine, left, right);
    if (is_number(left) && is_number(right))
        return calculate(machine, name, left.number, right.number);
    if (left.type == UNDEFINED || right.type == UNDEFINED)
        return machine_fail(machine, "it uses %s on an undefined value", name);
    return machine_fail(machine, "%s on these types is not implemented", name);
}
