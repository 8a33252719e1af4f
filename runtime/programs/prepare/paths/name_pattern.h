// Globs over relative paths: `*`, `?` and `[...]` within a name, and `**` for any folders. A wildcard passes over what
// is not data: hidden names, folders that start with `__`, and files such as README.md.
#pragma once

#include <stdint.h>

#include "runtime/common/base/files.h"

#define PATTERN_WILDCARDS "*?["
enum { PATTERN_MAX_PARTS = 63 };

// Not to be copied.
typedef struct {
    const char *parts[PATTERN_MAX_PARTS];
    int count;
    Path text; // the parts, one after another
} NamePattern;

// Bit i says that part i may take the next name. With none set, nothing further down can match.
typedef uint64_t PatternPlace;

// Errors are ERROR_BAD_DATASET.
bool name_pattern_compile(NamePattern *pattern, const char *text, Error *error);
bool name_pattern_matches(const NamePattern *pattern, const char *path);

// The same a name at a time, for walking folders. `**` enters no link, so no cycle can hold a walk.
PatternPlace name_pattern_start(const NamePattern *pattern);
PatternPlace name_pattern_enter(const NamePattern *pattern, PatternPlace place, const char *folder, bool is_link);
bool name_pattern_takes_file(const NamePattern *pattern, PatternPlace place, const char *file);
// Of one that it does not take: whether that is only for a name such as README.md.
bool name_pattern_spares_file(const NamePattern *pattern, PatternPlace place, const char *file);
