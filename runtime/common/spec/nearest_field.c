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

// The letters to add, drop, change or swap in the start of what was typed, whatever its letter case.
static int64_t edit_distance(const char *typed, const char *name) {
    int64_t rows[3][NAME_LIMIT + 1];
    size_t length = strnlen(typed, NAME_LIMIT), i = 0;
    for (size_t j = 0; j <= length; j++)
        rows[0][j] = (int64_t)j;
    for (; name[i]; i++) {
        int64_t *row = rows[(i + 1) % 3], *last = rows[i % 3], *before_last = rows[(i + 2) % 3];
        row[0] = last[0] + 1;
        for (size_t j = 1; j <= length; j++) {
            int letter = tolower((unsigned char)typed[j - 1]);
            row[j] = min_i64(last[j - 1] + (letter != name[i]), min_i64(last[j], row[j - 1]) + 1);
            if (i > 0 && j > 1 && letter == name[i - 1] && tolower((unsigned char)typed[j - 2]) == name[i])
                row[j] = min_i64(row[j], before_last[j - 2] + 1);
        }
    }
    return rows[i % 3][length];
}

// Whether what was typed is the name's initials (lr), or how some of its words start (grad_accum_steps).
static bool abbreviates(const char *typed, const char *name) {
    char initials[NAME_LIMIT] = {name[0]};
    for (size_t count = 1, i = 0; name[i] && count < NAME_LIMIT - 1; i++)
        if (name[i] == '_')
            initials[count++] = name[i + 1];
    if (initials[1] && strcasecmp(typed, initials) == 0)
        return true;
    // One short word, such as max, is part of too many names.
    if (strlen(typed) < 5)
        return false;
    for (size_t length; *name && *typed; name += length + (name[length] == '_')) {
        size_t start = strcspn(typed, "_");
        length = strcspn(name, "_");
        if ((start >= 3 || start == length) && start <= length && strncasecmp(name, typed, start) == 0)
            typed += start + (typed[start] == '_');
    }
    return !*typed;
}

// In another section, only a long name may have a slip as well.
static int64_t slips_allowed(const char *typed, bool here) {
    size_t length = strlen(typed);
    return length >= 10 ? 2 : length >= (here ? 3 : 6);
}

typedef struct {
    int64_t cost;
    NearestField nearest;
} Suggestion;

// A name in the wrong object is a likely slip, so all tables are searched; the one in use wins a tie.
static void suggest(const Field *table, const char *parent, const char *typed, const char *typed_in, Suggestion *best) {
    bool here = strcmp(parent, typed_in) == 0;
    for (const Field *field = table; field->name; field++) {
        FieldPath path = field_path(parent, field->name);
        int64_t distance = edit_distance(typed, field->name);
        bool near = distance <= slips_allowed(typed, here);
        if (!near && field->role == FIELD_USED && abbreviates(typed, field->name)) {
            distance = 2;
            near = true;
        }
        int64_t cost = 3 * distance + !here + (field->role != FIELD_USED);
        if (near && cost < best->cost)
            *best = (Suggestion){cost, {field, path}};
        bool is_typed_in_item = field->item_size && strncmp(typed_in, field->name, strlen(field->name)) == 0;
        if (field->section)
            suggest(field->section, is_typed_in_item ? typed_in : path.text, typed, typed_in, best);
    }
}

NearestField nearest_field(const Field *root, const char *section, const char *typed) {
    Suggestion best = {.cost = INT64_MAX};
    suggest(root, "", typed, section, &best);
    return best.nearest;
}
