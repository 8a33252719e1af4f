// From a dataset's `path` to its files.
#pragma once

#include "runtime/common/protocol/link.h"
#include "runtime/common/spec/spec.h"
#include "runtime/data/file_list.h"

// `param` is the dataset's place in the spec. The list lasts as long as the process.
FileList *dataset_files_locate(Link *link, const Spec *spec, const DatasetSpec *dataset, const char *param,
                               Error *error);
