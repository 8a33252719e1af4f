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

// From 1 down, by default to 0 as `done` reaches `span`.
static double cosine(const ScheduleSpec *options, double done, double span) {
    double half_periods = options->has.num_cycles ? 2 * options->num_cycles : 1;
    return (1 + cos(M_PI * half_periods * done / span)) / 2;
}

static double rise(RampShape shape, double progress) {
    return shape == RAMP_LINEAR   ? progress
           : shape == RAMP_COSINE ? (1 - cos(M_PI * progress)) / 2
                                  : 1 - sqrt(1 - progress);
}

// A run too short for both the warm-up and the decay joins the decay part of the way down.
static double stable_then_decay(const Timetable *timetable, int64_t done) {
    const ScheduleSpec *options = &timetable->args->lr_scheduler_kwargs;
    int64_t span = options->num_decay_steps;
    int64_t start = options->has.num_stable_steps ? timetable->warmup_steps + options->num_stable_steps
                                                  : timetable->total_steps - span;
    if (done < start || done >= start + span)
        return done < start;
    if (!options->has.decay_type || options->decay_type == RAMP_COSINE)
        return cosine(options, (double)(done - start), (double)span);
    double progress = (double)(done - start) / (double)span;
    return 1 - (options->decay_type == RAMP_LINEAR ? progress : sqrt(progress));
}

// Between the schedule's floor, 0, and its peak, 1.
static double height_after_warmup(const Timetable *timetable, int64_t done) {
    int64_t warmup = timetable->warmup_steps, total = timetable->total_steps;
    double span = (double)max_i64(1, total - warmup);
    switch (timetable->args->lr_scheduler_type) {
    case SCHEDULE_LINEAR:
        return (double)(total - done) / span;
    case SCHEDULE_COSINE:
    case SCHEDULE_COSINE_WITH_MIN_LR:
        return cosine(&timetable->args->lr_scheduler_kwargs, (double)(done - warmup), span);
    case SCHEDULE_WARMUP_STABLE_DECAY:
        return stable_then_decay(timetable, done);
    default:
        return 1;
    }
}

double timetable_learning_rate(const Timetable *timetable, int64_t step) {
    const ScheduleSpec *options = &timetable->args->lr_scheduler_kwargs;
    int64_t done = step - 1, warmup = timetable->warmup_steps;
    // At most one of the three is set, and only min_lr_ratio holds during the warm-up.
    double peak = timetable->args->learning_rate, least = peak * options->min_lr_ratio;
    if (done < warmup)
        return least + (peak - least) * rise(options->warmup_type, (double)done / (double)warmup);
    least += options->min_lr + peak * options->min_lr_rate;
    return least + (peak - least) * height_after_warmup(timetable, done);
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
