#include "jobs/kinds/command/tally.h"

#include <math.h>
#include <string.h>

enum { MAX_OPEN_STEPS = 4096 };

static double count_in(const cJSON *report, const char *key) {
    int64_t count = json_integer(report, key, -1);
    return count >= 0 ? (double)count : NAN;
}

StepSum step_sum_of(const cJSON *report) {
    // A loss that is no number, such as "nan", must spoil the mean and not drop out of it.
    double weight = json_get(report, "loss") ? fmax(0, json_number(report, "weight", 1)) : 0;
    return (StepSum){
        .step = json_integer(report, "step", 0),
        .reports = 1,
        .reporters = json_integer(report, "reporters", 0),
        .counts = {count_in(report, "examples"), count_in(report, "tokens"), count_in(report, "target_tokens")},
        .weighted_loss = weight > 0 ? weight * json_number(report, "loss", NAN) : 0,
        .weight = weight,
        .epoch = json_number(report, "epoch", NAN),
        .learning_rate = json_number(report, "learning_rate", NAN),
        .grad_norm = json_number(report, "grad_norm", NAN),
    };
}

double count_add(double a, double b) {
    return isnan(a) ? b : isnan(b) ? a : a + b;
}

static void merge(StepSum *sum, const StepSum *report) {
    sum->reports++;
    if (report->reporters > sum->reporters)
        sum->reporters = report->reporters;
    for (int kind = 0; kind < COUNT_KINDS; kind++)
        sum->counts[kind] = count_add(sum->counts[kind], report->counts[kind]);
    sum->weighted_loss += report->weighted_loss;
    sum->weight += report->weight;
    sum->epoch = fmax(sum->epoch, report->epoch);
    sum->learning_rate = fmax(sum->learning_rate, report->learning_rate);
    sum->grad_norm = fmax(sum->grad_norm, report->grad_norm);
}

bool tally_add(Tally *tally, const StepSum *report) {
    if (!buffer_reserve(&tally->open, sizeof *report))
        return false;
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
    buffer_free(&tally->open);
}
