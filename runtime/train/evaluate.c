#include "runtime/train/evaluate.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/clock.h"
#include "runtime/common/base/pulse.h"
#include "runtime/model/transformer.h"

// The dataset goes by in rounds of consecutive examples, so that memory does not grow with it.
enum { ROUND_TARGETS = 1 << 16, ROUND_BATCHES = 4 };
enum { SUM_LOSS, SUM_CORRECT, SUM_EXAMPLES, SUM_TOKENS, SUM_TARGETS, SUM_COUNT };

typedef struct {
    Trainer *trainer;
    const TokenFile *file;
    int64_t capacity;     // targets in a round
    double *round_losses; // [capacity] in dataset order; zero where another rank has the example
    float *losses;        // a micro-batch's, by target
    int32_t *predicted, *labels;
    bool collects;  // gathers every target's loss, for the predictions
    bool abandoned; // for a pause, by all ranks
    int descriptor; // the first rank's predictions file, or -1
    Path partial_path;
    Buffer text;
    double sums[SUM_COUNT];
} Evaluation;

static bool run_batch(Evaluation *evaluation, const Row *rows, int64_t count, Error *error) {
    Trainer *trainer = evaluation->trainer;
    Backend *backend = trainer->backend;
    for (int64_t i = 0; i < count; i++)
        trainer_add_row(trainer, &rows[i], false);
    Pass pass;
    if (!trainer_check_taken(count, error) || !trainer_begin_pass(trainer, false, &pass, error))
        return false;
    transformer_evaluate(&pass);
    size_t bytes = pass.batch.targets * sizeof(int32_t);
    if (!backend->ops->download(backend, evaluation->losses, pass.activations->losses, bytes, error) ||
        !backend->ops->download(backend, evaluation->predicted, pass.activations->predicted, bytes, error) ||
        !backend->ops->download(backend, evaluation->labels, pass.batch.labels, bytes, error))
        return false;
    for (int64_t row = 0, target = 0; row < count; row++)
        for (int i = 0; i < rows[row].targets && target < pass.batch.targets; i++, target++) {
            evaluation->round_losses[rows[row].first_target + i] = evaluation->losses[target];
            evaluation->sums[SUM_LOSS] += evaluation->losses[target];
            evaluation->sums[SUM_CORRECT] += evaluation->predicted[target] == evaluation->labels[target];
        }
    evaluation->sums[SUM_EXAMPLES] += pass.batch.examples;
    evaluation->sums[SUM_TOKENS] += pass.batch.tokens;
    evaluation->sums[SUM_TARGETS] += pass.batch.targets;
    return true;
}

static bool write_predictions(Evaluation *evaluation, int64_t first, int64_t count, Error *error) {
    Buffer *text = &evaluation->text;
    const double *losses = evaluation->round_losses;
    buffer_clear(text);
    for (int64_t example = first; example < first + count; example++) {
        int targets = token_file_targets(evaluation->file, example);
        double sum = 0;
        for (int i = 0; i < targets; i++)
            sum += losses[i];
        buffer_printf(text, "{\"index\":%lld,\"loss\":%.9g,\"token_logprobs\":[", (long long)example, sum / targets);
        for (int i = 0; i < targets; i++)
            buffer_printf(text, i ? ",%.9g" : "%.9g", 0 - losses[i]);
        buffer_append_text(text, "]}\n");
        losses += targets;
    }
    return text->failed
               ? fail_memory(error)
               : file_write(evaluation->descriptor, text->data, text->length, evaluation->partial_path.text, error);
}

// Evaluates a round that starts at example `*next`, and moves that past it.
static bool run_round(Evaluation *evaluation, int64_t *next, Error *error) {
    Trainer *trainer = evaluation->trainer;
    int64_t first = *next, count = 0, targets = 0, examples = token_file_totals(evaluation->file).examples;
    for (; first + count < examples && count < EVALUATION_ROUND_ROWS; count++) {
        Row row = trainer_row(trainer, evaluation->file, first + count, targets);
        if (targets + row.targets > evaluation->capacity)
            break;
        targets += row.targets;
        trainer->rows[count] = row;
    }
    *next += count;
    memset(evaluation->round_losses, 0, targets * sizeof(double));
    int64_t own = share_rows(trainer->rows, count, trainer_dealing(trainer, trainer->eval_limits));
    int64_t done = 0;
    for (int64_t taken; done < own && !link_pause_requested(trainer->link); done += taken) {
        pulse_set_progress(first + done * count / own, examples, "examples");
        taken = share_next_batch(trainer->rows + done, own - done, trainer->eval_limits);
        if (!run_batch(evaluation, trainer->rows + done, taken, error))
            return false;
    }
    double left_out = (double)(own - done);
    if (!trainer_sum(trainer, &left_out, 1, error))
        return false;
    if ((evaluation->abandoned = left_out > 0))
        return true;
    // Every rank knows every example's length, so results of any shape are collected by one sum of a known size.
    if (evaluation->collects && !trainer_sum(trainer, evaluation->round_losses, targets, error))
        return false;
    return evaluation->descriptor < 0 || write_predictions(evaluation, first, count, error);
}

static bool run_rounds(Evaluation *evaluation, Error *error) {
    TokenTotals totals = token_file_totals(evaluation->file);
    const double *sums = evaluation->sums;
    for (int64_t next = 0; next < totals.examples;) {
        if (!run_round(evaluation, &next, error))
            return false;
        if (evaluation->abandoned)
            return true;
    }
    if (!trainer_sum(evaluation->trainer, evaluation->sums, SUM_COUNT, error))
        return false;
    if (sums[SUM_EXAMPLES] != (double)totals.examples || sums[SUM_TOKENS] != (double)totals.tokens ||
        sums[SUM_TARGETS] != (double)totals.targets)
        return fail(
            error, ERROR_COUNT_MISMATCH,
            "the ranks evaluated %.0f examples, %.0f tokens and %.0f targets, but the dataset has %lld, %lld and %lld",
            sums[SUM_EXAMPLES], sums[SUM_TOKENS], sums[SUM_TARGETS], (long long)totals.examples,
            (long long)totals.tokens, (long long)totals.targets);
    if (!isfinite(sums[SUM_LOSS]))
        return fail(error, ERROR_NON_FINITE_LOSS, "the evaluation loss at step %lld is not finite",
                    (long long)evaluation->trainer->progress.step);
    return true;
}

static bool run_and_save_predictions(Evaluation *evaluation, Error *error) {
    const Inputs *inputs = evaluation->trainer->inputs;
    const char *partial = evaluation->partial_path.text;
    Path path;
    if (!inputs_path(inputs, PREDICTIONS_FILE, &path, error) ||
        !inputs_path(inputs, PREDICTIONS_FILE ".partial", &evaluation->partial_path, error))
        return false;
    if ((evaluation->descriptor = open(partial, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) < 0)
        return fail_errno(error, ERROR_IO, "cannot create %s", partial);
    bool saved = run_rounds(evaluation, error);
    if (!saved || evaluation->abandoned)
        close(evaluation->descriptor);
    else
        saved = file_finish(evaluation->descriptor, partial, error) && file_publish(partial, path.text, error);
    unlink(partial);
    return saved;
}

// Returns the score.
static double report(Trainer *trainer, const double *sums, double seconds) {
    const Arguments *args = &trainer->spec->args;
    Progress *progress = &trainer->progress;
    double loss = sums[SUM_LOSS] / sums[SUM_TARGETS], accuracy = sums[SUM_CORRECT] / sums[SUM_TARGETS];
    double score =
        (strcmp(args->metric_for_best_model, "accuracy") == 0 ? accuracy : loss) * (args->greater_is_better ? -1 : 1);

    cJSON *message = channel_message("evaluation"), *record = cJSON_AddObjectToObject(message, "record");
    cJSON_AddBoolToObject(message, "best", score < progress->best_score);
    cJSON_AddNumberToObject(record, "step", (double)progress->step);
    cJSON_AddNumberToObject(record, "epoch", plan_epoch(&trainer->plan, progress->step));
    cJSON_AddNumberToObject(record, "time", clock_unix());
    cJSON_AddNumberToObject(record, "loss", loss);
    cJSON_AddNumberToObject(record, "perplexity", exp(loss));
    cJSON_AddNumberToObject(record, "accuracy", accuracy);
    cJSON_AddNumberToObject(record, "examples", sums[SUM_EXAMPLES]);
    cJSON_AddNumberToObject(record, "tokens", sums[SUM_TOKENS]);
    cJSON_AddNumberToObject(record, "target_tokens", sums[SUM_TARGETS]);
    cJSON_AddNumberToObject(record, "seconds", seconds);
    trainer_report(trainer, message);
    progress->best_score = fmin(progress->best_score, score);
    return score;
}

bool evaluate(Trainer *trainer, double *score, Error *error) {
    pulse_enter("evaluating");
    double start = clock_monotonic();
    size_t tokens = (size_t)trainer->eval_limits.tokens;
    int64_t capacity = max_i64(ROUND_TARGETS, (int64_t)tokens * trainer->group->world * ROUND_BATCHES);
    Evaluation evaluation = {
        .trainer = trainer,
        .file = trainer->inputs->eval,
        .capacity = capacity,
        .round_losses = malloc(capacity * sizeof(double)),
        .losses = malloc(tokens * sizeof(float)),
        .predicted = malloc(tokens * sizeof(int32_t)),
        .labels = malloc(tokens * sizeof(int32_t)),
        .collects = trainer->spec->save_predictions && trainer->progress.step == trainer->plan.total_steps,
        .descriptor = -1,
    };
    bool evaluated;
    if (!evaluation.round_losses || !evaluation.losses || !evaluation.predicted || !evaluation.labels)
        evaluated = fail_memory(error);
    else if (evaluation.collects && trainer_is_first(trainer))
        evaluated = run_and_save_predictions(&evaluation, error);
    else
        evaluated = run_rounds(&evaluation, error);
    if (evaluated && !evaluation.abandoned) {
        *score = report(trainer, evaluation.sums, clock_monotonic() - start);
        trainer->progress.owes_evaluation = false;
    }
    free(evaluation.round_losses);
    free(evaluation.losses);
    free(evaluation.predicted);
    free(evaluation.labels);
    buffer_free(&evaluation.text);
    return evaluated;
}
