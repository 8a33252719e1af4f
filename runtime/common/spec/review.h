// What is said of a user's spec while it is judged: every fault, and one warning for all that has no effect.
#pragma once

#include "runtime/common/base/json.h"

enum { REVIEW_MAX_FAULTS = 100 };

#define REVIEW_UNUSED_HEADING "These settings have no effect and are ignored: "

// Arrays to append to, either of which may be NULL.
typedef struct {
    cJSON *faults;   // objects with `param` and `message`
    cJSON *warnings; // strings
} Findings;

typedef struct {
    Findings findings;
    Error *error; // gets the first fault
    int faults;
    bool out_of_memory;
    Buffer doubted; // paths, each with its terminator
    Buffer overruled, ignored;
} Review;

// `findings` may be NULL.
Review review_begin(const Findings *findings, Error *error);
// Whether there was no fault.
bool review_end(Review *review);

// Either also doubts the fault's field.
void review_add_fault(Review *review, const Error *fault);
void review_refuse(Review *review, const char *path, const char *format, ...) PRINTF_LIKE(3);
bool review_is_full(const Review *review);

// What the user meant a doubted field to be is not known, so a rule that reads it could report a fault that is none.
void review_doubt(Review *review, const char *path);
// Whether none of `paths`, which spaces part, is doubted, lies in a doubted field or holds one.
bool review_trusts(const Review *review, const char *paths);

void review_warn(Review *review, const char *warning);
// For a field that never has an effect. `reason` may be NULL.
void review_ignore(Review *review, const char *path, const char *reason);
// For one that has none in this spec. These come first in the warning, since a pasted config has dozens of the others.
void review_overrule(Review *review, const char *path, const char *reason);
