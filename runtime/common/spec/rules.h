// The rules between a spec's fields. Those of a single field are in its row.
#pragma once

#include "runtime/common/spec/review.h"
#include "runtime/common/spec/spec_fields.h"

// A rule refuses what cannot go together, and settles the values that follow from others.
typedef struct {
    void (*apply)(Spec *spec, Review *review); // NULL ends a list
    const char *reads;                         // it is left out if any of these fields is doubted
} SpecRule;

// These see only what the user gave,
extern const SpecRule TASK_RULES[], FOLDING_RULES[];
// and these the defaults too.
extern const SpecRule TRAINING_RULES[], PLACEMENT_RULES[];
