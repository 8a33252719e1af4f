#include "runtime/programs/worker/precision.h"

#include <string.h>

static bool began_in(const Placement *placement, DType type) {
    return strcmp(json_string(link_start(placement->link), "earlier_precision", ""), dtype_name(type)) == 0;
}

// Precision changes the result, so it is never chosen for the user. An `args.tf32` of false is a choice of fp32.
// `with_bf16` counts the ranks that could have had bf16 products.
static void warn(const Arguments *args, const Placement *placement, const Backend *backend, int with_bf16) {
    Link *link = placement->link;
    const char *asked = precision_name(placement->precision, placement->tf32), *given = backend_precision(backend);
    if (strcmp(asked, given) == 0) {
        if (backend->dtype == DTYPE_F32 && backend->fastest_dtype != DTYPE_F32 && !args->has.tf32)
            link_send_event(link, "warning", NULL,
                            "the spec sets no precision, so the job computes in fp32 without tensor cores, which is "
                            "many times slower: set args.%s to true, or args.tf32 to false if you want fp32",
                            dtype_name(backend->fastest_dtype));
    } else if (began_in(placement, DTYPE_BF16)) {
        link_send_event(link, "warning", NULL, "the job began in bf16, but was resumed in %s, on %s", given,
                        with_bf16 ? "workers of which only some have bf16" : "a device that has no bf16");
    } else if (with_bf16 == placement->world) {
        link_send_event(link, "warning", NULL, "the job began in fp32 and stays in it; a new job would get bf16 here");
    } else if (with_bf16) {
        link_send_event(link, "no_effect", NULL,
                        "bf16 has no effect, since only %d of the %d workers have it: all compute in fp32", with_bf16,
                        placement->world);
    } else {
        link_send_event(link, "no_effect", NULL, "%s has no effect on this %s device, which computes in %s", asked,
                        backend->device, given);
    }
}

bool precision_settle(const Arguments *args, const Placement *placement, Backend *backend, Collectives *group,
                      Error *error) {
    double with_bf16 = backend->bf16_products;
    bool may_differ = backend->host_memory && placement->precision == DTYPE_BF16 && placement->world > 1;
    if (may_differ && !collectives_all_reduce(group, &with_bf16, 1, error))
        return false;
    if (backend->bf16_products && (with_bf16 < placement->world || began_in(placement, DTYPE_F32)))
        backend->ops->keep_to_fp32(backend);
    if (placement->rank == 0)
        warn(args, placement, backend, (int)with_bf16);
    return true;
}
