// Variables. What a loop's turn, a macro or a block sets is gone when it ends.
#pragma once

#include "runtime/text/template/jinja/run.h"

void enter_scope(JinjaRun *run, Scope *scope, const Scope *parent);
void leave_scope(JinjaRun *run);
Value look_up(JinjaRun *run, size_t variable);
void bind_variable(JinjaRun *run, size_t variable, Value value);
void assign_target(JinjaRun *run, const Expression *target, Value value);
