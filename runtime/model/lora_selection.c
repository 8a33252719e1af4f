#include "runtime/model/lora_selection.h"

#include <pcre2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/model/inspect.h"
#include "runtime/model/layout.h"

typedef struct {
    const cJSON *names; // NULL for none
    bool *matched;
} NameList;

struct LoraSelection {
    const ModelConfig *config;
    cJSON *target_modules;
    NameList targets, saved;
    pcre2_code *pattern; // in place of `targets`
    pcre2_match_data *match;
    bool adapted_any;
};

static const char *const GPT2_LINEARS[] = {"c_attn", "c_proj", "c_fc"};
static const char *const LLAMA_LINEARS[] = {"q_proj",    "v_proj",  "k_proj",   "o_proj",
                                            "gate_proj", "up_proj", "down_proj"};

cJSON *lora_target_modules(const cJSON *lora, const ModelConfig *config) {
    const cJSON *given = json_get(lora, "target_modules");
    bool all = strcmp(json_string(lora, "target_modules", ""), "all-linear") == 0;
    if (given && !all)
        return cJSON_Duplicate(given, true);
    // PEFT's defaults head each list.
    return config->family == FAMILY_GPT2 ? cJSON_CreateStringArray(GPT2_LINEARS, all ? COUNT_OF(GPT2_LINEARS) : 1)
                                         : cJSON_CreateStringArray(LLAMA_LINEARS, all ? COUNT_OF(LLAMA_LINEARS) : 2);
}

static bool open_list(NameList *list, const cJSON *names, const char *param, Error *error) {
    if (!names)
        return true;
    bool valid = cJSON_IsArray(names);
    for (const cJSON *name = names->child; name; name = name->next)
        valid = valid && cJSON_IsString(name);
    if (!valid)
        return fail_field(error, ERROR_BAD_MODEL, param, "%s must be a list of names", param);
    list->names = names;
    return (list->matched = calloc((size_t)cJSON_GetArraySize(names) + 1, sizeof(bool))) || fail_memory(error);
}

static bool open_targets(LoraSelection *selection, Error *error) {
    if (!selection->target_modules)
        return fail_memory(error);
    const char *pattern = cJSON_GetStringValue(selection->target_modules);
    if (!pattern)
        return open_list(&selection->targets, selection->target_modules, "lora.target_modules", error);
    int code;
    PCRE2_SIZE offset;
    selection->pattern = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED | PCRE2_ENDANCHORED,
                                       &code, &offset, NULL);
    if (!selection->pattern)
        return fail_field(error, ERROR_BAD_MODEL, "lora.target_modules",
                          "lora.target_modules \"%s\" is not a valid regular expression, at offset %zu", pattern,
                          offset);
    return (selection->match = pcre2_match_data_create(1, NULL)) || fail_memory(error);
}

LoraSelection *lora_selection_create(const cJSON *lora, const ModelConfig *config, Error *error) {
    LoraSelection *selection = calloc(1, sizeof *selection);
    if (!selection) {
        fail_memory(error);
        return NULL;
    }
    selection->config = config;
    selection->target_modules = lora_target_modules(lora, config);
    if (open_targets(selection, error) &&
        open_list(&selection->saved, json_get(lora, "modules_to_save"), "lora.modules_to_save", error))
        return selection;
    lora_selection_free(selection);
    return NULL;
}

void lora_selection_free(LoraSelection *selection) {
    pcre2_match_data_free(selection->match);
    pcre2_code_free(selection->pattern);
    cJSON_Delete(selection->target_modules);
    free(selection->targets.matched);
    free(selection->saved.matched);
    free(selection);
}

bool lora_name_matches(const char *name, const char *module, bool whole_parts) {
    size_t length = strlen(module), suffix = strlen(name);
    return suffix <= length && strcmp(module + length - suffix, name) == 0 &&
           (!whole_parts || suffix == length || module[length - suffix - 1] == '.');
}

static bool match_suffix(NameList *list, const char *module, bool whole_parts) {
    bool found = false;
    size_t index = 0;
    for (const cJSON *name = list->names ? list->names->child : NULL; name; name = name->next, index++)
        if (lora_name_matches(name->valuestring, module, whole_parts))
            found = list->matched[index] = true;
    return found;
}

static bool is_target(LoraSelection *selection, const char *module) {
    if (!selection->pattern)
        return match_suffix(&selection->targets, module, true);
    return pcre2_match(selection->pattern, (PCRE2_SPTR)module, PCRE2_ZERO_TERMINATED, 0, 0, selection->match, NULL) >=
           0;
}

bool lora_selection_adapts(LoraSelection *selection, const char *module) {
    bool adapts = is_target(selection, module);
    selection->adapted_any |= adapts;
    return adapts;
}

bool lora_selection_saves(LoraSelection *selection, const char *module) {
    return match_suffix(&selection->saved, module, false);
}

static const char *first_unmatched(const NameList *list) {
    size_t index = 0;
    for (const cJSON *name = list->names ? list->names->child : NULL; name; name = name->next)
        if (!list->matched[index++])
            return name->valuestring;
    return NULL;
}

static bool would_adapt(LoraSelection *selection, const char *module) {
    return !lora_selection_saves(selection, module) && is_target(selection, module);
}

bool lora_selection_check(LoraSelection *selection, Error *error) {
    const ModelConfig *config = selection->config;
    char embedding[TENSOR_NAME_SIZE];
    snprintf(embedding, sizeof embedding, "%s%s", layout_prefix(config), model_embedding_module(config));
    if (would_adapt(selection, MODEL_HEAD_MODULE) || would_adapt(selection, embedding))
        return fail_field(error, ERROR_BAD_MODEL, "lora.target_modules",
                          "LoRA on %s or " MODEL_HEAD_MODULE
                          " is not implemented; list them in modules_to_save instead",
                          model_embedding_module(config));
    const char *name = first_unmatched(&selection->targets);
    if (name || !selection->adapted_any)
        return fail_field(
            error, ERROR_BAD_MODEL, "lora.target_modules",
            "lora.target_modules \"%s\" matches no linear module outside modules_to_save; this model has %s",
            name ? name : (selection->pattern ? selection->target_modules->valuestring : ""),
            config->family == FAMILY_GPT2 ? "c_attn, c_proj and c_fc"
                                          : "q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj and down_proj");
    if ((name = first_unmatched(&selection->saved)))
        return fail_field(error, ERROR_BAD_MODEL, "lora.modules_to_save",
                          "lora.modules_to_save \"%s\" matches no embedding, norm or linear module; this model has %s "
                          "and " MODEL_HEAD_MODULE ", for example",
                          name, model_embedding_module(config));
    return true;
}
