// The inside of a rendering. Whatever fails jumps out through the workspace, so nothing here returns an error.
#pragma once

#include "runtime/text/template/jinja/syntax.h"

typedef struct {
    size_t variable;
    Value value;
} Binding;

// The variables of one turn of a loop, one call of a macro, or one block. Those of the top level have no Scope.
typedef struct Scope {
    const struct Scope *parent; // whose variables it sees
    struct Scope *caller;       // which was current before it
    size_t first, end;          // in the run's `bindings`
} Scope;

typedef struct Macro {
    const Statement *definition;
    const Scope *home;
} Macro;

// Its condition is tried only as items are asked for, since the body may change what that depends on.
typedef struct Loop {
    const Statement *statement;
    const Scope *home;
    bool (*passes)(JinjaRun *run, const struct Loop *loop, Value item); // its condition
    Value source, kept;                                                 // the items before and after the condition
    size_t tried, index;
    Object *indexed; // that this turn's item, an integer, has picked from a list
} Loop;

enum { MAX_BINDINGS = 4096, STEPS_PER_PULSE = 1 << 20 };

struct JinjaRun {
    const Jinja *jinja;
    Workspace workspace;
    size_t steps, next_check, step_limit;
    int depth;

    Value globals[MAX_VARIABLES];
    Binding bindings[MAX_BINDINGS];
    Scope *scope;
    Loop *loop;

    // A string is built at the end of `out`, and then moved away.
    Buffer out;
    size_t most_written; // that has been charged to the workspace
    int captures;        // blocks and macros whose text is going to become a string
    Buffer generated, visits;

    JsonView watched; // the last scope
    Buffer read;      // a bit for each of its bytes, set where a value that was read starts
};

#define run_fail(run, ...) workspace_fail(&(run)->workspace, __VA_ARGS__)

void check_steps(JinjaRun *run);

// A step is about one operation, or one item of a list.
static inline void spend(JinjaRun *run, size_t steps) {
    if ((run->steps += steps) > run->next_check)
        check_steps(run);
}

static inline void spend_bytes(JinjaRun *run, size_t bytes) {
    spend(run, 1 + bytes / 32);
}

// Pair it with `depth--`.
void descend(JinjaRun *run);
void write_bytes(JinjaRun *run, const char *bytes, size_t length);
void write_text(JinjaRun *run, const char *text);
void write_character(JinjaRun *run, int32_t character);
// Makes a string of what has been written since `out` had this length, and takes it back.
Value take_written(JinjaRun *run, size_t start);
// Appends to `generated` or `visits`.
void append_record(JinjaRun *run, Buffer *list, const void *item, size_t size);
// Whether it points into the last scope.
bool is_watched(const JinjaRun *run, const char *at);
Value read_member(JinjaRun *run, const ObjectMember *member);
