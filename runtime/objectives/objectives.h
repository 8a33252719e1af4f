// Each task's objective.
#pragma once

#include "runtime/common/spec/spec_fields.h"
#include "runtime/objectives/classification.h"
#include "runtime/objectives/next_token.h"
#include "runtime/objectives/preference.h"

static inline const Objective *objective_for(TaskKind task) {
    return task == TASK_DPO ? &PREFERENCE : task == TASK_CLASSIFICATION ? &CLASSIFICATION : &NEXT_TOKEN;
}
