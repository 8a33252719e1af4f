#include "runtime/data/sources/row_fields.h"

#include <string.h>
#include <utf8proc.h>

#define HAS(field) (1U << ROW_##field)

static const struct {
    const char *name, *alias;
} NAMES[ROW_FIELD_COUNT] = {
    [ROW_TEXT] = {"text", NULL},
    [ROW_INPUT_IDS] = {"input_ids", NULL},
    [ROW_LABELS] = {"labels", NULL},
    [ROW_ATTENTION_MASK] = {"attention_mask", NULL},
    [ROW_MESSAGES] = {"messages", "conversations"},
    [ROW_PROMPT] = {"prompt", NULL},
    [ROW_COMPLETION] = {"completion", NULL},
    [ROW_INSTRUCTION] = {"instruction", NULL},
    [ROW_INPUT] = {"input", "context"},
    [ROW_OUTPUT] = {"output", "response"},
    [ROW_SYSTEM] = {"system", NULL},
    [ROW_HISTORY] = {"history", NULL},
    [ROW_TOOLS] = {"tools", NULL},
};

static const struct {
    unsigned required, optional;
} SHAPES[SHAPE_NONE] = {
    [SHAPE_TOKENS] = {HAS(INPUT_IDS), HAS(LABELS) | HAS(ATTENTION_MASK)},
    [SHAPE_MESSAGES] = {HAS(MESSAGES), HAS(SYSTEM)},
    [SHAPE_PROMPT] = {HAS(PROMPT) | HAS(COMPLETION), 0},
    [SHAPE_ALPACA] = {HAS(INSTRUCTION) | HAS(OUTPUT), HAS(INPUT) | HAS(SYSTEM)},
    [SHAPE_TEXT] = {HAS(TEXT), 0},
};

void row_fields_clear(RowFields *fields) {
    memset(fields->values, 0, sizeof fields->values);
}

void row_fields_free(RowFields *fields) {
    for (RowField field = 0; field < ROW_FIELD_COUNT; field++)
        buffer_free(&fields->strings[field]);
    buffer_free(&fields->key);
}

const char *row_field_name(RowField field) {
    return NAMES[field].name;
}

// The next character in lower case, with '_' for a space or hyphen; 0 at the end.
static int32_t next_folded(const char **name) {
    int32_t c = (unsigned char)**name;
    if (c >= 0x80) {
        utf8proc_ssize_t size = utf8proc_iterate((const utf8proc_uint8_t *)*name, -1, &c);
        *name += size > 0 ? size : 1;
        return size > 0 ? utf8proc_tolower(c) : '?';
    }
    size_t spaces = c == ' ' || c == '\t' ? strspn(*name, " \t") : 0;
    if ((*name)[spaces] == '\0')
        return 0;
    *name += spaces ? spaces : 1;
    return spaces || c == '-' ? '_' : c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

static bool names_match(const char *a, const char *b) {
    for (int32_t c; (c = next_folded(&a)) == next_folded(&b);)
        if (c == 0)
            return true;
    return false;
}

static RowField field_named(const char *name, const char *text_field) {
    name += strspn(name, " \t");
    if (text_field)
        return names_match(name, text_field + strspn(text_field, " \t")) ? ROW_TEXT : ROW_NO_FIELD;
    for (RowField field = 0; field < ROW_FIELD_COUNT; field++)
        if (names_match(name, NAMES[field].name) || (NAMES[field].alias && names_match(name, NAMES[field].alias)))
            return field;
    return ROW_NO_FIELD;
}

RowField row_names_claim(RowNames *set, const char *name, const char *text_field) {
    RowField field = field_named(name, text_field);
    if (field == ROW_NO_FIELD)
        return field;
    unsigned bit = 1U << field, exact = strcmp(name, text_field ? text_field : NAMES[field].name) == 0 ? bit : 0;
    if (set->present & bit && exact <= (set->exact & bit)) {
        set->repeated |= exact == (set->exact & bit) ? bit : 0;
        return ROW_NO_FIELD;
    }
    set->present |= bit;
    set->exact |= exact;
    set->repeated &= ~bit;
    return field;
}

RowShape row_shape(unsigned present) {
    RowShape shape = 0;
    while (shape < SHAPE_NONE && (present & SHAPES[shape].required) != SHAPES[shape].required)
        shape++;
    return shape;
}

bool row_names_check_unique(const RowNames *set, RowShape shape, const char *text_field, Error *error) {
    unsigned repeated = set->repeated & (SHAPES[shape].required | SHAPES[shape].optional);
    return !repeated || fail(error, ERROR_BAD_DATASET, "more than one name reads as \"%s\"; rename the others",
                             text_field ? text_field : NAMES[__builtin_ctz(repeated)].name);
}

void row_names_list(Buffer *names, const char *name) {
    enum { ENOUGH = 300 };
    if (names->length < ENOUGH)
        buffer_printf(names, "%s\"%.60s\"", names->length ? ", " : "", name);
}

bool row_names_refuse(const char *kind, const Buffer *names, const char *text_field, Error *error) {
    const char *found = names->length ? names->data : "none";
    if (text_field)
        return fail(error, ERROR_BAD_DATASET, "there is no %s \"%.100s\"; found %s", kind, text_field, found);
    return fail(error, ERROR_BAD_DATASET,
                "no %s is recognised; found %s. Name the one to train on in `text_field`, or use text, messages, "
                "conversations, prompt and completion, instruction and output, or input_ids",
                kind, found);
}
