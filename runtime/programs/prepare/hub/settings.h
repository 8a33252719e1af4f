// huggingface_hub's environment variables.
#pragma once

#include "runtime/common/base/files.h"

typedef struct {
    char endpoint[1024];      // with no slash at the end
    char token[1024];         // empty for none
    const char *token_source; // for messages; NULL if tokens are turned off
    const char *certificates;
    bool offline;
    double answer_seconds, download_seconds; // the longest silences before an answer, and within a download
} HubSettings;

bool hub_settings_read(HubSettings *settings, double patience_seconds, Error *error);
// The folder need not exist.
bool hub_cache_folder(Path *folder, Error *error);
