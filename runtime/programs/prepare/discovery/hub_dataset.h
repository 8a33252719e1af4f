// A dataset on the Hub: `ID`, `ID@REVISION`, or with a glob of its own `hf://datasets/ORG/NAME[@REVISION]/GLOB`.
#pragma once

#include "runtime/common/protocol/link.h"
#include "runtime/common/spec/dataset_spec.h"
#include "runtime/data/file_list.h"

#define HUB_DATASET_SCHEME "hf://datasets/"

// The list lasts as long as the process. `patience_seconds` is hub_open's.
FileList *hub_dataset_open(Link *link, const DatasetSpec *dataset, const char *param, double patience_seconds,
                           Error *error);
