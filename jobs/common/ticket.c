#include "jobs/common/ticket.h"

int gpu_at(GpuSet set, int place) {
    for (; place > 0; place--)
        set &= set - 1;
    return set ? __builtin_ctzll(set) : 0;
}

void gpu_set_print(Buffer *out, GpuSet set) {
    for (int place = 0; place < gpu_count(set); place++)
        buffer_printf(out, "%s%d", place ? ", " : "", gpu_at(set, place));
}

bool ticket_from_spec(const Spec *spec, Ticket *ticket, Error *error) {
    static const DeviceWish WISHES[] = {
        [SPEC_DEVICE_AUTO] = WANTS_ANY_DEVICE, [SPEC_DEVICE_CPU] = WANTS_CPU, [SPEC_DEVICE_CUDA] = WANTS_CUDA};
    ticket->priority = spec->priority;
    ticket->device = spec->has.nodes ? WANTS_CLUSTER : WISHES[spec->device];
    ticket->workers = (int)spec->workers * spec_gpus_per_worker(spec);
    ticket->gpus = 0;
    const cJSON *index;
    cJSON_ArrayForEach(index, spec->devices) {
        if (index->valueint < 0 || index->valueint >= MAX_GPUS)
            return fail_field(error, ERROR_INVALID_SPEC, "devices", "devices names GPU %d, which does not exist",
                              index->valueint);
        ticket->gpus |= gpu_bit(index->valueint);
    }
    return true;
}

bool ticket_precedes(const Ticket *a, const Ticket *b) {
    return a->priority != b->priority ? a->priority > b->priority : a->job < b->job;
}
