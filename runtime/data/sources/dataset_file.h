#pragma once

#include "runtime/common/spec/columns.h"
#include "runtime/common/spec/dataset_spec.h"

// An open file to read rows from. It must outlive whatever reads it.
typedef struct {
    const char *name; // as the user knows it: for messages, and its extension hints at the format
    int descriptor;
    int64_t bytes;
    const DatasetSpec *spec;
    RowNaming naming;
    bool follows_open_line; // the last row that was taken before this file ends in no line break
    Buffer notices;         // sentences on how it was read, which also come while reading
    Buffer warning;         // the same, for a guess that would train on garbage if it were wrong
    Buffer class_names;     // a JSON list, if the file says what its labels' numbers stand for
} DatasetFile;

// Adds a sentence to a list of notices.
#define add_notice(notices, ...)                                                                                       \
    (buffer_append_text(notices, (notices)->length ? " " : ""), buffer_printf(notices, __VA_ARGS__))
