#include "runtime/common/spec/quantization_spec.h"

#include <string.h>

#include "runtime/common/spec/validation.h"

// Transformers also reads these as regular expressions, and quantizes the head unless they name it.
static bool check_skipped(const cJSON *value, const char *path, Error *error) {
    bool valid = cJSON_IsArray(value);
    for (const cJSON *name = value->child; valid && name; name = name->next)
        valid = fields_is_text(name) && !strpbrk(name->valuestring, "\\^$*+?()[]{}|");
    if (!valid)
        return fields_expected(path, "a list of module names, without regular expressions", value, error);
    return json_has_string(value, "lm_head") ||
           fail_spec(error, path, "%s must include \"lm_head\": quantizing the output head is not implemented", path);
}

#define ONLY_4_BITS "only 4 bits are"

const Field QUANTIZATION_FIELDS[] = {
#define FIELD(...) FIELD_ROW(QuantizationSpec, __VA_ARGS__)
#include "runtime/common/spec/quantization_spec.def"

    {"bnb_4bit_compute_dtype", .role = FIELD_IGNORED, .help = "matrices are expanded to the precision of `args`"},
    FIELD_IGNORE("bnb_4bit_quant_storage"),
    FIELD_IGNORE("llm_int8_enable_fp32_cpu_offload"),
    FIELD_IGNORE("llm_int8_has_fp16_weight"),
    FIELD_IGNORE("llm_int8_threshold"),

    FIELD_REFUSE("quant_method", "[\"bitsandbytes\"]", "only \"bitsandbytes\" is"),
    FIELD_REFUSE("load_in_4bit", "[true]", "for ordinary weights, leave quantization out"),
    FIELD_REFUSE("_load_in_4bit", "[true]", "for ordinary weights, leave quantization out"),
    FIELD_REFUSE("load_in_8bit", "[false]", ONLY_4_BITS),
    FIELD_REFUSE("_load_in_8bit", "[false]", ONLY_4_BITS),
    {0},
};

bool quantization_is_nf4(const QuantizationSpec *quantization) {
    return strcmp(quantization->bnb_4bit_quant_type, "nf4") == 0;
}

bool quantization_skips(const QuantizationSpec *quantization, const char *module) {
    const cJSON *entry;
    cJSON_ArrayForEach(entry, quantization->llm_int8_skip_modules) {
        const char *name = cJSON_IsString(entry) ? entry->valuestring : "";
        size_t length = strlen(name), whole = strlen(module);
        if (length && length <= whole &&
            (memcmp(module, name, length) == 0 || memcmp(module + whole - length, name, length) == 0))
            return true;
    }
    return false;
}
