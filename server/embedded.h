#pragma once

#include "runtime/common/base/embedded.h"

extern const EmbeddedFile WEB_FILES[];
extern const EmbeddedFile API_FILES[];
