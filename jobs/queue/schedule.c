#include "jobs/queue/schedule.h"

Lane schedule_lane(const Ticket *ticket, const Fleet *fleet) {
    if (ticket->device == WANTS_CLUSTER)
        return LANE_CLUSTER;
    if (ticket->device == WANTS_ANY_DEVICE)
        return fleet->known && !fleet->present ? LANE_CPU : LANE_GPU;
    return ticket->device == WANTS_CPU ? LANE_CPU : LANE_GPU;
}

static GpuSet candidates(const Ticket *ticket, const Fleet *fleet) {
    return ticket->gpus ? ticket->gpus : fleet->present;
}

int schedule_workers(const Ticket *ticket, const Fleet *fleet) {
    if (ticket->workers)
        return ticket->workers;
    return schedule_lane(ticket, fleet) == LANE_CPU ? 1 : gpu_count(candidates(ticket, fleet));
}

static bool has_gpus_for(const Ticket *ticket, const Fleet *fleet) {
    return fleet->present && !(ticket->gpus & ~fleet->present) &&
           ticket->workers <= gpu_count(candidates(ticket, fleet));
}

bool schedule_admits(const Ticket *ticket, const Fleet *fleet, Error *error) {
    if (schedule_lane(ticket, fleet) == LANE_CPU)
        return ticket->workers <= SPEC_MAX_CPU_WORKERS ||
               fail_field(error, ERROR_INVALID_SPEC, "workers", "workers is %d, over the limit of %d CPU workers",
                          ticket->workers, SPEC_MAX_CPU_WORKERS);
    if (!fleet->known || has_gpus_for(ticket, fleet))
        return true;
    int present = gpu_count(fleet->present);
    if (!present)
        return fail_field(error, ERROR_INVALID_SPEC, ticket->gpus ? "devices" : "device",
                          "the job asks for a GPU, but this server has none");
    if (ticket->gpus & ~fleet->present)
        return fail_field(error, ERROR_INVALID_SPEC, "devices", "devices names GPU %d, but this server has %d, from 0",
                          gpu_at(ticket->gpus & ~fleet->present, 0), present);
    return fail_field(error, ERROR_INVALID_SPEC, "workers",
                      "the workers need %d GPUs, but %s %d: ask for fewer, or set device to \"cpu\"", ticket->workers,
                      ticket->gpus ? "devices names" : "this server has", gpu_count(candidates(ticket, fleet)));
}

static GpuSet held_by_later_jobs(const Ticket *ticket, const Fleet *fleet) {
    GpuSet later = 0;
    for (GpuSet rest = fleet->held & ~fleet->unusable; rest; rest &= rest - 1)
        if (ticket_precedes(ticket, &fleet->holders[gpu_at(rest, 0)]))
            later |= gpu_bit(gpu_at(rest, 0));
    return later;
}

GpuSet schedule_idle_gpus(const Fleet *fleet) {
    return fleet->present & ~fleet->unusable & ~fleet->held;
}

static GpuSet first_gpus(GpuSet set, int count) {
    return count < gpu_count(set) ? set & (gpu_bit(gpu_at(set, count)) - 1) : set;
}

Grant schedule_gpus(const Ticket *queue, size_t count, const Fleet *fleet) {
    GpuSet idle = schedule_idle_gpus(fleet);
    for (const Ticket *ticket = queue; fleet->known && (size_t)(ticket - queue) < count; ticket++) {
        if (!has_gpus_for(ticket, fleet))
            return (Grant){ticket, 0};
        if (!idle)
            break;
        GpuSet wanted = candidates(ticket, fleet);
        int needed = schedule_workers(ticket, fleet);
        if (gpu_count(wanted & idle) >= needed)
            return (Grant){ticket, first_gpus(wanted & idle, needed)};
        if (gpu_count(wanted & (idle | held_by_later_jobs(ticket, fleet))) >= needed)
            idle &= ~wanted;
    }
    return (Grant){0};
}

static void print_obstacle(Buffer *out, const char *what, GpuSet set) {
    if (!set)
        return;
    buffer_printf(out, "; %s: GPU ", what);
    gpu_set_print(out, set);
}

void schedule_explain(const Ticket *ticket, const Fleet *fleet, Buffer *out) {
    if (!fleet->known) {
        buffer_append_text(out, "waiting for the server to find its GPUs");
        return;
    }
    GpuSet wanted = candidates(ticket, fleet);
    int needed = schedule_workers(ticket, fleet), idle = gpu_count(wanted & schedule_idle_gpus(fleet));
    if (idle >= needed) {
        buffer_append_text(out, "the idle GPUs are being checked, or are kept for a job ahead in the queue");
        return;
    }
    buffer_printf(out, "needs %d GPU%s and %d %s idle", needed, needed == 1 ? "" : "s", idle, idle == 1 ? "is" : "are");
    print_obstacle(out, "held by other jobs", wanted & fleet->held & ~fleet->unusable & ~fleet->lent);
    print_obstacle(out, "lent to a model, which will give way", wanted & fleet->lent);
    print_obstacle(out, "in use by another program or unavailable", wanted & fleet->unusable);
}
