#include "jobs/supervise/devices.h"

#include <math.h>

#include "runtime/common/base/clock.h"
#include "runtime/common/base/log.h"

// A job starts on GPUs only on the word of a probe this recent. While jobs wait or someone looks, probes repeat.
static const double FRESH_SECONDS = 2, REPEAT_SECONDS = 3;
// The most of their time that jobs bound for the CPU spend waiting for a probe that keeps failing.
static const double RECHECK_SHARE = 0.1;

void devices_survey(Devices *devices) {
    const Probe *probe = &devices->probe;
    Fleet *fleet = &devices->ledger->fleet;
    fleet->known = probe->known;
    fleet->present = probe->present;
    fleet->least_memory_bytes = probe->least_memory_bytes;
    fleet->held = fleet->lent = 0;
    GpuSet stuck = 0;
    for (const Run *run = devices->runs; run; run = run->next) {
        fleet->held |= run->gpus;
        stuck |= run->stage == RUN_STUCK ? run->gpus : 0;
        for (int place = 0; place < gpu_count(run->gpus); place++)
            fleet->holders[gpu_at(run->gpus, place)] = run->ticket;
    }
    for (const Guest *guest = devices->guests; guest; guest = guest->next) {
        if (!guest->gpu)
            continue;
        fleet->held |= guest->gpu;
        *(guest->stage == GUEST_STUCK ? &stuck : &fleet->lent) |= guest->gpu;
        fleet->holders[gpu_at(guest->gpu, 0)] = (Ticket){.priority = INT64_MIN}; // after every job
    }
    // To the probe, a GPU that a job held was busy too.
    GpuSet foreign = probe->failing ? probe->present : probe->busy & ~devices->gpus_released;
    fleet->unusable = stuck | (foreign & ~fleet->held);
}

void devices_take_back(Devices *devices, GpuSet gpus) {
    devices->gpus_released |= gpus;
    if (gpus)
        devices->gpus_released_at = clock_monotonic();
    devices->ledger->queue_changed = true;
}

int devices_free_slots(const Devices *devices, Lane lane) {
    int count = devices->slots[lane];
    for (const Run *run = devices->runs; run; run = run->next)
        count -= run->lane == lane && run->stage != RUN_STUCK;
    return count;
}

const char *devices_hold(const Devices *devices) {
    if (devices->site->shutdown_deadline > 0)
        return "the server is shutting down";
    if (devices->ledger->journal.trouble_since == 0)
        return NULL;
    return devices->ledger->journal.failure.code == ERROR_DISK_FULL ? "the disk of the data folder is full"
                                                                    : "the job database cannot be written";
}

bool devices_are_fresh(const Devices *devices, double now) {
    const Probe *probe = &devices->probe;
    return !probe->possible ||
           (probe->known && !probe->running && !devices->gpus_released && now - probe->ended_at < FRESH_SECONDS);
}

bool devices_await_recheck(const Devices *devices, Lane lane, double now) {
    const Probe *probe = &devices->probe;
    const Queue *queue = &devices->ledger->bulletin.lanes[lane];
    if (!probe->possible || !probe_misses_gpus(probe) || !queue->count)
        return false;
    bool could_use_gpus = lane == LANE_CLUSTER || (lane == LANE_CPU && queue->tickets->device == WANTS_ANY_DEVICE);
    bool stale = now - probe->ended_at >= fmax(FRESH_SECONDS, probe->seconds / RECHECK_SHARE);
    return could_use_gpus && stale && devices_free_slots(devices, lane) > 0;
}

bool devices_are_awaited(const Devices *devices) {
    return devices->ledger->bulletin.lanes[LANE_GPU].count &&
           (devices->ledger->fleet.present & ~devices->ledger->fleet.held);
}

void devices_tend_probe(Devices *devices, double now) {
    Probe *probe = &devices->probe;
    bool wanted = atomic_exchange(&devices->ledger->bulletin.devices_asked_for, false) || devices_are_awaited(devices);
    if (devices->site->shutdown_deadline == 0 && (!probe->known || (wanted && now - probe->ended_at >= REPEAT_SECONDS)))
        probe_start(probe, now);
    bool newsworthy = !probe->known && !devices->ledger->quiet;
    if (!probe_poll(probe, now))
        return;
    if (probe->started_at >= devices->gpus_released_at)
        devices->gpus_released = 0;
    if (newsworthy && probe->present)
        log_line("found %d GPU%s", gpu_count(probe->present), gpu_count(probe->present) == 1 ? "" : "s");
    else if (newsworthy)
        log_line("using no GPU: %s", probe->problem.message);
    devices_survey(devices);
    pthread_cond_broadcast(&devices->probed);
    devices->ledger->journal.incomplete |= !bulletin_reroute(&devices->ledger->bulletin, &devices->ledger->fleet);
    devices->ledger->queue_changed = true;
}
