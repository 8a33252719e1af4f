#include "runtime/common/spec/export_spec.h"

const char *const EXPORT_DTYPES[] = {"fp32", "bf16", "fp16", NULL};
const char *const GGUF_TYPES[] = {"f16", "bf16", "q8_0", NULL};

const Field EXPORT_FIELDS[] = {
#define FIELD(...) FIELD_ROW(ExportSpec, __VA_ARGS__)
#include "runtime/common/spec/export_spec.def"

    FIELD_REFUSE("merge", NULL, "use lora.merge"),
    {0},
};
