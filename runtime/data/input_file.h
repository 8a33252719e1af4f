// One of a dataset's files, held open so that a change to it shows.
#pragma once

#include <sys/stat.h>

#include "runtime/common/base/hash.h"
#include "runtime/data/file_list.h"

typedef struct {
    const char *name;
    int descriptor;
    struct stat status; // when it was opened
} InputFile;

// Fetches the file first. After a failure there is nothing to close.
bool input_file_open(InputFile *input, FileList *files, size_t index, Error *error);
// May be called again.
void input_file_close(InputFile *input);

// Leaves a digest that is not empty as it is.
bool input_file_digest(const InputFile *input, Digest *digest, Error *error);
// Goes by the file's size and time, and then by `digest` unless that is NULL.
bool input_file_unchanged(const InputFile *input, const Digest *digest, Error *error);
