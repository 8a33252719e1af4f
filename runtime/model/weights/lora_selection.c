#include "runtime/model/weights/lora_selection.h"

#include <pcre2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/model/weights/layout.h"

typedef struct {
    const cJSON *names; // NULL for none
    bool *matched;
} WantedNames;

struct LoraSelection {
    const Anatomy *anatomy;
    cJSON *target_modules;
    WantedNames targets, saved;
    pcre2_code *pattern; // in place of `targets`
    pcre2_match_data *match;
    bool adapted_any;
};

// The last parts of modules' names, each once.
typedef struct {
    const char *names[MAX_DEFAULT_TARGETS + 2 * MAX_SUBLAYERS * MAX_MERGED_MODULES + 1]; // ends with NULL
    int count;
} ShortNames;

static void add_short_names(ShortNames *list, const char *const *modules, int most) {
    for (int i = 0; i < most && modules[i]; i++) {
        const char *dot = strrchr(modules[i], '.'), *name = dot ? dot + 1 : modules[i];
        if (choice_index(list->names, name) < 0)
            list->names[list->count++] = name;
    }
}

static void add_linear_modules(ShortNames *list, const Anatomy *anatomy) {
    for (int i = 0; i < MAX_SUBLAYERS; i++) {
        add_short_names(list, anatomy->block->sublayers[i].input, MAX_MERGED_MODULES);
        add_short_names(list, anatomy->block->sublayers[i].output, MAX_MERGED_MODULES);
    }
}

cJSON *lora_target_modules(const LoraSpec *lora, const ModelConfig *config) {
    const char *word = cJSON_GetStringValue(lora->target_modules);
    bool all = word && strcmp(word, "all-linear") == 0;
    if (lora->target_modules && !all)
        return cJSON_Duplicate(lora->target_modules, true);
    ShortNames list = {0};
    add_short_names(&list, config->family->anatomy->lora_targets, MAX_DEFAULT_TARGETS);
    if (all)
        add_linear_modules(&list, config->family->anatomy);
    return cJSON_CreateStringArray(list.names, list.count);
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

LoraSelection *lora_selection_create(const LoraSpec *lora, const ModelConfig *config, Error *error) {
    LoraSelection *selection = calloc(1, sizeof *selection);
    if (!selection) {
        fail_memory(error);
        return NULL;
    }
    selection->anatomy = config->family->anatomy;
    selection->target_modules = lora_target_modules(lora, config);
    if (open_targets(selection, error) &&
        open_list(&selection->saved, lora->modules_to_save, "lora.modules_to_save", error))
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

static bool match_suffix(WantedNames *list, const char *module, bool whole_parts) {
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

static const char *first_unmatched(const WantedNames *list) {
    size_t index = 0;
    for (const cJSON *name = list->names ? list->names->child : NULL; name; name = name->next)
        if (!list->matched[index++])
            return name->valuestring;
    return NULL;
}

static bool would_adapt(LoraSelection *selection, const char *module) {
    return !lora_selection_saves(selection, module) && is_target(selection, module);
}

static bool refuse_target(const char *name, const Anatomy *anatomy, Error *error) {
    ShortNames list = {0};
    add_linear_modules(&list, anatomy);
    Buffer known = {0};
    for (int i = 0; i < list.count; i++)
        buffer_printf(&known, "%s%s", i == 0 ? "" : (i + 1 < list.count ? ", " : " and "), list.names[i]);
    error_set_field(error, ERROR_BAD_MODEL, "lora.target_modules",
                    "lora.target_modules \"%s\" matches no linear module outside modules_to_save; this model has %s",
                    name, buffer_text(&known));
    buffer_free(&known);
    return false;
}

bool lora_selection_check(LoraSelection *selection, Error *error) {
    const Anatomy *anatomy = selection->anatomy;
    char embedding[TENSOR_NAME_SIZE];
    snprintf(embedding, sizeof embedding, "%s%s", anatomy->prefix, anatomy->embedding);
    if (would_adapt(selection, MODEL_HEAD_MODULE) || would_adapt(selection, embedding))
        return fail_field(error, ERROR_BAD_MODEL, "lora.target_modules",
                          "LoRA on %s or " MODEL_HEAD_MODULE
                          " is not implemented; list them in modules_to_save instead",
                          anatomy->embedding);
    const char *name = first_unmatched(&selection->targets);
    if (name || !selection->adapted_any)
        return refuse_target(name ? name : (selection->pattern ? selection->target_modules->valuestring : ""), anatomy,
                             error);
    if ((name = first_unmatched(&selection->saved)))
        return fail_field(error, ERROR_BAD_MODEL, "lora.modules_to_save",
                          "lora.modules_to_save \"%s\" matches no embedding, norm or linear module; this model has %s "
                          "and " MODEL_HEAD_MODULE ", for example",
                          name, anatomy->embedding);
    return true;
}
