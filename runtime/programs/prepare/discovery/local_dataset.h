// A dataset on this machine: a file, an upload, a folder or a glob. The lists last as long as the process.
#pragma once

#include "runtime/common/protocol/link.h"
#include "runtime/common/spec/dataset_spec.h"
#include "runtime/data/file_list.h"

// An upload is a file.
typedef enum { LOCAL_FILE, LOCAL_FOLDER, LOCAL_GLOB } LocalSource;

FileList *local_dataset_open(Link *link, const DatasetSpec *dataset, const char *param, LocalSource source,
                             Error *error);
