#include "runtime/data/fields.h"

#include <string.h>
#include <utf8proc.h>

#define HAS(field) (1U << FIELD_##field)

static const struct {
    const char *name, *alias;
} NAMES[FIELD_COUNT] = {
    [FIELD_TEXT] = {"text", NULL},
    [FIELD_INPUT_IDS] = {"input_ids", NULL},
    [FIELD_LABELS] = {"labels", NULL},
    [FIELD_ATTENTION_MASK] = {"attention_mask", NULL},
    [FIELD_MESSAGES] = {"messages", "conversations"},
    [FIELD_PROMPT] = {"prompt", NULL},
    [FIELD_COMPLETION] = {"completion", NULL},
    [FIELD_INSTRUCTION] = {"instruction", NULL},
    [FIELD_INPUT] = {"input", "context"},
    [FIELD_OUTPUT] = {"output", "response"},
    [FIELD_SYSTEM] = {"system", NULL},
    [FIELD_HISTORY] = {"history", NULL},
    [FIELD_TOOLS] = {"tools", NULL},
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

const char *field_name(Field field) {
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

static Field field_named(const char *name, const char *text_field) {
    name += strspn(name, " \t");
    if (text_field)
        return names_match(name, text_field + strspn(text_field, " \t")) ? FIELD_TEXT : FIELD_NONE;
    for (Field field = 0; field < FIELD_COUNT; field++)
        if (names_match(name, NAMES[field].name) || (NAMES[field].alias && names_match(name, NAMES[field].alias)))
            return field;
    return FIELD_NONE;
}

Field fields_claim(FieldSet *set, const char *name, const char *text_field) {
    Field field = field_named(name, text_field);
    if (field == FIELD_NONE)
        return field;
    unsigned bit = 1U << field, exact = strcmp(name, text_field ? text_field : NAMES[field].name) == 0 ? bit : 0;
    if (set->present & bit && exact <= (set->exact & bit)) {
        set->repeated |= exact == (set->exact & bit) ? bit : 0;
        return FIELD_NONE;
    }
    set->present |= bit;
    set->exact |= exact;
    set->repeated &= ~bit;
    return field;
}

Shape fields_shape(unsigned present) {
    Shape shape = 0;
    while (shape < SHAPE_NONE && (present & SHAPES[shape].required) != SHAPES[shape].required)
        shape++;
    return shape;
}

bool fields_check_unique(const FieldSet *set, Shape shape, const char *text_field, Error *error) {
    unsigned repeated = set->repeated & (SHAPES[shape].required | SHAPES[shape].optional);
    return !repeated || fail(error, ERROR_BAD_DATASET, "more than one name reads as \"%s\"; rename the others",
                             text_field ? text_field : NAMES[__builtin_ctz(repeated)].name);
}

void fields_list(Buffer *names, const char *name) {
    enum { ENOUGH = 300 };
    if (names->length < ENOUGH)
        buffer_printf(names, "%s\"%.60s\"", names->length ? ", " : "", name);
}

bool fields_refuse(const char *kind, const Buffer *names, const char *text_field, Error *error) {
    const char *found = names->length ? names->data : "none";
    if (text_field)
        return fail(error, ERROR_BAD_DATASET, "there is no %s \"%.100s\"; found %s", kind, text_field, found);
    return fail(error, ERROR_BAD_DATASET,
                "no %s is recognised; found %s. Name the one to train on in `text_field`, or use text, messages, "
                "conversations, prompt and completion, instruction and output, or input_ids",
                kind, found);
}
