#include "jobs/state/residence.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "jobs/state/job_text.h"
#include "runtime/common/base/clock.h"

static void job_free(Job *job) {
    job_clear(job);
    free(job);
}

static bool take_row(void *job, const JobRow *row, Error *error) {
    return job_from_row(job, row, error);
}

// By `id`, or by `number` if that is NULL.
static Job *load(Ledger *ledger, const char *id, int64_t number, Error *error) {
    Job *job = ledger->loaded;
    while (job && (id ? strcmp(job->id.text, id) != 0 : job->ticket.job != number))
        job = job->next;
    if (job)
        return !job->deleted || job_not_found(job->id.text, error) ? job : NULL;
    if (!(job = malloc(sizeof *job))) {
        fail_memory(error);
        return NULL;
    }
    *job = (Job){.next = ledger->loaded, .ledger = ledger};
    if (job_rows_find(ledger->store, id, number, take_row, job, error) &&
        checkpoint_rows_read(ledger->store, job->ticket.job, &job->saved, &job->saved_count, error))
        return ledger->loaded = job;
    job_free(job);
    return NULL;
}

Job *job_load(Ledger *ledger, const char *id, Error *error) {
    return load(ledger, id, 0, error);
}

Job *job_load_number(Ledger *ledger, int64_t number, Error *error) {
    return load(ledger, NULL, number, error);
}

void ledger_unload_idle(Ledger *ledger) {
    for (Job **link = &ledger->loaded, *job; (job = *link);)
        if (job->run || job->batch > ledger->journal.committed_batch) {
            link = &job->next;
        } else {
            *link = job->next;
            job_free(job);
        }
}

void job_write_spec(Job *job) {
    JobText text = {0};
    job_require(job, job_print_spec(job, &text));
    job_row_update_spec(&job->ledger->journal, &job->ticket, &job->spec, text.spec.data);
    job_text_free(&text);
}

static void announce(Journal *journal, const SqlValue *values) {
    const Ledger *ledger = journal->owner.context;
    if (ledger->on_change)
        ledger->on_change(ledger->context, values[1].text);
}

static void write_row(Job *job) {
    JobText text = {0};
    JobRow row;
    job->status.updated_at = (int64_t)clock_unix();
    job_require(job, job_to_row(job, &text, &row));
    job_row_update(&job->ledger->journal, &row);
    journal_after(&job->ledger->journal, announce, sql_text(job->id.text));
    job_text_free(&text);
}

static void gather(void *context) {
    Ledger *ledger = context;
    if (ledger->queue_changed)
        ledger->publish_devices(ledger->publisher);
    for (Job *job = ledger->loaded; job; job = job->next)
        if (job->batch == ledger->journal.open_batch)
            write_row(job);
}

static void settle(void *context, bool trouble_changed) {
    Ledger *ledger = context;
    ledger_unload_idle(ledger);
    ledger->queue_changed |= trouble_changed;
    ledger_wake_supervisor(ledger);
}

void ledger_init(Ledger *ledger, const JobsOptions *options) {
    *ledger = (Ledger){.quiet = options->quiet,
                       .on_change = options->on_change,
                       .context = options->context,
                       .wake = -1,
                       .wake_courier = -1,
                       .wake_plotter = -1,
                       .bulletin = {.lock = PTHREAD_MUTEX_INITIALIZER},
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .queue_changed = true};
    journal_init(&ledger->journal, (JournalOwner){&ledger->lock, ledger, gather, settle});
}

static bool open_eventfd(int *descriptor, Error *error) {
    return (*descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) >= 0 ||
           fail_errno(error, ERROR_INTERNAL, "cannot create an eventfd");
}

bool ledger_open(Ledger *ledger, const JobsOptions *options, Error *error) {
    if (!receivers_open(&ledger->receivers, &options->webhooks, error) || !open_eventfd(&ledger->wake, error) ||
        !open_eventfd(&ledger->wake_courier, error) || !open_eventfd(&ledger->wake_plotter, error))
        return false;
    if (options->database_folder && !store_link_database(options->data_folder, options->database_folder, error))
        return false;
    ledger->store = store_open(options->data_folder, error);
    ledger->janitor = ledger->store ? janitor_start(ledger->store, error) : NULL;
    return ledger->janitor && job_rows_count(ledger->store, &ledger->bulletin.statistics, error);
}

bool ledger_start(Ledger *ledger, Error *error) {
    return journal_start(&ledger->journal, ledger->store, ledger->janitor, error);
}

void ledger_close(Ledger *ledger) {
    journal_stop(&ledger->journal);
    janitor_stop(ledger->janitor);
    for (Job *job; (job = ledger->loaded);) {
        ledger->loaded = job->next;
        job_free(job);
    }
    bulletin_free(&ledger->bulletin);
    store_close(ledger->store);
    receivers_free(&ledger->receivers);
    int descriptors[] = {ledger->wake, ledger->wake_courier, ledger->wake_plotter};
    for (size_t i = 0; i < COUNT_OF(descriptors); i++)
        if (descriptors[i] >= 0)
            close(descriptors[i]);
}
