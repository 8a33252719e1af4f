#include "runtime/common/spec/nearest_field.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"

enum { NAME_LIMIT = 64 };

FieldPath field_path(const char *section, const char *name) {
    FieldPath path;
    snprintf(path.text, sizeof path.text, "%.40s%s%.80s", section, *section ? "." : "", name);
    return path;
}

FieldPath field_item_path(const char *list, int index) {
    FieldPath path;
    snprintf(path.text, sizeof path.text, "%.100s.%d", list, index);
    return path;
}

// Levenshtein distance from the start of what was typed, whatever its letter case.
static int64_t edit_distance(const char *typed, const char *name) {
    int64_t row[NAME_LIMIT + 1];
    size_t length = strnlen(typed, NAME_LIMIT);
    for (size_t j = 0; j <= length; j++)
        row[j] = (int64_t)j;
    for (; *name; name++) {
        int64_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            int64_t substitution = diagonal + (tolower((unsigned char)typed[j - 1]) != *name);
            diagonal = row[j];
            row[j] = min_i64(substitution, min_i64(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

// Whether what was typed is the name's initials (lr) or some of its words (num_epochs).
static bool abbreviates(const char *typed, const char *name) {
    char initials[NAME_LIMIT] = {name[0]};
    for (size_t count = 1, i = 0; name[i] && count < NAME_LIMIT - 1; i++)
        if (name[i] == '_')
            initials[count++] = name[i + 1];
    if (strcasecmp(typed, initials) == 0)
        return true;
    for (size_t length; *typed; typed += length + (typed[length] == '_'))
        if ((length = strcspn(typed, "_")) < 3 || !memmem(name, strlen(name), typed, length))
            return false;
    return true;
}

typedef struct {
    int64_t cost;
    FieldPath path;
} Suggestion;

// A name in the wrong object is a likely slip, so all tables are searched; the one in use wins a tie.
static void suggest(const Field *table, const char *parent, const char *typed, const char *typed_in, Suggestion *best) {
    bool here = strcmp(parent, typed_in) == 0;
    for (const Field *field = table; field->name; field++) {
        int64_t distance = edit_distance(typed, field->name);
        bool close = distance <= (strlen(typed) > 3);
        if (distance > 1 && field->role == FIELD_USED && abbreviates(typed, field->name)) {
            distance = 2;
            close = true;
        }
        int64_t cost = 2 * distance + !here + (field->role != FIELD_USED);
        if (cost < best->cost && (here || close))
            *best = (Suggestion){cost, field_path(parent, field->name)};
        bool is_typed_in_item = field->item_size && strncmp(typed_in, field->name, strlen(field->name)) == 0;
        if (field->section)
            suggest(field->section, is_typed_in_item ? typed_in : field->name, typed, typed_in, best);
    }
}

FieldPath nearest_field(const Field *root, const char *section, const char *typed) {
    Suggestion nearest = {.cost = INT64_MAX};
    suggest(root, "", typed, section, &nearest);
    return nearest.path;
}
