#include "runtime/train/settings.h"

#include <math.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"

static bool is(const cJSON *args, const char *key, const char *value) {
    return strcmp(json_string(args, key, ""), value) == 0;
}

// A value below 1 is a share of the run.
static int64_t read_steps(const cJSON *args, const char *key, const Plan *plan) {
    double value = json_number(args, key, 0);
    return value < 1 ? plan_scale_up(value, plan->total_steps) : (int64_t)fmin(value, JSON_MAX_INTEGER);
}

static int64_t read_interval(const cJSON *args, const char *strategy, const char *steps, const Plan *plan) {
    return is(args, strategy, "steps") ? read_steps(args, steps, plan)
                                       : (is(args, strategy, "epoch") ? plan->steps_per_epoch : 0);
}

static void read_schedule(const cJSON *args, Settings *settings) {
    const char *key = "lr_scheduler_type";
    settings->schedule = is(args, key, "cosine")                                              ? SCHEDULE_COSINE
                         : is(args, key, "constant") || is(args, key, "constant_with_warmup") ? SCHEDULE_CONSTANT
                                                                                              : SCHEDULE_LINEAR;
    if (is(args, key, "constant"))
        return;
    settings->warmup_steps = read_steps(args, "warmup_steps", &settings->plan);
    if (settings->warmup_steps == 0)
        settings->warmup_steps = plan_scale_up(json_number(args, "warmup_ratio", 0), settings->plan.total_steps);
}

bool settings_read(const cJSON *spec, int64_t examples, Settings *settings, Error *error) {
    const cJSON *args = json_get(spec, "args");
    Plan plan;
    if (!plan_make(args, examples, &plan, error))
        return false;
    bool load_best = json_bool(args, "load_best_model_at_end", false);
    *settings = (Settings){
        .plan = plan,
        .seed = (uint64_t)json_integer(args, "seed", 0),
        .learning_rate = json_number(args, "learning_rate", 0),
        .weight_decay = json_number(args, "weight_decay", 0),
        .beta1 = json_number(args, "adam_beta1", 0),
        .beta2 = json_number(args, "adam_beta2", 0),
        .epsilon = json_number(args, "adam_epsilon", 0),
        .max_grad_norm = json_number(args, "max_grad_norm", 0),
        .eval_interval = read_interval(args, "eval_strategy", "eval_steps", &plan),
        .save_interval = read_interval(args, "save_strategy", "save_steps", &plan),
        .first_eval_step = plan_scale_up(json_number(args, "eval_delay", 0),
                                         is(args, "eval_strategy", "epoch") ? plan.steps_per_epoch : 1),
        .eval_on_start = json_bool(args, "eval_on_start", false),
        .save_predictions = json_bool(spec, "save_predictions", false),
        .save_best = load_best || is(args, "save_strategy", "best"),
        .load_best = load_best,
        .best_metric = is(args, "metric_for_best_model", "accuracy") ? METRIC_ACCURACY : METRIC_LOSS,
        .greater_is_better = json_bool(args, "greater_is_better", false),
        .recovery_interval_seconds = json_number(spec, "recovery_interval_seconds", 0),
        .sample_max_new_tokens = (int)min_i64(json_integer(spec, "sample_max_new_tokens", 0), 1 << 20),
        .train_batch_size = json_integer(args, "per_device_train_batch_size", 1),
        .eval_batch_size = json_integer(args, "per_device_eval_batch_size", 1),
        .memory_limit_bytes = json_integer(spec, "memory_limit_bytes", 0),
        .auto_find_batch_size = json_bool(args, "auto_find_batch_size", false),
        .recompute = json_bool(args, "gradient_checkpointing", false),
    };
    read_schedule(args, settings);
    return true;
}

double settings_learning_rate(const Settings *settings, int64_t step) {
    int64_t done = step - 1, warmup = settings->warmup_steps, total = settings->plan.total_steps;
    double span = (double)max_i64(1, total - warmup), factor = 1;
    if (done < warmup)
        factor = (double)done / (double)warmup;
    else if (settings->schedule == SCHEDULE_LINEAR)
        factor = (double)(total - done) / span;
    else if (settings->schedule == SCHEDULE_COSINE)
        factor = (1 + cos(M_PI * (double)(done - warmup) / span)) / 2;
    return settings->learning_rate * factor;
}

bool settings_evaluates_at(const Settings *settings, int64_t step) {
    if (step == settings->plan.total_steps)
        return true;
    if (step == 0)
        return settings->eval_on_start;
    return settings->eval_interval > 0 && step % settings->eval_interval == 0 && step >= settings->first_eval_step;
}

bool settings_saves_at(const Settings *settings, int64_t step) {
    return settings->save_interval > 0 && (step % settings->save_interval == 0 || step == settings->plan.total_steps);
}
