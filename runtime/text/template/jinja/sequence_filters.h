// The filters that go through a value's items.
#pragma once

#include "runtime/text/template/jinja/value.h"

// `path` is a key, or names and indexes with dots between, or is not given.
Value follow_path(JinjaRun *run, Value item, Value path);

BuiltinFunction filter_dictsort, filter_first, filter_join, filter_last, filter_list, filter_max, filter_min,
    filter_reverse, filter_sort, filter_sum, filter_unique;
