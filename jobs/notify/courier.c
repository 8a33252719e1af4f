#include "jobs/notify/courier.h"

#include <math.h>
#include <stdlib.h>

#include "jobs/common/threads.h"
#include "jobs/notify/post.h"
#include "jobs/state/history.h"
#include "jobs/state/residence.h"
#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/clock.h"
#include "runtime/common/base/log.h"

static const double RETRY_SECONDS[] = {1, 4, 15, 60, 300, 900, 3600}; // the last repeats
static const double IDLE_SECONDS = 60, TROUBLE_SECONDS = 1, COMMIT_SECONDS = 0.02;
enum { GIVE_UP_HOURS = 72 };
// Each receiver has connections of its own: its part of all, within these bounds.
enum { ALL_CONNECTIONS = 64, LEAST_SHARE = 2, MOST_SHARE = 16 };

// A notification from the start of a try until its outcome is committed. Till then its row still says that it is due.
typedef struct Errand {
    struct Errand *next;
    int64_t number, job, created_at, tries;
    ResourceId id, type;
    char *receiver;
    Post post;
    int64_t batch; // of the journal, that has its outcome; 0 while it is being sent
} Errand;

struct Courier {
    Ledger *ledger;
    CURLM *transfers;
    Errand *errands;
    int share;
    double look_at; // Unix time at which the database may have more to send
    double parting_seconds;
    _Atomic double stop_at; // monotonic; 0 until it is stopped
    pthread_t thread;
};

// Returns false if the job could not be read for now. A deleted one needs no telling.
static bool tell_job(Courier *courier, const Errand *errand, bool gives_up, const Error *cause) {
    Error error;
    Job *job = job_load_number(courier->ledger, errand->job, &error);
    if (!job && error_blames_machine(&error))
        return false;
    const char *verdict = gives_up ? "is given up" : "will be sent again";
    if (!courier->ledger->quiet)
        log_line("the webhook %s of %s %s: %s", errand->type.text, job ? job->id.text : "a deleted job", verdict,
                 cause->message);
    if (!job)
        return true;
    cJSON *data = cJSON_CreateObject();
    cJSON_AddStringToObject(data, "webhook_id", errand->id.text);
    cJSON_AddStringToObject(data, "type", errand->type.text);
    cJSON_AddNumberToObject(data, "tries", (double)errand->tries + 1);
    job_add_event(job, gives_up ? "webhook_failed" : "webhook_delayed", data, "The webhook %s %s: %s.",
                  errand->type.text, verdict, cause->message);
    return true;
}

static void conclude(Courier *courier, Errand *errand, PostOutcome outcome, const Error *cause) {
    Ledger *ledger = courier->ledger;
    double now = clock_unix();
    bool retries = outcome == POST_FAILED && now < (double)errand->created_at + GIVE_UP_HOURS * 3600;
    double delay = RETRY_SECONDS[min_i64(errand->tries, COUNT_OF(RETRY_SECONDS) - 1)];
    pthread_mutex_lock(&ledger->lock);
    if (outcome != POST_TAKEN && (!retries || errand->tries == 0))
        retries |= !tell_job(courier, errand, !retries, cause); // nothing is given up in silence
    if (retries)
        notification_row_postpone(&ledger->journal, errand->number, now + delay);
    else
        notification_row_remove(&ledger->journal, errand->number, errand->job);
    errand->batch = journal_touch(&ledger->journal);
    pthread_mutex_unlock(&ledger->lock);
}

static void hang_up(Courier *courier, Errand *errand) {
    if (errand->post.transfer)
        curl_multi_remove_handle(courier->transfers, errand->post.transfer);
    post_close(&errand->post);
}

static void set_out(Courier *courier, const NotificationRow *row) {
    Errand *errand = malloc(sizeof *errand);
    char *receiver = errand ? strdup(row->receiver) : NULL;
    if (!receiver) {
        free(errand);
        courier->look_at = fmin(courier->look_at, clock_unix() + TROUBLE_SECONDS);
        return;
    }
    *errand = (Errand){.next = courier->errands,
                       .number = row->number,
                       .job = row->job,
                       .created_at = row->created_at,
                       .tries = row->tries,
                       .id = resource_id(row->id),
                       .type = resource_id(row->type),
                       .receiver = receiver};
    courier->errands = errand;
    Error error;
    if (post_open(&errand->post, &courier->ledger->receivers, row, &error) &&
        (curl_multi_add_handle(courier->transfers, errand->post.transfer) == CURLM_OK || fail_memory(&error)))
        return;
    hang_up(courier, errand);
    conclude(courier, errand, POST_FAILED, &error);
}

static void consider(void *context, const NotificationRow *row) {
    Courier *courier = context;
    int under_way = 0;
    for (const Errand *errand = courier->errands; errand; errand = errand->next) {
        if (errand->number == row->number)
            return;
        under_way += strcmp(errand->receiver, row->receiver) == 0;
    }
    if (row->due > clock_unix())
        courier->look_at = fmin(courier->look_at, row->due);
    else if (under_way < courier->share)
        set_out(courier, row);
}

static void look_for_work(Courier *courier) {
    courier->look_at = clock_unix() + IDLE_SECONDS;
    if (!notification_rows_next(courier->ledger->store, courier->share + 1, consider, courier, &(Error){0}))
        courier->look_at = clock_unix() + TROUBLE_SECONDS;
}

static void advance_posts(Courier *courier) {
    int count;
    curl_multi_perform(courier->transfers, &count);
    for (const CURLMsg *done; (done = curl_multi_info_read(courier->transfers, &count));) {
        Errand *errand = courier->errands;
        while (errand && errand->post.transfer != done->easy_handle)
            errand = errand->next;
        if (!errand)
            continue;
        Error cause;
        PostOutcome outcome = post_judge(&errand->post, done->data.result, &cause);
        hang_up(courier, errand);
        conclude(courier, errand, outcome, &cause);
    }
}

static void drop(Courier *courier, Errand **link) {
    Errand *errand = *link;
    *link = errand->next;
    hang_up(courier, errand);
    free(errand->receiver);
    free(errand);
}

// Returns whether others still wait for their commit.
static bool drop_committed(Courier *courier) {
    bool waiting = false;
    for (Errand **link = &courier->errands; *link;) {
        bool committed = false;
        if ((*link)->batch) {
            pthread_mutex_lock(&courier->ledger->lock);
            committed = (*link)->batch <= courier->ledger->journal.committed_batch;
            pthread_mutex_unlock(&courier->ledger->lock);
            waiting |= !committed;
        }
        if (committed) {
            drop(courier, link);
            courier->look_at = 0;
        } else {
            link = &(*link)->next;
        }
    }
    return waiting;
}

static void rest(Courier *courier, double seconds) {
    struct curl_waitfd wake = {.fd = courier->ledger->wake_courier, .events = CURL_WAIT_POLLIN};
    curl_multi_poll(courier->transfers, &wake, 1, (int)ceil(1e3 * fmax(fmin(seconds, IDLE_SECONDS), 0)), NULL);
    if (eventfd_read(wake.fd, &(eventfd_t){0}) == 0)
        courier->look_at = 0;
}

static void *run_courier(void *argument) {
    Courier *courier = argument;
    for (double stop_at; !(stop_at = courier->stop_at) || clock_monotonic() < stop_at;) {
        if (stop_at || clock_unix() >= courier->look_at)
            look_for_work(courier);
        if (stop_at && !courier->errands)
            break;
        advance_posts(courier);
        bool hurried = drop_committed(courier) || stop_at;
        rest(courier, fmin(courier->look_at - clock_unix(), hurried ? COMMIT_SECONDS : IDLE_SECONDS));
    }
    while (courier->errands)
        drop(courier, &courier->errands);
    return NULL;
}

Courier *courier_start(Ledger *ledger, double parting_seconds, Error *error) {
    Courier *courier = malloc(sizeof *courier);
    CURLM *transfers = courier && curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK ? curl_multi_init() : NULL;
    if (transfers) {
        int64_t part = ALL_CONNECTIONS / max_i64(ledger->receivers.count, 1);
        *courier = (Courier){.ledger = ledger,
                             .transfers = transfers,
                             .share = (int)min_i64(max_i64(part, LEAST_SHARE), MOST_SHARE),
                             .parting_seconds = parting_seconds};
    }
    if (transfers ? thread_start(&courier->thread, "courier", run_courier, courier, error) : fail_memory(error))
        return courier;
    curl_multi_cleanup(transfers);
    free(courier);
    return NULL;
}

void courier_stop(Courier *courier) {
    if (!courier)
        return;
    courier->stop_at = clock_monotonic() + courier->parting_seconds;
    eventfd_write(courier->ledger->wake_courier, 1);
    pthread_join(courier->thread, NULL);
    curl_multi_cleanup(courier->transfers);
    free(courier);
}
