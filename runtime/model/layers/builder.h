// What a layer declares itself to while a network is built: its tensors, its buffers and its cost.
#pragma once

#include "runtime/model/layers/activations.h"
#include "runtime/model/weights/lora_selection.h"

enum { MAX_TENSORS_PER_STAGE = 44 };

// The multiply-adds of a forward pass.
typedef struct {
    double per_token, per_target;
    double per_token_pair; // of one example
} NetworkCost;

// The name of an enclosing module, with its dot.
typedef struct {
    char text[48];
} ModuleScope;

// Keeps the first error and goes on harmlessly, so that a layer reads as a plain list.
typedef struct {
    Layout *layout;
    BufferTable *buffers;
    NetworkCost *cost;
    struct Pooler *pooler;
    LoraSelection *lora; // NULL to train every weight
    Error *error;
    bool failed;

    int stage, layer;
    bool only_targets; // layers from here on have no other rows
    ModuleScope scope;
    int stage_tensors, block_buffers, scratch_buffers;     // so far in the stage, the block and the sublayer
    Tensor overflow;                                       // stands for every tensor beyond the limit
    SharedBuffer layer_inputs, lent_keys[ATTENTION_TYPES]; // for the layers still to come
    CacheId lent_caches[ATTENTION_TYPES];
} NetworkBuilder;

#define builder_fail(builder, ...)                                                                                     \
    ((builder)->failed ? (void)0 : ((builder)->failed = true, error_set_field((builder)->error, __VA_ARGS__)))

// Allocates the tables, for a builder whose members up to `error` are set. Building starts at stage 0.
bool builder_start(NetworkBuilder *builder);
// Each begins the next stage: that of a layer's block, or the last.
void builder_enter_block(NetworkBuilder *builder, int layer);
void builder_leave_blocks(NetworkBuilder *builder);
void builder_enter_sublayer(NetworkBuilder *builder);
// Modules from here on are outside the family's prefix.
void builder_leave_body(NetworkBuilder *builder);

static inline const Anatomy *builder_anatomy(const NetworkBuilder *builder) {
    return builder->layout->config.family->anatomy;
}

// `module` is a name within the scope.
bool builder_trains(const NetworkBuilder *builder, const char *module);
bool builder_adapts(const NetworkBuilder *builder, const char *module);
// `role` is the last part of the tensor's name, and `shape` comes from one of the functions below.
Tensor *builder_add_tensor(NetworkBuilder *builder, const char *module, const char *role, Tensor shape);
// A tensor that lies directly in a sublayer or a block, so that modules_to_save cannot name it.
Tensor *builder_add_parameter(NetworkBuilder *builder, const char *name, Tensor shape);

static inline Tensor matrix_shape(int rows, int columns, StartKind start, float scale) {
    return (Tensor){
        .rows = rows, .columns = columns, .dimensions = 2, .decays = true, .start = start, .start_scale = scale};
}

static inline Tensor vector_shape(int size, StartKind start) {
    return (Tensor){.rows = 1, .columns = size, .dimensions = 1, .start = start};
}

static inline Tensor token_table_shape(const ModelConfig *config, int tokens, int width) {
    Tensor shape = matrix_shape(tokens, width, START_NORMAL, config->deviation);
    shape.per_token = true;
    return shape;
}

// A buffer with `width` elements for each token: of the compute type, or fp32.
BufferId builder_add_buffer(NetworkBuilder *builder, int width, Lifetime lifetime);
BufferId builder_add_floats(NetworkBuilder *builder, int width, Lifetime lifetime);
// One that only a pass with shared prefixes uses.
BufferId builder_add_for_prefixes(NetworkBuilder *builder, int width, Lifetime lifetime);
SharedBuffer builder_add_shared(NetworkBuilder *builder, int width);
CacheId builder_add_cache(NetworkBuilder *builder, CacheRequest request);

// Dropout's places within a layer. Their numbers are part of the checkpoint format.
typedef enum {
    SITE_EMBEDDING,
    SITE_ATTENTION,
    SITE_ATTENTION_OUTPUT,
    SITE_MLP_OUTPUT,
    SITE_LORA_QKV, // adapters take one site for each merged module
    SITE_LORA_ATTENTION_OUTPUT = 7,
    SITE_LORA_MLP_INPUT = 10,
    SITE_LORA_MLP_OUTPUT = 13,
    SITE_LORA_DELTA_NET_INPUT = 16,
    SITE_LORA_DELTA_NET_OUTPUT = 20,
    SITE_LORA_LAYER_INPUTS,
    SITE_LORA_LAYER_INPUT_GATE,
    SITE_LORA_LAYER_INPUT_OUTPUT,
    SITE_LAYER_INPUT_OUTPUT,
    SITE_POOLER_INPUT, // these count as the last layer's
    SITE_LORA_POOLER,
    SITE_POOLER_OUTPUT,
    SITES_PER_LAYER = 32
} DropoutSite;

Dropout builder_add_dropout(NetworkBuilder *builder, float probability, DropoutSite site);
