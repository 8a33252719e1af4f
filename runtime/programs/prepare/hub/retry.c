#include "runtime/programs/prepare/hub/retry.h"

#include <math.h>
#include <unistd.h>

#include "runtime/common/base/clock.h"
#include "runtime/common/base/json.h"
#include "runtime/common/base/pulse.h"

// A Hub that has never answered is more likely out of reach than in trouble.
enum { TRIES = 8, TRIES_UNANSWERED = 4 };
// Five of the Hub's 5-minute windows fit, which is as many as huggingface_hub sits out.
enum { MAX_WAIT_SECONDS = 1800, TICK_MICROSECONDS = 50000 };

// The wait has an end, so it may count as work: the supervisor would take it for a stall otherwise.
static void wait_visibly(double seconds) {
    Pulse before = pulse_snapshot();
    pulse_enter("waiting_for_hub");
    double start = clock_monotonic();
    while (clock_monotonic() < start + seconds) {
        pulse_set_progress((int64_t)(clock_monotonic() - start), (int64_t)ceil(seconds), "seconds");
        pulse_advance();
        usleep(TICK_MICROSECONDS);
    }
    pulse_enter(before.phase);
    pulse_set_progress(before.progress.done, before.progress.total, before.progress.unit);
}

static bool wait_as_told(HubRetry *retry, double delay, Error *error) {
    double seconds = delay + 1; // the Hub rounds to whole seconds
    if ((retry->waited_seconds += seconds) > MAX_WAIT_SECONDS)
        return fail_within(error, error->code, "a wait of %.0f s would pass the limit of %d s of waiting for one file",
                           delay, MAX_WAIT_SECONDS);
    cJSON *data = cJSON_CreateObject();
    cJSON_AddNumberToObject(data, "wait_seconds", seconds);
    link_send_event(retry->link, "notice", data, "Waiting %.0f s for %s, as the Hub asks: %s", seconds, retry->file,
                    error->message);
    wait_visibly(seconds);
    return true;
}

bool hub_retry(HubRetry *retry, const HubReply *reply, Error *error) {
    if (error->code != ERROR_DOWNLOAD_FAILED ||
        ++retry->failures >= (hub_client_was_answered(retry->client) ? TRIES : TRIES_UNANSWERED))
        return false;
    double delay = hub_status_may_pass(reply->last.status) ? hub_reply_delay(reply) : -1;
    if (delay >= 0)
        return wait_as_told(retry, delay, error);
    wait_visibly(fmin(ldexp(0.1, retry->failures), hub_client_settings(retry->client)->download_seconds));
    return true;
}
