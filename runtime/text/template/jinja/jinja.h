// The Jinja of chat templates, set up as in Transformers. Whatever it does not implement is an error that names it.
#pragma once

#include "runtime/common/base/json_view.h"

// Read-only, and shared between threads.
typedef struct Jinja Jinja;
// One thread's memory, kept from one rendering to the next.
typedef struct JinjaRun JinjaRun;

// `source` must be valid UTF-8. Errors are ERROR_BAD_MODEL, and name the line.
Jinja *jinja_compile(const char *source, Error *error);
void jinja_free(Jinja *jinja);
// Whether it has a {% generation %} block.
bool jinja_marks_generation(const Jinja *jinja);
// Whether it has a variable of this name.
bool jinja_mentions(const Jinja *jinja, const char *name);

JinjaRun *jinja_run_create(const Jinja *jinja, Error *error);
void jinja_run_free(JinjaRun *run);

typedef struct {
    size_t start, end;
} TextRange;

// One turn of a loop that wrote straight into the text, while it was at an object of the variables or at its index.
typedef struct {
    const char *item; // where that object's JSON starts
    bool is_rebuilt;  // the template made a new object of it, and `item` lies somewhere within the old one
    TextRange text;   // what the turn wrote, which may be nothing
} JinjaVisit;

// It lasts until the run's next rendering.
typedef struct {
    const char *text; // valid UTF-8, which may hold NULs
    size_t length;
    const TextRange *generated; // what each {% generation %} block wrote, in order
    size_t generated_count;
    const JinjaVisit *visits;
    size_t visit_count;
} Rendering;

// The members of the `scopes`, which are objects, are the variables. A later scope hides an earlier one.
// Time and memory are bounded in proportion to the size of the scopes. What the template raises, and any other failure
// but lack of memory, is ERROR_BAD_DATASET.
bool jinja_render(JinjaRun *run, const JsonView *scopes, size_t scope_count, Rendering *rendering, Error *error);
// Whether the last rendering read this value of a member of an object in its last scope: by its name, or with all the
// object's others, as `tojson` and `items` do.
bool jinja_was_read(const JinjaRun *run, JsonView value);
