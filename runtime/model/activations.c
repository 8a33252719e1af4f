#include "runtime/model/activations.h"

#include "runtime/device/arena.h"
#include "runtime/model/batch.h"

typedef struct {
    Arena arena;
    DType dtype;
    int64_t tokens;
    const Layout *layout;
} Placer;

static void *take_rows(Placer *placer, int64_t width) {
    return arena_take(&placer->arena, placer->tokens * width * dtype_size(placer->dtype));
}

static float *take_float_rows(Placer *placer, int64_t width) {
    return arena_take(&placer->arena, placer->tokens * width * sizeof(float));
}

static bool backward_reads_input(const Linear *linear) {
    for (int i = 0; i < linear->module_count; i++)
        if (linear->modules[i].weight->trainable || linear->modules[i].weight->lora_a)
            return true;
    return false;
}

// Replaces the buffers of `own` that backward reads, or all of them.
static void take_linear(Placer *placer, LinearActivations *own, const Linear *linear, bool all, bool keep_input) {
    if (all || keep_input || backward_reads_input(linear))
        own->input = take_rows(placer, linear->inputs);
    for (int i = 0; i < linear->module_count; i++)
        if (all ? placer->layout->has_lora : linear->modules[i].weight->lora_a != NULL)
            own->low_rank[i] = take_rows(placer, placer->layout->lora_rank);
}

static void take_layer(Placer *placer, LayerActivations *own, const Layer *layer, bool all) {
    const ModelConfig *config = &placer->layout->config;
    own->middle = take_rows(placer, config->width);
    own->input_stats = take_float_rows(placer, 2);
    own->middle_stats = take_float_rows(placer, 2);
    own->raw_qkv = own->qkv = take_rows(placer, layer->qkv.outputs);
    if (layer->query_norm.weight) {
        own->raw_qkv = take_rows(placer, layer->qkv.outputs);
        own->head_stats = take_float_rows(placer, config->heads.query + config->heads.key_value);
    }
    own->log_sum_exp = take_float_rows(placer, config->heads.query);
    own->inner = take_rows(placer, layer->mlp_input.outputs);
    take_linear(placer, &own->into_qkv, &layer->qkv, all, false);
    take_linear(placer, &own->into_attention_output, &layer->attention_output, all, true); // attention reads it too
    take_linear(placer, &own->into_mlp_input, &layer->mlp_input, all, false);
    take_linear(placer, &own->into_mlp_output, &layer->mlp_output, all, false);
}

// The last layer has every buffer, and the others borrow from it what they need not keep.
static void take_layers(Placer *placer, Activations *activations) {
    const Layout *layout = placer->layout;
    int last = layout->config.layers - 1;
    LayerActivations *shared = &activations->layers[last];
    shared->input = take_rows(placer, layout->config.width);
    take_layer(placer, shared, &layout->layers[last], true);
    for (int index = 0; index < last; index++) {
        LayerActivations *own = &activations->layers[index];
        *own = *shared;
        if (activations->shape.kind != PASS_FORWARD_ONLY)
            own->input = take_rows(placer, layout->config.width);
        if (activations->shape.kind == PASS_TRAINING)
            take_layer(placer, own, &layout->layers[index], false);
    }
}

size_t activations_place(Activations *activations, const Layout *layout, DType dtype, PassShape shape, void *memory) {
    const ModelConfig *config = &layout->config;
    Placer placer = {.arena = {.memory = memory}, .dtype = dtype, .tokens = shape.tokens, .layout = layout};
    *activations = (Activations){.shape = shape, .batch = arena_take(&placer.arena, batch_bytes(shape.tokens))};
    take_layers(&placer, activations);
    activations->branch = take_rows(&placer, config->width);
    activations->final_input = take_rows(&placer, config->width);
    activations->final_stats = take_float_rows(&placer, 2);

    size_t slice = (size_t)shape.head_rows * dtype_size(dtype);
    activations->head_input = arena_take(&placer.arena, slice * config->width);
    activations->logits = arena_take(&placer.arena, slice * round_up(config->vocabulary, VOCABULARY_MULTIPLE));
    activations->losses = take_float_rows(&placer, 1);
    activations->predicted = arena_take(&placer.arena, shape.tokens * sizeof(int32_t));

    int64_t widest = max_i64(config->mlp_width, config->heads.query * config->heads.size);
    if (shape.kind == PASS_FORWARD_ONLY)
        return placer.arena.used;
    activations->d_residual = take_rows(&placer, config->width);
    activations->d_branch = take_rows(&placer, config->width);
    activations->d_input = take_rows(&placer, widest);
    activations->d_qkv = take_rows(&placer, layout->layers[0].qkv.outputs);
    activations->row_dots = take_float_rows(&placer, config->heads.query);
    if (layout->has_lora)
        activations->d_low_rank = take_rows(&placer, layout->lora_rank);
    if (layout->lora_dropout > 0)
        activations->dropped = take_rows(&placer, max_i64(widest, config->width));
    return placer.arena.used;
}
