// The variables, from JSON to what Python's json.loads would make of it.
#pragma once

#include "runtime/text/template/jinja/value.h"

Value value_of_json(JinjaRun *run, JsonView json);
