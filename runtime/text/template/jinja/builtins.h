// Finding and calling a function, method, filter or test.
#pragma once

#include "runtime/text/template/jinja/value.h"
#include "runtime/text/template/jinja/workspace.h"

// NULL if there is none.
const Builtin *builtin_named(const Builtin *table, Value name);
Value builtin_value(Workspace *workspace, const Builtin *builtin, Value self);
// The one given at this place or under this name, or else a missing one.
Value argument_for(const CallArguments *arguments, size_t place, Value name);
// It may reorder the arguments.
Value call_builtin(JinjaRun *run, const Builtin *builtin, CallArguments *arguments);
