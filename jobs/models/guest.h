// A model that is loaded to answer questions. It is a guest on its device: jobs come first. All that takes a Guest
// needs the ledger's lock.
//
//   WAITING -> LOADING -> READY -> LEAVING -> STUCK
//      ^-- if it needs the CPU alone --'
#pragma once

#include "jobs/common/question.h"
#include "jobs/launch/crew.h"
#include "jobs/models/weights.h"
#include "jobs/run/site.h"

enum { GUEST_MAX_QUESTIONS = 32 };

typedef enum {
    GUEST_WAITING, // for a device
    GUEST_LOADING,
    GUEST_READY,
    GUEST_LEAVING, // killed, and holding its device until its process is gone
    GUEST_STUCK,   // that took too long: its GPU is unavailable, and its place on the CPU is given up
} GuestStage;

typedef struct Guest {
    struct Guest *next;
    Site *site;
    WeightsKey key;
    char name[64]; // job-ID@step
    cJSON *start;  // its `start` message, but for the device
    LaunchOrder order;
    char log_name[40];
    bool wants_cpu;
    double stall_seconds, gpu_start_seconds;

    GuestStage stage;
    GpuSet gpu;       // none on the CPU
    bool has_company; // on the CPU, as it began to load
    bool needs_alone; // it did not fit beside that
    bool retiring;    // takes no more questions, and leaves when it has none
    double deadline;  // for a device; for its answers, if it retires; or for its process to end
    double used_at;   // when it last had a question
    Crew crew;
    Question *questions[GUEST_MAX_QUESTIONS]; // oldest first. It has been sent them if it is ready
    int question_count;
} Guest;

Guest *guest_create(Site *site, const Job *job, WeightsKey key, Error *error);
void guest_free(Guest *guest);

static inline bool guest_is_present(const Guest *guest) {
    return guest->stage == GUEST_LOADING || guest->stage == GUEST_READY;
}

// After a failure the question is still the caller's.
bool guest_ask(Guest *guest, Question *question, Error *error);
void guest_launch(Guest *guest, GpuSet gpu);
// Has it leave once it has answered what it was asked, or after `seconds`, which may be infinite.
void guest_retire(Guest *guest, double seconds);
// Fails its questions, and kills its process.
void guest_dismiss(Guest *guest, const Error *reason);

// Reads once from its channel. Returns whether there may be more to read.
bool guest_receive(Guest *guest);
// Called every turn. False once nothing is left of it.
bool guest_advance(Guest *guest);
