// Chooses a dataset's files among those of a folder or a Hub repository, by its card or else by their names.
#pragma once

#include "runtime/common/protocol/link.h"
#include "runtime/common/spec/dataset_spec.h"
#include "runtime/programs/prepare/paths/string_list.h"

typedef struct {
    const char *title; // its last part is the repository's own name
    bool is_local;
    StringList files; // sorted
    cJSON *configs;   // of its card, or NULL
} Repository;

// Start from {0}.
typedef struct {
    StringList files;           // in the order of their rows
    StringList passed_over;     // what the user might have taken to be among them
    StringList held_out;        // those of `files` whose names say that they are not for training
    StringList ignored_options; // of the card
    Buffer summary;             // the config and the split, if there were any to choose from
} FileChoice;

void repository_free(Repository *repository);

// `param` is the dataset's place in the spec. Errors are ERROR_BAD_DATASET.
bool repository_choose(const Repository *repository, const DatasetSpec *dataset, const char *param, FileChoice *choice,
                       Error *error);
// For a path that names its files itself, which `what` describes: refuses `name` and a named `split`.
bool check_nothing_to_choose(const DatasetSpec *dataset, const char *param, const char *what, Error *error);

void file_choice_tell(FileChoice *choice, Link *link, const char *param, const char *title);
void file_choice_free(FileChoice *choice);
