// From a template's source to a Jinja.
#include <stdlib.h>

#include "runtime/text/template/jinja/lexer.h"
#include "runtime/text/template/jinja/parse_statements.h"
#include "runtime/text/template/jinja/parser.h"
#include "runtime/text/template/jinja/syntax.h"

enum { MAX_SOURCE_BYTES = 1 << 18, MAX_COMPILED_BYTES = 128 << 20 };

static bool compile(Jinja *jinja, const char *source, Error *error) {
    Workspace *workspace = &jinja->workspace;
    *workspace = (Workspace){.limit = MAX_COMPILED_BYTES, .error = error, .code = ERROR_BAD_MODEL};
    if (setjmp(workspace->escape))
        return false;
    if (strlen(source) > MAX_SOURCE_BYTES)
        workspace_fail(workspace, "it is longer than the limit of %d KiB", MAX_SOURCE_BYTES >> 10);
    add_variable(jinja, STRING("loop"));
    jinja->body =
        parse_template(&(Parser){.jinja = jinja, .workspace = workspace, .at = lex_template(workspace, source)});
    return true;
}

Jinja *jinja_compile(const char *source, Error *error) {
    Jinja *jinja = calloc(1, sizeof *jinja);
    if (jinja ? compile(jinja, source, error) : fail_memory(error))
        return jinja;
    jinja_free(jinja);
    return NULL;
}

void jinja_free(Jinja *jinja) {
    if (jinja)
        workspace_free(&jinja->workspace);
    free(jinja);
}

bool jinja_marks_generation(const Jinja *jinja) {
    return jinja->marks_generation;
}

bool jinja_mentions(const Jinja *jinja, const char *name) {
    return variable_named(jinja, string_value(name, strlen(name))) < jinja->variable_count;
}
