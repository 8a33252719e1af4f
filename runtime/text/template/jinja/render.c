// A rendering, from its start to its end.
#include <stdlib.h>

#include "runtime/text/template/jinja/input.h"
#include "runtime/text/template/jinja/interpreter.h"
#include "runtime/text/template/jinja/run.h"

// The fixed shares leave room for templates that look back over a long conversation at each message.
enum {
    FIXED_STEPS = 20 << 20,
    STEPS_PER_BYTE = 32,
    FIXED_MEMORY = 64 << 20,
    MEMORY_PER_BYTE = 12,
};

JinjaRun *jinja_run_create(const Jinja *jinja, Error *error) {
    JinjaRun *run = calloc(1, sizeof *run);
    if (run)
        run->jinja = jinja;
    else
        fail_memory(error);
    return run;
}

void jinja_run_free(JinjaRun *run) {
    if (!run)
        return;
    workspace_free(&run->workspace);
    buffer_free(&run->out);
    buffer_free(&run->generated);
    buffer_free(&run->visits);
    buffer_free(&run->read);
    free(run);
}

static void set_limits(JinjaRun *run, const JsonView *scopes, size_t scope_count) {
    size_t bytes = 0;
    for (size_t i = 0; i < scope_count; i++)
        bytes += (size_t)(scopes[i].end - scopes[i].start);
    size_t memory = FIXED_MEMORY + MEMORY_PER_BYTE * bytes;
    run->workspace.limit = memory < INT32_MAX ? memory : INT32_MAX; // which keeps every Value's length in range
    run->step_limit = FIXED_STEPS + STEPS_PER_BYTE * bytes;
    run->steps = run->most_written = 0;
    run->next_check = STEPS_PER_PULSE;
}

static void watch(JinjaRun *run, JsonView scope) {
    size_t size = (size_t)(scope.end - scope.start) / 8 + 1;
    buffer_clear(&run->read);
    if (!buffer_reserve(&run->read, size))
        workspace_fail_memory(&run->workspace);
    memset(run->read.data, 0, size);
    run->watched = scope;
}

static void set_variables(JinjaRun *run, JsonView scope) {
    for (JsonItems members = json_items(scope); json_items_next(&members);) {
        size_t variable = variable_named(run->jinja, value_of_json(run, members.key));
        if (variable < run->jinja->variable_count)
            run->globals[variable] = value_of_json(run, members.value);
    }
}

static void render(JinjaRun *run, const JsonView *scopes, size_t scope_count) {
    run->depth = run->captures = 0;
    run->scope = NULL;
    run->loop = NULL;
    buffer_clear(&run->out);
    buffer_clear(&run->generated);
    buffer_clear(&run->visits);
    set_limits(run, scopes, scope_count);
    watch(run, scopes[scope_count - 1]);
    memcpy(run->globals, run->jinja->globals, run->jinja->variable_count * sizeof *run->globals);
    for (size_t i = 0; i < scope_count; i++)
        set_variables(run, scopes[i]);
    execute_body(run, run->jinja->body);
}

static bool try_to_render(JinjaRun *run, const JsonView *scopes, size_t scope_count) {
    if (setjmp(run->workspace.escape))
        return false;
    render(run, scopes, scope_count);
    return true;
}

bool jinja_render(JinjaRun *run, const JsonView *scopes, size_t scope_count, Rendering *rendering, Error *error) {
    run->workspace.error = error;
    run->workspace.code = ERROR_BAD_DATASET;
    run->workspace.line = 0;
    bool rendered = try_to_render(run, scopes, scope_count);
    workspace_reset(&run->workspace);
    *rendering = (Rendering){
        .text = buffer_text(&run->out),
        .length = run->out.length,
        .generated = (const TextRange *)run->generated.data,
        .generated_count = run->generated.length / sizeof(TextRange),
        .visits = (const JinjaVisit *)run->visits.data,
        .visit_count = run->visits.length / sizeof(JinjaVisit),
    };
    return rendered;
}
