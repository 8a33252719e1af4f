#include "runtime/train/evaluate.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/files.h"
#include "runtime/train/round.h"

// The dataset goes by in rounds of consecutive examples, so that memory does not grow with it.
enum { ROUND_ROWS = 1 << 12, ROUND_RESULTS = 1 << 16, ROUND_BATCHES = 4 };
// The objective's sums come last.
enum { SUM_EXAMPLES, SUM_TOKENS, SUM_TARGETS, SUM_OBJECTIVE };

typedef struct {
    EvaluationRequest request;
    int64_t capacity;      // results in a round
    ExampleRow *rows;      // [ROUND_ROWS]
    double *round_results; // [capacity] in dataset order; zero where another rank has the example
    float *results;        // a micro-batch's
    bool abandoned;        // for a pause, by all ranks
    int descriptor;        // the first rank's predictions file, or -1
    Path partial_path;
    Buffer text;
    double *sums;
    int64_t sum_count;
} Evaluation;

static int count_results(const Feed *feed, int targets) {
    return feed->objective->count_results(feed->settings, targets);
}

static bool finish_batch(void *context, const ObjectiveBatch *batch, const ExampleRow *rows, Error *error) {
    Evaluation *evaluation = context;
    const Feed *feed = evaluation->request.feed;
    const float *result = evaluation->results;
    if (!feed->objective->evaluate(batch, evaluation->sums + SUM_OBJECTIVE, evaluation->results, error))
        return false;
    for (const ExampleRow *row = rows; row < rows + batch->count; row++)
        for (int i = 0, count = count_results(feed, row->targets); i < count; i++)
            evaluation->round_results[row->first_result + i] = *result++;
    evaluation->sums[SUM_EXAMPLES] += batch->count;
    evaluation->sums[SUM_TOKENS] += batch->pass.batch.whole.tokens;
    evaluation->sums[SUM_TARGETS] += batch->pass.batch.whole.targets;
    return true;
}

static bool write_predictions(Evaluation *evaluation, int64_t first, int64_t count, Error *error) {
    const Feed *feed = evaluation->request.feed;
    Buffer *text = &evaluation->text;
    const double *results = evaluation->round_results;
    buffer_clear(text);
    for (int64_t example = first; example < first + count; example++) {
        int own = count_results(feed, token_file_targets(feed->file, example));
        buffer_printf(text, "{\"index\":%lld,", (long long)example);
        feed->objective->print_prediction(text, feed->settings, results, own);
        if (evaluation->request.exam && !exam_print(evaluation->request.exam, example, text, error))
            return false;
        buffer_append_text(text, "}\n");
        results += own;
    }
    return text->failed
               ? fail_memory(error)
               : file_write(evaluation->descriptor, text->data, text->length, evaluation->partial_path.text, error);
}

// Evaluates a round that starts at example `*next`, and moves that past it.
static bool run_round(Evaluation *evaluation, int64_t *next, Error *error) {
    Feed *feed = evaluation->request.feed;
    Round round = {.team = evaluation->request.team,
                   .feed = feed,
                   .rows = evaluation->rows,
                   .before = *next,
                   .total = token_file_totals(feed->file).examples,
                   .unit = "examples",
                   .finish_batch = finish_batch,
                   .context = evaluation};
    int64_t results = 0;
    for (; *next < round.total && round.count < ROUND_ROWS; ++*next) {
        ExampleRow row = feed_row(feed, *next, results);
        if (results + count_results(feed, row.targets) > evaluation->capacity)
            break;
        results += count_results(feed, row.targets);
        round.rows[round.count++] = row;
    }
    memset(evaluation->round_results, 0, results * sizeof(double));
    Exam *exam = evaluation->request.exam;
    if (!round_run(&round, &evaluation->abandoned, error) ||
        (exam && !evaluation->abandoned && !exam_run(exam, round.before, round.count, &evaluation->abandoned, error)))
        return false;
    if (evaluation->abandoned)
        return true;
    // Every rank knows every example's length, so results of any shape are collected by one sum of a known size.
    if (evaluation->request.predictions_folder && !team_sum(round.team, evaluation->round_results, results, error))
        return false;
    return evaluation->descriptor < 0 || write_predictions(evaluation, round.before, round.count, error);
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
    if (!team_sum(evaluation->request.team, evaluation->sums, evaluation->sum_count, error))
        return false;
    if (sums[SUM_EXAMPLES] != (double)totals.examples || sums[SUM_TOKENS] != (double)totals.tokens ||
        sums[SUM_TARGETS] != (double)totals.targets)
        return fail(
            error, ERROR_COUNT_MISMATCH,
            "the ranks evaluated %.0f examples, %.0f tokens and %.0f targets, but the dataset has %lld, %lld and %lld",
            sums[SUM_EXAMPLES], sums[SUM_TOKENS], sums[SUM_TARGETS], (long long)totals.examples,
            (long long)totals.tokens, (long long)totals.targets);
    if (!isfinite(sums[SUM_OBJECTIVE + OBJECTIVE_LOSS]))
        return fail(error, ERROR_NON_FINITE_LOSS, "the evaluation loss at step %lld is not finite",
                    (long long)evaluation->request.step);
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

static void describe(const Evaluation *evaluation, cJSON *record) {
    const Feed *feed = evaluation->request.feed;
    const double *sums = evaluation->sums;
    ExampleCounts counts = {(int64_t)sums[SUM_EXAMPLES], (int64_t)sums[SUM_TOKENS], (int64_t)sums[SUM_TARGETS]};
    feed->objective->add_metrics(record, (ObjectiveTotals){feed->settings, sums + SUM_OBJECTIVE, counts});
    if (evaluation->request.exam)
        cJSON_AddNumberToObject(record, "exact_match", (double)evaluation->request.exam->matches / sums[SUM_EXAMPLES]);
    cJSON_AddNumberToObject(record, "examples", sums[SUM_EXAMPLES]);
    cJSON_AddNumberToObject(record, "tokens", sums[SUM_TOKENS]);
    cJSON_AddNumberToObject(record, "target_tokens", sums[SUM_TARGETS]);
}

bool evaluate(EvaluationRequest request, cJSON *record, bool *abandoned, Error *error) {
    const Feed *feed = request.feed;
    int64_t batch_results = max_i64(feed->limits.tokens, feed->limits.examples * count_results(feed, 1));
    int64_t capacity = max_i64(ROUND_RESULTS, batch_results * request.team->group->world * ROUND_BATCHES);
    int64_t sum_count = SUM_OBJECTIVE + feed->objective->count_sums(feed->settings);
    Evaluation evaluation = {
        .request = request,
        .capacity = capacity,
        .rows = malloc(ROUND_ROWS * sizeof(ExampleRow)),
        .round_results = malloc(capacity * sizeof(double)),
        .results = malloc(batch_results * sizeof(float)),
        .descriptor = -1,
        .sums = calloc((size_t)sum_count, sizeof(double)),
        .sum_count = sum_count,
    };
    bool evaluated;
    if (!evaluation.rows || !evaluation.round_results || !evaluation.results || !evaluation.sums)
        evaluated = fail_memory(error);
    else if (request.predictions_folder && team_is_first(request.team))
        evaluated = run_and_save_predictions(&evaluation, error);
    else
        evaluated = run_rounds(&evaluation, error);
    if (evaluated && !(*abandoned = evaluation.abandoned))
        describe(&evaluation, record);
    free(evaluation.rows);
    free(evaluation.round_results);
    free(evaluation.results);
    free(evaluation.sums);
    buffer_free(&evaluation.text);
    return evaluated;
}
