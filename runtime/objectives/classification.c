#include "runtime/objectives/classification.h"

#include <math.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/objectives/cross_entropy.h"

// After the loss, the sums are the confusion matrix: [expected class, predicted class].
enum { SUM_CONFUSION = OBJECTIVE_LOSS + 1, MOST_REPORTED_CLASSES = 256 };
// An example's results end with a probability for each class.
enum { RESULT_LOSS, RESULT_EXPECTED, RESULT_PREDICTED, RESULT_PROBABILITIES };

static int64_t denominator(ExampleCounts counts) {
    return counts.examples;
}

static int64_t count_sums(const ObjectiveSettings *settings) {
    return SUM_CONFUSION + (int64_t)settings->classes * settings->classes;
}

static int count_results(const ObjectiveSettings *settings, int targets) {
    (void)targets;
    return RESULT_PROBABILITIES + settings->classes;
}

typedef struct {
    float *results; // gets the logits where the probabilities belong
    bool *fetched;
    Error *error;
} LogitsFetch;

static void fetch_logits(const Pass *pass, Logits logits, const void *context) {
    enum { PIECE = 1 << 13 };
    const LogitsFetch *fetch = context;
    Backend *backend = pass->backend;
    float piece[PIECE];
    int width = RESULT_PROBABILITIES + logits.columns, piece_rows = PIECE / logits.stride;
    size_t row_bytes = logits.stride * dtype_size(backend->dtype);
    for (int row = 0; row < logits.rows && *fetch->fetched; row++) {
        if (row % piece_rows == 0)
            *fetch->fetched = backend->ops->download(backend, piece, (char *)logits.values + row * row_bytes,
                                                     min_i64(piece_rows, logits.rows - row) * row_bytes, fetch->error);
        dtype_to_floats(fetch->results + (int64_t)(logits.first + row) * width + RESULT_PROBABILITIES,
                        (char *)piece + row % piece_rows * row_bytes, backend->dtype, (size_t)logits.columns);
    }
}

// Turns an example's logits into its results, and adds it to the sums.
static void judge(const ObjectiveSettings *settings, int expected, float *results, double *sums) {
    float *logits = results + RESULT_PROBABILITIES;
    int classes = settings->classes, predicted = 0;
    double total = 0, mean = 0;
    for (int i = 0; i < classes; i++)
        predicted = logits[i] > logits[predicted] ? i : predicted;
    double peak = logits[predicted], wanted = logits[expected];
    for (int i = 0; i < classes; i++) {
        total += exp(logits[i] - peak);
        mean += (double)logits[i] / classes;
    }
    double loss = log(total) + peak - wanted - settings->args->label_smoothing_factor * (mean - wanted);
    for (int i = 0; i < classes; i++)
        logits[i] = (float)(exp(logits[i] - peak) / total);
    results[RESULT_LOSS] = (float)loss;
    results[RESULT_EXPECTED] = (float)expected;
    results[RESULT_PREDICTED] = (float)predicted;
    sums[OBJECTIVE_LOSS] += loss;
    sums[SUM_CONFUSION + expected * classes + predicted]++;
}

static bool evaluate(const ObjectiveBatch *batch, double *sums, float *results, Error *error) {
    bool fetched = true;
    head_forward(&batch->pass, (LogitsUse){fetch_logits, &(LogitsFetch){results, &fetched, error}});
    for (int64_t i = 0; fetched && i < batch->count; i++)
        judge(batch->settings, batch->examples[i].class_index, results + i * count_results(batch->settings, 1), sums);
    return fetched;
}

// As scikit-learn's, the mean leaves out a class that was neither expected nor predicted.
static double macro_f1(const double *confusion, int classes) {
    double total = 0, present = 0;
    for (int own = 0; own < classes; own++) {
        double mentions = 0;
        for (int other = 0; other < classes; other++)
            mentions += confusion[own * classes + other] + confusion[other * classes + own];
        if (mentions > 0) {
            total += 2 * confusion[own * classes + own] / mentions;
            present++;
        }
    }
    return total / present;
}

static void add_metrics(cJSON *record, ObjectiveTotals totals) {
    const double *confusion = totals.sums + SUM_CONFUSION;
    int classes = totals.settings->classes;
    double examples = (double)totals.counts.examples, correct = 0;
    for (int i = 0; i < classes; i++)
        correct += confusion[i * classes + i];
    cJSON_AddNumberToObject(record, "loss", totals.sums[OBJECTIVE_LOSS] / examples);
    cJSON_AddNumberToObject(record, "accuracy", correct / examples);
    cJSON_AddNumberToObject(record, "f1", macro_f1(confusion, classes));
    cJSON *rows = classes <= MOST_REPORTED_CLASSES ? cJSON_CreateArray() : cJSON_CreateNull();
    for (int64_t i = 0; cJSON_IsArray(rows) && i < classes; i++)
        cJSON_AddItemToArray(rows, cJSON_CreateDoubleArray(confusion + i * classes, classes));
    json_set(record, "confusion", rows);
}

static void print_label(Buffer *line, const char *key, const char *label) {
    buffer_printf(line, ",\"%s\":", key);
    json_print_string(line, label, strlen(label));
}

static void print_prediction(Buffer *line, const ObjectiveSettings *settings, const double *results, int count) {
    buffer_printf(line, "\"loss\":%.9g", results[RESULT_LOSS]);
    print_label(line, "label", settings->labels[(int)results[RESULT_PREDICTED]]);
    print_label(line, "expected", settings->labels[(int)results[RESULT_EXPECTED]]);
    for (int i = RESULT_PROBABILITIES; i < count; i++)
        buffer_printf(line, "%s%.9g", i == RESULT_PROBABILITIES ? ",\"probabilities\":[" : ",", results[i]);
    buffer_append_text(line, "]");
}

const Objective CLASSIFICATION = {
    .add_head = head_add_classifier,
    .denominator = denominator,
    .train = cross_entropy_train,
    .count_sums = count_sums,
    .count_results = count_results,
    .evaluate = evaluate,
    .add_metrics = add_metrics,
    .print_prediction = print_prediction,
};
