// A dataset's splits: an object that has a list of patterns under each split's name.
// The lists of files are sorted. Errors are ERROR_BAD_DATASET.
#pragma once

#include "runtime/common/base/json.h"
#include "runtime/programs/prepare/paths/string_list.h"

// Adds the splits that the names of the files below `folder` show, as `datasets` finds them. They may be none.
bool splits_guess(const StringList *files, const char *folder, cJSON *splits, Error *error);

// The split called `name`, or without one the default for training or evaluation. Errors have `split` as their `param`.
const cJSON *splits_choose(const cJSON *splits, const char *name, bool for_evaluation, Error *error);
// Whether a split's name says that it is not for training.
bool split_is_held_out(const char *name);
// Whether a word of it, in any case, is one that names such a split.
bool path_suggests_held_out(const char *path);
NamesInWords splits_in_words(const cJSON *splits);

// Adds the files below `folder` that match the pattern. One without a wildcard must match.
bool files_matching(const char *pattern, const StringList *files, const char *folder, StringList *found, Error *error);
// The same for each pattern in turn.
bool split_files(const cJSON *patterns, const StringList *files, const char *folder, StringList *found, Error *error);
