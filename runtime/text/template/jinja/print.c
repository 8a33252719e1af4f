#include "runtime/text/template/jinja/print.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "runtime/text/template/jinja/run.h"
#include "runtime/text/template/jinja/sorting.h"
#include "runtime/text/template/jinja/values.h"
#include "runtime/text/unicode.h"

static void write_string(JinjaRun *run, Value string) {
    write_bytes(run, string.text, string.length);
}

// With the fewest digits that read back the same.
static void write_float(JinjaRun *run, double real) {
    char text[48];
    int decimals = 0;
    while (snprintf(text, sizeof text, "%.*e", decimals, real) > 0 && isfinite(real) && strtod(text, NULL) != real)
        decimals++;
    spend(run, 16 * (size_t)(decimals + 1));
    int exponent = isfinite(real) ? (int)strtol(strchr(text, 'e') + 1, NULL, 10) : INT32_MAX;
    if (exponent >= -4 && exponent < 16)
        snprintf(text, sizeof text, "%.*f", decimals > exponent ? decimals - exponent : 1, real);
    write_text(run, isnan(real) ? "nan" : text);
}

static void write_number(JinjaRun *run, Value number) {
    char text[24];
    if (number.type == TYPE_INTEGER)
        write_bytes(run, text, (size_t)snprintf(text, sizeof text, "%lld", (long long)number.integer));
    else if (number.type == TYPE_FLOAT)
        write_float(run, number.real);
    else
        write_string(run, number);
}

static bool prints_as_number(Value value) {
    return value.type >= TYPE_INTEGER && value.type <= TYPE_DIGITS;
}

static void write_hex_escape(JinjaRun *run, char letter, int digits, int32_t code) {
    char text[16];
    write_bytes(run, text, (size_t)snprintf(text, sizeof text, "\\%c%0*x", letter, digits, (unsigned)code));
}

// As a backslash and a letter, if the character is among `characters`.
static bool write_short_escape(JinjaRun *run, int32_t character, const char *characters, const char *letters) {
    const char *found = character > 0 && character < 0x80 ? strchr(characters, character) : NULL;
    if (found)
        write_bytes(run, (char[]){'\\', letters[found - characters]}, 2);
    return found;
}

// repr

static bool is_printable(int32_t character) {
    utf8proc_category_t category = utf8proc_category(character);
    return character == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

static void write_quoted(JinjaRun *run, Value string) {
    char quote = memchr(string.text, '\'', string.length) && !memchr(string.text, '"', string.length) ? '"' : '\'';
    write_character(run, quote);
    for (size_t at = 0; at < string.length;) {
        int32_t c = unicode_next(string.text, &at);
        if (write_short_escape(run, c, (char[]){quote, '\\', '\n', '\r', '\t', 0},
                               (char[]){quote, '\\', 'n', 'r', 't'}))
            continue;
        if (is_printable(c))
            write_character(run, c);
        else
            write_hex_escape(run, c < 0x100 ? 'x' : c < 0x10000 ? 'u' : 'U', c < 0x100 ? 2 : c < 0x10000 ? 4 : 8, c);
    }
    write_character(run, quote);
}

static void write_representation(JinjaRun *run, Value value) {
    descend(run);
    if (value.type == TYPE_STRING)
        write_quoted(run, value);
    else if (value.type == TYPE_UNDEFINED)
        write_text(run, "Undefined");
    else
        write_value(run, value);
    run->depth--;
}

static void write_sequence(JinjaRun *run, Value sequence) {
    write_text(run, sequence.type == TYPE_LIST ? "[" : "(");
    for (size_t i = 0; i < sequence.length; i++) {
        write_text(run, i ? ", " : "");
        write_representation(run, sequence.items[i]);
    }
    write_text(run, sequence.type == TYPE_LIST ? "]" : sequence.length == 1 ? ",)" : ")");
}

static void write_dictionary(JinjaRun *run, const Object *dictionary) {
    write_text(run, "{");
    for (size_t i = 0; i < dictionary->count; i++) {
        write_text(run, i ? ", " : "");
        write_representation(run, dictionary->members[i].key);
        write_text(run, ": ");
        write_representation(run, read_member(run, &dictionary->members[i]));
    }
    write_text(run, "}");
}

// What Python would print of the others is its own, such as an address.
void write_value(JinjaRun *run, Value value) {
    if (value.type == TYPE_STRING)
        write_string(run, value);
    else if (prints_as_number(value))
        write_number(run, value);
    else if (value.type == TYPE_NONE || value.type == TYPE_BOOLEAN)
        write_text(run, value.type == TYPE_NONE ? "None" : value.integer ? "True" : "False");
    else if (value.type == TYPE_LIST || value.type == TYPE_TUPLE)
        write_sequence(run, value);
    else if (value.type == TYPE_DICTIONARY)
        write_dictionary(run, value.object);
    else if (value.type != TYPE_UNDEFINED)
        refuse_value(run, "print", value);
}

Value text_of(JinjaRun *run, Value value) {
    if (value.type == TYPE_STRING)
        return value;
    size_t start = run->out.length;
    write_value(run, value);
    return take_written(run, start);
}

Value joined(JinjaRun *run, Value items, Value separator) {
    size_t start = run->out.length;
    for (size_t i = 0; i < items.length; i++) {
        if (i)
            write_value(run, separator);
        write_value(run, items.items[i]);
        spend(run, 1);
    }
    return take_written(run, start);
}

Value escaped(JinjaRun *run, Value value) {
    static const char *const ENTITIES[256] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['\''] = "&#39;", ['"'] = "&#34;"};
    if (value.is_markup)
        return value;
    Value text = text_of(run, value);
    size_t start = run->out.length;
    for (const char *at = text.text; at < text.text + text.length; at++) {
        const char *entity = ENTITIES[(unsigned char)*at];
        write_bytes(run, entity ? entity : at, entity ? strlen(entity) : 1);
    }
    text = take_written(run, start);
    text.is_markup = true;
    return text;
}

// JSON

static void write_json_escape(JinjaRun *run, int32_t character) {
    if (write_short_escape(run, character, "\"\\\b\f\n\r\t", "\"\\bfnrt"))
        return;
    if (character >= 0x10000)
        write_hex_escape(run, 'u', 4, 0xd800 + ((character - 0x10000) >> 10));
    write_hex_escape(run, 'u', 4, character >= 0x10000 ? 0xdc00 + (character & 0x3ff) : character);
}

static void write_json_string(JinjaRun *run, Value string, bool only_ascii) {
    size_t written = 0;
    write_text(run, "\"");
    for (size_t at = 0; at < string.length;) {
        unsigned char byte = (unsigned char)string.text[at];
        if (byte >= ' ' && byte != '"' && byte != '\\' && (byte < 0x7f || !only_ascii)) {
            at++;
            continue;
        }
        write_bytes(run, string.text + written, at - written);
        write_json_escape(run, unicode_next(string.text, &at));
        written = at;
    }
    write_bytes(run, string.text + written, string.length - written);
    write_text(run, "\"");
}

static void write_json_scalar(JinjaRun *run, Value value) {
    if (value.type == TYPE_FLOAT && !isfinite(value.real))
        write_text(run, isnan(value.real) ? "NaN" : value.real < 0 ? "-Infinity" : "Infinity");
    else if (prints_as_number(value))
        write_number(run, value);
    else if (value.type == TYPE_NONE || value.type == TYPE_BOOLEAN)
        write_text(run, value.type == TYPE_NONE ? "null" : value.integer ? "true" : "false");
    else
        refuse_value(run, "make JSON of", value);
}

static void write_json_key(JinjaRun *run, Value key, const JsonStyle *style) {
    if (key.type == TYPE_STRING) {
        write_json_string(run, key, style->only_ascii);
    } else {
        write_text(run, "\"");
        write_json_scalar(run, key);
        write_text(run, "\"");
    }
    write_string(run, style->key_separator);
}

static void start_json_line(JinjaRun *run, const JsonStyle *style, int level) {
    if (style->indent.type == TYPE_MISSING)
        return;
    write_text(run, "\n");
    while (level--)
        write_string(run, style->indent);
}

static void write_json_at(JinjaRun *run, Value value, const JsonStyle *style, int level);

static void write_json_container(JinjaRun *run, Value value, const JsonStyle *style, int level) {
    bool is_object = value.type == TYPE_DICTIONARY;
    Value items = is_object ? pairs_of(run, value.object, TYPE_LIST) : value;
    if (is_object && style->sorts_keys)
        items = sorted_by(run, items, items_of(run, value), false);
    write_text(run, is_object ? "{" : "[");
    for (size_t i = 0; i < items.length; i++) {
        if (i)
            write_string(run, style->item_separator);
        start_json_line(run, style, level + 1);
        if (is_object)
            write_json_key(run, items.items[i].items[0], style);
        write_json_at(run, is_object ? items.items[i].items[1] : items.items[i], style, level + 1);
    }
    if (items.length)
        start_json_line(run, style, level);
    write_text(run, is_object ? "}" : "]");
}

static void write_json_at(JinjaRun *run, Value value, const JsonStyle *style, int level) {
    descend(run);
    if (value.type == TYPE_STRING)
        write_json_string(run, value, style->only_ascii);
    else if (value.type == TYPE_LIST || value.type == TYPE_TUPLE || value.type == TYPE_DICTIONARY)
        write_json_container(run, value, style, level);
    else
        write_json_scalar(run, value);
    run->depth--;
}

void write_json(JinjaRun *run, Value value, const JsonStyle *style) {
    write_json_at(run, value, style, 0);
}
