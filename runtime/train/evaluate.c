#include "runtime/train/evaluate.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/files.h"
#include "runtime/common/base/pulse.h"

// The dataset goes by in rounds of consecutive examples, so that memory does not grow with it.
enum { ROUND_ROWS = 1 << 12, ROUND_TARGETS = 1 << 16, ROUND_BATCHES = 4 };
// The objective's sums come first.
enum { SUM_EXAMPLES = MAX_OBJECTIVE_SUMS, SUM_TOKENS, SUM_TARGETS, SUM_COUNT };

typedef struct {
    EvaluationRequest request;
    int64_t step;
    int64_t capacity;      // targets in a round
    ExampleRow *rows;      // [ROUND_ROWS]
    double *round_results; // [capacity] in dataset order; zero where another rank has the example
    float *results;        // a micro-batch's, by target
    bool abandoned;        // for a pause, by all ranks
    int descriptor;        // the first rank's predictions file, or -1
    Path partial_path;
    Buffer text;
    double sums[SUM_COUNT];
} Evaluation;

static bool run_batch(Evaluation *evaluation, const ExampleRow *rows, int64_t count, bool is_idle, Error *error) {
    Feed *feed = evaluation->request.feed;
    for (int64_t i = 0; i < count; i++)
        feed_add(feed, &rows[i], 0);
    Pass pass;
    if (!feed_forward(feed, is_idle, &pass, error) ||
        !evaluation->request.objective->evaluate(&pass, evaluation->sums, evaluation->results, error))
        return false;
    for (int64_t row = 0, target = 0; row < count; row++)
        for (int i = 0; i < rows[row].targets && target < pass.batch.targets; i++)
            evaluation->round_results[rows[row].first_target + i] = evaluation->results[target++];
    evaluation->sums[SUM_EXAMPLES] += pass.batch.examples;
    evaluation->sums[SUM_TOKENS] += pass.batch.tokens;
    evaluation->sums[SUM_TARGETS] += pass.batch.targets;
    return true;
}

static bool write_predictions(Evaluation *evaluation, int64_t first, int64_t count, Error *error) {
    Buffer *text = &evaluation->text;
    const double *results = evaluation->round_results;
    buffer_clear(text);
    for (int64_t example = first; example < first + count; example++) {
        int targets = token_file_targets(evaluation->request.feed->file, example);
        buffer_printf(text, "{\"index\":%lld,", (long long)example);
        evaluation->request.objective->print_prediction(text, results, targets);
        buffer_append_text(text, "}\n");
        results += targets;
    }
    return text->failed
               ? fail_memory(error)
               : file_write(evaluation->descriptor, text->data, text->length, evaluation->partial_path.text, error);
}

// Evaluates a round that starts at example `*next`, and moves that past it.
static bool run_round(Evaluation *evaluation, int64_t *next, Error *error) {
    const Team *team = evaluation->request.team;
    const Feed *feed = evaluation->request.feed;
    ExampleRow *rows = evaluation->rows;
    int64_t first = *next, count = 0, targets = 0, examples = token_file_totals(feed->file).examples;
    for (; first + count < examples && count < ROUND_ROWS; count++) {
        ExampleRow row = feed_row(feed, first + count, targets);
        if (targets + row.targets > evaluation->capacity)
            break;
        targets += row.targets;
        rows[count] = row;
    }
    *next += count;
    memset(evaluation->round_results, 0, targets * sizeof(double));
    int64_t own = share_rows(rows, count, feed_dealing(feed, team->group));
    int64_t done = 0;
    for (bool goes_on = true; goes_on;) {
        int64_t taken = share_next_batch(rows + done, own - done, feed->limits);
        pulse_set_progress(first + done * count / max_i64(own, 1), examples, "examples");
        if (!feed_goes_on(feed, team, done < own, &goes_on, error) ||
            (goes_on && !run_batch(evaluation, rows + done, taken, done == own, error)))
            return false;
        done += goes_on ? taken : 0;
    }
    double left_out = (double)(own - done);
    if (!team_sum(team, &left_out, 1, error))
        return false;
    if ((evaluation->abandoned = left_out > 0))
        return true;
    // Every rank knows every example's length, so results of any shape are collected by one sum of a known size.
    if (evaluation->request.predictions_folder && !team_sum(team, evaluation->round_results, targets, error))
        return false;
    return evaluation->descriptor < 0 || write_predictions(evaluation, first, count, error);
}

static bool run_rounds(Evaluation *evaluation, Error *error) {
    TokenTotals totals = token_file_totals(evaluation->request.feed->file);
    const double *sums = evaluation->sums;
    for (int64_t next = 0; next < totals.examples;) {
        if (!run_round(evaluation, &next, error))
            return false;
        if (evaluation->abandoned)
            return true;
    }
    if (!team_sum(evaluation->request.team, evaluation->sums, SUM_COUNT, error))
        return false;
    if (sums[SUM_EXAMPLES] != (double)totals.examples || sums[SUM_TOKENS] != (double)totals.tokens ||
        sums[SUM_TARGETS] != (double)totals.targets)
        return fail(
            error, ERROR_COUNT_MISMATCH,
            "the ranks evaluated %.0f examples, %.0f tokens and %.0f targets, but the dataset has %lld, %lld and %lld",
            sums[SUM_EXAMPLES], sums[SUM_TOKENS], sums[SUM_TARGETS], (long long)totals.examples,
            (long long)totals.tokens, (long long)totals.targets);
    if (!isfinite(sums[OBJECTIVE_LOSS]))
        return fail(error, ERROR_NON_FINITE_LOSS, "the evaluation loss at step %lld is not finite",
                    (long long)evaluation->step);
    return true;
}

static bool run_and_save_predictions(Evaluation *evaluation, Error *error) {
    const char *folder = evaluation->request.predictions_folder, *partial = evaluation->partial_path.text;
    Path path;
    if (!path_format(&path, error, "%s/" PREDICTIONS_FILE, folder) ||
        !path_format(&evaluation->partial_path, error, "%s.partial", path.text))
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

bool evaluate(EvaluationRequest request, int64_t step, EvaluationResult *result, Error *error) {
    pulse_enter("evaluating");
    int64_t tokens = request.feed->limits.tokens;
    int64_t capacity = max_i64(ROUND_TARGETS, tokens * request.team->group->world * ROUND_BATCHES);
    Evaluation evaluation = {
        .request = request,
        .step = step,
        .capacity = capacity,
        .rows = malloc(ROUND_ROWS * sizeof(ExampleRow)),
        .round_results = malloc(capacity * sizeof(double)),
        .results = malloc(tokens * sizeof(float)),
        .descriptor = -1,
    };
    bool evaluated;
    if (!evaluation.rows || !evaluation.round_results || !evaluation.results)
        evaluated = fail_memory(error);
    else if (request.predictions_folder && team_is_first(request.team))
        evaluated = run_and_save_predictions(&evaluation, error);
    else
        evaluated = run_rounds(&evaluation, error);
    const double *sums = evaluation.sums;
    result->abandoned = evaluation.abandoned;
    result->counts =
        (ExampleCounts){(int64_t)sums[SUM_EXAMPLES], (int64_t)sums[SUM_TOKENS], (int64_t)sums[SUM_TARGETS]};
    memcpy(result->sums, sums, sizeof result->sums);
    free(evaluation.rows);
    free(evaluation.round_results);
    free(evaluation.results);
    buffer_free(&evaluation.text);
    return evaluated;
}
