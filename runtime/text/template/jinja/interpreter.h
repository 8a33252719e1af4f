// Walks a template's statements and expressions.
#pragma once

#include "runtime/text/template/jinja/syntax.h"

typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } Flow;

Flow execute_body(JinjaRun *run, const Statement *body);
