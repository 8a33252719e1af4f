#include "runtime/train/round.h"

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"

static bool run_batch(const Round *round, const ExampleRow *rows, int64_t count, bool is_idle, Error *error) {
    for (int64_t i = 0; i < count; i++)
        feed_add(round->feed, &rows[i], 0);
    ObjectiveBatch batch;
    return feed_forward(round->feed, is_idle, &batch, error) &&
           round->finish_batch(round->context, &batch, rows, error);
}

bool round_run(const Round *round, bool *abandoned, Error *error) {
    const Feed *feed = round->feed;
    int64_t own = share_rows(round->rows, round->count, feed_dealing(feed, round->team->group)), done = 0;
    for (bool goes_on = true; goes_on;) {
        int64_t taken = share_next_batch(round->rows + done, own - done, feed->limits);
        pulse_set_progress(round->before + done * round->count / max_i64(own, 1), round->total, round->unit);
        if (!passes_go_on(feed->engine, round->team, done < own, &goes_on, error) ||
            (goes_on && !run_batch(round, round->rows + done, taken, done == own, error)))
            return false;
        done += goes_on ? taken : 0;
    }
    double left_out = (double)(own - done);
    if (!team_sum(round->team, &left_out, 1, error))
        return false;
    *abandoned = left_out > 0;
    return true;
}
