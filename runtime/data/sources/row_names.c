#include "runtime/data/sources/row_names.h"

#include <string.h>
#include <utf8proc.h>

enum { RANK_NONE, RANK_WEAK, RANK_LOOSE, RANK_EXACT, RANK_FILLED /* is added to the others */ };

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

static const char *after_blanks(const char *name) {
    while (*name == ' ' || *name == '\t')
        name++;
    return name;
}

bool row_names_match(const char *a, const char *b) {
    a = after_blanks(a);
    b = after_blanks(b);
    for (int32_t c; (c = next_folded(&a)) == next_folded(&b);)
        if (c == 0)
            return true;
    return false;
}

static int rank_beside(const char *name, const char *wanted) {
    return strcmp(name, wanted) == 0 ? RANK_EXACT : row_names_match(name, wanted) ? RANK_LOOSE : RANK_NONE;
}

// What the usual benchmarks and scripts call the parts of a labelled row.
static const struct {
    const char *name;
    RowField field;
} CLASSIFIER_NAMES[] = {
    {"labels", ROW_LABEL}, {"sentence", ROW_TEXT},        {"sentence1", ROW_TEXT}, {"sentence2", ROW_TEXT_PAIR},
    {"premise", ROW_TEXT}, {"hypothesis", ROW_TEXT_PAIR}, {"question1", ROW_TEXT}, {"question2", ROW_TEXT_PAIR},
    {"text1", ROW_TEXT},   {"text2", ROW_TEXT_PAIR},
};

// Every key of every row comes through here, so most of our names are ruled out by their first letter.
static int rank_as_ours(TaskKind task, const char *name, RowField *field) {
    const char *rest = after_blanks(name);
    int32_t initial = next_folded(&rest);
    for (size_t i = 0; task == TASK_CLASSIFICATION && i < COUNT_OF(CLASSIFIER_NAMES); i++) {
        *field = CLASSIFIER_NAMES[i].field;
        if (*CLASSIFIER_NAMES[i].name == initial && row_names_match(name, CLASSIFIER_NAMES[i].name))
            return RANK_LOOSE;
    }
    for (RowField next = 0; next < ROW_FIELD_COUNT; next++) {
        const RowFieldNames *ours = &ROW_FIELDS[next];
        int rank = *ours->name == initial ? rank_beside(name, ours->name) : RANK_NONE;
        if (ours->alias && *ours->alias == initial && row_names_match(name, ours->alias))
            rank = RANK_LOOSE;
        if (ours->weak_alias && *ours->weak_alias == initial && row_names_match(name, ours->weak_alias))
            rank = RANK_WEAK;
        if (rank != RANK_NONE) {
            *field = next;
            return rank;
        }
    }
    return RANK_NONE;
}

static RowFieldSet claim(RowNames *set, RowField field, int rank) {
    RowFieldSet bit = 1U << field;
    if (rank != RANK_NONE && rank == set->ranks[field])
        set->repeated |= bit;
    if (rank <= set->ranks[field])
        return 0;
    set->ranks[field] = (uint8_t)rank;
    set->present |= bit;
    set->weak = rank % RANK_FILLED == RANK_WEAK ? set->weak | bit : set->weak & ~bit;
    set->repeated &= ~bit;
    return bit;
}

RowFieldSet row_names_claim(RowNames *set, RowNaming naming, const char *name, bool is_null) {
    if (naming.text_field && row_names_match(name, naming.text_field))
        return claim(set, ROW_TEXT, rank_beside(name, naming.text_field));
    if (!naming.columns) {
        RowField field;
        int rank = rank_as_ours(naming.task, name, &field);
        if (rank == RANK_NONE || (naming.text_field && (naming.task != TASK_CLASSIFICATION || field != ROW_LABEL)))
            return 0;
        return claim(set, field, is_null ? rank : RANK_FILLED + rank);
    }
    RowFieldSet claimed = 0;
    for (const cJSON *column = naming.columns->child; column; column = column->next) {
        int rank = rank_beside(name, column->valuestring);
        claimed |= rank == RANK_NONE ? 0 : claim(set, row_field_named(column->string), rank);
    }
    return claimed;
}

const char *row_names_given_for(RowNaming naming, RowField field) {
    return naming.text_field && field == ROW_TEXT ? naming.text_field
                                                  : json_string(naming.columns, ROW_FIELDS[field].name, NULL);
}

RowFieldSet row_names_missing(const RowNames *set, RowNaming naming, bool sparse) {
    RowFieldSet given = row_naming_given(naming), missing = given & ~set->present;
    return missing && sparse ? missing & ~ROW_SHAPES[row_shape(naming.task, given)].optional : missing;
}

RowShape row_names_shape(const RowNames *set, RowNaming naming, RowFieldSet filled, bool sparse) {
    if (row_names_are_given(naming))
        return row_names_missing(set, naming, sparse) ? SHAPE_NONE : row_shape(naming.task, set->present);
    RowShape shape = row_shape(naming.task, filled & ~set->weak);
    if (shape == SHAPE_NONE)
        shape = row_shape(naming.task, filled);
    return shape == SHAPE_NONE ? row_shape(naming.task, set->present) : shape;
}

bool row_names_check_unique(const RowNames *set, RowNaming naming, RowShape shape, Error *error) {
    RowFieldSet repeated = set->repeated & row_shape_fields(shape);
    if (!repeated)
        return true;
    const char *given = row_names_given_for(naming, row_first_field(repeated));
    return fail(error, ERROR_BAD_DATASET, "more than one name reads as \"%.100s\"; rename the others",
                given ? given : ROW_FIELDS[row_first_field(repeated)].name);
}
