// A stable sort. It is not qsort, because a comparison may jump out.
#pragma once

#include "runtime/text/template/jinja/value.h"

// `keys` has one for each item.
Value sorted_by(JinjaRun *run, Value items, Value keys, bool is_reversed);
