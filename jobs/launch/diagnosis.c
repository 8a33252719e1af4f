#include "jobs/launch/diagnosis.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

// Five pulses missed.
static const double SILENT_SECONDS = 1;

Fault fault_at(const Vitals *ranks, int rank) {
    Fault fault = {.rank = rank, .step = ranks[rank].step, .exit_status = -1};
    memcpy(fault.phase, ranks[rank].phase, sizeof fault.phase);
    return fault;
}

// How long a rank has been free to work without doing any.
static double unexcused_seconds(const Vitals *rank, double now) {
    return now - fmax(rank->advanced_at, rank->waited_at);
}

// A waiting rank is excused for as long as it says so and some other rank advances.
static bool is_stalled(const Vitals *ranks, int count, double now, double timeout) {
    bool any_active = false, any_advanced = false;
    for (const Vitals *rank = ranks; rank < ranks + count; rank++) {
        any_advanced |= now - rank->advanced_at < timeout;
        if (rank->finished)
            continue;
        any_active = true;
        if (unexcused_seconds(rank, now) >= timeout)
            return true;
    }
    return any_active && !any_advanced;
}

// From the least to the most telling. A silent rank's last pulse may well say that it waits.
typedef enum { SIGN_NONE, SIGN_BEHIND, SIGN_NOT_WAITING, SIGN_SILENT } Sign;

static Sign sign_of(const Vitals *rank, int64_t furthest_collective, double now, double timeout) {
    if (rank->finished)
        return SIGN_NONE;
    if (now - rank->heard_at >= timeout / 2)
        return SIGN_SILENT;
    if (!rank->waiting)
        return SIGN_NOT_WAITING;
    return rank->collective.sequence < furthest_collective ? SIGN_BEHIND : SIGN_NONE;
}

static bool is_worse(const Vitals *a, const Vitals *b, Sign sign, double now) {
    if (sign == SIGN_BEHIND)
        return a->collective.sequence < b->collective.sequence;
    return unexcused_seconds(a, now) > unexcused_seconds(b, now);
}

bool diagnose_stall(const Vitals *ranks, int count, double now, double timeout, Fault *fault) {
    if (!is_stalled(ranks, count, now, timeout))
        return false;
    int64_t furthest = 0;
    for (int rank = 0; rank < count; rank++)
        if (ranks[rank].collective.sequence > furthest)
            furthest = ranks[rank].collective.sequence;
    int culprit = 0;
    Sign worst = SIGN_NONE;
    for (int rank = 0; rank < count; rank++) {
        Sign sign = sign_of(&ranks[rank], furthest, now, timeout);
        if (sign > worst || (sign && sign == worst && is_worse(&ranks[rank], &ranks[culprit], sign, now))) {
            culprit = rank;
            worst = sign;
        }
    }
    *fault = fault_at(ranks, culprit);
    if (worst == SIGN_NONE && count > 1) {
        fault->rank = NO_RANK;
        error_set(&fault->error, ERROR_WORKER_STALLED, "all waited %g s for each other", timeout);
    } else {
        error_set(&fault->error, ERROR_WORKER_STALLED, "%s for %g s",
                  worst == SIGN_SILENT ? "stopped answering and made no progress" : "made no progress", timeout);
    }
    return true;
}

static bool disagree(const Vitals *a, const Vitals *b) {
    return a->collective.sequence && a->collective.sequence == b->collective.sequence &&
           a->collective.history != b->collective.history;
}

static int count_opponents(const Vitals *ranks, int count, int rank, int *example) {
    int opponents = 0;
    for (int other = 0; other < count; other++)
        if (disagree(&ranks[rank], &ranks[other]) && opponents++ == 0)
            *example = other;
    return opponents;
}

bool diagnose_mismatch(const Vitals *ranks, int count, Fault *fault) {
    int odd = 0, usual = 0, most_opponents = 0;
    for (int rank = count - 1; rank >= 0; rank--) {
        int example = 0, opponents = count_opponents(ranks, count, rank, &example);
        if (opponents > most_opponents) {
            most_opponents = opponents;
            odd = rank;
            usual = example;
        }
    }
    if (!most_opponents)
        return false;
    const Vitals *a = &ranks[odd], *b = &ranks[usual];
    *fault = fault_at(ranks, odd);
    if (a->collective.bytes == b->collective.bytes && strcmp(a->collective.operation, b->collective.operation) == 0)
        error_set(&fault->error, ERROR_COLLECTIVE_MISMATCH,
                  "rank %d and rank %d entered different collectives before collective %lld", odd, usual,
                  (long long)a->collective.sequence);
    else
        error_set(&fault->error, ERROR_COLLECTIVE_MISMATCH,
                  "at collective %lld, rank %d entered %s of %lld bytes but rank %d entered %s of %lld bytes",
                  (long long)a->collective.sequence, odd, a->collective.operation, (long long)a->collective.bytes,
                  usual, b->collective.operation, (long long)b->collective.bytes);
    return true;
}

bool rank_is_starting(const Vitals *rank) {
    return !rank->finished && (strcmp(rank->phase, "starting") == 0 || strcmp(rank->phase, "connecting") == 0);
}

bool rank_is_waiting(const Vitals *rank, double now) {
    return rank->waiting && !rank->finished && now - rank->heard_at < SILENT_SECONDS;
}

bool rank_waits_for(const Vitals *ranks, int count, int waiter, int other, double now) {
    if (!rank_is_waiting(&ranks[waiter], now))
        return false;
    if (!rank_is_waiting(&ranks[other], now))
        return true;
    // Pulses are not simultaneous, so sequence numbers decide only when nothing plainer does.
    for (int rank = 0; rank < count; rank++)
        if (!rank_is_waiting(&ranks[rank], now))
            return false;
    return ranks[other].collective.sequence < ranks[waiter].collective.sequence;
}

static int depth_of_cause(ErrorCode code) {
    switch (code) {
    case ERROR_COLLECTIVE_FAILED: // what a rank sees of another's failure
        return 0;
    case ERROR_WORKER_DIED:
    case ERROR_WORKER_STALLED:
    case ERROR_DEVICE_FAILED:
    case ERROR_INTERNAL:
        return 1;
    case ERROR_COLLECTIVE_MISMATCH: // a failing rank may leave the common path
        return 2;
    default:
        return 3;
    }
}

bool fault_explains(const Fault *fault, const Fault *earlier) {
    return depth_of_cause(fault->error.code) > depth_of_cause(earlier->error.code);
}

bool fault_is_transient(const Fault *fault) {
    ErrorCode code = fault->error.code;
    return code == ERROR_WORKER_DIED || code == ERROR_WORKER_STALLED || code == ERROR_COLLECTIVE_FAILED ||
           code == ERROR_DEVICE_FAILED;
}
