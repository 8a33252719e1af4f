#include "runtime/train/step.h"

#include <math.h>

#include "runtime/common/base/clock.h"
#include "runtime/common/base/pulse.h"
#include "runtime/model/transformer.h"
#include "runtime/train/optimizer.h"

enum { STEPS_TO_DOUBLE_LOSS_SCALE = 2000 };

// What a step's one all-reduce sums. The device writes the first two. Counts are exact in doubles.
enum { SUM_LOSS, SUM_SQUARED_NORM, SUM_EXAMPLES, SUM_TOKENS, SUM_TARGETS, SUM_PAUSE, SUM_RECOVERY, SUM_COUNT };

typedef struct {
    Trainer *trainer;
    Error *error;
    int64_t number;
    int64_t examples, tokens, targets; // as planned, over all ranks
    int reduced_buckets;
    bool failed;
    double sums[SUM_COUNT];
} Step;

static double loss_scale(const Trainer *trainer) {
    return trainer->backend->dtype == DTYPE_F16 ? trainer->progress.loss_scale : 1;
}

static Row row_in_slot(const void *context, int64_t slot) {
    const Step *step = context;
    const Trainer *trainer = step->trainer;
    return trainer_row(trainer, trainer->inputs->train, plan_example(&trainer->plan, step->number, slot), slot);
}

static void count_plan(Step *step) {
    step->examples = plan_step_size(&step->trainer->plan, step->number);
    for (int64_t slot = 0; slot < step->examples; slot++) {
        share_pulse(slot, step->examples);
        Row row = row_in_slot(step, slot);
        step->tokens += row.length;
        step->targets += row.targets;
    }
}

// Reduces each bucket as soon as it is complete, so that on GPUs the transfer runs beside the rest of backward.
static void reduce_from_stage(void *context, int stage) {
    Step *step = context;
    const Layout *layout = step->trainer->model.layout;
    while (!step->failed && step->reduced_buckets < layout->bucket_count &&
           layout->buckets[step->reduced_buckets].first_stage >= stage)
        step->failed = !optimizer_reduce(step->trainer, &layout->buckets[step->reduced_buckets++], step->error);
}

static bool accumulate(Step *step) {
    Trainer *trainer = step->trainer;
    Backend *backend = trainer->backend;
    float scale = (float)(loss_scale(trainer) / (double)step->targets);
    Share share;
    share_start(&share, (RowSet){row_in_slot, step, step->examples}, trainer_dealing(trainer, trainer->train_limits),
                trainer->rows, STEP_WINDOW_ROWS);
    Row row;
    for (bool more = share_next(&share, &row); more;) {
        int64_t taken = 0;
        for (int64_t tokens = 0; more && batch_has_room(trainer->train_limits, taken, tokens, &row); taken++) {
            trainer_add_row(trainer, &row, true);
            tokens += row.length;
            more = share_next(&share, &row);
        }
        Pass pass;
        if (!trainer_check_taken(taken, step->error) || !trainer_begin_pass(trainer, true, &pass, step->error))
            return false;
        // On the host a collective blocks, so starting one early would only make ranks wait for each other more often.
        if (!more && !backend->host_memory)
            pass.after_gradients = (StageHook){reduce_from_stage, step};
        transformer_train(&pass, scale);
        backend->ops->sum(backend, trainer->exchange + SUM_LOSS, trainer->training.losses, pass.batch.targets);
        step->sums[SUM_EXAMPLES] += pass.batch.examples;
        step->sums[SUM_TOKENS] += pass.batch.tokens;
        step->sums[SUM_TARGETS] += pass.batch.targets;
    }
    return true;
}

// Ends with the step's only wait for the device.
static bool compute_gradients(Step *step, Wishes wishes) {
    Trainer *trainer = step->trainer;
    Backend *backend = trainer->backend;
    double *on_device = trainer->exchange;
    step->reduced_buckets = 0;
    for (int i = 0; i < SUM_COUNT; i++)
        step->sums[i] = 0;
    backend->ops->zero(backend, on_device, sizeof step->sums);
    if (!accumulate(step))
        return false;

    pulse_enter("reduce");
    reduce_from_stage(step, 0); // a rank without rows adds its zeros here
    if (step->failed)
        return false;
    collectives_join(trainer->group);
    optimizer_sum_squares(trainer, on_device + SUM_SQUARED_NORM);
    step->sums[SUM_PAUSE] = link_pause_requested(trainer->link);
    step->sums[SUM_RECOVERY] = wishes.save_recovery;
    backend->ops->upload(backend, on_device + SUM_EXAMPLES, step->sums + SUM_EXAMPLES,
                         (SUM_COUNT - SUM_EXAMPLES) * sizeof(double));
    return trainer_sum_exchange(trainer, step->sums, SUM_COUNT, step->error);
}

// In fp16 an overflow redoes the step at half the loss scale, so that no step's examples are ever skipped.
static bool compute_finite_gradients(Step *step, Wishes wishes) {
    Progress *progress = &step->trainer->progress;
    double first_scale = progress->loss_scale;
    while (compute_gradients(step, wishes)) {
        bool finite_loss = isfinite(step->sums[SUM_LOSS]);
        if (finite_loss && isfinite(step->sums[SUM_SQUARED_NORM])) {
            if (progress->loss_scale != first_scale && trainer_is_first(step->trainer))
                link_send_event(
                    step->trainer->link, "notice", NULL,
                    "Step %lld overflowed in fp16 and was redone with a loss scale of %.0f instead of %.0f.",
                    (long long)step->number, progress->loss_scale, first_scale);
            return true;
        }
        if (!finite_loss || loss_scale(step->trainer) <= 1)
            return fail(
                step->error, ERROR_NON_FINITE_LOSS,
                "the %s of step %lld is not finite, so the step was not applied; a lower learning_rate%s may help",
                finite_loss ? "gradient" : "loss", (long long)step->number,
                step->trainer->backend->dtype == DTYPE_F16 ? ", or bf16," : "");
        progress->loss_scale /= 2;
        progress->steps_at_scale = 0;
        optimizer_zero_grads(step->trainer);
    }
    return false;
}

static bool check_counts(const Step *step) {
    const double *sums = step->sums;
    if (sums[SUM_EXAMPLES] == (double)step->examples && sums[SUM_TOKENS] == (double)step->tokens &&
        sums[SUM_TARGETS] == (double)step->targets)
        return true;
    return fail(step->error, ERROR_COUNT_MISMATCH,
                "in step %lld the ranks computed %.0f examples, %.0f tokens and %.0f targets, but the plan has %lld, "
                "%lld and %lld",
                (long long)step->number, sums[SUM_EXAMPLES], sums[SUM_TOKENS], sums[SUM_TARGETS],
                (long long)step->examples, (long long)step->tokens, (long long)step->targets);
}

static void report(const Step *step, double grad_norm, double learning_rate, double seconds) {
    Trainer *trainer = step->trainer;
    const Progress *progress = &trainer->progress;
    const struct {
        const char *name;
        double value;
    } fields[] = {
        {"step", (double)step->number},
        {"epoch", plan_epoch(&trainer->plan, step->number)},
        {"time", clock_unix()},
        {"loss", step->sums[SUM_LOSS] / step->sums[SUM_TARGETS]},
        {"grad_norm", grad_norm},
        {"learning_rate", learning_rate},
        {"batch_examples", step->sums[SUM_EXAMPLES]},
        {"batch_tokens", step->sums[SUM_TOKENS]},
        {"batch_target_tokens", step->sums[SUM_TARGETS]},
        {"examples_seen", (double)progress->examples},
        {"tokens_seen", (double)progress->tokens},
        {"target_tokens_seen", (double)progress->targets},
        {"effective_batch_size", (double)trainer->plan.batch_size},
        {"micro_batch_size", (double)trainer->train_limits.examples},
        {"workers", trainer->group->world},
        {"tokens_per_second", step->sums[SUM_TOKENS] / seconds},
    };
    cJSON *message = channel_message("metrics"), *record = cJSON_AddObjectToObject(message, "record");
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        cJSON_AddNumberToObject(record, fields[i].name, fields[i].value);
    trainer_report(trainer, message);
}

bool step_run(Trainer *trainer, Wishes *wishes, Error *error) {
    Progress *progress = &trainer->progress;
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
    if (!optimizer_update(trainer, learning_rate, clipping / loss_scale(trainer), error))
        return false;
    if (trainer->backend->dtype == DTYPE_F16 && ++progress->steps_at_scale == STEPS_TO_DOUBLE_LOSS_SCALE) {
        progress->loss_scale *= 2;
        progress->steps_at_scale = 0;
    }
    report(&step, grad_norm, learning_rate, clock_monotonic() - start);
    return true;
}
