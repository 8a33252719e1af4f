#include "runtime/train/step.h"

#include <math.h>

#include "runtime/common/base/clock.h"
#include "runtime/common/base/pulse.h"

enum { STEPS_TO_DOUBLE_LOSS_SCALE = 2000 };

// What a step's one all-reduce sums. The device writes the first two. Counts are exact in doubles.
enum {
    SUM_DEVICE_LOSS,
    SUM_SQUARED_NORM,
    SUM_EXAMPLES,
    SUM_TOKENS,
    SUM_TARGETS,
    SUM_COMPUTED_TOKENS,
    SUM_PAUSE,
    SUM_RECOVERY,
    SUM_OBJECTIVE,
    SUM_COUNT = SUM_OBJECTIVE + MAX_STEP_SUMS
};

typedef struct {
    Trainer *trainer;
    Error *error;
    int64_t number;
    ExampleCounts planned; // over all ranks
    double sums[SUM_COUNT];
} Step;

static double loss_scale(const Trainer *trainer) {
    return trainer->team.backend->dtype == DTYPE_F16 ? trainer->progress.loss_scale : 1;
}

static ExampleRow row_in_slot(const void *context, int64_t slot) {
    const Step *step = context;
    const Trainer *trainer = step->trainer;
    return feed_row(&trainer->training, plan_example(&trainer->plan, step->number, slot), slot);
}

static void count_plan(Step *step) {
    step->planned.examples = plan_step_size(&step->trainer->plan, step->number);
    for (int64_t slot = 0; slot < step->planned.examples; slot++) {
        rows_pulse(slot, step->planned.examples);
        ExampleRow row = row_in_slot(step, slot);
        step->planned.tokens += row.length;
        step->planned.targets += row.targets;
    }
}

static double denominator(const Step *step) {
    return (double)step->trainer->inputs->objective->denominator(step->planned);
}

static double mean_loss(const Step *step) {
    return (step->sums[SUM_DEVICE_LOSS] + step->sums[SUM_OBJECTIVE + OBJECTIVE_LOSS]) / denominator(step);
}

// Adds the gradients of the rows in the feed to the engine's, and their loss and counts to the step's.
static bool run_micro_batch(Step *step, bool is_idle) {
    Trainer *trainer = step->trainer;
    ObjectiveBatch batch;
    pulse_enter("forward");
    if (!feed_forward(&trainer->training, is_idle, &batch, step->error))
        return false;
    pulse_enter("backward");
    ObjectiveStep so_far = {(float)(loss_scale(trainer) / denominator(step)), trainer->team.exchange + SUM_DEVICE_LOSS,
                            step->sums + SUM_OBJECTIVE};
    if (!trainer->inputs->objective->train(&batch, so_far, step->error))
        return false;
    engine_backward(&trainer->engine, &batch.pass);
    step->sums[SUM_EXAMPLES] += batch.count;
    step->sums[SUM_TOKENS] += batch.pass.batch.whole.tokens;
    step->sums[SUM_TARGETS] += batch.pass.batch.whole.targets;
    step->sums[SUM_COMPUTED_TOKENS] += batch.pass.batch.tokens;
    return true;
}

static bool accumulate(Step *step) {
    Trainer *trainer = step->trainer;
    Feed *feed = &trainer->training;
    uint64_t dropout_key = random_derive(random_derive(trainer->spec->args.seed, RANDOM_DROPOUT), step->number);
    Share share;
    share_start(&share, (RowSet){row_in_slot, step, step->planned.examples}, feed_dealing(feed, trainer->team.group),
                trainer->window, STEP_WINDOW_ROWS);
    ExampleRow row;
    int64_t passes = 0;
    for (bool more = share_next(&share, &row); more; passes++) {
        for (int64_t taken = 0, tokens = 0; more && batch_has_room(feed->limits, taken, tokens, &row); taken++) {
            feed_add(feed, &row, dropout_key);
            tokens += row.length;
            more = share_next(&share, &row);
        }
        // On GPUs the transfers then run beside the rest of backward. On the host a collective blocks, so starting one
        // early would only make ranks wait for each other more often.
        if (!more && !trainer->team.backend->host_memory)
            optimizer_reduce_early(&trainer->optimizer);
        if (!run_micro_batch(step, false))
            return false;
    }
    for (; feed_is_collective(feed) && passes < share_most_batches(&share); passes++)
        if (!run_micro_batch(step, true))
            return false;
    return true;
}

// Ends with a wait for the device, which is the step's only one unless the objective needs more.
static bool compute_gradients(Step *step, Wishes wishes) {
    const Team *team = &step->trainer->team;
    Backend *backend = team->backend;
    double *on_device = team->exchange;
    for (int i = 0; i < SUM_COUNT; i++)
        step->sums[i] = 0;
    backend->ops->zero(backend, on_device, sizeof step->sums);
    if (!accumulate(step))
        return false;

    pulse_enter("reduce"); // a rank without rows adds its zeros here
    optimizer_reduce(&step->trainer->optimizer, on_device + SUM_SQUARED_NORM);
    step->sums[SUM_PAUSE] = link_pause_requested(team->link);
    step->sums[SUM_RECOVERY] = wishes.save_recovery;
    int count = SUM_OBJECTIVE + step->trainer->inputs->objective->step_sums;
    backend->ops->upload(backend, on_device + SUM_EXAMPLES, step->sums + SUM_EXAMPLES,
                         (count - SUM_EXAMPLES) * sizeof(double));
    return team_sum_exchange(team, step->sums, count, step->error);
}

// In fp16 an overflow redoes the step at half the loss scale, so that no step's examples are ever skipped.
static bool compute_finite_gradients(Step *step, Wishes wishes) {
    TrainingProgress *progress = &step->trainer->progress;
    double first_scale = progress->loss_scale;
    while (compute_gradients(step, wishes)) {
        bool finite_loss = isfinite(mean_loss(step));
        if (finite_loss && isfinite(step->sums[SUM_SQUARED_NORM])) {
            if (progress->loss_scale != first_scale && team_is_first(&step->trainer->team))
                link_send_event(
                    step->trainer->team.link, "notice", NULL,
                    "Step %lld overflowed in fp16 and was redone with a loss scale of %.0f instead of %.0f.",
                    (long long)step->number, progress->loss_scale, first_scale);
            return true;
        }
        if (!finite_loss || loss_scale(step->trainer) <= 1)
            return fail(
                step->error, ERROR_NON_FINITE_LOSS,
                "the %s of step %lld is not finite, so the step was not applied; a lower learning_rate%s may help",
                finite_loss ? "gradient" : "loss", (long long)step->number,
                step->trainer->team.backend->dtype == DTYPE_F16 ? ", or bf16," : "");
        progress->loss_scale /= 2;
        progress->steps_at_scale = 0;
        optimizer_zero_grads(&step->trainer->optimizer);
    }
    return false;
}

static bool check_counts(const Step *step) {
    const double *sums = step->sums;
    if (sums[SUM_EXAMPLES] == (double)step->planned.examples && sums[SUM_TOKENS] == (double)step->planned.tokens &&
        sums[SUM_TARGETS] == (double)step->planned.targets)
        return true;
    return fail(step->error, ERROR_COUNT_MISMATCH,
                "in step %lld the ranks computed %.0f examples, %.0f tokens and %.0f targets, but the plan has %lld, "
                "%lld and %lld",
                (long long)step->number, sums[SUM_EXAMPLES], sums[SUM_TOKENS], sums[SUM_TARGETS],
                (long long)step->planned.examples, (long long)step->planned.tokens, (long long)step->planned.targets);
}

static void report(const Step *step, double grad_norm, double learning_rate, double seconds) {
    Trainer *trainer = step->trainer;
    const TrainingProgress *progress = &trainer->progress;
    const struct {
        const char *name;
        double value;
    } fields[] = {
        {"step", (double)step->number},
        {"epoch", plan_epoch(&trainer->plan, step->number)},
        {"time", clock_unix()},
        {"loss", mean_loss(step)},
        {"grad_norm", grad_norm},
        {"learning_rate", learning_rate},
        {"batch_examples", step->sums[SUM_EXAMPLES]},
        {"batch_tokens", step->sums[SUM_TOKENS]},
        {"batch_target_tokens", step->sums[SUM_TARGETS]},
        {"batch_computed_tokens", step->sums[SUM_COMPUTED_TOKENS]},
        {"examples_seen", (double)progress->examples},
        {"tokens_seen", (double)progress->tokens},
        {"target_tokens_seen", (double)progress->targets},
        {"effective_batch_size", (double)trainer->plan.batch_size},
        {"micro_batch_size", (double)trainer->training.limits.examples},
        {"workers", trainer->team.group->world},
        {"tokens_per_second", step->sums[SUM_TOKENS] / seconds},
    };
    cJSON *message = channel_message("metrics"), *record = cJSON_AddObjectToObject(message, "record");
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        cJSON_AddNumberToObject(record, fields[i].name, fields[i].value);
    const Objective *objective = trainer->inputs->objective;
    if (objective->add_step_metrics)
        objective->add_step_metrics(record,
                                    (ObjectiveTotals){&trainer->settings, step->sums + SUM_OBJECTIVE, step->planned});
    team_report(&trainer->team, message);
}

bool step_run(Trainer *trainer, Wishes *wishes, Error *error) {
    TrainingProgress *progress = &trainer->progress;
    Step step = {.trainer = trainer, .error = error, .number = progress->step + 1};
    double start = clock_monotonic();
    pulse_set_step(step.number);
    count_plan(&step);
    if (!compute_finite_gradients(&step, *wishes) || !check_counts(&step))
        return false;
    *wishes = (Wishes){.pause = step.sums[SUM_PAUSE] > 0, .save_recovery = step.sums[SUM_RECOVERY] > 0};

    double grad_norm = sqrt(step.sums[SUM_SQUARED_NORM]) / loss_scale(trainer),
           most = trainer->spec->args.max_grad_norm;
    double clipping = most > 0 ? fmin(1, most / (grad_norm + 1e-6)) : 1;
    double learning_rate = timetable_learning_rate(&trainer->timetable, step.number);
    progress->step = step.number;
    progress->examples += (int64_t)step.sums[SUM_EXAMPLES];
    progress->tokens += (int64_t)step.sums[SUM_TOKENS];
    progress->targets += (int64_t)step.sums[SUM_TARGETS];
    pulse_enter("update");
    OptimizerStep update = {&trainer->spec->args, step.number, learning_rate, clipping / loss_scale(trainer)};
    if (!optimizer_update(&trainer->optimizer, update, error))
        return false;
    if (trainer->team.backend->dtype == DTYPE_F16 && ++progress->steps_at_scale == STEPS_TO_DOUBLE_LOSS_SCALE) {
        progress->loss_scale *= 2;
        progress->steps_at_scale = 0;
    }
    report(&step, grad_norm, learning_rate, clock_monotonic() - start);
    return true;
}
