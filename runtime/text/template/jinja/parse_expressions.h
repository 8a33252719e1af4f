// Expressions, from what binds tightest to what binds loosest.
#pragma once

#include "runtime/text/template/jinja/parser.h"
#include "runtime/text/template/jinja/syntax.h"

Expression *parse_expression(Parser *parser);
// Several with commas between are a tuple. Without `choices` it stops at an `if`, which in a loop means something else.
Expression *parse_tuple(Parser *parser, bool choices);
// From the filter's name on.
Expression *parse_filter(Parser *parser, Expression *subject);
