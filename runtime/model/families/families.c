#include "runtime/model/families/families.h"

#include <fnmatch.h>
#include <string.h>

#include "runtime/model/families/config_reader.h"

#define EACH_FAMILY(APPLY)                                                                                             \
    APPLY(BERT)                                                                                                        \
    APPLY(DISTILBERT)                                                                                                  \
    APPLY(GEMMA3)                                                                                                      \
    APPLY(GEMMA4)                                                                                                      \
    APPLY(GEMMA4_UNIFIED)                                                                                              \
    APPLY(GPT2)                                                                                                        \
    APPLY(GPT_NEOX)                                                                                                    \
    APPLY(LLAMA)                                                                                                       \
    APPLY(MISTRAL)                                                                                                     \
    APPLY(PHI3)                                                                                                        \
    APPLY(QWEN2)                                                                                                       \
    APPLY(QWEN2_VL)                                                                                                    \
    APPLY(QWEN3)                                                                                                       \
    APPLY(QWEN3_5)                                                                                                     \
    APPLY(ROBERTA)                                                                                                     \
    APPLY(SMOLLM3)                                                                                                     \
    /* Each is defined by the file that has the name of its model_type. */

#define DECLARE(name) extern const Family name;
#define ADDRESS(name) &(name),
EACH_FAMILY(DECLARE)
static const Family *const FAMILIES[] = {EACH_FAMILY(ADDRESS)};

// What well-known models would need, by a glob for their type.
static const struct {
    const char *types, *need;
} NEEDS[] = {
    {"gemma", "its older block, with two norms that scale by 1 + weight"},
    {"gemma2", "a soft cap on attention's scores"},
    {"gemma3n*", "several residual streams and sparse activations"},
    {"qwen4*", "several residual streams and an indexer of keys"},
    {"qwen2_5_vl*", "its multimodal wrapper"},
    {"qwen3_vl*", "its multimodal wrapper"},
    {"mi*stral3", "queries that are scaled by their position, and its multimodal wrapper"},
    {"lfm*", "gated convolutions in the place of attention"},
    {"olmo[23]", "norms only after each sublayer, and over all heads at once"},
    {"granite", "its multipliers on the embedding, the branches and the logits"},
    {"*mamba*", "state-space layers"},
    {"deberta*", "attention over relative positions"},
    {"modernbert", "windows in attention that sees both ways"},
    {"albert", "layers that share their weights"},
};

static bool has_experts(const cJSON *settings) {
    static const char *const COUNTS[] = {"num_experts", "num_local_experts", "n_routed_experts"};
    bool found = false;
    for (size_t i = 0; i < COUNT_OF(COUNTS); i++)
        found = found || json_number(settings, COUNTS[i], 0) > 0;
    return found;
}

// NULL if it is not known.
static const char *need_of(const cJSON *json, const char *type) {
    if (has_experts(json) || has_experts(json_get(json, TEXT_CONFIG)) || strstr(type, "moe"))
        return "a mixture of experts, with its router";
    if (json_bool(json, "is_encoder_decoder", false))
        return "an encoder, and attention to it";
    for (size_t i = 0; i < COUNT_OF(NEEDS); i++)
        if (fnmatch(NEEDS[i].types, type, 0) == 0)
            return NEEDS[i].need;
    return NULL;
}

static void refuse_type(const char *type, const char *need, Error *error) {
    Buffer known = {0};
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++)
        buffer_printf(&known, "%s%s", i == 0 ? "" : (i + 1 < COUNT_OF(FAMILIES) ? ", " : " and "),
                      FAMILIES[i]->wrapper.type ? FAMILIES[i]->wrapper.type : FAMILIES[i]->type);
    error_set(
        error, ERROR_BAD_MODEL,
        "the config's model_type \"%.100s\" is not implemented: it would need %s. Lockstep has %s" COMMAND_JOB_ADVICE,
        type, need ? need : "a family of its own", buffer_text(&known));
    buffer_free(&known);
}

static const Family *find_type(const char *type, const Wrapper **wrapper) {
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++) {
        const Wrapper *own = &FAMILIES[i]->wrapper;
        *wrapper = own->type && strcmp(type, own->type) == 0 ? own : NULL;
        if (*wrapper || strcmp(type, FAMILIES[i]->type) == 0)
            return FAMILIES[i];
    }
    return NULL;
}

const Family *families_find(const cJSON *json, const Wrapper **wrapper, Error *error) {
    const char *type = json_string(json, "model_type", NULL);
    const Family *family = type ? find_type(type, wrapper) : NULL;
    if (!type)
        error_set(error, ERROR_BAD_MODEL, "the config has no model_type");
    else if (!family)
        refuse_type(type, need_of(json, type), error);
    return family;
}

static bool any_matches(const char *const *globs, const char *name) {
    for (int i = 0; i < MAX_GLOBS && globs[i]; i++)
        if (fnmatch(globs[i], name, 0) == 0)
            return true;
    return false;
}

bool family_carries(const Family *family, const char *name) {
    return any_matches(family->carried, name);
}

bool family_discards(const Family *family, const char *name) {
    return any_matches(family->discarded, name);
}
