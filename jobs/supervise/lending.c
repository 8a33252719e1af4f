#include "jobs/supervise/lending.h"

#include <math.h>
#include <string.h>

// Two, so that a base and its tuned model can answer side by side.
enum { MAX_GUESTS_ON_CPU = 2, MAX_WAITING_GUESTS = 16 };
// How long a job waits for a model on its GPU to finish the answers that it has begun.
static const double RECALL_SECONDS = 10;

static const Error SHUTTING_DOWN = {.code = ERROR_QUEUE_FULL, .message = "the server is shutting down"};

bool lending_ask(Devices *devices, const Job *job, WeightsKey key, Question *question, Error *error) {
    if (devices->site->shutdown_deadline > 0) {
        *error = SHUTTING_DOWN;
        return false;
    }
    int waiting = 0;
    Guest **link = &devices->guests;
    for (; *link; link = &(*link)->next) {
        Guest *guest = *link;
        if (memcmp(&guest->key, &key, sizeof key) == 0 && !guest->retiring && guest->stage < GUEST_LEAVING)
            return guest_ask(guest, question, error);
        waiting += guest->stage == GUEST_WAITING;
    }
    if (waiting >= MAX_WAITING_GUESTS)
        return fail(error, ERROR_QUEUE_FULL,
                    "the limit of %d models that wait to be loaded is reached; try again later", MAX_WAITING_GUESTS);
    devices->ledger->queue_changed = true;
    return (*link = guest_create(devices->site, job, key, error)) && guest_ask(*link, question, error);
}

void lending_forget(Devices *devices, const Job *job) {
    Error reason;
    error_set_field(&reason, ERROR_NOT_FOUND, "model", "%s was deleted", job->id.text);
    for (Guest *guest = devices->guests; guest; guest = guest->next)
        if (guest->key.job == job->ticket.job)
            guest_dismiss(guest, &reason);
}

bool lending_clear_cpu(Devices *devices) {
    bool clear = true;
    for (Guest *guest = devices->guests; guest; guest = guest->next) {
        if (guest->gpu)
            continue;
        if (guest->stage == GUEST_READY && !guest->question_count)
            guest_retire(guest, 0);
        clear &= guest->stage != GUEST_LEAVING;
    }
    return clear;
}

// Only those that would let a job start now: one that also waits for other jobs has no use for them yet.
static void recall_gpus(Devices *devices) {
    const Queue *queue = &devices->ledger->bulletin.lanes[LANE_GPU];
    Fleet fleet = devices->ledger->fleet;
    if (!fleet.lent || schedule_gpus(queue->tickets, queue->count, &fleet).ticket)
        return;
    fleet.held &= ~fleet.lent;
    GpuSet needed = schedule_gpus(queue->tickets, queue->count, &fleet).gpus;
    for (Guest *guest = devices->guests; guest; guest = guest->next)
        if (guest->gpu & needed && guest_is_present(guest))
            guest_retire(guest, RECALL_SECONDS);
}

// Of the guests on GPUs, or of those on the CPU.
typedef struct {
    int count;
    bool any_loading, any_retiring, any_leaving;
    Guest *next_to_go; // an idle one if there is any, and the longest unused
} Company;

static bool goes_before(const Guest *a, const Guest *b) {
    return !a->question_count != !b->question_count ? !a->question_count : a->used_at < b->used_at;
}

static Company company_on(const Devices *devices, bool gpus) {
    Company company = {0};
    for (Guest *guest = devices->guests; guest; guest = guest->next) {
        if (guest->stage == GUEST_WAITING || guest->stage == GUEST_STUCK || (guest->gpu != 0) != gpus)
            continue;
        company.count++;
        company.any_loading |= guest->stage == GUEST_LOADING;
        company.any_retiring |= guest->retiring;
        company.any_leaving |= guest->stage == GUEST_LEAVING;
        if (!company.next_to_go || goes_before(guest, company.next_to_go))
            company.next_to_go = guest;
    }
    return company;
}

// One that retires may take long over its answers, so it is not waited for once another is idle.
static void make_room(const Company *company) {
    Guest *guest = company->next_to_go;
    if (guest && !company->any_leaving && !(guest->question_count && company->any_retiring))
        guest_retire(guest, INFINITY);
}

// One loads at a time, since each judges by the memory that is free as it begins.
static void place_on_cpu(Devices *devices, Guest *guest) {
    Company company = company_on(devices, false);
    guest->has_company = company.count > 0;
    if (company.count >= (guest->needs_alone ? 1 : MAX_GUESTS_ON_CPU))
        make_room(&company);
    else if (!company.any_loading)
        guest_launch(guest, 0);
}

// Returns false if it is to use the CPU instead.
static bool place_on_gpu(Devices *devices, Guest *guest, double now) {
    const Fleet *fleet = &devices->ledger->fleet;
    GpuSet not_with_jobs = fleet->present & (~fleet->held | fleet->lent);
    if (guest->wants_cpu || !not_with_jobs || devices->ledger->bulletin.lanes[LANE_GPU].count)
        return false;
    GpuSet idle = schedule_idle_gpus(fleet);
    Company company = company_on(devices, true);
    if (fleet->present & ~fleet->held && !devices_are_fresh(devices, now))
        probe_start(&devices->probe, now);
    else if (idle)
        guest_launch(guest, gpu_bit(gpu_at(idle, gpu_count(idle) - 1))); // jobs take theirs from the other end
    else if (company.count)
        make_room(&company);
    else
        return false;
    return true;
}

void lending_dispatch(Devices *devices, double now) {
    recall_gpus(devices);
    bool cpu_is_awaited = false; // later guests would keep one that needs it alone from ever having it
    for (Guest *guest = devices->guests; guest; guest = guest->next) {
        if (guest->stage != GUEST_WAITING)
            continue;
        guest->has_company = false;
        if (!place_on_gpu(devices, guest, now) && !cpu_is_awaited) {
            place_on_cpu(devices, guest);
            cpu_is_awaited = guest->stage == GUEST_WAITING;
        }
        devices_survey(devices);
    }
}

void lending_advance(Devices *devices) {
    bool shutting_down = devices->site->shutdown_deadline > 0;
    for (Guest **link = &devices->guests, *guest; (guest = *link);) {
        if (shutting_down)
            guest_dismiss(guest, &SHUTTING_DOWN);
        if (guest_advance(guest) && !(shutting_down && guest->stage == GUEST_STUCK)) {
            link = &guest->next;
            continue;
        }
        *link = guest->next;
        devices_take_back(devices, guest->gpu);
        guest_free(guest);
    }
}
