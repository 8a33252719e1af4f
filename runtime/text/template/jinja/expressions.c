// Expressions, by recursive descent in the order of Jinja's precedence.
#include <stdlib.h>
#include <string.h>

#include "runtime/text/template/jinja/machine.h"

// Reads values up to `closer`. With a `pairing` of "=" a name may come first, and with ":" a string must.
static CallArguments read_sequence(Machine *machine, bool live, const char *pairing, const char *closer) {
    CallArguments arguments = {0};
    while (!machine->failed && !take_word(machine, closer)) {
        if (arguments.count == MAX_ARGUMENTS) {
            machine_fail(machine, "lists of more than %d values are not implemented", MAX_ARGUMENTS);
            break;
        }
        if (pairing && peek_word(machine, 1, pairing) &&
            peek_kind(machine) == (*pairing == ':' ? LEXEME_STRING : LEXEME_WORD)) {
            arguments.names[arguments.count] = take_text(machine);
            take_text(machine);
        }
        arguments.values[arguments.count++] = read_expression(machine, live);
        if (!peek_word(machine, 0, closer))
            expect_word(machine, ",");
    }
    return arguments;
}

static CallArguments read_optional_arguments(Machine *machine, bool live) {
    return take_word(machine, "(") ? read_sequence(machine, live, "=", ")") : (CallArguments){0};
}

// After a bracket or a parenthesis. A tuple is a list here.
static Value read_list(Machine *machine, bool live, const char *closer) {
    CallArguments items = read_sequence(machine, live, NULL, closer);
    if (*closer == ')' && items.count == 1) {
        machine->at -= 2;
        bool is_tuple = peek_word(machine, 0, ",");
        machine->at += 2;
        if (!is_tuple)
            return items.values[0];
    }
    Value list = live ? list_value(machine, (int64_t)items.count) : (Value){0};
    for (int64_t i = 0; i < list.number; i++)
        list.items[i] = items.values[i];
    return list;
}

static Value read_name(Machine *machine, bool live) {
    const char *name = expect_name(machine);
    if (take_word(machine, "(")) {
        CallArguments arguments = read_sequence(machine, live, "=", ")");
        return live ? call_function(machine, name, &arguments) : (Value){0};
    }
    if (strcmp(name, "true") == 0 || strcmp(name, "True") == 0)
        return boolean_value(true);
    if (strcmp(name, "false") == 0 || strcmp(name, "False") == 0)
        return boolean_value(false);
    if (strcmp(name, "none") == 0 || strcmp(name, "None") == 0)
        return (Value){.type = NONE};
    return live ? look_up(machine, machine->variables, name) : (Value){0};
}

static Value read_primary(Machine *machine, bool live) {
    if (peek_kind(machine) == LEXEME_STRING) {
        Value value = {.type = STRING, .text = take_text(machine)};
        while (peek_kind(machine) == LEXEME_STRING)
            value = apply_operator(machine, "~", value, (Value){.type = STRING, .text = take_text(machine)});
        return value;
    }
    if (peek_kind(machine) == LEXEME_NUMBER) {
        char *end;
        long long number = strtoll(take_text(machine), &end, 10);
        return *end || number > INT32_MAX ? machine_fail(machine, "a number is not implemented")
                                          : integer_value(number);
    }
    if (take_word(machine, "("))
        return read_list(machine, live, ")");
    if (take_word(machine, "["))
        return read_list(machine, live, "]");
    if (take_word(machine, "{")) {
        CallArguments members = read_sequence(machine, live, ":", "}");
        return live ? call_function(machine, "namespace", &members) : (Value){0};
    }
    return read_name(machine, live);
}

// After a bracket: an index, or a slice.
static Value read_subscript(Machine *machine, bool live, Value container) {
    Value bounds[3] = {0};
    size_t count = 0;
    do {
        if (!peek_word(machine, 0, ":") && !peek_word(machine, 0, "]"))
            bounds[count] = read_expression(machine, live);
    } while (++count < COUNT_OF(bounds) && take_word(machine, ":"));
    expect_word(machine, "]");
    if (!live)
        return (Value){0};
    return count == 1 ? get_item(machine, container, bounds[0]) : get_slice(machine, container, bounds);
}

// After a dot: a member, or a method call.
static Value read_member(Machine *machine, bool live, Value container) {
    const char *name = expect_name(machine);
    if (!take_word(machine, "("))
        return live ? get_item(machine, container, (Value){.type = STRING, .text = name}) : (Value){0};
    CallArguments arguments = read_sequence(machine, live, "=", ")");
    return live ? call_method(machine, name, container, &arguments) : (Value){0};
}

static Value read_operand(Machine *machine, bool live) {
    bool negated = take_word(machine, "-");
    Value value = read_primary(machine, live);
    for (bool dot; (dot = take_word(machine, ".")) || take_word(machine, "[");)
        value = dot ? read_member(machine, live, value) : read_subscript(machine, live, value);
    if (negated && live)
        value = apply_operator(machine, "-", integer_value(0), value);
    for (bool filter; (filter = take_word(machine, "|")) || take_word(machine, "is");) {
        bool inverted = !filter && take_word(machine, "not");
        const char *name = expect_name(machine);
        CallArguments arguments = read_optional_arguments(machine, live);
        if (live)
            value = filter ? apply_filter(machine, name, value, &arguments)
                           : boolean_value(apply_test(machine, name, value, &arguments) != inverted);
    }
    return value;
}

// From the loosest to the tightest.
static const char *const operators[][8] = {
    {"==", "!=", "<", "<=", ">", ">=", "in"}, {"+", "-"}, {"~"}, {"*", "/", "%"}};

static const char *take_operator(Machine *machine, size_t level) {
    for (size_t i = 0; i < COUNT_OF(operators[0]) && operators[level][i]; i++)
        if (take_word(machine, operators[level][i]))
            return operators[level][i];
    return NULL;
}

static Value read_operation(Machine *machine, bool live, size_t level) {
    if (level == COUNT_OF(operators))
        return read_operand(machine, live);
    Value value = read_operation(machine, live, level + 1);
    for (size_t count = 0;; count++) {
        bool inverted = level == 0 && peek_word(machine, 1, "in") && take_word(machine, "not");
        const char *name = take_operator(machine, level);
        if (!name)
            return value;
        if (level == 0 && count > 0 && live)
            return machine_fail(machine, "chained comparisons are not implemented");
        Value right = read_operation(machine, live, level + 1);
        if (live)
            value = apply_operator(machine, name, value, right);
        if (inverted)
            value = boolean_value(!is_true(value));
    }
}

static Value read_negation(Machine *machine, bool live) {
    size_t negations = 0;
    while (take_word(machine, "not"))
        negations++;
    Value value = read_operation(machine, live, 0);
    return negations ? boolean_value(is_true(value) != negations % 2) : value;
}

static Value read_conjunction(Machine *machine, bool live) {
    Value value = read_negation(machine, live);
    while (take_word(machine, "and")) {
        Value right = read_negation(machine, live && is_true(value));
        value = is_true(value) ? right : value;
    }
    return value;
}

Value read_disjunction(Machine *machine, bool live) {
    Value value = read_conjunction(machine, live);
    while (take_word(machine, "or")) {
        Value right = read_conjunction(machine, live && !is_true(value));
        value = is_true(value) ? value : right;
    }
    return value;
}

// The condition of `A if B else C` comes after A, so A is skipped first and read again if it is wanted.
Value read_expression(Machine *machine, bool live) {
    if (!machine_descend(machine))
        return (Value){0};
    size_t start = machine->at;
    read_disjunction(machine, false);
    Value value = {0};
    bool wanted = true;
    if (take_word(machine, "if")) {
        wanted = is_true(read_disjunction(machine, live));
        if (take_word(machine, "else"))
            value = read_expression(machine, live && !wanted);
    }
    if (live && wanted) {
        size_t end = machine->at;
        machine->at = start;
        value = read_disjunction(machine, true);
        machine->at = end;
    }
    machine->depth--;
    return value;
}
