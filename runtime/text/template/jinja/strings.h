// The methods of Python's str.
#pragma once

#include "runtime/text/template/jinja/value.h"

extern const Builtin STRING_METHODS[];

typedef enum { STRIP_START = 1, STRIP_END = 2, STRIP_BOTH = 3 } StripSides;

// Of `characters` if they are given, and otherwise of white space.
Value stripped(JinjaRun *run, Value string, Value characters, StripSides sides);
Value replaced(JinjaRun *run, Value string, Value old, Value new, Value count);
Value lines_of(JinjaRun *run, Value string, bool keeps_ends);
