#include "runtime/common/spec/schedule_spec.h"

const char *const SCHEDULES[] = {
    "linear", "cosine", "constant", "constant_with_warmup", "cosine_with_min_lr", "warmup_stable_decay", NULL};
static const char *const RAMP_SHAPES[] = {"linear", "cosine", "1-sqrt", NULL}; // in the order of their enum

const Field SCHEDULE_FIELDS[] = {
#define FIELD(...) FIELD_ROW(ScheduleSpec, __VA_ARGS__)
#include "runtime/common/spec/schedule_spec.def"
    {0},
};

bool schedule_takes(ScheduleKind kind, const Field *option) {
    static const char *const OPTIONS[][7] = {
        [SCHEDULE_COSINE] = {"num_cycles"},
        [SCHEDULE_COSINE_WITH_MIN_LR] = {"num_cycles", "min_lr", "min_lr_rate"},
        [SCHEDULE_WARMUP_STABLE_DECAY] = {"num_cycles", "num_decay_steps", "num_stable_steps", "warmup_type",
                                          "decay_type", "min_lr_ratio"},
    };
    return choice_index(OPTIONS[kind], option->name) >= 0;
}
