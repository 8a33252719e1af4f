#include "runtime/model/layout.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/model/inspect.h"
#include "runtime/model/lora_selection.h"

enum {
    MAX_TENSORS_PER_STAGE = 40,
    ALIGNMENT = 128, // elements: 256 bytes in the narrowest type
};

// At least, so that a collective's fixed cost is small beside its transfer. Tests of tiny models build with less.
#ifndef LAYOUT_BUCKET_ELEMENTS
#define LAYOUT_BUCKET_ELEMENTS (1 << 23)
#endif

typedef struct {
    Layout *layout;
    LoraSelection *lora; // NULL to train every weight
    int stage;
    char scope[48];                      // the name of the enclosing module, with its dot
    char partly_saved[TENSOR_NAME_SIZE]; // a merged module that modules_to_save names without its siblings
} Builder;

typedef struct {
    const char *name;
    int outputs;
} ModuleShape;

typedef struct {
    char text[TENSOR_NAME_SIZE - sizeof ".lora_A.weight"];
} ModuleName;

static ModuleName module_name(const Builder *builder, const char *name) {
    ModuleName full;
    snprintf(full.text, sizeof full.text, "%s%s", builder->scope, name);
    return full;
}

static bool module_trains(const Builder *builder, const char *name) {
    return !builder->lora || lora_selection_saves(builder->lora, module_name(builder, name).text);
}

static Tensor *add_tensor(Builder *builder, const char *module, const char *role, Tensor shape) {
    Tensor *tensor = &builder->layout->tensors[builder->layout->tensor_count++];
    *tensor = shape;
    snprintf(tensor->name, sizeof tensor->name, "%s.%s", module_name(builder, module).text, role);
    tensor->trainable = shape.is_adapter || module_trains(builder, module);
    tensor->stage = builder->stage;
    return tensor;
}

static Tensor matrix(int rows, int columns, StartKind start, float scale) {
    return (Tensor){.rows = rows, .columns = columns, .start = start, .start_scale = scale};
}

static Tensor vector(int size, StartKind start) {
    return (Tensor){.rows = 1, .columns = size, .is_vector = true, .start = start};
}

static const Tensor *add_token_table(Builder *builder, const char *module) {
    const ModelConfig *config = &builder->layout->config;
    Tensor shape = matrix(config->vocabulary, config->width, START_NORMAL, config->initializer_range);
    shape.per_token = true;
    return add_tensor(builder, module, "weight", shape);
}

static NormLayer add_norm(Builder *builder, const char *module, int width) {
    NormLayer norm = {.weight = add_tensor(builder, module, "weight", vector(width, START_ONES))};
    if (builder->layout->config.family == FAMILY_GPT2)
        norm.bias = add_tensor(builder, module, "bias", vector(width, START_ZEROS));
    return norm;
}

static void add_adapter(Builder *builder, Tensor *weight, Tensor *bias, ModuleShape module, int inputs) {
    if (!builder->lora || weight->trainable ||
        !lora_selection_adapts(builder->lora, module_name(builder, module.name).text))
        return;
    int rank = builder->layout->lora_rank;
    Tensor a = matrix(rank, inputs, START_UNIFORM, 1 / sqrtf((float)inputs));
    Tensor b = matrix(module.outputs, rank, START_ZEROS, 0);
    a.is_adapter = b.is_adapter = true;
    weight->lora_a = add_tensor(builder, module.name, "lora_A.weight", a);
    weight->lora_b = add_tensor(builder, module.name, "lora_B.weight", b);
    weight->is_wrapped = true;
    if (bias)
        bias->is_wrapped = true;
}

// `modules` ends at the first without a name.
static Linear add_linear(Builder *builder, int inputs, bool bias, float deviation, const ModuleShape *modules) {
    Linear linear = {.inputs = inputs};
    Tensor *weights[MAX_MERGED_MODULES], *biases[MAX_MERGED_MODULES] = {0};
    for (int i = 0; i < MAX_MERGED_MODULES && modules[i].name; i++, linear.module_count++) {
        int outputs = modules[i].outputs;
        Tensor shape = builder->layout->input_major ? matrix(inputs, outputs, START_NORMAL, deviation)
                                                    : matrix(outputs, inputs, START_NORMAL, deviation);
        shape.follows = i > 0;
        linear.modules[i].weight = weights[i] = add_tensor(builder, modules[i].name, "weight", shape);
        linear.modules[i].first_output = linear.outputs;
        linear.modules[i].outputs = outputs;
        linear.outputs += outputs;
        if (weights[i]->trainable != weights[0]->trainable)
            snprintf(builder->partly_saved, sizeof builder->partly_saved, "%s and %s", modules[0].name,
                     modules[i].name);
    }
    linear.weight = linear.modules[0].weight;
    for (int i = 0; bias && i < linear.module_count; i++) {
        biases[i] = add_tensor(builder, modules[i].name, "bias", vector(modules[i].outputs, START_ZEROS));
        biases[i]->follows = i > 0;
    }
    linear.bias = biases[0];
    for (int i = 0; i < linear.module_count; i++)
        add_adapter(builder, weights[i], biases[i], modules[i], inputs);
    return linear;
}

#define MODULES(...) ((const ModuleShape[MAX_MERGED_MODULES]){__VA_ARGS__})

static void add_gpt2_layer(Builder *builder, Layer *layer) {
    const ModelConfig *config = &builder->layout->config;
    int width = config->width;
    float deviation = config->initializer_range, residual_deviation = deviation / sqrtf(2.0F * (float)config->layers);
    layer->attention_norm = add_norm(builder, "ln_1", width);
    layer->qkv = add_linear(builder, width, true, deviation, MODULES({"attn.c_attn", 3 * width}));
    layer->attention_output = add_linear(builder, width, true, residual_deviation, MODULES({"attn.c_proj", width}));
    layer->mlp_norm = add_norm(builder, "ln_2", width);
    layer->mlp_input = add_linear(builder, width, true, deviation, MODULES({"mlp.c_fc", config->mlp_width}));
    layer->mlp_output =
        add_linear(builder, config->mlp_width, true, residual_deviation, MODULES({"mlp.c_proj", width}));
}

static void add_llama_layer(Builder *builder, Layer *layer) {
    const ModelConfig *config = &builder->layout->config;
    int width = config->width, inner = config->mlp_width;
    int queries = config->heads.query * config->heads.size, keys = config->heads.key_value * config->heads.size;
    float deviation = config->initializer_range;
    layer->attention_norm = add_norm(builder, "input_layernorm", width);
    layer->qkv =
        add_linear(builder, width, config->qkv_bias, deviation,
                   MODULES({"self_attn.q_proj", queries}, {"self_attn.k_proj", keys}, {"self_attn.v_proj", keys}));
    if (config->family == FAMILY_QWEN3) {
        layer->query_norm = add_norm(builder, "self_attn.q_norm", config->heads.size);
        layer->key_norm = add_norm(builder, "self_attn.k_norm", config->heads.size);
    }
    layer->attention_output =
        add_linear(builder, queries, config->output_bias, deviation, MODULES({"self_attn.o_proj", width}));
    layer->mlp_norm = add_norm(builder, "post_attention_layernorm", width);
    layer->mlp_input = add_linear(builder, width, config->mlp_bias, deviation,
                                  MODULES({"mlp.gate_proj", inner}, {"mlp.up_proj", inner}));
    layer->mlp_output = add_linear(builder, inner, config->mlp_bias, deviation, MODULES({"mlp.down_proj", width}));
}

static void add_network(Builder *builder) {
    Layout *layout = builder->layout;
    ModelConfig *config = &layout->config;
    bool gpt2 = config->family == FAMILY_GPT2;
    const char *prefix = layout_prefix(config);

    snprintf(builder->scope, sizeof builder->scope, "%s", prefix);
    layout->embedding = add_token_table(builder, model_embedding_module(config));
    if (gpt2)
        layout->position_embedding = add_tensor(
            builder, "wpe", "weight", matrix(config->context, config->width, START_NORMAL, config->initializer_range));
    for (int index = 0; index < config->layers; index++) {
        builder->stage++;
        snprintf(builder->scope, sizeof builder->scope, "%s%s.%d.", prefix, gpt2 ? "h" : "layers", index);
        (gpt2 ? add_gpt2_layer : add_llama_layer)(builder, &layout->layers[index]);
    }
    builder->stage++;
    snprintf(builder->scope, sizeof builder->scope, "%s", prefix);
    layout->final_norm = add_norm(builder, gpt2 ? "ln_f" : "norm", config->width);

    // PEFT trains a copy of each module in modules_to_save, which parts a tied pair.
    builder->scope[0] = '\0';
    if (builder->lora && (module_trains(builder, MODEL_HEAD_MODULE) || layout->embedding->trainable))
        config->tied = false;
    layout->head = config->tied ? layout->embedding : add_token_table(builder, MODEL_HEAD_MODULE);
}

static bool add_network_with_lora(Builder *builder, const cJSON *lora, Error *error) {
    Layout *layout = builder->layout;
    layout->has_lora = true;
    layout->lora_rank = (int)min_i64(json_integer(lora, "r", 8), INT32_MAX);
    if (layout->lora_rank < 1 || layout->lora_rank > 1 << 16)
        return fail_field(error, ERROR_BAD_MODEL, "lora.r", "LoRA's r must be from 1 to %d", 1 << 16);
    double rank = layout->lora_rank;
    layout->lora_scale =
        (float)(json_number(lora, "lora_alpha", 8) / (json_bool(lora, "use_rslora", false) ? sqrt(rank) : rank));
    layout->lora_dropout = (float)json_number(lora, "lora_dropout", 0);
    if (!(builder->lora = lora_selection_create(lora, &layout->config, error)))
        return false;
    add_network(builder);
    bool valid = lora_selection_check(builder->lora, error);
    lora_selection_free(builder->lora);
    if (valid && builder->partly_saved[0])
        return fail_field(error, ERROR_BAD_MODEL, "lora.modules_to_save",
                          "%s are computed as one product, so modules_to_save must name both or neither",
                          builder->partly_saved);
    return valid;
}

bool layout_build(const ModelConfig *config, const cJSON *lora, Layout *layout, Error *error) {
    *layout = (Layout){.config = *config, .input_major = config->family == FAMILY_GPT2};
    layout->tensors = calloc((size_t)(config->layers + 2) * MAX_TENSORS_PER_STAGE, sizeof *layout->tensors);
    layout->layers = calloc((size_t)config->layers, sizeof *layout->layers);
    if (!layout->tensors || !layout->layers)
        return fail_memory(error);
    Builder builder = {.layout = layout};
    if (lora)
        return add_network_with_lora(&builder, lora, error);
    add_network(&builder);
    return true;
}

// Places the tensor at or after `end`, and returns the new end.
static int64_t place(Tensor *tensor, int64_t end) {
    tensor->offset = tensor->follows ? end : round_up(end, ALIGNMENT);
    return tensor->offset +
           (tensor->per_token ? round_up(tensor->rows, VOCABULARY_MULTIPLE) : tensor->rows) * tensor->columns;
}

static void place_bucket(Layout *layout, int first, int last, int world) {
    Bucket *bucket = &layout->buckets[layout->bucket_count++];
    *bucket = (Bucket){.offset = layout->trainable_count, .first_stage = layout->tensors[first].stage};
    int64_t end = bucket->offset;
    for (int vectors = 0; vectors <= 1; vectors++) {
        bucket->decayed = (end = round_up(end, ALIGNMENT)) - bucket->offset;
        for (int i = first; i <= last; i++)
            if (layout->tensors[i].trainable && layout->tensors[i].is_vector == vectors)
                end = place(&layout->tensors[i], end);
    }
    bucket->count = round_up(end - bucket->offset, (int64_t)world * ALIGNMENT);
    layout->trainable_count += bucket->count;
}

bool layout_place(Layout *layout, int world, Error *error) {
    if (!(layout->buckets = calloc((size_t)layout->config.layers + 2, sizeof *layout->buckets)))
        return fail_memory(error);
    for (int i = 0; i < layout->tensor_count; i++)
        if (!layout->tensors[i].trainable)
            layout->frozen_count = place(&layout->tensors[i], layout->frozen_count);

    int64_t pending = 0;
    for (int i = layout->tensor_count - 1, last = i; i >= 0; i--) {
        const Tensor *tensor = &layout->tensors[i];
        pending += tensor->trainable ? tensor_elements(tensor) : 0;
        bool starts_stage = i == 0 || tensor[-1].stage != tensor->stage;
        if (starts_stage && pending >= (i == 0 ? 1 : LAYOUT_BUCKET_ELEMENTS)) {
            place_bucket(layout, i, last, world);
            last = i - 1;
            pending = 0;
        }
    }
    return true;
}

void layout_free(Layout *layout) {
    free(layout->tensors);
    free(layout->layers);
    free(layout->buckets);
    *layout = (Layout){0};
}

const char *layout_prefix(const ModelConfig *config) {
    return config->family == FAMILY_GPT2 ? "transformer." : "model.";
}

void layout_saved_name(const Layout *layout, const Tensor *tensor, char *name, size_t size) {
    const char *role = strrchr(tensor->name, '.');
    snprintf(name, size, "%s%.*s%s%s", layout->has_lora ? ADAPTER_PREFIX : "", (int)(role - tensor->name), tensor->name,
             tensor->is_wrapped ? ".base_layer" : "", role);
}
