#include "runtime/model/weights/names.h"

#include <stdio.h>
#include <string.h>

enum { SPELLINGS = 5 };

// The start of a name in each of its spellings, of which some are NULL, and the rest of it.
typedef struct {
    const char *starts[SPELLINGS], *rest;
} NameSpellings;

// The first that is not NULL is the published one.
static NameSpellings spellings_of(const ModelConfig *config, const char *name) {
    const Anatomy *anatomy = config->family->anatomy;
    const Wrapper *own = config->wrapper, *any = &config->family->wrapper;
    const char *prefix = model_prefix(config);
    if (strncmp(name, prefix, strlen(prefix)) == 0)
        return (NameSpellings){{own && own->stored_prefix ? own->stored_prefix : prefix, anatomy->prefix, any->prefix,
                                any->stored_prefix, ""},
                               name + strlen(prefix)};
    if (strncmp(name, MODEL_HEAD_MODULE, strlen(MODEL_HEAD_MODULE)) == 0)
        return (NameSpellings){{own ? own->stored_head : anatomy->stored_head, MODEL_HEAD_MODULE, any->stored_head},
                               name + strlen(MODEL_HEAD_MODULE)};
    return (NameSpellings){{""}, name};
}

StoredName name_of_module(const Tensor *tensor) {
    StoredName module;
    snprintf(module.text, sizeof module.text, "%.*s", (int)(strrchr(tensor->name, '.') - tensor->name), tensor->name);
    return module;
}

StoredName name_in_model(const ModelConfig *config, const char *name) {
    NameSpellings spellings = spellings_of(config, name);
    StoredName stored;
    snprintf(stored.text, sizeof stored.text, "%s%s", spellings.starts[spellings.starts[0] ? 0 : 1], spellings.rest);
    return stored;
}

static StoredName adapted_name(const char *start, const Tensor *tensor, const char *copy) {
    const char *role = strrchr(tensor->name, '.');
    StoredName stored;
    snprintf(stored.text, sizeof stored.text, "%s%.*s%s%s", start, (int)(role - tensor->name), tensor->name,
             tensor->is_wrapped ? ".base_layer" : copy, role);
    return stored;
}

StoredName name_in_adapter(const Tensor *tensor) {
    return adapted_name(ADAPTER_PREFIX, tensor, "");
}

StoredName name_in_checkpoint(const Layout *layout, const Tensor *tensor) {
    return layout->has_lora ? name_in_adapter(tensor) : name_in_model(&layout->config, tensor->name);
}

static const StoredTensor *find(const TensorSet *set, const ModelConfig *config, const char *outer, const char *name) {
    NameSpellings spellings = spellings_of(config, name);
    const StoredTensor *found = NULL;
    for (int i = 0; set && i < SPELLINGS && !found; i++) {
        char spelled[2 * sizeof(StoredName)];
        if (spellings.starts[i] &&
            snprintf(spelled, sizeof spelled, "%s%s%s", outer, spellings.starts[i], spellings.rest))
            found = tensor_set_find(set, spelled);
    }
    return found;
}

// Files that were converted from TensorFlow have its names for a norm's tensors.
const StoredTensor *names_find_in_model(const TensorSet *set, const ModelConfig *config, const char *name) {
    const StoredTensor *found = find(set, config, "", name);
    const char *norm = strstr(name, "LayerNorm.");
    if (found || !norm)
        return found;
    StoredName older;
    snprintf(older.text, sizeof older.text, "%.*sLayerNorm.%s", (int)(norm - name), name,
             strcmp(norm, "LayerNorm.bias") == 0 ? "beta" : "gamma");
    return find(set, config, "", older.text);
}

const StoredTensor *names_find_in_adapter(const TensorSet *set, const ModelConfig *config, const char *module,
                                          const char *role) {
    StoredName name;
    snprintf(name.text, sizeof name.text, "%s.%s", module, role);
    return find(set, config, ADAPTER_PREFIX, name.text);
}

const StoredTensor *names_find_adapted(const TensorSet *set, const ModelConfig *config, const Tensor *tensor,
                                       const char *copy) {
    return find(set, config, ADAPTER_PREFIX, adapted_name("", tensor, copy).text);
}
