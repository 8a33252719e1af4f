// Jinja's tests, which follow `is`.
#pragma once

#include "runtime/text/template/jinja/value.h"

extern const Builtin TESTS[];
