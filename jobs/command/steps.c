// A program's reports of its work, as records. The running totals are the job's `progress` itself.
#include <math.h>
#include <string.h>

#include "jobs/command/command.h"
#include "jobs/run.h"
#include "runtime/common/base/arithmetic.h"

// After this long, ranks that have reported no step are taken to leave reporting to the others.
static const double SILENT_RANK_SECONDS = 10;
// An epoch's last step may be short, so one or two steps of another size are no change of the batch.
enum { STEPS_THAT_CHANGE_BATCH = 3 };

static const char *const BATCH_COUNTS[COUNT_KINDS] = {"batch_examples", "batch_tokens", "batch_target_tokens"};
static const char *const TOTALS[COUNT_KINDS] = {"examples_seen", "tokens_seen", "target_tokens_seen"};

static double progress_of(const Job *job, const char *key) {
    return json_number(json_get(job->status, "progress"), key, NAN);
}

// NaN is served as null.
static void set_progress(Jobs *jobs, Job *job, const char *key, double value) {
    job_touch(jobs, job);
    jobs->journal.incomplete |=
        !json_set(cJSON_GetObjectItemCaseSensitive(job->status, "progress"), key, cJSON_CreateNumber(value));
}

static void copy_progress(Jobs *jobs, Job *job, const cJSON *record) {
    static const char *const COPIED[] = {"epoch", "examples_seen",    "tokens_seen", "target_tokens_seen",
                                         "loss",  "tokens_per_second"};
    set_progress(jobs, job, "step", json_number(record, "step", 0));
    for (size_t i = 0; i < COUNT_OF(COPIED); i++)
        set_progress(jobs, job, COPIED[i], json_number(record, COPIED[i], NAN));
}

// Earlier attempts' records were all committed before this one's ranks were started. NULL if there is none.
static cJSON *last_record_until(Jobs *jobs, const Job *job, RecordKind kind, int64_t step) {
    Error error;
    Database *database = store_begin_read(jobs->store, &error);
    Row *row = database ? database_query(database,
                                         "SELECT json FROM records WHERE job = ? AND kind = ? AND step <= ?"
                                         " ORDER BY id DESC LIMIT 1",
                                         sql_integer(job->ticket.job), sql_integer(kind), sql_integer(step))
                        : NULL;
    cJSON *record = row ? cJSON_Parse(row_text(row, 0)) : NULL;
    jobs->journal.incomplete |= !database || !store_end_read(jobs->store, database, true, &error);
    return record;
}

static double total_with(const Job *job, int kind, double count) {
    return job->notes.uncounted_from ? NAN : count_add(progress_of(job, TOTALS[kind]), count);
}

// The totals at a step whose record was left out are gone, and a wrong number would be worse than none.
static void restore_totals(Jobs *jobs, Job *job, int64_t step) {
    Notes *notes = &job->notes;
    cJSON *metrics = last_record_until(jobs, job, RECORD_METRICS, step);
    int64_t recorded = json_integer(metrics, "step", 0);
    copy_progress(jobs, job, metrics);
    cJSON_Delete(metrics);
    if (step < notes->thinned_from)
        notes->thinned_from = 0;
    if (step < notes->uncounted_from)
        notes->uncounted_from = 0;
    if (!notes->thinned_from || recorded == step || notes->uncounted_from)
        return;
    notes->uncounted_from = recorded + 1;
    for (int kind = 0; kind < COUNT_KINDS; kind++)
        set_progress(jobs, job, TOTALS[kind], NAN);
    job_warn(jobs, job, NULL,
             "The program went back to a step whose record was left out, so the totals are null from there on.");
}

void command_go_back(Jobs *jobs, Job *job, int64_t step) {
    int64_t reached = job_step(job);
    if (reached > step) {
        restore_totals(jobs, job, step);
        if (json_integer(json_get(job->status, "last_evaluation"), "step", 0) > step) {
            cJSON *evaluation = last_record_until(jobs, job, RECORD_EVALUATION, step);
            job_set(jobs, job, "last_evaluation", evaluation ? evaluation : cJSON_CreateNull());
        }
        journal_write(jobs, "DELETE FROM records WHERE job = ? AND +kind IN (1, 2) AND step > ?",
                      sql_integer(job->ticket.job), sql_integer(step));
    }
    if (reached > step || job->notes.owes_restart_event) {
        cJSON *data = cJSON_CreateObject();
        cJSON_AddNumberToObject(data, "step", (double)step);
        cJSON_AddNumberToObject(data, "reached_step", (double)reached);
        job_add_event(jobs, job, "restarted", data, "The program was started again, from step %lld.", (long long)step);
    }
    job->notes.owes_restart_event = false;
}

static void set_effective_batch(Jobs *jobs, Run *run, double size) {
    Job *job = run->job;
    double before = progress_of(job, "effective_batch_size");
    set_progress(jobs, job, "effective_batch_size", size);
    if (isnan(before) || before == size)
        return;
    cJSON *data = cJSON_CreateObject();
    cJSON_AddNumberToObject(data, "from", before);
    cJSON_AddNumberToObject(data, "to", size);
    rations_offer_event(jobs, job, &run->attempt.command->rations, "effective_batch_changed", data,
                        "The effective batch size changed from %.0f to %.0f.", before, size);
}

// What the ranks counted prevails over what the program announced.
static void measure_batch(Jobs *jobs, Run *run, double examples) {
    Command *command = run->attempt.command;
    double effective = progress_of(run->job, "effective_batch_size");
    if (isnan(examples) || examples == effective) {
        command->odd_batch_steps = 0;
        return;
    }
    command->odd_batch_steps = command->odd_batch == (int64_t)examples ? command->odd_batch_steps + 1 : 1;
    command->odd_batch = (int64_t)examples;
    if (isnan(effective) || command->odd_batch_steps >= STEPS_THAT_CHANGE_BATCH)
        set_effective_batch(jobs, run, examples);
}

static void check_epoch(Jobs *jobs, Run *run, const StepSum *sum) {
    Command *command = run->attempt.command;
    double ended = floor(sum->epoch + 1e-9), rows = progress_of(run->job, "num_examples");
    // An epoch that does not rise is only an index, or training has started over. What came before is of no use.
    bool rose = !(sum->epoch <= command->last_epoch);
    command->last_epoch = sum->epoch;
    if (!rose) {
        command->epochs_ended = ended;
        command->epoch_examples = 0;
    }
    if (rose || sum->epoch > ended)
        command->epoch_examples = count_add(command->epoch_examples, sum->counts[COUNT_EXAMPLES]);
    if (isnan(ended) || ended == command->epochs_ended)
        return;
    double computed = command->epoch_examples;
    bool whole_epoch = ended == command->epochs_ended + 1 && sum->epoch - ended < 1e-9;
    command->epochs_ended = ended;
    command->epoch_examples = 0;
    if (!whole_epoch || !(computed > rows) || command->told_duplicates)
        return;
    command->told_duplicates = true;
    cJSON *data = cJSON_CreateObject();
    cJSON_AddNumberToObject(data, "num_examples", rows);
    cJSON_AddNumberToObject(data, "duplicated", computed - rows);
    job_add_event(jobs, run->job, "notice", data,
                  "Epoch %.0f computed %.0f examples of a dataset of %.0f: the program's sampler duplicated %.0f, "
                  "which examples_seen includes.",
                  ended, computed, rows, computed - rows);
}

static cJSON *make_record(Jobs *jobs, const Run *run, const StepSum *sum) {
    const Job *job = run->job;
    cJSON *record = cJSON_CreateObject();
    cJSON_AddNumberToObject(record, "step", (double)sum->step);
    cJSON_AddNumberToObject(record, "epoch", sum->epoch);
    cJSON_AddNumberToObject(record, "loss", sum->weight > 0 ? sum->weighted_loss / sum->weight : NAN);
    cJSON_AddNumberToObject(record, "grad_norm", sum->grad_norm);
    cJSON_AddNumberToObject(record, "learning_rate", sum->learning_rate);
    for (int kind = 0; kind < COUNT_KINDS; kind++) {
        cJSON_AddNumberToObject(record, BATCH_COUNTS[kind], sum->counts[kind]);
        cJSON_AddNumberToObject(record, TOTALS[kind], total_with(job, kind, sum->counts[kind]));
    }
    cJSON_AddNumberToObject(record, "effective_batch_size", progress_of(job, "effective_batch_size"));
    cJSON_AddNumberToObject(record, "micro_batch_size",
                            json_number(json_get(job->status, "execution"), "micro_batch_size", NAN));
    cJSON_AddNumberToObject(record, "workers", run->workers);
    // The first step has no known start, and steps that arrive together no duration of their own.
    const Command *command = run->attempt.command;
    double seconds = command->recorded_step ? jobs->now - command->recorded_at : 0;
    cJSON_AddNumberToObject(record, "tokens_per_second", seconds > 0 ? sum->counts[COUNT_TOKENS] / seconds : NAN);
    return record;
}

static double seconds_left(Jobs *jobs, Run *run, int64_t step) {
    Attempt *attempt = &run->attempt;
    if (!attempt->first_step) {
        attempt->first_step = step;
        attempt->first_step_at = jobs->now;
        return NAN;
    }
    double pace = (jobs->now - attempt->first_step_at) / (double)(step - attempt->first_step);
    double left = pace * (progress_of(run->job, "total_steps") - (double)step);
    return left >= 0 ? ceil(left) : NAN;
}

static int64_t for_statistics(double count) {
    return count <= UINT32_MAX ? (int64_t)count : 0;
}

static void record_step(Jobs *jobs, Run *run, const StepSum *sum) {
    Command *command = run->attempt.command;
    Job *job = run->job;
    if (!command->recorded_step)
        command_go_back(jobs, job, sum->step - 1);
    measure_batch(jobs, run, sum->counts[COUNT_EXAMPLES]);
    cJSON *record = make_record(jobs, run, sum);
    copy_progress(jobs, job, record);
    rations_offer(jobs, job, &command->rations, RATION_STEPS, "metrics", record);
    if (command->rations.kinds[RATION_STEPS].waiting && !job->notes.thinned_from)
        job->notes.thinned_from = sum->step;
    set_progress(jobs, job, "eta_seconds", seconds_left(jobs, run, sum->step));
    command->recorded_step = sum->step;
    command->recorded_at = jobs->now;
    check_epoch(jobs, run, sum);
    if (!isfinite(sum->weighted_loss) && !command->told_non_finite) {
        command->told_non_finite = true;
        job_add_event(jobs, job, "notice", NULL, "The loss of step %lld is not finite.", (long long)sum->step);
    }
    job_note_step(job, sum->step);
    bulletin_count(&jobs->bulletin, &(JobStatistics){.steps = 1,
                                                     .examples = for_statistics(sum->counts[COUNT_EXAMPLES]),
                                                     .tokens = for_statistics(sum->counts[COUNT_TOKENS])});
}

void command_record_steps(Jobs *jobs, Run *run) {
    Command *command = run->attempt.command;
    int64_t passed = INT64_MAX;
    bool awaits_all = jobs->now - command->first_report_at < SILENT_RANK_SECONDS;
    for (const ProgramRank *rank = command->ranks; rank < command->ranks + run->workers; rank++)
        if (!rank->succeeded)
            passed = min_i64(passed, rank->last_step || awaits_all ? rank->last_step : JSON_MAX_INTEGER);
    for (StepSum sum; tally_take(&command->tally, passed, &sum);)
        record_step(jobs, run, &sum);
}

// Its record has been served, but the totals can still be right.
static void take_late_step(Jobs *jobs, Run *run, int rank, const StepSum *late) {
    Command *command = run->attempt.command;
    for (int kind = 0; kind < COUNT_KINDS; kind++)
        set_progress(jobs, run->job, TOTALS[kind], total_with(run->job, kind, late->counts[kind]));
    if (!command->told_late)
        job_add_event(jobs, run->job, "notice", NULL,
                      "Rank %d reported step %lld when step %lld was already recorded, so its counts are only in the "
                      "totals. Steps must rise from 1, and `reporters` tells how many reports each one has.",
                      rank, (long long)late->step, (long long)command->recorded_step);
    command->told_late = true;
}

void command_take_step(Jobs *jobs, Run *run, int rank, const cJSON *report) {
    Command *command = run->attempt.command;
    ProgramRank *own = &command->ranks[rank];
    StepSum sum = step_sum_of(report);
    if (!json_get(report, "step"))
        sum.step = own->last_step + 1;
    if (command->first_report_at == 0)
        command->first_report_at = jobs->now;
    command->longest_step_seconds = fmax(command->longest_step_seconds, jobs->now - command->stepped_at);
    command->stepped_at = jobs->now;
    own->reports = true;
    run->attempt.crew.vitals[rank].step = own->last_step = max_i64(own->last_step, sum.step);
    if (sum.step <= command->recorded_step)
        take_late_step(jobs, run, rank, &sum);
    else
        jobs->journal.incomplete |= !tally_add(&command->tally, &sum);
    command_record_steps(jobs, run);
}

void command_take_plan(Jobs *jobs, Run *run, const cJSON *report) {
    static const char *const PROGRESS[] = {"num_examples", "total_steps"};
    static const char *const EXECUTION[] = {"micro_batch_size", "gradient_accumulation_steps"};
    Job *job = run->job;
    cJSON *execution = cJSON_GetObjectItemCaseSensitive(job->status, "execution");
    for (size_t i = 0; i < COUNT_OF(PROGRESS); i++)
        if (json_integer(report, PROGRESS[i], -1) >= 0)
            set_progress(jobs, job, PROGRESS[i], json_number(report, PROGRESS[i], NAN));
    for (size_t i = 0; i < COUNT_OF(EXECUTION); i++)
        if (json_integer(report, EXECUTION[i], 0) > 0)
            json_set(execution, EXECUTION[i], cJSON_CreateNumber(json_number(report, EXECUTION[i], NAN)));
    if (json_string(report, "precision", NULL))
        json_set(execution, "precision", cJSON_CreateString(json_string(report, "precision", "")));
    if (json_integer(report, "effective_batch_size", 0) > 0)
        set_effective_batch(jobs, run, json_number(report, "effective_batch_size", NAN));
    job_touch(jobs, job);
}

void command_take_evaluation(Jobs *jobs, Run *run, const cJSON *report) {
    static const char *const MEASURES[] = {"loss", "perplexity", "accuracy"};
    static const char *const COUNTS[] = {"examples", "tokens", "target_tokens"};
    Job *job = run->job;
    cJSON *record = cJSON_CreateObject();
    cJSON_AddNumberToObject(record, "step", (double)json_integer(report, "step", job_step(job)));
    for (size_t i = 0; i < COUNT_OF(MEASURES); i++)
        cJSON_AddNumberToObject(record, MEASURES[i], json_number(report, MEASURES[i], NAN));
    for (size_t i = 0; i < COUNT_OF(COUNTS); i++)
        cJSON_AddNumberToObject(record, COUNTS[i],
                                json_integer(report, COUNTS[i], -1) >= 0 ? json_number(report, COUNTS[i], NAN) : NAN);
    if (cJSON_IsObject(json_get(report, "metrics")))
        json_set(record, "metrics", cJSON_Duplicate(json_get(report, "metrics"), true));
    rations_offer(jobs, job, &run->attempt.command->rations, RATION_EVALUATIONS, "evaluation", record);
}
