// A dataset's `columns`.
#pragma once

#include "runtime/common/base/json.h"

bool columns_check(const cJSON *value, const char *path, Error *error);
