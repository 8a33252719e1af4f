// Arithmetic and comparison, with Python's meanings.
#pragma once

#include "runtime/text/template/jinja/syntax.h"

extern const char *const OPERATOR_SIGNS[OPERATOR_COUNT];

Value apply_operator(JinjaRun *run, Operator sign, Value left, Value right);
bool compare_values(JinjaRun *run, Operator sign, Value left, Value right);
