// The functions that a template can call without defining them.
#pragma once

#include "runtime/text/template/jinja/value.h"

extern const Builtin FUNCTIONS[];
