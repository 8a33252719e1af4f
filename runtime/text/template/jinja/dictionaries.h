// The methods of Python's dict that change nothing.
#pragma once

#include "runtime/text/template/jinja/value.h"

extern const Builtin DICTIONARY_METHODS[];
