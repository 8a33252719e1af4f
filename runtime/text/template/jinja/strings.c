#include "runtime/text/template/jinja/strings.h"

#include "runtime/text/template/jinja/builtins.h"
#include "runtime/text/template/jinja/letter_case.h"
#include "runtime/text/template/jinja/print.h"
#include "runtime/text/template/jinja/run.h"
#include "runtime/text/template/jinja/slices.h"
#include "runtime/text/template/jinja/values.h"
#include "runtime/text/unicode.h"

static Value between(Value string, size_t start, size_t end) {
    return string_value(string.text + start, end - start);
}

// Searching. An offset is in bytes, and NOWHERE if there is none.

#define NOWHERE SIZE_MAX

static size_t find_from(JinjaRun *run, Value string, Value wanted, size_t start) {
    const char *found = memmem(string.text + start, string.length - start, wanted.text, wanted.length);
    size_t offset = found ? (size_t)(found - string.text) : NOWHERE;
    spend_bytes(run, (found ? offset : string.length) - start + wanted.length);
    return offset;
}

static size_t find_last(JinjaRun *run, Value string, Value wanted) {
    for (size_t end = string.length; end >= wanted.length; end--) {
        bool may_match = !wanted.length || string.text[end - wanted.length] == *wanted.text;
        spend(run, may_match ? 1 + wanted.length / 32 : end % 8 == 0);
        if (may_match && have_same_text(between(string, end - wanted.length, end), wanted))
            return end - wanted.length;
    }
    return NOWHERE;
}

static Value place_of(JinjaRun *run, Value string, size_t offset) {
    return integer_value(offset == NOWHERE ? -1 : (int64_t)count_characters(run, string.text, offset));
}

static Value string_find(JinjaRun *run, const CallArguments *arguments) {
    Value string = arguments->self, rest = get_slice(run, string, arguments->values[1], arguments->values[2], NONE);
    size_t offset = find_from(run, rest, need_string(run, arguments->values[0]), 0);
    return place_of(run, string, offset == NOWHERE ? offset : (size_t)(rest.text - string.text) + offset);
}

static Value string_rfind(JinjaRun *run, const CallArguments *arguments) {
    return place_of(run, arguments->self, find_last(run, arguments->self, need_string(run, arguments->values[0])));
}

static Value string_count(JinjaRun *run, const CallArguments *arguments) {
    Value string = arguments->self, wanted = need_string(run, arguments->values[0]);
    if (!wanted.length)
        return integer_value((int64_t)length_of(run, string) + 1);
    int64_t count = 0;
    for (size_t at = 0; (at = find_from(run, string, wanted, at)) != NOWHERE; at += wanted.length)
        count++;
    return integer_value(count);
}

// `affixes` is a string or a tuple of them.
static bool has_affix(JinjaRun *run, Value string, Value affixes, bool at_end) {
    size_t count = affixes.type == TYPE_TUPLE ? affixes.length : 1;
    for (size_t i = 0; i < count; i++) {
        Value affix = need_string(run, affixes.type == TYPE_TUPLE ? affixes.items[i] : affixes);
        spend_bytes(run, affix.length);
        if (affix.length <= string.length &&
            memcmp(string.text + (at_end ? string.length - affix.length : 0), affix.text, affix.length) == 0)
            return true;
    }
    return false;
}

static Value string_startswith(JinjaRun *run, const CallArguments *arguments) {
    return boolean_value(has_affix(run, arguments->self, arguments->values[0], false));
}

static Value string_endswith(JinjaRun *run, const CallArguments *arguments) {
    return boolean_value(has_affix(run, arguments->self, arguments->values[0], true));
}

// Trimming

static Value string_removeprefix(JinjaRun *run, const CallArguments *arguments) {
    Value string = arguments->self, prefix = need_string(run, arguments->values[0]);
    return between(string, has_affix(run, string, prefix, false) ? prefix.length : 0, string.length);
}

static Value string_removesuffix(JinjaRun *run, const CallArguments *arguments) {
    Value string = arguments->self, suffix = need_string(run, arguments->values[0]);
    return between(string, 0, string.length - (has_affix(run, string, suffix, true) ? suffix.length : 0));
}

static bool is_stripped(JinjaRun *run, Value character, Value characters) {
    if (is_given(characters))
        return find_from(run, need_string(run, characters), character, 0) != NOWHERE;
    spend(run, 1);
    return python_strip_start(character.text, character.length);
}

Value stripped(JinjaRun *run, Value string, Value characters, StripSides sides) {
    size_t start = 0, end = string.length;
    for (size_t next = start; sides & STRIP_START && start < end; start = next) {
        unicode_next(string.text, &next);
        if (!is_stripped(run, between(string, start, next), characters))
            break;
    }
    for (size_t previous = end; sides & STRIP_END && start < end; end = previous) {
        unicode_previous(string.text, &previous);
        if (!is_stripped(run, between(string, previous, end), characters))
            break;
    }
    Value result = between(string, start, end);
    result.is_markup = string.is_markup;
    return result;
}

static Value string_strip(JinjaRun *run, const CallArguments *arguments) {
    return stripped(run, arguments->self, arguments->values[0], STRIP_BOTH);
}

static Value string_lstrip(JinjaRun *run, const CallArguments *arguments) {
    return stripped(run, arguments->self, arguments->values[0], STRIP_START);
}

static Value string_rstrip(JinjaRun *run, const CallArguments *arguments) {
    return stripped(run, arguments->self, arguments->values[0], STRIP_END);
}

// Splitting

// `list` has only ever grown by this function, so its room is the next power of two.
static void push(JinjaRun *run, Value *list, Value item) {
    if ((list->length & (list->length - 1)) == 0) {
        Value larger = new_sequence(run, TYPE_LIST, list->length ? 2 * list->length : 1);
        list->items = memcpy(larger.items, list->items, list->length * sizeof(Value));
    }
    list->items[list->length++] = item;
}

// Negative for no limit.
static int64_t limit_of(JinjaRun *run, Value count) {
    return is_given(count) ? need_integer(run, count) : -1;
}

static Value split_at_spaces(JinjaRun *run, Value rest, int64_t limit) {
    Value words = new_sequence(run, TYPE_LIST, 0);
    while ((rest = stripped(run, rest, NONE, STRIP_START)).length) {
        size_t end = words.length == limit ? rest.length : 0;
        for (size_t next = end; end < rest.length; end = next) {
            unicode_next(rest.text, &next);
            if (is_stripped(run, between(rest, end, next), NONE))
                break;
        }
        push(run, &words, between(rest, 0, end));
        rest = between(rest, end, rest.length);
    }
    return words;
}

static Value split(JinjaRun *run, const CallArguments *arguments, bool from_end) {
    Value rest = arguments->self, separator = arguments->values[0], parts = new_sequence(run, TYPE_LIST, 0);
    int64_t limit = limit_of(run, arguments->values[1]);
    if (!is_given(separator) && !(from_end && limit >= 0))
        return split_at_spaces(run, rest, limit);
    if (!need_string(run, separator).length)
        run_fail(run, "cannot split at an empty separator");
    for (size_t at; parts.length != limit && (at = from_end ? find_last(run, rest, separator)
                                                            : find_from(run, rest, separator, 0)) != NOWHERE;) {
        Value before = between(rest, 0, at), after = between(rest, at + separator.length, rest.length);
        push(run, &parts, from_end ? after : before);
        rest = from_end ? before : after;
    }
    push(run, &parts, rest);
    return from_end ? get_slice(run, parts, NONE, NONE, integer_value(-1)) : parts;
}

static Value string_split(JinjaRun *run, const CallArguments *arguments) {
    return split(run, arguments, false);
}

static Value string_rsplit(JinjaRun *run, const CallArguments *arguments) {
    return split(run, arguments, true);
}

static bool ends_line(int32_t c) {
    return (c >= '\n' && c <= '\r') || (c >= 0x1c && c <= 0x1e) || c == 0x85 || c == 0x2028 || c == 0x2029;
}

Value lines_of(JinjaRun *run, Value string, bool keeps_ends) {
    Value lines = new_sequence(run, TYPE_LIST, 0);
    size_t start = 0;
    spend(run, string.length / 4);
    for (size_t at = 0; at < string.length;) {
        size_t end = at;
        int32_t character = unicode_next(string.text, &at);
        if (!ends_line(character))
            continue;
        at += character == '\r' && at < string.length && string.text[at] == '\n';
        push(run, &lines, between(string, start, keeps_ends ? at : end));
        start = at;
    }
    if (start < string.length)
        push(run, &lines, between(string, start, string.length));
    return lines;
}

static Value string_splitlines(JinjaRun *run, const CallArguments *arguments) {
    return lines_of(run, arguments->self, is_true(arguments->values[0]));
}

// Building

static Value string_join(JinjaRun *run, const CallArguments *arguments) {
    Value items = items_of(run, arguments->values[0]);
    for (size_t i = 0; i < items.length; i++)
        need_string(run, items.items[i]);
    return joined(run, items, arguments->self);
}

Value replaced(JinjaRun *run, Value string, Value old, Value new, Value count) {
    size_t start = run->out.length, copied = 0, from = 0;
    for (int64_t left = limit_of(run, count); left != 0 && from <= string.length; left -= left > 0) {
        size_t at = find_from(run, string, old, from);
        if (at == NOWHERE)
            break;
        write_value(run, between(string, copied, at));
        write_value(run, new);
        from = copied = at + old.length;
        if (!old.length && from == string.length)
            break;
        if (!old.length)
            unicode_next(string.text, &from);
    }
    if (run->out.length == start && !copied)
        return string;
    write_value(run, between(string, copied, string.length));
    return take_written(run, start);
}

static Value string_replace(JinjaRun *run, const CallArguments *arguments) {
    const Value *given = arguments->values;
    return replaced(run, arguments->self, need_string(run, given[0]), need_string(run, given[1]), given[2]);
}

// `field` lies between braces: nothing, a place or a name.
static Value formatted_argument(JinjaRun *run, const CallArguments *arguments, Value field, size_t *next_place) {
    bool is_place = field.length == 1 && *field.text >= '0' && *field.text <= '9';
    size_t place = !field.length ? (*next_place)++ : is_place ? (size_t)(*field.text - '0') : SIZE_MAX;
    Value value = argument_for(arguments, place, field);
    if (value.type == TYPE_MISSING)
        run_fail(run, "format has no argument for {%.*s}, or that form is not implemented", SHOWN(field));
    return value;
}

static Value string_format(JinjaRun *run, const CallArguments *arguments) {
    Value format = arguments->self;
    size_t start = run->out.length, next_place = 0;
    for (size_t at = 0; at < format.length; at++) {
        char byte = format.text[at];
        bool is_brace = byte == '{' || byte == '}', is_doubled = at + 1 < format.length && format.text[at + 1] == byte;
        if (!is_brace || is_doubled) {
            write_bytes(run, &byte, 1);
            at += is_brace;
            continue;
        }
        size_t end = byte == '{' ? find_from(run, format, STRING("}"), at) : NOWHERE;
        if (end == NOWHERE)
            run_fail(run, "a format has a lone brace");
        write_value(run, formatted_argument(run, arguments, between(format, at + 1, end), &next_place));
        at = end;
    }
    return take_written(run, start);
}

static Value string_title(JinjaRun *run, const CallArguments *arguments) {
    return in_case(run, arguments->self, CASE_PYTHON_TITLE);
}

const Builtin STRING_METHODS[] = {
    {"capitalize", filter_capitalize, ""},
    {"count", string_count, "*sub"},
    {"endswith", string_endswith, "*suffix"},
    {"find", string_find, "*sub start end"},
    {"format", string_format, NULL},
    {"join", string_join, "*iterable"},
    {"lower", filter_lower, ""},
    {"lstrip", string_lstrip, "chars"},
    {"removeprefix", string_removeprefix, "*prefix"},
    {"removesuffix", string_removesuffix, "*suffix"},
    {"replace", string_replace, "*old *new count"},
    {"rfind", string_rfind, "*sub"},
    {"rsplit", string_rsplit, "sep maxsplit"},
    {"rstrip", string_rstrip, "chars"},
    {"split", string_split, "sep maxsplit"},
    {"splitlines", string_splitlines, "keepends"},
    {"startswith", string_startswith, "*prefix"},
    {"strip", string_strip, "chars"},
    {"title", string_title, ""},
    {"upper", filter_upper, ""},
    {0},
};
