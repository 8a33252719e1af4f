#include "runtime/programs/prepare/paths/name_pattern.h"

#include <fnmatch.h>
#include <locale.h>
#include <string.h>

static const char *const NOT_DATA[] = {
    "README",      "README.md",         "README.txt",         "LICENSE",           "LICENSE.md",     "LICENSE.txt",
    "config.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json", "dummy_data.zip",
};

static bool is_any_folders(const char *part) {
    return strcmp(part, "**") == 0;
}

bool name_pattern_compile(NamePattern *pattern, const char *text, Error *error) {
    pattern->count = 0;
    if (!path_format(&pattern->text, error, "%s", text))
        return fail(error, ERROR_BAD_DATASET, "the pattern %.200s... is too long", text);
    for (char *rest = pattern->text.text, *part; (part = strsep(&rest, "/"));) {
        if (strcmp(part, "..") == 0)
            return fail(error, ERROR_BAD_DATASET, "the pattern %s may not go up with ..", text);
        if (strstr(part, "**") && !is_any_folders(part))
            return fail(error, ERROR_BAD_DATASET, "in the pattern %s, ** must stand alone, as in **/*.jsonl", text);
        if (pattern->count == PATTERN_MAX_PARTS)
            return fail(error, ERROR_BAD_DATASET, "the pattern %.200s has over %d parts", text, PATTERN_MAX_PARTS);
        if (*part && strcmp(part, ".") != 0)
            pattern->parts[pattern->count++] = part;
    }
    return pattern->count || fail(error, ERROR_BAD_DATASET, "the pattern \"%s\" names no file", text);
}

// `?` and `[...]` take a character, not a byte.
static bool wildcards_fit(const char *part, const char *name) {
    static _Thread_local locale_t utf8;
    bool is_ascii = true;
    for (const char *c = name; *c; c++)
        is_ascii &= (unsigned char)*c < 0x80;
    if (!is_ascii && !utf8)
        utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    locale_t before = uselocale(is_ascii ? NULL : utf8);
    bool fit = fnmatch(part, name, FNM_NOESCAPE | FNM_PERIOD) == 0;
    uselocale(before);
    return fit;
}

static bool is_about_data(const char *file) {
    for (size_t i = 0; i < COUNT_OF(NOT_DATA); i++)
        if (strcmp(file, NOT_DATA[i]) == 0)
            return true;
    return false;
}

static bool fits(const char *part, const char *name, bool is_folder) {
    if (strcmp(part, name) == 0)
        return true;
    return wildcards_fit(part, name) &&
           (is_folder ? strncmp(name, "__", 2) != 0 || strncmp(part, "__", 2) == 0 : !is_about_data(name));
}

static PatternPlace place_of(int part) {
    return (PatternPlace)1 << part;
}

// `**` may stand for no folder at all.
static PatternPlace reach(const NamePattern *pattern, int part) {
    PatternPlace place = 0;
    for (bool goes_on = true; goes_on && part < pattern->count; part++) {
        place |= place_of(part);
        goes_on = is_any_folders(pattern->parts[part]);
    }
    return place;
}

PatternPlace name_pattern_start(const NamePattern *pattern) {
    return reach(pattern, 0);
}

PatternPlace name_pattern_enter(const NamePattern *pattern, PatternPlace place, const char *folder, bool is_link) {
    PatternPlace next = 0;
    for (int i = 0; i < pattern->count; i++) {
        bool stays = is_any_folders(pattern->parts[i]);
        if ((place & place_of(i)) && !(stays && is_link) && fits(pattern->parts[i], folder, true))
            next |= reach(pattern, stays ? i : i + 1);
    }
    return next;
}

bool name_pattern_takes_file(const NamePattern *pattern, PatternPlace place, const char *file) {
    int last = pattern->count - 1;
    return (place & place_of(last)) && fits(pattern->parts[last], file, false);
}

bool name_pattern_spares_file(const NamePattern *pattern, PatternPlace place, const char *file) {
    int last = pattern->count - 1;
    return (place & place_of(last)) && is_about_data(file) && wildcards_fit(pattern->parts[last], file);
}

bool name_pattern_matches(const NamePattern *pattern, const char *path) {
    PatternPlace place = name_pattern_start(pattern);
    for (const char *slash; place && (slash = strchr(path, '/')); path = slash + 1) {
        char folder[NAME_MAX + 1];
        size_t length = (size_t)(slash - path);
        if (length > NAME_MAX)
            return false;
        *(char *)mempcpy(folder, path, length) = '\0';
        place = name_pattern_enter(pattern, place, folder, false);
    }
    return name_pattern_takes_file(pattern, place, path);
}
