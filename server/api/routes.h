#pragma once

#include "server/http/route.h"

extern const Route ROUTES[];
extern const size_t ROUTE_COUNT;
