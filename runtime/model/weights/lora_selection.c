#include "runtime/model/weights/lora_selection.h"

#include <pcre2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/model/weights/names.h"

typedef struct {
    const cJSON *names; // NULL for none
    bool *matched;
} WantedNames;

struct LoraSelection {
    const ModelConfig *config;
    const cJSON *target_modules; // NULL for the family's default
    bool adapts_all;
    WantedNames targets, saved;
    pcre2_code *pattern; // in place of `targets`
    pcre2_match_data *match;
    cJSON *offered; // the last parts of the linear modules' names, each once
    bool adapted_any;
};

static bool is_all_linear(const cJSON *target_modules) {
    const char *word = cJSON_GetStringValue(target_modules);
    return word && strcmp(word, "all-linear") == 0;
}

static bool add_once(cJSON *names, const char *name) {
    return json_has_string(names, name) || cJSON_AddItemToArray(names, cJSON_CreateString(name));
}

static const char *last_part(const char *module) {
    const char *dot = strrchr(module, '.');
    return dot ? dot + 1 : module;
}

bool lora_is_classifier_module(const char *module) {
    static const char *const NAMES[] = {"classifier", "pre_classifier", "score"};
    size_t length = strcspn(module, ".");
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (strlen(NAMES[i]) == length && strncmp(module, NAMES[i], length) == 0)
            return true;
    return false;
}

bool lora_is_head_module(const ModelConfig *config, const char *module) {
    const char *dense = model_classifier(config).dense;
    return lora_is_classifier_module(module) || (dense && strcmp(module, dense) == 0);
}

// The last parts of the adapted modules' names, or the full names of those that train whole.
static cJSON *list_modules(const Layout *layout, bool adapted) {
    cJSON *names = cJSON_CreateArray();
    for (const Tensor *tensor = layout->tensors; names && tensor < layout->tensors + layout->tensor_count; tensor++) {
        StoredName module = name_of_module(tensor);
        bool listed = adapted ? tensor->lora_a != NULL : tensor->trainable && !tensor->is_adapter;
        if (listed && !add_once(names, adapted ? last_part(module.text) : module.text)) {
            cJSON_Delete(names);
            return NULL;
        }
    }
    return names;
}

cJSON *lora_target_modules(const LoraSpec *lora, const Layout *layout) {
    bool is_spelled = lora->target_modules && !is_all_linear(lora->target_modules);
    return is_spelled ? cJSON_Duplicate(lora->target_modules, true) : list_modules(layout, true);
}

cJSON *lora_saved_modules(const LoraSpec *lora, const Layout *layout) {
    cJSON *names = layout->config.wrapper ? list_modules(layout, false) : cJSON_Duplicate(lora->modules_to_save, true);
    for (cJSON *name = names ? names->child : NULL, *next; name; name = next) {
        next = name->next;
        if (lora_is_head_module(&layout->config, name->valuestring))
            cJSON_Delete(cJSON_DetachItemViaPointer(names, name));
    }
    return names;
}

static bool open_list(WantedNames *list, const cJSON *names, const char *param, Error *error) {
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
    if (!(selection->offered = cJSON_CreateArray()))
        return fail_memory(error);
    if ((selection->adapts_all = is_all_linear(selection->target_modules)))
        return true;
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

LoraSelection *lora_selection_create(const LoraSpec *lora, const ModelConfig *config, Error *error) {
    LoraSelection *selection = calloc(1, sizeof *selection);
    if (!selection) {
        fail_memory(error);
        return NULL;
    }
    selection->config = config;
    selection->target_modules = lora->target_modules;
    if (open_targets(selection, error) &&
        open_list(&selection->saved, lora->modules_to_save, "lora.modules_to_save", error))
        return selection;
    lora_selection_free(selection);
    return NULL;
}

void lora_selection_free(LoraSelection *selection) {
    pcre2_match_data_free(selection->match);
    pcre2_code_free(selection->pattern);
    cJSON_Delete(selection->offered);
    free(selection->targets.matched);
    free(selection->saved.matched);
    free(selection);
}

bool lora_name_matches(const char *name, const char *module, bool whole_parts) {
    size_t length = strlen(module), suffix = strlen(name);
    return suffix <= length && strcmp(module + length - suffix, name) == 0 &&
           (!whole_parts || suffix == length || module[length - suffix - 1] == '.');
}

static bool match_suffix(WantedNames *list, const char *module, bool whole_parts) {
    bool found = false;
    size_t index = 0;
    for (const cJSON *name = list->names ? list->names->child : NULL; name; name = name->next, index++)
        if (lora_name_matches(name->valuestring, module, whole_parts))
            found = list->matched[index] = true;
    return found;
}

// A small model may lack some of them.
static bool is_default_target(const Anatomy *anatomy, const char *module) {
    for (int i = 0; i < MAX_DEFAULT_TARGETS && anatomy->lora_targets[i]; i++)
        if (lora_name_matches(anatomy->lora_targets[i], module, true))
            return true;
    return false;
}

static bool is_target(LoraSelection *selection, const char *module) {
    if (!selection->target_modules)
        return is_default_target(selection->config->family->anatomy, module);
    if (!selection->pattern)
        return match_suffix(&selection->targets, module, true);
    return pcre2_match(selection->pattern, (PCRE2_SPTR)module, PCRE2_ZERO_TERMINATED, 0, 0, selection->match, NULL) >=
           0;
}

bool lora_selection_adapts(LoraSelection *selection, const char *module) {
    bool adapts = selection->adapts_all || is_target(selection, module);
    add_once(selection->offered, last_part(module)); // only for a message
    selection->adapted_any |= adapts;
    return adapts;
}

bool lora_selection_saves(LoraSelection *selection, const char *module) {
    return match_suffix(&selection->saved, module, false) || lora_is_classifier_module(module);
}

static const char *first_unmatched(const WantedNames *list, bool allows_classifiers) {
    size_t index = 0;
    for (const cJSON *name = list->names ? list->names->child : NULL; name; name = name->next)
        if (!list->matched[index++] && !(allows_classifiers && lora_is_classifier_module(name->valuestring)))
            return name->valuestring;
    return NULL;
}

static bool would_adapt(LoraSelection *selection, const char *module) {
    return !lora_selection_saves(selection, module) && is_target(selection, module);
}

static bool refuse_target(const LoraSelection *selection, const char *name, Error *error) {
    Buffer known = {0};
    for (const cJSON *module = selection->offered->child; module; module = module->next)
        buffer_printf(&known, "%s%s", !known.length ? "" : (module->next ? ", " : " and "), module->valuestring);
    error_set_field(error, ERROR_BAD_MODEL, "lora.target_modules",
                    "lora.target_modules \"%s\" matches no linear module outside modules_to_save; this model has %s",
                    name, buffer_text(&known));
    buffer_free(&known);
    return false;
}

bool lora_selection_check(LoraSelection *selection, bool classifies, Error *error) {
    const Anatomy *anatomy = selection->config->family->anatomy;
    TokenTables tables = lora_token_tables(selection->config, classifies);
    const char *refused = NULL;
    for (const char *const *table = tables.modules; *table; table++) {
        char module[TENSOR_NAME_SIZE];
        bool is_head = strcmp(*table, MODEL_HEAD_MODULE) == 0;
        snprintf(module, sizeof module, "%s%s", is_head ? "" : model_prefix(selection->config), *table);
        refused = would_adapt(selection, module) ? *table : refused;
    }
    if (refused)
        return fail_field(error, ERROR_BAD_MODEL, "lora.target_modules",
                          "LoRA on %s is not implemented; list it in modules_to_save instead", refused);
    const char *name = first_unmatched(&selection->targets, false);
    if (name || !selection->adapted_any)
        return refuse_target(selection,
                             name ? name : (selection->pattern ? selection->target_modules->valuestring : ""), error);
    if ((name = first_unmatched(&selection->saved, classifies)))
        return fail_field(error, ERROR_BAD_MODEL, "lora.modules_to_save",
                          "lora.modules_to_save \"%s\" matches no embedding, norm or linear module; this model has %s "
                          "and %s, for example",
                          name, anatomy->embedding,
                          classifies ? model_classifier(selection->config).output : MODEL_HEAD_MODULE);
    return true;
}

TokenTables lora_token_tables(const ModelConfig *config, bool classifies) {
    const Anatomy *anatomy = config->family->anatomy;
    const char *second = config->layer_inputs.width > 0 ? anatomy->layer_inputs.embedding : NULL;
    return classifies ? (TokenTables){{anatomy->embedding, second}}
                      : (TokenTables){{anatomy->embedding, MODEL_HEAD_MODULE, second}};
}

// PEFT matches the end of a module's path, so a longer name stands for the module too.
static bool lists_module(const cJSON *names, const char *module) {
    for (const cJSON *name = names->child; name; name = name->next)
        if (lora_name_matches(module, name->valuestring, true))
            return true;
    return false;
}

bool lora_save_module(LoraSpec *lora, const char *module, Error *error) {
    if (!lora->modules_to_save)
        FIELD_SET(lora, modules_to_save, cJSON_CreateArray());
    return (lora->modules_to_save && (lists_module(lora->modules_to_save, module) ||
                                      cJSON_AddItemToArray(lora->modules_to_save, cJSON_CreateString(module)))) ||
           fail_memory(error);
}

bool lora_save_token_tables(LoraSpec *lora, const ModelConfig *config, bool classifies, Error *error) {
    TokenTables tables = lora_token_tables(config, classifies);
    for (const char *const *module = tables.modules; *module; module++)
        if (!lora_save_module(lora, *module, error))
            return false;
    return true;
}
