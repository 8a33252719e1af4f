// Which of users' files a job may read: those below an allowed path or in the Hub cache, and none in the data folder.
#pragma once

#include "runtime/common/base/files.h"
#include "runtime/common/base/json.h"

// Resolves `given` from the base folder, through every link. `start` is the protocol's message.
// A path that is not allowed fails with `code`, in the same way whether or not it exists.
bool access_resolve(const cJSON *start, const char *given, ErrorCode code, Path *resolved, bool *exists, Error *error);
