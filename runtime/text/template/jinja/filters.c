#include "runtime/text/template/jinja/filters.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/text/template/jinja/builtins.h"
#include "runtime/text/template/jinja/letter_case.h"
#include "runtime/text/template/jinja/operators.h"
#include "runtime/text/template/jinja/predicates.h"
#include "runtime/text/template/jinja/print.h"
#include "runtime/text/template/jinja/run.h"
#include "runtime/text/template/jinja/sequence_filters.h"
#include "runtime/text/template/jinja/strings.h"
#include "runtime/text/template/jinja/subscripts.h"
#include "runtime/text/template/jinja/values.h"

static Value filter_default(JinjaRun *run, const CallArguments *arguments) {
    (void)run;
    Value value = arguments->self;
    bool is_lacking = value.type == TYPE_UNDEFINED || (is_true(arguments->values[1]) && !is_true(value));
    return is_lacking ? or_else(arguments->values[0], STRING("")) : value;
}

static Value filter_length(JinjaRun *run, const CallArguments *arguments) {
    return integer_value((int64_t)length_of(run, arguments->self));
}

static Value filter_items(JinjaRun *run, const CallArguments *arguments) {
    if (arguments->self.type == TYPE_UNDEFINED)
        return new_sequence(run, TYPE_GENERATOR, 0);
    if (arguments->self.type != TYPE_DICTIONARY)
        refuse_value(run, "take the members of", arguments->self);
    return pairs_of(run, arguments->self.object, TYPE_GENERATOR);
}

// Numbers

// Missing if it is neither a number nor the text of one.
static Value number_of(JinjaRun *run, Value value) {
    if (value.type == TYPE_UNDEFINED || value.type == TYPE_DIGITS)
        refuse_value(run, "make a number of", value);
    if (value.type != TYPE_STRING)
        return is_number(value) ? value : (Value){0};
    Value digits = stripped(run, value, NONE, STRIP_BOTH);
    const char *text = workspace_join(&run->workspace, digits.text, digits.length, "", 1), *end = text + digits.length;
    char *whole_end, *real_end;
    spend(run, digits.length);
    int64_t whole = strtoll(text, &whole_end, 10);
    double real = strtod(text, &real_end);
    if (!digits.length || real_end != end || strpbrk(text, "xX("))
        return (Value){0};
    return whole_end == end && whole > INT64_MIN && whole < INT64_MAX ? integer_value(whole) : float_value(real);
}

static Value filter_float(JinjaRun *run, const CallArguments *arguments) {
    Value number = number_of(run, arguments->self);
    return is_number(number) ? float_value(real_of(number)) : or_else(arguments->values[0], float_value(0));
}

static Value filter_int(JinjaRun *run, const CallArguments *arguments) {
    Value number = number_of(run, arguments->self);
    if (!is_number(number) || !isfinite(real_of(number)))
        return or_else(arguments->values[0], integer_value(0));
    if (!is_whole(number) && fabs(number.real) >= 0x1p63)
        run_fail(run, "integers beyond 64 bits are not implemented");
    return integer_value(is_whole(number) ? number.integer : (int64_t)number.real);
}

static Value filter_abs(JinjaRun *run, const CallArguments *arguments) {
    Value zero = integer_value(0);
    return apply_operator(run, is_less(run, arguments->self, zero) ? OPERATOR_SUBTRACT : OPERATOR_ADD, zero,
                          arguments->self);
}

// Text

static Value filter_string(JinjaRun *run, const CallArguments *arguments) {
    return text_of(run, arguments->self);
}

static Value filter_safe(JinjaRun *run, const CallArguments *arguments) {
    Value text = text_of(run, arguments->self);
    text.is_markup = true;
    return text;
}

static Value filter_escape(JinjaRun *run, const CallArguments *arguments) {
    return escaped(run, arguments->self);
}

static Value filter_trim(JinjaRun *run, const CallArguments *arguments) {
    return stripped(run, text_of(run, arguments->self), arguments->values[0], STRIP_BOTH);
}

static Value filter_replace(JinjaRun *run, const CallArguments *arguments) {
    const Value *given = arguments->values;
    return replaced(run, text_of(run, arguments->self), text_of(run, given[0]), text_of(run, given[1]), given[2]);
}

// A string, or a number of spaces.
static Value indentation(JinjaRun *run, Value width) {
    return width.type == TYPE_STRING ? width : apply_operator(run, OPERATOR_MULTIPLY, STRING(" "), width);
}

static Value filter_indent(JinjaRun *run, const CallArguments *arguments) {
    const Value *given = arguments->values;
    Value indent = indentation(run, or_else(given[0], integer_value(4)));
    Value lines = lines_of(run, apply_operator(run, OPERATOR_ADD, arguments->self, STRING("\n")), false);
    size_t start = run->out.length;
    for (size_t i = 0; i < lines.length; i++) {
        write_text(run, i ? "\n" : "");
        if (i ? lines.items[i].length || is_true(given[2]) : is_true(given[1]))
            write_value(run, indent);
        write_value(run, lines.items[i]);
    }
    return take_written(run, start);
}

// Transformers' own, which unlike Jinja's keeps the order of keys and leaves HTML alone.
static Value filter_tojson(JinjaRun *run, const CallArguments *arguments) {
    const Value *given = arguments->values;
    JsonStyle style = {.item_separator = is_given(given[1]) ? STRING(",") : STRING(", "),
                       .key_separator = STRING(": "),
                       .only_ascii = is_true(given[0]),
                       .sorts_keys = is_true(given[3])};
    if (is_given(given[1]))
        style.indent = indentation(run, given[1]);
    if (is_given(given[2])) {
        style.item_separator = need_string(run, get_item(run, given[2], integer_value(0)));
        style.key_separator = need_string(run, get_item(run, given[2], integer_value(1)));
    }
    size_t start = run->out.length;
    write_json(run, arguments->self, &style);
    return take_written(run, start);
}

// Those that apply another filter or a test

// The argument at `place` names it, and those after that are its own.
static Value apply_named(JinjaRun *run, const Builtin *table, const CallArguments *arguments, size_t place,
                         Value item) {
    Value name = need_string(run, arguments->values[place]);
    const Builtin *builtin = builtin_named(table, name);
    if (!builtin)
        run_fail(run, "the filter or test %.*s is not implemented", SHOWN(name));
    CallArguments own;
    own.self = item;
    own.count = arguments->count - place - 1;
    own.positional = arguments->positional - place - 1;
    memcpy(own.values, arguments->values + place + 1, own.count * sizeof(Value));
    memcpy(own.names, arguments->names + place + 1, own.count * sizeof(Value));
    descend(run);
    Value result = call_builtin(run, builtin, &own);
    run->depth--;
    return result;
}

// Here anything false, even none, has no items.
static Value items_if_any(JinjaRun *run, Value value) {
    return items_of(run, is_true(value) ? value : undefined_value(NONE));
}

static Value filter_map(JinjaRun *run, const CallArguments *arguments) {
    Value path = argument_for(arguments, SIZE_MAX, STRING("attribute"));
    Value usual = argument_for(arguments, SIZE_MAX, STRING("default"));
    if (!arguments->positional && !is_given(path))
        run_fail(run, "map needs a filter or an attribute");
    Value items = items_if_any(run, arguments->self), mapped = new_sequence(run, TYPE_GENERATOR, items.length);
    while (mapped.length < items.length) {
        Value item = items.items[mapped.length];
        item = arguments->positional ? apply_named(run, FILTERS, arguments, 0, item) : follow_path(run, item, path);
        mapped.items[mapped.length++] =
            !arguments->positional && item.type == TYPE_UNDEFINED && is_given(usual) ? usual : item;
    }
    return mapped;
}

static Value pick(JinjaRun *run, const CallArguments *arguments, bool by_attribute, bool wanted) {
    if (by_attribute && !arguments->positional)
        run_fail(run, "selectattr and rejectattr need an attribute");
    Value items = items_if_any(run, arguments->self), picked = new_sequence(run, TYPE_GENERATOR, items.length);
    for (size_t i = 0; i < items.length; i++) {
        Value tested = follow_path(run, items.items[i], by_attribute ? arguments->values[0] : NONE);
        if (arguments->positional > by_attribute)
            tested = apply_named(run, TESTS, arguments, by_attribute, tested);
        if (is_true(tested) == wanted)
            picked.items[picked.length++] = items.items[i];
    }
    return picked;
}

static Value filter_select(JinjaRun *run, const CallArguments *arguments) {
    return pick(run, arguments, false, true);
}

static Value filter_reject(JinjaRun *run, const CallArguments *arguments) {
    return pick(run, arguments, false, false);
}

static Value filter_selectattr(JinjaRun *run, const CallArguments *arguments) {
    return pick(run, arguments, true, true);
}

static Value filter_rejectattr(JinjaRun *run, const CallArguments *arguments) {
    return pick(run, arguments, true, false);
}

const Builtin FILTERS[] = {
    {"abs", filter_abs, ""},
    {"capitalize", filter_capitalize, ""},
    {"count", filter_length, ""},
    {"d", filter_default, "default_value boolean"},
    {"default", filter_default, "default_value boolean"},
    {"dictsort", filter_dictsort, "case_sensitive by reverse"},
    {"e", filter_escape, ""},
    {"escape", filter_escape, ""},
    {"first", filter_first, ""},
    {"float", filter_float, "default"},
    {"indent", filter_indent, "width first blank"},
    {"int", filter_int, "default"},
    {"items", filter_items, ""},
    {"join", filter_join, "d attribute"},
    {"last", filter_last, ""},
    {"length", filter_length, ""},
    {"list", filter_list, ""},
    {"lower", filter_lower, ""},
    {"map", filter_map, NULL},
    {"max", filter_max, "case_sensitive attribute"},
    {"min", filter_min, "case_sensitive attribute"},
    {"reject", filter_reject, NULL},
    {"rejectattr", filter_rejectattr, NULL},
    {"replace", filter_replace, "*old *new count"},
    {"reverse", filter_reverse, ""},
    {"safe", filter_safe, ""},
    {"select", filter_select, NULL},
    {"selectattr", filter_selectattr, NULL},
    {"sort", filter_sort, "reverse case_sensitive attribute"},
    {"string", filter_string, ""},
    {"sum", filter_sum, "attribute start"},
    {"title", filter_title, ""},
    {"tojson", filter_tojson, "ensure_ascii indent separators sort_keys"},
    {"trim", filter_trim, "chars"},
    {"unique", filter_unique, "case_sensitive attribute"},
    {"upper", filter_upper, ""},
    {0},
};
