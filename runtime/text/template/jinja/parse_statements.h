// Tags and the text between them.
#pragma once

#include "runtime/text/template/jinja/parser.h"
#include "runtime/text/template/jinja/syntax.h"

Statement *parse_template(Parser *parser);
