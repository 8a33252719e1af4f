#pragma once

#include "runtime/common/base/buffer.h"

// Anyone may ask for the document, so it is made once and every reply shares it.
bool openapi_print(Buffer *out, Error *error);
