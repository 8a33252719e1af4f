// What the ranks' pulses and errors mean: who stalled, who waits for whom, and what is worth a restart.
// Pure decisions: nothing here has state or side effects.
#pragma once

#include <stdint.h>

#include "runtime/common/base/error.h"

enum { NO_RANK = -1 };

// What is known of a rank. Times are the supervisor's, which stand still while it is not watching.
typedef struct {
    char phase[32];
    int64_t step, work;
    bool waiting;
    bool finished;      // it has said its last word, or is gone
    double heard_at;    // its last message
    double advanced_at; // the last rise of `work`
    double waited_at;   // the last pulse that said `waiting`
    struct {
        int64_t done, total;
        char unit[16]; // empty when the phase has no measure
    } progress;
    struct {
        int64_t sequence, bytes, history;
        char operation[32];
    } collective;
} Vitals;

typedef struct {
    Error error;
    int rank; // or NO_RANK
    char phase[32];
    int64_t step;
    int signal, exit_status; // of a process that died; 0 and -1 where they do not apply
    bool host_lost;          // the rank's whole host is out of reach
} Fault;

// A fault at the rank's phase and step, whose `error` is yet to be set.
Fault fault_at(const Vitals *ranks, int rank);

// Each returns whether it found a fault.
bool diagnose_stall(const Vitals *ranks, int count, double now, double timeout, Fault *fault);
bool diagnose_mismatch(const Vitals *ranks, int count, Fault *fault);

// Whether the rank has yet to open its device, or to reach its peers.
bool rank_is_starting(const Vitals *rank);
// A silent rank does not count as waiting, whatever it last said.
bool rank_is_waiting(const Vitals *rank, double now);
// Whether rank `waiter` is blocked on rank `other`.
bool rank_waits_for(const Vitals *ranks, int count, int waiter, int other, double now);

// Whether `fault` is a likelier root cause than one reported before it.
bool fault_explains(const Fault *fault, const Fault *earlier);
// Whether another attempt might go differently.
bool fault_is_transient(const Fault *fault);
