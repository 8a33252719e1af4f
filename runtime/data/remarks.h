// What there is to say of a dataset's files, at a length that does not grow with their number.
// Plain data with no names in it, since the cache stores it and the next job's names may differ.
#pragma once

#include "runtime/common/base/buffer.h"
#include "runtime/data/file_list.h"

enum { REMARK_BYTES = 512, REMARK_NAME_BYTES = 120, MOST_REMARKS = 4 };

// Start from {0}.
typedef struct {
    struct {
        size_t first_file, files; // that it was said of
        char text[REMARK_BYTES];
    } kept[MOST_REMARKS];
    size_t other_files; // whose remarks found no room
} Remarks;

// An empty text is no remark.
void remarks_add(Remarks *remarks, size_t file, const char *text);
// Appends them as sentences, each after the name of its first file.
void remarks_print(const Remarks *remarks, const FileList *files, Buffer *out);
