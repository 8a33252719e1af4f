// Turns users' dataset files into token files.
#pragma once

#include "runtime/data/dataset_request.h"

// Publishes its progress in the pulse. A fault of a file is ERROR_BAD_DATASET, with its name and line.
// The names of its temporary files are those of the outputs, continued and ending in ".tmp".
bool dataset_tokenize(const DatasetRequest *request, DatasetReport *report, Error *error);
