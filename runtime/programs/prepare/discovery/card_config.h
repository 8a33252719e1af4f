// One config of a dataset's card: which it is, the patterns of its splits, and how it wants its files read.
// Errors are ERROR_BAD_DATASET. They speak of "its card", for the caller to say whose.
#pragma once

#include "runtime/common/base/json.h"
#include "runtime/common/spec/dataset_spec.h"
#include "runtime/programs/prepare/paths/string_list.h"

// The config called `name`, or without one the default. `config` is NULL if the card has none.
// An error that the spec's `name` would mend has that as its `param`. `names` gains the names of all.
bool config_choose(const cJSON *configs, const char *name, const cJSON **config, StringList *names, Error *error);

// Adds a list of patterns to `splits` under the name of each split in `data_files`.
bool config_splits(const cJSON *config, cJSON *splits, Error *error);

// Refuses the options that would make other rows than `dataset` does. `ignored` gains the names of those not known.
bool config_check_options(const cJSON *config, const DatasetSpec *dataset, StringList *ignored, Error *error);
