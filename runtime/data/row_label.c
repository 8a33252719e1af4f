// A row's label, as the text that names its class whichever format it was saved in.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <utf8proc.h>

#include "runtime/data/row_encoder.h"
#include "runtime/data/sources/scan.h"

// The length of a space at `at`, which may be a spreadsheet's no-break one, or 0.
static size_t space_bytes(const char *at, size_t length) {
    return length >= 2 && memcmp(at, "\u00a0", 2) == 0 ? 2 : length && is_blank(at, 1);
}

static void trim(const char **text, size_t *length) {
    for (size_t space; (space = space_bytes(*text, *length)); *length -= space)
        *text += space;
    for (size_t space = 1; space && *length; *length -= space)
        space = *length >= 2 && space_bytes(*text + *length - 2, 2) == 2 ? 2 : is_blank(*text + *length - 1, 1);
}

// As JSON or Python writes one into a cell. "[NEG]" is a name.
static bool is_written_as_list(const char *text, size_t length) {
    return length >= 2 && text[0] == '[' && text[length - 1] == ']' &&
           strchr("\"'-0123456789]", *after_spaces(text + 1));
}

static bool refuse_list(const RowEncoder *encoder, Error *error) {
    const RowValue *label = &encoder->values[ROW_LABEL];
    bool is_for_tokens = encoder->values[ROW_INPUT_IDS].name && row_names_match(label->name, "labels");
    return fail(error, ERROR_BAD_DATASET,
                "`%.100s` is a list, and a row has one label: multi-label classification is not implemented%s",
                label->name, is_for_tokens ? row_other_task(TASK_CLASSIFICATION, ROW_HAS(INPUT_IDS)) : "");
}

static bool is_exact_integer(double number) {
    return number == trunc(number) && fabs(number) <= JSON_MAX_INTEGER;
}

// Makes one spelling of what programs write in several. A code such as 007 or 1E5 is left as it is.
static bool respell(Label *label, Error *error) {
    char *name = label->name, *digits = name + (*name == '-'), *point = digits + strspn(digits, "0123456789");
    if (point > digits && point[0] == '.' && point[1] && !point[1 + strspn(point + 1, "0")]) // pandas
        *point = '\0';
    if (strcasestr(name, "e+") && is_exact_integer(label_number(name))) // NumPy and Excel
        snprintf(name, sizeof label->name, "%lld", (long long)label_number(name));
    if (strcasecmp(name, "true") == 0 || strcasecmp(name, "false") == 0)
        for (char *c = name; *c; c++)
            *c |= 'a' - 'A';
    const char *beyond_ascii = name;
    while (*beyond_ascii && !(*beyond_ascii & 0x80))
        beyond_ascii++;
    if (!*beyond_ascii)
        return true;
    char *composed = (char *)utf8proc_NFC((const utf8proc_uint8_t *)name);
    if (!composed)
        return fail_memory(error);
    if (strlen(composed) <= MOST_LABEL_BYTES)
        snprintf(name, sizeof label->name, "%s", composed);
    free(composed);
    return true;
}

// Leaves the name empty if the row has no label.
static bool read_label(RowEncoder *encoder, Error *error) {
    const RowValue *value = &encoder->values[ROW_LABEL];
    char *name = encoder->label.name;
    *name = '\0';
    encoder->read |= ROW_HAS(LABEL);
    if (value->kind == JSON_NULL)
        return true;
    if (value->kind == JSON_OBJECT)
        return fail(error, ERROR_BAD_DATASET, "`%.100s` is an object, and must be a string, a number or a boolean",
                    value->name);
    double number = value->kind == JSON_NUMBER ? json_view_number(value->json) : NAN;
    if (is_exact_integer(number)) {
        snprintf(name, sizeof encoder->label.name, "%lld", (long long)number);
        return true;
    }
    const char *text = value->text ? value->text : value->json.start;
    size_t length = value->text ? value->length : (size_t)(value->json.end - text);
    trim(&text, &length);
    if (value->kind == JSON_LIST || is_written_as_list(text, length))
        return refuse_list(encoder, error);
    if (length > MOST_LABEL_BYTES)
        return fail(error, ERROR_BAD_DATASET,
                    "`%.100s` has more than %d bytes, so it looks like free text and not the name of a class",
                    value->name, MOST_LABEL_BYTES);
    if (memchr(text, '\0', length))
        return fail(error, ERROR_BAD_DATASET, "`%.100s` holds a NUL, which the name of a class cannot", value->name);
    snprintf(name, sizeof encoder->label.name, "%.*s", (int)length, text);
    return respell(&encoder->label, error);
}

bool row_take_label(RowEncoder *encoder, EncodedRow *row, Error *error) {
    if (!read_label(encoder, error))
        return false;
    row->label = *encoder->label.name ? encoder->label.name : NULL;
    row->blank = row->length == 0;
    return row->label || row->blank ||
           fail(error, ERROR_BAD_DATASET, "`%.100s` is missing; give the row a label, or remove it",
                encoder->values[ROW_LABEL].name);
}
