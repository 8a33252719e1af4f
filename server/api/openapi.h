#pragma once

#include "server/http/route.h"

// Anyone may ask for the document, so it is made once and every reply shares it.
bool openapi_print(const Route *routes, size_t route_count, Buffer *out, Error *error);
