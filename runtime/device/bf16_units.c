#include "runtime/device/bf16_units.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/device/processor.h"

static const struct {
    const char *name, *setting;
} UNITS[BF16_UNIT_COUNT] = {[BF16_AMX] = {"AMX", "amx"}, [BF16_AVX512] = {"AVX512-BF16", "avx512"}};

const char *bf16_unit_name(Bf16Unit unit) {
    return UNITS[unit].name;
}

bool bf16_unit_enable(Bf16Unit unit) {
    Processor has = processor_inspect();
    return unit == BF16_AMX ? has.amx && processor_enable_amx() : has.avx512_bf16;
}

// The peak of AVX512-BF16 is twice that of fp32 on Zen 5, but half of it on Sapphire Rapids.
static bool is_a_gain(Bf16Unit unit) {
    return unit == BF16_AMX || processor_inspect().is_amd;
}

bool bf16_units_choose(Bf16Units *units, Error *error) {
    const char *setting = getenv("LOCKSTEP_CPU_BF16");
    bool is_set = setting && *setting;
    units->count = 0;
    for (Bf16Unit unit = 0; unit < BF16_UNIT_COUNT; unit++)
        if ((is_set ? strcmp(setting, UNITS[unit].setting) == 0 : is_a_gain(unit)) && bf16_unit_enable(unit))
            units->best_first[units->count++] = unit;
    return !is_set || units->count > 0 || strcmp(setting, "none") == 0 ||
           fail(error, ERROR_DEVICE_FAILED,
                "this processor has no \"%s\" for bf16; LOCKSTEP_CPU_BF16 takes amx, avx512 or none", setting);
}
