#include "runtime/data/label_set.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "runtime/common/base/hash.h"

int label_set_count(const LabelSet *set) {
    return (int)(set->labels.length / sizeof(Label));
}

const char *label_set_name(const LabelSet *set, int index) {
    return ((const Label *)set->labels.data)[index].name;
}

RowPlace label_set_place(const LabelSet *set, int index) {
    return ((const Label *)set->labels.data)[index].first;
}

void label_set_free(LabelSet *set) {
    buffer_free(&set->declared);
    buffer_free(&set->labels);
    buffer_free(&set->likenesses);
    buffer_free(&set->by_name);
}

double label_number(const char *name) {
    char *end;
    double number = strtod(name, &end);
    return end > name && !*end && !name[strspn(name, "+-.0123456789eE")] && isfinite(number) ? number : NAN;
}

int label_compare(const char *a, const char *b) {
    double first = label_number(a), second = label_number(b);
    if (!isnan(first) != !isnan(second))
        return isnan(first) ? 1 : -1;
    return first < second ? -1 : first > second ? 1 : strcmp(a, b);
}

// Makes one space of each run of spaces, hyphens and underscores between two words.
static size_t even_out_gaps(char *text) {
    size_t length = 0;
    for (const char *at = text; *at;) {
        size_t gap = strspn(at, " \t\n\r_-");
        bool is_between = gap && length && at[gap];
        text[length++] = is_between ? ' ' : *at;
        at += is_between ? gap : 1;
        for (; !is_between && gap > 1; gap--)
            text[length++] = *at++;
    }
    return length;
}

// Passes over quotes around a word, and a full stop or the like after it. Punctuation alone is a label like any other.
static char *strip_punctuation(char *text) {
    char *start = text + strspn(text, "\"'");
    size_t length = strlen(start);
    while (length && strchr("\"'.,;", start[length - 1]))
        length--;
    if (!length)
        return text;
    start[length] = '\0';
    return start;
}

static bool find_likeness(const char *name, Digest *likeness, Error *error) {
    char *folded = (char *)utf8proc_NFKC_Casefold((const utf8proc_uint8_t *)name);
    if (!folded)
        return fail_memory(error);
    char *core = strip_punctuation(folded);
    double number = label_number(core) + 0.0; // which has no negative zero
    bool is_number = !isnan(number) && strlen(core) <= DBL_DIG;
    *likeness = is_number ? hash_bytes(&number, sizeof number) : hash_bytes(core, even_out_gaps(core));
    free(folded);
    return true;
}

static int index_of_likeness(const LabelSet *set, const Digest *likeness) {
    int index = label_set_count(set) - 1;
    while (index >= 0 && strcmp(((const Digest *)set->likenesses.data)[index].hex, likeness->hex) != 0)
        index--;
    return index;
}

bool label_set_find_alike(const LabelSet *set, const char *name, int *index, Error *error) {
    Digest likeness;
    if (!find_likeness(name, &likeness, error))
        return false;
    *index = index_of_likeness(set, &likeness);
    return true;
}

static bool add_label(LabelSet *set, const char *name, RowPlace first, int rank, Error *error) {
    int count = label_set_count(set);
    if (count == MOST_LABELS)
        return fail(
            error, ERROR_BAD_DATASET,
            "there are more than %d different labels, such as \"%s\", so they look like free text or a quantity. "
            "Regression is not implemented; if the column is the wrong one, name the right one in `columns`",
            MOST_LABELS, name);
    Digest likeness;
    if (!find_likeness(name, &likeness, error))
        return false;
    int alike = index_of_likeness(set, &likeness);
    if (alike >= 0)
        return fail(error, ERROR_BAD_DATASET,
                    "the labels \"%s\" and \"%s\" differ only in how they are written. Spell them alike if they are "
                    "one class, and further apart if they are two",
                    label_set_name(set, alike), name);
    Label label = {.first = first};
    snprintf(label.name, sizeof label.name, "%s", name);
    buffer_append(&set->labels, &label, sizeof label);
    buffer_append(&set->likenesses, &likeness, sizeof likeness);
    buffer_append(&set->by_name, &count, sizeof count);
    if (set->labels.failed || set->likenesses.failed || set->by_name.failed)
        return fail_memory(error);
    int *by_name = (int *)set->by_name.data;
    memmove(by_name + rank + 1, by_name + rank, (size_t)(count - rank) * sizeof *by_name);
    by_name[rank] = count;
    return true;
}

bool label_set_include(LabelSet *set, const char *name, RowPlace place, int *index, Error *error) {
    int low = 0, high = label_set_count(set);
    while (low < high) {
        int middle = (low + high) / 2;
        *index = ((const int *)set->by_name.data)[middle];
        int order = strcmp(name, label_set_name(set, *index));
        if (order == 0)
            return true;
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    *index = label_set_count(set);
    return add_label(set, name, place, low, error);
}
