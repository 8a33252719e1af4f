// a.b and a[b]. In Jinja they stand in for each other, and differ only in what they try first.
#pragma once

#include "runtime/text/template/jinja/value.h"

// NULL if there is none.
const Builtin *method_named(ValueType type, Value name);
bool names_a_method(Value name);
Value get_attribute(JinjaRun *run, Value subject, Value name, bool may_be_method);
Value get_item(JinjaRun *run, Value subject, Value key);
