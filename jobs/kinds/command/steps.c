#include "jobs/kinds/command/steps.h"

#include <math.h>
#include <stdlib.h>

#include "jobs/state/history.h"
#include "jobs/store/records.h"
#include "runtime/common/base/arithmetic.h"

// After this long, ranks that have reported no step are taken to leave reporting to the others.
static const double SILENT_RANK_SECONDS = 10;
// An epoch's last step may be short, so one or two steps of another size are no change of the batch.
enum { STEPS_THAT_CHANGE_BATCH = 3 };

// Earlier attempts' records were all committed before this one's ranks were started. NULL if there is none.
static cJSON *last_record_until(Job *job, RecordKind kind, int64_t step) {
    cJSON *record;
    job_require(job, records_last_until(job->ledger->store, job->ticket.job, kind, step, &record, &(Error){0}));
    return record;
}

// A total that lacks one step's count stays unknown.
static double total_with(const Run *run, int kind, const StepSum *sum) {
    const Job *job = run->job;
    bool unknown = program_of(run)->total_unknown[kind] |= sum->unknown[kind];
    return unknown || job->notes.uncounted_from ? NAN : count_add(job->status.progress.seen[kind], sum->counts[kind]);
}

// The totals at a step whose record was left out are gone, and a wrong number would be worse than none.
static void restore_totals(Job *job, int64_t step) {
    Notes *notes = &job->notes;
    cJSON *metrics = last_record_until(job, RECORD_METRICS, step);
    int64_t recorded = json_integer(metrics, "step", 0);
    progress_take(&job->status.progress, metrics);
    job_touch(job);
    cJSON_Delete(metrics);
    if (step < notes->thinned_from)
        notes->thinned_from = 0;
    if (step < notes->uncounted_from)
        notes->uncounted_from = 0;
    if (!notes->thinned_from || recorded == step || notes->uncounted_from)
        return;
    notes->uncounted_from = recorded + 1;
    for (int kind = 0; kind < COUNT_KINDS; kind++)
        job->status.progress.seen[kind] = NAN;
    job_warn(job, NULL,
             "The program went back to a step whose record was left out, so the totals are null from there on.");
}

void program_go_back(Job *job, int64_t step) {
    Status *status = &job->status;
    int64_t reached = status->progress.step;
    if (reached > step) {
        restore_totals(job, step);
        if (json_integer(status->last_evaluation, "step", 0) > step) {
            job_drop(job, &status->last_evaluation);
            status->last_evaluation = last_record_until(job, RECORD_EVALUATION, step);
        }
        records_drop_after(&job->ledger->journal, job->ticket.job, step, INT64_MAX);
    }
    job_note_restart(job, step, reached, reached > step, "The program was started again, from step %lld.",
                     (long long)step);
}

static void set_effective_batch(Run *run, double size) {
    Job *job = run->job;
    double before = job->status.progress.effective_batch_size;
    job->status.progress.effective_batch_size = size;
    if (isnan(before) || before == size)
        return;
    cJSON *data = cJSON_CreateObject();
    cJSON_AddNumberToObject(data, "from", before);
    cJSON_AddNumberToObject(data, "to", size);
    rations_offer_event(&program_of(run)->rations, "effective_batch_changed", data,
                        "The effective batch size changed from %.0f to %.0f.", before, size);
}

// What the ranks counted prevails over what the program announced.
static void measure_batch(Run *run, double examples) {
    Program *program = program_of(run);
    double effective = run->job->status.progress.effective_batch_size;
    if (isnan(examples) || examples == effective) {
        program->odd_batch_steps = 0;
        return;
    }
    program->odd_batch_steps = program->odd_batch == (int64_t)examples ? program->odd_batch_steps + 1 : 1;
    program->odd_batch = (int64_t)examples;
    if (isnan(effective) || program->odd_batch_steps >= STEPS_THAT_CHANGE_BATCH)
        set_effective_batch(run, examples);
}

static void check_epoch(Run *run, const StepSum *sum) {
    Program *program = program_of(run);
    double ended = floor(sum->epoch + 1e-9), rows = run->job->status.progress.num_examples;
    // An epoch that does not rise is only an index, or training has started over. What came before is of no use.
    bool rose = !(sum->epoch <= program->last_epoch);
    program->last_epoch = sum->epoch;
    if (!rose) {
        program->epochs_ended = ended;
        program->epoch_examples = 0;
    }
    if (rose || sum->epoch > ended)
        program->epoch_examples = count_add(program->epoch_examples, sum->counts[COUNT_EXAMPLES]);
    if (isnan(ended) || ended == program->epochs_ended)
        return;
    double computed = program->epoch_examples;
    bool whole_epoch = ended == program->epochs_ended + 1 && sum->epoch - ended < 1e-9;
    program->epochs_ended = ended;
    program->epoch_examples = 0;
    if (!whole_epoch || !(computed > rows) || program->total_unknown[COUNT_EXAMPLES] || program->told_duplicates)
        return;
    program->told_duplicates = true;
    cJSON *data = cJSON_CreateObject();
    cJSON_AddNumberToObject(data, "num_examples", rows);
    cJSON_AddNumberToObject(data, "duplicated", computed - rows);
    job_add_event(run->job, "notice", data,
                  "Epoch %.0f computed %.0f examples of a dataset of %.0f: the program's sampler duplicated %.0f, "
                  "which examples_seen includes.",
                  ended, computed, rows, computed - rows);
}

static cJSON *make_record(const Run *run, const StepSum *sum) {
    const Job *job = run->job;
    cJSON *record = cJSON_CreateObject();
    cJSON_AddNumberToObject(record, "step", (double)sum->step);
    cJSON_AddNumberToObject(record, "epoch", sum->epoch);
    cJSON_AddNumberToObject(record, "loss", sum->weight > 0 ? sum->weighted_loss / sum->weight : NAN);
    cJSON_AddNumberToObject(record, "grad_norm", sum->grad_norm);
    cJSON_AddNumberToObject(record, "learning_rate", sum->learning_rate);
    for (int kind = 0; kind < COUNT_KINDS; kind++) {
        cJSON_AddNumberToObject(record, BATCH_COUNT_NAMES[kind], sum->counts[kind]);
        cJSON_AddNumberToObject(record, SEEN_COUNT_NAMES[kind], total_with(run, kind, sum));
    }
    cJSON_AddNumberToObject(record, "effective_batch_size", job->status.progress.effective_batch_size);
    cJSON_AddNumberToObject(record, "micro_batch_size", json_number(job->status.execution, "micro_batch_size", NAN));
    cJSON_AddNumberToObject(record, "workers", run->workers);
    // The first step has no known start, and steps that arrive together no duration of their own.
    Program *program = program_of(run);
    double seconds = program->recorded_step ? run->site->now - program->recorded_at : 0;
    cJSON_AddNumberToObject(record, "tokens_per_second", seconds > 0 ? sum->counts[COUNT_TOKENS] / seconds : NAN);
    own_metrics_write(&program->metric_names, run->job, sum->own_metrics, record);
    return record;
}

static void go_on_from(Run *run, int64_t step) {
    const Progress *progress = &run->job->status.progress;
    program_go_back(run->job, step);
    for (int kind = 0; kind < COUNT_KINDS; kind++)
        program_of(run)->total_unknown[kind] = progress->step > 0 && isnan(progress->seen[kind]);
}

static void record_step(Run *run, const StepSum *sum) {
    Program *program = program_of(run);
    Job *job = run->job;
    if (!program->recorded_step)
        go_on_from(run, sum->step - 1);
    measure_batch(run, sum->counts[COUNT_EXAMPLES]);
    cJSON *record = make_record(run, sum);
    progress_take(&job->status.progress, record);
    rations_offer(&program->rations, RATION_STEPS, "metrics", record);
    if (program->rations.kinds[RATION_STEPS].waiting && !job->notes.thinned_from)
        job->notes.thinned_from = sum->step;
    run_estimate_end(run, job->status.progress.total_steps, NAN);
    program->recorded_step = sum->step;
    program->recorded_at = run->site->now;
    check_epoch(run, sum);
    if (!isfinite(sum->weighted_loss) && !program->told_non_finite) {
        program->told_non_finite = true;
        job_add_event(job, "notice", NULL, "The loss of step %lld is not finite.", (long long)sum->step);
    }
    job_count_step(job, sum->counts[COUNT_EXAMPLES], sum->counts[COUNT_TOKENS]);
}

void program_record_steps(Run *run) {
    Program *program = program_of(run);
    int64_t passed = INT64_MAX;
    bool awaits_all = run->site->now - program->first_report_at < SILENT_RANK_SECONDS;
    for (const ProgramRank *rank = program->ranks; rank < program->ranks + run->workers; rank++)
        if (!rank->succeeded)
            passed = min_i64(passed, rank->last_step || awaits_all ? rank->last_step : JSON_MAX_INTEGER);
    for (StepSum sum; tally_take(&program->tally, passed, &sum); free(sum.own_metrics))
        record_step(run, &sum);
}

// Its record has been served, but the totals can still be right.
static void take_late_step(Run *run, int rank, const StepSum *late) {
    Program *program = program_of(run);
    for (int kind = 0; kind < COUNT_KINDS; kind++)
        run->job->status.progress.seen[kind] = total_with(run, kind, late);
    job_touch(run->job);
    if (!program->told_late)
        job_add_event(run->job, "notice", NULL,
                      "Rank %d reported step %lld when step %lld was already recorded, so its counts are only in the "
                      "totals. Steps must rise from 1, and `reporters` tells how many reports each one has.",
                      rank, (long long)late->step, (long long)program->recorded_step);
    program->told_late = true;
}

void program_take_step(Run *run, int rank, const cJSON *report) {
    Program *program = program_of(run);
    ProgramRank *own = &program->ranks[rank];
    StepSum sum = step_sum_of(report);
    if (!json_get(report, "step"))
        sum.step = own->last_step + 1;
    if (program->first_report_at == 0)
        program->first_report_at = run->site->now;
    program->longest_step_seconds = fmax(program->longest_step_seconds, run->site->now - program->stepped_at);
    program->stepped_at = run->site->now;
    own->reports = true;
    run->attempt.crew.vitals[rank].step = own->last_step = max_i64(own->last_step, sum.step);
    if (sum.step <= program->recorded_step) {
        take_late_step(run, rank, &sum);
    } else {
        sum.own_metrics = own_metrics_read(&program->metric_names, run->job, report);
        job_require(run->job, tally_add(&program->tally, &sum));
    }
    program_record_steps(run);
}

static double count_or(const cJSON *report, const char *key, double fallback) {
    int64_t count = json_integer(report, key, -1);
    return count >= 0 ? (double)count : fallback;
}

void program_take_plan(Run *run, const cJSON *report) {
    static const char *const EXECUTION[] = {"micro_batch_size", "gradient_accumulation_steps"};
    Job *job = run->job;
    cJSON *execution = job->status.execution;
    Progress *progress = &job->status.progress;
    progress->num_examples = count_or(report, "num_examples", progress->num_examples);
    progress->total_steps = count_or(report, "total_steps", progress->total_steps);
    for (size_t i = 0; i < COUNT_OF(EXECUTION); i++)
        if (json_integer(report, EXECUTION[i], 0) > 0)
            json_set(execution, EXECUTION[i], cJSON_CreateNumber(json_number(report, EXECUTION[i], NAN)));
    if (json_string(report, "precision", NULL))
        json_set(execution, "precision", cJSON_CreateString(json_string(report, "precision", "")));
    if (json_integer(report, "effective_batch_size", 0) > 0)
        set_effective_batch(run, json_number(report, "effective_batch_size", NAN));
    job_touch(job);
}

void program_take_evaluation(Run *run, const cJSON *report) {
    static const char *const MEASURES[] = {"loss", "perplexity", "accuracy"};
    static const char *const COUNTS[] = {"examples", "tokens", "target_tokens"};
    Job *job = run->job;
    cJSON *record = cJSON_CreateObject();
    cJSON_AddNumberToObject(record, "step", (double)json_integer(report, "step", job->status.progress.step));
    for (size_t i = 0; i < COUNT_OF(MEASURES); i++)
        cJSON_AddNumberToObject(record, MEASURES[i], json_number(report, MEASURES[i], NAN));
    for (size_t i = 0; i < COUNT_OF(COUNTS); i++)
        cJSON_AddNumberToObject(record, COUNTS[i], count_or(report, COUNTS[i], NAN));
    if (cJSON_IsObject(json_get(report, "metrics")))
        json_set(record, "metrics", cJSON_Duplicate(json_get(report, "metrics"), true));
    rations_offer(&program_of(run)->rations, RATION_EVALUATIONS, "evaluation", record);
}
