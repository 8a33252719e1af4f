#include "jobs/state/retention.h"

size_t retention_mark(SavedStep *saved, size_t count, const RetentionPolicy *policy) {
    int64_t kept = 0;
    for (size_t i = 0; i < count; i++)
        kept += !saved[i].recovery && saved[i].step == policy->best_step;
    bool wants_recovery = !policy->succeeded, wants_latest = true;
    size_t doomed = 0;
    for (size_t i = count; i-- > 0;) {
        bool best = saved[i].step == policy->best_step, wanted;
        if (saved[i].recovery) {
            wanted = wants_recovery;
            wants_recovery = false;
        } else {
            wanted = wants_latest || policy->limit <= 0 || kept < policy->limit;
            wants_latest = false;
            kept += wanted && !best;
        }
        saved[i].doomed = !wanted && !best;
        doomed += saved[i].doomed;
    }
    return doomed;
}
