// The part of Jinja that chat templates use, set up as in Transformers. It serves to recognise templates, and never
// sees users' data. Whatever it does not implement is an error once reached, and time and memory are bounded.
#pragma once

#include "runtime/common/base/json.h"

typedef struct Jinja Jinja;

// `source` must be valid UTF-8. Errors are ERROR_BAD_MODEL.
Jinja *jinja_compile(const char *source, Error *error);
void jinja_free(Jinja *jinja);
// `variables` is an object without fractions. The steps taken come off `*budget`, and at 0 the run fails.
bool jinja_render(const Jinja *jinja, const cJSON *variables, size_t *budget, Buffer *out, Error *error);

// The template's string literals, each once.
size_t jinja_literal_count(const Jinja *jinja);
const char *jinja_literal(const Jinja *jinja, size_t index);
