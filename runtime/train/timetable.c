#include "runtime/train/timetable.h"

#include <math.h>

#include "runtime/common/base/arithmetic.h"

// A value below 1 is a share of the run.
static int64_t in_steps(double value, const Plan *plan) {
    return value < 1 ? plan_scale_up(value, plan->total_steps) : (int64_t)value;
}

static int64_t interval(Strategy strategy, double steps, const Plan *plan) {
    return strategy == STRATEGY_STEPS ? in_steps(steps, plan) : strategy == STRATEGY_EPOCH ? plan->steps_per_epoch : 0;
}

static int64_t warmup_steps(const Arguments *args, const Plan *plan) {
    if (args->lr_scheduler_type == SCHEDULE_CONSTANT)
        return 0;
    int64_t steps = in_steps(args->warmup_steps, plan);
    return steps ? steps : plan_scale_up(args->warmup_ratio, plan->total_steps);
}

Timetable timetable_make(const Arguments *args, const Plan *plan) {
    int64_t delay_unit = args->eval_strategy == STRATEGY_EPOCH ? plan->steps_per_epoch : 1;
    return (Timetable){.args = args,
                       .total_steps = plan->total_steps,
                       .warmup_steps = warmup_steps(args, plan),
                       .first_eval_step = plan_scale_up(args->eval_delay, delay_unit),
                       .eval_interval = interval(args->eval_strategy, args->eval_steps, plan),
                       .save_interval = interval(args->save_strategy, args->save_steps, plan)};
}

double timetable_learning_rate(const Timetable *timetable, int64_t step) {
    const Arguments *args = timetable->args;
    int64_t done = step - 1, warmup = timetable->warmup_steps, total = timetable->total_steps;
    double span = (double)max_i64(1, total - warmup), factor = 1;
    if (done < warmup)
        factor = (double)done / (double)warmup;
    else if (args->lr_scheduler_type == SCHEDULE_LINEAR)
        factor = (double)(total - done) / span;
    else if (args->lr_scheduler_type == SCHEDULE_COSINE)
        factor = (1 + cos(M_PI * (double)(done - warmup) / span)) / 2;
    return args->learning_rate * factor;
}

bool timetable_evaluates_at(const Timetable *timetable, int64_t step) {
    if (step == timetable->total_steps)
        return true;
    if (step == 0)
        return timetable->args->eval_on_start;
    return timetable->eval_interval > 0 && step % timetable->eval_interval == 0 && step >= timetable->first_eval_step;
}

bool timetable_saves_at(const Timetable *timetable, int64_t step) {
    return timetable->save_interval > 0 && (step % timetable->save_interval == 0 || step == timetable->total_steps);
}
