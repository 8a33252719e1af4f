#include "jobs/kinds/command/tally.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OPEN_STEPS = 4096 };

static void read_counts(const cJSON *report, StepSum *sum) {
    static const char *const KEYS[COUNT_KINDS] = {"examples", "tokens", "target_tokens"};
    for (int kind = 0; kind < COUNT_KINDS; kind++) {
        int64_t count = json_integer(report, KEYS[kind], -1);
        sum->counts[kind] = count >= 0 ? (double)count : NAN;
        sum->unknown[kind] = strcmp(json_string(report, KEYS[kind], ""), "unknown") == 0;
    }
}

StepSum step_sum_of(const cJSON *report) {
    // A loss that is no number, such as "nan", must spoil the mean and not drop out of it.
    double weight = json_get(report, "loss") ? fmax(0, json_number(report, "weight", 1)) : 0;
    StepSum sum = {
        .step = json_integer(report, "step", 0),
        .reports = 1,
        .reporters = json_integer(report, "reporters", 0),
        .weighted_loss = weight > 0 ? weight * json_number(report, "loss", NAN) : 0,
        .weight = weight,
        .epoch = json_number(report, "epoch", NAN),
        .learning_rate = json_number(report, "learning_rate", NAN),
        .grad_norm = json_number(report, "grad_norm", NAN),
    };
    read_counts(report, &sum);
    return sum;
}

double count_add(double a, double b) {
    return isnan(a) ? b : isnan(b) ? a : a + b;
}

static void merge(StepSum *sum, const StepSum *report) {
    sum->reports++;
    if (report->reporters > sum->reporters)
        sum->reporters = report->reporters;
    for (int kind = 0; kind < COUNT_KINDS; kind++) {
        sum->unknown[kind] |= report->unknown[kind];
        sum->counts[kind] = sum->unknown[kind] ? NAN : count_add(sum->counts[kind], report->counts[kind]);
    }
    own_metrics_merge(&sum->own_metrics, report->own_metrics);
    sum->weighted_loss += report->weighted_loss;
    sum->weight += report->weight;
    sum->epoch = fmax(sum->epoch, report->epoch);
    sum->learning_rate = fmax(sum->learning_rate, report->learning_rate);
    sum->grad_norm = fmax(sum->grad_norm, report->grad_norm);
}

bool tally_add(Tally *tally, const StepSum *report) {
    if (!buffer_reserve(&tally->open, sizeof *report)) {
        free(report->own_metrics);
        return false;
    }
    StepSum *open = (StepSum *)tally->open.data;
    size_t count = tally->open.length / sizeof *open, place = count;
    while (place > 0 && open[place - 1].step >= report->step)
        place--;
    if (place < count && open[place].step == report->step) {
        merge(&open[place], report);
        return true;
    }
    buffer_append(&tally->open, report, sizeof *report);
    memmove(open + place + 1, open + place, (count - place) * sizeof *open);
    open[place] = *report;
    return true;
}

bool tally_take(Tally *tally, int64_t passed, StepSum *sum) {
    const StepSum *open = (const StepSum *)tally->open.data;
    size_t count = tally->open.length / sizeof *open;
    if (!count)
        return false;
    bool finished = count > MAX_OPEN_STEPS || passed == INT64_MAX || (open->reporters <= 0 && open->step <= passed);
    for (size_t i = 0; !finished && i < count; i++)
        finished = open[i].reporters > 0 && open[i].reports >= open[i].reporters;
    if (finished) {
        *sum = *open;
        buffer_consume(&tally->open, sizeof *open);
    }
    return finished;
}

void tally_free(Tally *tally) {
    StepSum *open = (StepSum *)tally->open.data;
    for (size_t i = 0; i < tally->open.length / sizeof *open; i++)
        free(open[i].own_metrics);
    buffer_free(&tally->open);
}
