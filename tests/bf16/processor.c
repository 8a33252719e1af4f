// Wraps runtime/device/processor.c. In a worker or a dry run, the file that PROCESSORS_FILE names describes the
// processors, if it exists: its `ranks` has ModelledProcessor's members for each, and the last repeats.
#include "runtime/device/processor.h"

#include <stdlib.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/device/placement.h"
#include "tests/bf16/models.h"

ModelledProcessor modelled_processor;
bool modelled_amx_is_enabled;
static int own_rank;

static void read_processor(void) {
    const char *path = getenv("PROCESSORS_FILE");
    cJSON *file = path ? json_read_file(path, ERROR_IO, &(Error){0}) : NULL;
    if (!file)
        return;
    const cJSON *ranks = json_get(file, "ranks");
    const cJSON *own = cJSON_GetArrayItem(ranks, (int)min_i64(own_rank, cJSON_GetArraySize(ranks) - 1));
    modelled_processor = (ModelledProcessor){.amx = json_bool(own, "amx", false),
                                             .avx512_bf16 = json_bool(own, "avx512_bf16", false),
                                             .is_amd = json_bool(own, "is_amd", false),
                                             .refuses_amx = json_bool(own, "refuses_amx", false),
                                             .flaw = (ModelFlaw)json_integer(own, "flaw", FLAW_NONE)};
    cJSON_Delete(file);
}

// NOLINTBEGIN(bugprone-reserved-identifier)
Backend *__real_cpu_device_open(const Placement *placement, Error *error);
Backend *__wrap_cpu_device_open(const Placement *placement, Error *error);
Processor __real_processor_inspect(void);
Processor __wrap_processor_inspect(void);
bool __wrap_processor_enable_amx(void);

Backend *__wrap_cpu_device_open(const Placement *placement, Error *error) {
    own_rank = placement->rank;
    return __real_cpu_device_open(placement, error);
}

Processor __wrap_processor_inspect(void) {
    read_processor();
    Processor has = __real_processor_inspect();
    has.amx = modelled_processor.amx;
    has.avx512_bf16 = modelled_processor.avx512_bf16;
    has.is_amd = modelled_processor.is_amd;
    return has;
}

bool __wrap_processor_enable_amx(void) {
    return modelled_amx_is_enabled = modelled_processor.amx && !modelled_processor.refuses_amx;
}
// NOLINTEND(bugprone-reserved-identifier)
