// What the arguments give each step of a plan: its learning rate, and whether it evaluates or saves.
#pragma once

#include "runtime/train/plan.h"

typedef struct {
    const Arguments *args;
    int64_t total_steps, warmup_steps, first_eval_step;
    int64_t eval_interval, save_interval; // in steps; 0 for none
} Timetable;

Timetable timetable_make(const Arguments *args, const Plan *plan);

// Steps count from 1, so step 1 uses the schedule's value at 0.
double timetable_learning_rate(const Timetable *timetable, int64_t step);
// The last step always evaluates, and it saves if any step does by interval.
bool timetable_evaluates_at(const Timetable *timetable, int64_t step);
bool timetable_saves_at(const Timetable *timetable, int64_t step);
