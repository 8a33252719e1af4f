// Functions, methods, filters and tests.
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/text/template/jinja/machine.h"
#include "runtime/text/unicode.h"

static bool is(const char *name, const char *other) {
    return strcmp(name, other) == 0;
}

// Whether the arguments are exactly `count` of one type, given by position.
static bool takes(const CallArguments *arguments, size_t count, Type type) {
    for (size_t i = 0; i < arguments->count; i++)
        if (arguments->names[i] || arguments->values[i].type != type)
            return false;
    return arguments->count == count;
}

static bool is_ascii(const char *text) {
    for (; *text; text++)
        if (*text & 0x80)
            return false;
    return true;
}

static Value make_namespace(Machine *machine, const CallArguments *arguments) {
    Value result = mapping_value(machine);
    for (size_t i = 0; i < arguments->count && !machine->failed; i++) {
        if (!arguments->names[i])
            return machine_fail(machine, "namespace with a value that has no name is not implemented");
        bind_value(machine, result.members, arguments->names[i], arguments->values[i]);
    }
    return result;
}

static Value make_range(Machine *machine, int64_t start, int64_t end) {
    Value result = list_value(machine, max_i64(end - start, 0));
    for (int64_t i = 0; i < result.number; i++)
        result.items[i] = integer_value(start + i);
    return result;
}

Value call_function(Machine *machine, const char *name, const CallArguments *arguments) {
    const Value *values = arguments->values;
    if (is(name, "raise_exception"))
        return machine_fail(machine, "it raises \"%s\"", text_of(machine, values[0]));
    if (is(name, "namespace"))
        return make_namespace(machine, arguments);
    if (is(name, "range") && takes(arguments, 1, INTEGER))
        return make_range(machine, 0, values[0].number);
    if (is(name, "range") && takes(arguments, 2, INTEGER))
        return make_range(machine, values[0].number, values[1].number);
    return machine_fail(machine, "the function %s is not implemented", name);
}

// NULL `characters` means white space.
static Value strip(Machine *machine, const char *text, const char *characters, bool left, bool right) {
    size_t end = strlen(text);
    if (right && !characters)
        end = python_strip_end(text, end);
    while (right && characters && end > 0 && strchr(characters, text[end - 1]))
        end--;
    size_t start = !left ? 0 : characters ? strspn(text, characters) : python_strip_start(text, end);
    return string_value(machine, text + start, end > start ? end - start : 0);
}

static Value split(Machine *machine, const char *text, const char *separator) {
    int64_t count = 1;
    for (const char *at = text; (at = strstr(at, separator)); at += strlen(separator))
        count++;
    Value parts = list_value(machine, count);
    for (int64_t i = 0; i < parts.number; i++) {
        const char *end = strstr(text, separator);
        parts.items[i] = string_value(machine, text, end ? (size_t)(end - text) : strlen(text));
        text = end ? end + strlen(separator) : text;
    }
    return parts;
}

static Value join(Machine *machine, Value list, Value separator) {
    Value joined = string_value(machine, "", 0);
    for (int64_t i = 0; i < list.number; i++)
        joined =
            apply_operator(machine, "~", i ? apply_operator(machine, "~", joined, separator) : joined, list.items[i]);
    return joined;
}

static Value call_string_method(Machine *machine, const char *name, const char *text, const CallArguments *arguments) {
    const char *first = arguments->values[0].type == STRING ? arguments->values[0].text : NULL;
    bool one_string = first && takes(arguments, 1, STRING);
    if ((is(name, "strip") || is(name, "lstrip") || is(name, "rstrip")) &&
        (arguments->count == 0 || (one_string && is_ascii(first))))
        return strip(machine, text, first, name[0] != 'r', name[0] != 'l');
    if (is(name, "startswith") && one_string)
        return boolean_value(strncmp(text, first, strlen(first)) == 0);
    if (is(name, "endswith") && one_string)
        return boolean_value(strlen(text) >= strlen(first) && is(text + strlen(text) - strlen(first), first));
    if (is(name, "split") && one_string && *first)
        return split(machine, text, first);
    if (is(name, "replace") && takes(arguments, 2, STRING) && first && *first)
        return join(machine, split(machine, text, first), arguments->values[1]);
    return machine_fail(machine, "the method %s is not implemented for these values", name);
}

Value call_method(Machine *machine, const char *name, Value self, const CallArguments *arguments) {
    if (self.type == STRING)
        return call_string_method(machine, name, text_of(machine, self), arguments);
    if (self.type != MAPPING || !is(name, "get"))
        return machine_fail(machine, "the method %s is not implemented for these values", name);
    Value found = get_item(machine, self, arguments->values[0]);
    return found.type != UNDEFINED ? found : arguments->count > 1 ? arguments->values[1] : (Value){.type = NONE};
}

// selectattr(NAME, TEST, ARGUMENT...) and rejectattr.
static Value select_by_member(Machine *machine, Value list, const CallArguments *arguments, bool wanted) {
    CallArguments rest = {.values = {arguments->values[2]}, .count = arguments->count > 2};
    Value kept = list_value(machine, list.number);
    int64_t count = 0;
    for (int64_t i = 0; i < kept.number; i++) {
        Value member = get_item(machine, list.items[i], arguments->values[0]);
        bool passes = arguments->count > 1 ? apply_test(machine, text_of(machine, arguments->values[1]), member, &rest)
                                           : is_true(member);
        if (passes == wanted)
            kept.items[count++] = list.items[i];
    }
    kept.number = count;
    return kept;
}

static int64_t character_count(const char *text) {
    int64_t count = 0;
    for (; *text; text++)
        count += !is_continuation_byte(*text);
    return count;
}

static Value apply_list_filter(Machine *machine, const char *name, Value list, const CallArguments *arguments) {
    if (is(name, "selectattr") || is(name, "rejectattr"))
        return select_by_member(machine, list, arguments, name[0] == 's');
    if (is(name, "join") && (arguments->count == 0 || takes(arguments, 1, STRING)))
        return join(machine, list, arguments->values[0]);
    if (is(name, "length"))
        return integer_value(list.number);
    if (is(name, "list"))
        return list;
    if (is(name, "first") || is(name, "last"))
        return get_item(machine, list, integer_value(name[0] == 'f' ? 0 : -1));
    return machine_fail(machine, "the filter %s is not implemented for lists", name);
}

Value apply_filter(Machine *machine, const char *name, Value value, const CallArguments *arguments) {
    if (is(name, "default") && arguments->count > 0)
        return value.type == UNDEFINED || (is_true(arguments->values[1]) && !is_true(value)) ? arguments->values[0]
                                                                                             : value;
    if (value.type == LIST)
        return apply_list_filter(machine, name, value, arguments);
    if (is(name, "length") && (value.type == STRING || value.type == UNDEFINED))
        return integer_value(character_count(text_of(machine, value)));
    if (is(name, "string"))
        return apply_operator(machine, "~", value, (Value){0});
    if (is(name, "trim") || is(name, "replace"))
        return call_string_method(machine, name[0] == 't' ? "strip" : name, text_of(machine, value), arguments);
    return machine_fail(machine, "the filter %s is not implemented", name);
}

bool apply_test(Machine *machine, const char *name, Value value, const CallArguments *arguments) {
    static const struct {
        const char *name;
        unsigned types;
    } type_tests[] = {
        {"defined", ~(1U << UNDEFINED)},
        {"undefined", 1 << UNDEFINED},
        {"none", 1 << NONE},
        {"boolean", 1 << BOOLEAN},
        {"number", 1 << BOOLEAN | 1 << INTEGER},
        {"string", 1 << STRING},
        {"mapping", 1 << MAPPING},
        {"iterable", 1 << UNDEFINED | 1 << STRING | 1 << LIST | 1 << MAPPING},
        {"sequence", 1 << UNDEFINED | 1 << STRING | 1 << LIST | 1 << MAPPING},
    };
    for (size_t i = 0; i < COUNT_OF(type_tests); i++)
        if (is(name, type_tests[i].name))
            return type_tests[i].types >> value.type & 1;
    if (is(name, "true") || is(name, "false"))
        return value.type == BOOLEAN && value.number == (name[0] == 't');
    if (is(name, "equalto") || is(name, "eq") || is(name, "=="))
        return are_equal(machine, value, arguments->values[0]);
    machine_fail(machine, "the test %s is not implemented", name);
    return false;
}
