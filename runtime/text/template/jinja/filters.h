// The filters, which follow a |.
#pragma once

#include "runtime/text/template/jinja/value.h"

extern const Builtin FILTERS[];
