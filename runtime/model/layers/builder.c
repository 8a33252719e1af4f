#include "runtime/model/layers/builder.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    char text[TENSOR_NAME_SIZE - sizeof ".lora_A.weight"];
} FullName;

static FullName full_name(const NetworkBuilder *builder, const char *module) {
    FullName name;
    snprintf(name.text, sizeof name.text, "%s%s", builder->scope.text, module);
    return name;
}

static int most_buffers(const NetworkBuilder *builder) {
    return 1 + (builder->layout->config.layer_count + 1) * MAX_BLOCK_BUFFERS;
}

bool builder_start(NetworkBuilder *builder) {
    size_t stages = (size_t)layout_stage_count(builder->layout);
    builder->layout->tensors = calloc(stages * MAX_TENSORS_PER_STAGE, sizeof(Tensor));
    *builder->buffers = (BufferTable){calloc((size_t)most_buffers(builder), sizeof(BufferRequest)), .count = 1,
                                      .caches = calloc(MAX_CACHES, sizeof(CacheRequest))};
    snprintf(builder->scope.text, sizeof builder->scope.text, "%s", model_prefix(&builder->layout->config));
    return (builder->layout->tensors && builder->buffers->requests && builder->buffers->caches) ||
           fail_memory(builder->error);
}

static void enter_stage(NetworkBuilder *builder) {
    builder->stage++;
    builder->stage_tensors = 0;
}

void builder_enter_block(NetworkBuilder *builder, int layer) {
    enter_stage(builder);
    builder->layer = layer;
    builder->block_buffers = 0;
    snprintf(builder->scope.text, sizeof builder->scope.text, "%s%s.%d.", model_prefix(&builder->layout->config),
             builder_anatomy(builder)->layers, layer);
}

// Further buffers count as the last block's, since they are in use together with them.
void builder_leave_blocks(NetworkBuilder *builder) {
    enter_stage(builder);
    snprintf(builder->scope.text, sizeof builder->scope.text, "%s", model_prefix(&builder->layout->config));
}

void builder_enter_sublayer(NetworkBuilder *builder) {
    builder->scratch_buffers = 0;
}

void builder_leave_body(NetworkBuilder *builder) {
    builder->scope.text[0] = '\0';
}

bool builder_trains(const NetworkBuilder *builder, const char *module) {
    return !builder->lora || lora_selection_saves(builder->lora, full_name(builder, module).text);
}

bool builder_adapts(const NetworkBuilder *builder, const char *module) {
    return !builder_trains(builder, module) && lora_selection_adapts(builder->lora, full_name(builder, module).text);
}

Tensor *builder_add_parameter(NetworkBuilder *builder, const char *name, Tensor shape) {
    Layout *layout = builder->layout;
    bool fits = builder->stage_tensors++ < MAX_TENSORS_PER_STAGE;
    Tensor *tensor = fits ? &layout->tensors[layout->tensor_count++] : &builder->overflow;
    *tensor = shape;
    snprintf(tensor->name, sizeof tensor->name, "%s%s", builder->scope.text, name);
    tensor->trainable = !builder->lora;
    tensor->stage = builder->stage;
    if (!fits)
        builder_fail(builder, ERROR_INTERNAL, "", "%s is beyond the limit of %d tensors in a stage", tensor->name,
                     MAX_TENSORS_PER_STAGE);
    return tensor;
}

Tensor *builder_add_tensor(NetworkBuilder *builder, const char *module, const char *role, Tensor shape) {
    char name[TENSOR_NAME_SIZE - sizeof builder->scope];
    snprintf(name, sizeof name, "%s.%s", module, role);
    Tensor *tensor = builder_add_parameter(builder, name, shape);
    tensor->trainable = shape.is_adapter || builder_trains(builder, module);
    return tensor;
}

static BufferId add_request(NetworkBuilder *builder, BufferRequest request) {
    BufferTable *table = builder->buffers;
    if (builder->stage == 0 && request.lifetime == LIFETIME_SAVED) // the embeddings are never recomputed
        request.lifetime = LIFETIME_PASS;
    bool is_scratch = request.lifetime == LIFETIME_SCRATCH;
    request.layer = builder->layer;
    request.slot = is_scratch ? builder->scratch_buffers++ : builder->block_buffers++;
    if (request.slot >= (is_scratch ? MAX_SCRATCH_BUFFERS : MAX_BLOCK_BUFFERS) ||
        table->count == most_buffers(builder)) {
        builder_fail(builder, ERROR_INTERNAL, "", "layer %d is beyond the limit of buffers", builder->layer);
        return NO_BUFFER;
    }
    table->requests[table->count] = request;
    return table->count++;
}

BufferId builder_add_buffer(NetworkBuilder *builder, int width, Lifetime lifetime) {
    return add_request(builder, (BufferRequest){width, .lifetime = lifetime});
}

BufferId builder_add_floats(NetworkBuilder *builder, int width, Lifetime lifetime) {
    return add_request(builder, (BufferRequest){width, .is_fp32 = true, .lifetime = lifetime});
}

BufferId builder_add_for_prefixes(NetworkBuilder *builder, int width, Lifetime lifetime) {
    return add_request(builder, (BufferRequest){width, .lifetime = lifetime, .only_for_sharing = true});
}

SharedBuffer builder_add_shared(NetworkBuilder *builder, int width) {
    BufferId values = builder_add_buffer(builder, width, LIFETIME_PASS);
    return (SharedBuffer){values, builder_add_buffer(builder, width, LIFETIME_GRADIENT)};
}

CacheId builder_add_cache(NetworkBuilder *builder, CacheRequest request) {
    BufferTable *table = builder->buffers;
    if (table->cache_count == MAX_CACHES) {
        builder_fail(builder, ERROR_INTERNAL, "", "layer %d is beyond the limit of caches", builder->layer);
        return 0;
    }
    table->caches[table->cache_count] = request;
    return table->cache_count++;
}

Dropout builder_add_dropout(NetworkBuilder *builder, float probability, DropoutSite site) {
    builder->layout->has_dropout |= probability > 0;
    return (Dropout){.probability = probability, .site = (uint32_t)(builder->layer * SITES_PER_LAYER + site)};
}
