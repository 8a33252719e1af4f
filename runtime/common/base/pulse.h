// What this process is doing, for the supervisor. One process is one rank, so the pulse is process-wide.
// Any thread may call these. The link (runtime/common/protocol/link.h) sends a snapshot several times a second.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    const char *phase;
    int64_t step;  // the step being worked on, from 1; 0 before the first
    uint64_t work; // rises only when real work finishes
    bool waiting;  // blocked until other ranks reach a collective
    struct {
        int64_t done, total; // total is 0 when unknown
        const char *unit;    // NULL when the phase has no measure
    } progress;
    struct {
        int64_t sequence; // collectives entered so far
        const char *operation;
        int64_t bytes;
        uint32_t history; // digest of every operation and size so far: equal sequences must have equal histories
    } collective;
} Pulse;

// Strings must be literals. Entering a phase clears `progress`.
void pulse_enter(const char *phase);
void pulse_set_step(int64_t step);
// Call at least every few hundred milliseconds of real work, and never from a loop that waits.
void pulse_advance(void);
// Also advances, if `done` changed.
void pulse_set_progress(int64_t done, int64_t total, const char *unit);
void pulse_enter_collective(const char *operation, int64_t bytes);
void pulse_set_waiting(bool waiting);
Pulse pulse_snapshot(void);

// A thread that works beside the rank's real work calls this, so that it cannot hide a stall of that: it then advances
// and waits for the rank only while the rank follows it.
void pulse_enter_background(void);
void pulse_follow_background(bool follows);
