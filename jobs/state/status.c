#include "jobs/state/status.h"

#include <math.h>

const char *const BATCH_COUNT_NAMES[COUNT_KINDS] = {"batch_examples", "batch_tokens", "batch_target_tokens"};
const char *const SEEN_COUNT_NAMES[COUNT_KINDS] = {"examples_seen", "tokens_seen", "target_tokens_seen"};

Progress progress_at_start(const Spec *spec) {
    double none = spec->has.command ? NAN : 0; // a command may never report more than its steps
    return (Progress){.epoch = none,
                      .seen = {none, none, none},
                      .num_examples = NAN,
                      .total_steps = NAN,
                      .effective_batch_size =
                          spec->args.has.effective_batch_size ? (double)spec->args.effective_batch_size : NAN,
                      .loss = NAN,
                      .tokens_per_second = NAN,
                      .eta_seconds = NAN};
}

void progress_take(Progress *progress, const cJSON *metrics) {
    progress->step = json_integer(metrics, "step", 0);
    progress->epoch = json_number(metrics, "epoch", NAN);
    for (CountKind kind = 0; kind < COUNT_KINDS; kind++)
        progress->seen[kind] = json_number(metrics, SEEN_COUNT_NAMES[kind], NAN);
    progress->loss = json_number(metrics, "loss", NAN);
    progress->tokens_per_second = json_number(metrics, "tokens_per_second", NAN);
}

void status_free(Status *status) {
    cJSON *documents[] = {
        status->plan,     status->execution,  status->error,         status->last_evaluation, status->best_evaluation,
        status->warnings, status->lost_hosts, status->pending_export};
    for (size_t i = 0; i < COUNT_OF(documents); i++)
        cJSON_Delete(documents[i]);
}
