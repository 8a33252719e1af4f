#include "runtime/programs/worker/cpu_device.h"

#include "runtime/device/cpu/cpu_backend.h"

static bool try_bf16(Backend *backend, const Placement *placement, Error *error) {
    Bf16Units units;
    if (!bf16_units_choose(&units, error))
        return false;
    for (int i = 0; i < units.count && !backend->bf16_products; i++) {
        Bf16Verdict verdict;
        if (!cpu_backend_try_bf16(backend, units.best_first[i], &verdict, error))
            return false;
        if (!verdict.passed)
            link_send_event(placement->link, "warning", NULL, "%s failed its check on rank %d (%s), so it is not used",
                            bf16_unit_name(units.best_first[i]), placement->rank, verdict.reason);
    }
    return true;
}

// A new token's time is that of reading the weights, so a model that only answers has nothing to gain from bf16.
Backend *cpu_device_open(const Placement *placement, Error *error) {
    Backend *backend = cpu_backend_open(placement->threads, error);
    if (!backend || placement->precision != DTYPE_BF16 || placement->only_answers ||
        try_bf16(backend, placement, error))
        return backend;
    backend->ops->close(backend);
    return NULL;
}
