// A tensor is known by its module's part in the family's anatomy, since llama.cpp names tensors by their parts.
#include "runtime/export/gguf_tensors.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/export/gguf_settings.h"
#include "runtime/model/weights/names.h"

// Besides the layout's: a copy of a tied head, and two sets of divisors.
enum { MAX_EXTRA_TENSORS = 3 };

// A search for one tensor's counterpart.
typedef struct {
    const ModelConfig *config;
    const char *local_name;  // within its layer, or else within the model
    const char *name, *role; // once it is found; the second, such as ".weight", may be empty
    GgufChange change;
} CounterpartSearch;

// `module` is NULL if the family lacks it.
static void offer(CounterpartSearch *search, const char *module, const char *name, GgufChange change) {
    if (!module || strncmp(search->local_name, module, strlen(module)) != 0)
        return;
    const char *rest = search->local_name + strlen(module);
    if (*rest == '.' || !*rest)
        *search = (CounterpartSearch){search->config, search->local_name, name, rest, change};
}

static void offer_plain(CounterpartSearch *search, const char *module, const char *name) {
    offer(search, module, name, (GgufChange){0});
}

static void offer_norm(CounterpartSearch *search, const char *module, const char *name) {
    offer(search, module, name, (GgufChange){.offset = search->config->family->anatomy->norm_offset});
}

// What the queries must be multiplied by, for llama.cpp's fixed scale to give the model's scores.
static float query_scale(const ModelConfig *config, const AttentionConfig *attention) {
    const GgufFacts *facts = &config->family->gguf;
    Heads heads = attention->heads;
    int divisor = config->layer_count == facts->width_scale_layers ? config->width / heads.query : heads.size;
    return attention->scale / (facts->has_unit_scale ? 1 : 1 / sqrtf((float)divisor));
}

static void offer_attention(CounterpartSearch *search, const SublayerPlan *plan, const AttentionConfig *attention) {
    const Family *family = search->config->family;
    Heads heads = attention->heads;
    float scale = query_scale(search->config, attention);
    GgufChange keys = {0};
    if (family->gguf.rope.pairs_neighbours)
        keys.outputs = (Regrouping){.outer = 2, .inner = heads.size / 2, .unit = 1};
    if (family->anatomy->qkv_order == QKV_BY_HEAD)
        keys.outputs = (Regrouping){.outer = heads.query, .inner = 3, .unit = heads.size};
    GgufChange queries = {keys.outputs, .scale = scale,
                          .scaled_outputs = family->query_norm || scale == 1 ? 0 : heads.query * heads.size};
    offer_norm(search, plan->norm, "attn_norm");
    offer(search, plan->input[0], plan->input[1] ? "attn_q" : "attn_qkv", queries);
    offer(search, plan->input[1], "attn_k", keys);
    offer_plain(search, plan->input[2], "attn_v");
    offer(search, family->query_norm, "attn_q_norm",
          (GgufChange){.offset = family->anatomy->norm_offset, .scale = scale, .scaled_outputs = heads.size});
    offer_norm(search, family->key_norm, "attn_k_norm");
    offer_plain(search, plan->output[0], "attn_output");
    offer_norm(search, plan->output_norm, "post_attention_norm");
}

// The value heads of one key head lie together in Transformers, and in llama.cpp the key heads take turns.
static void offer_delta_net(CounterpartSearch *search, const SublayerPlan *plan) {
    const Anatomy *anatomy = search->config->family->anatomy;
    DeltaHeads heads = search->config->delta_net.heads;
    Regrouping by_head = {.outer = heads.key, .inner = heads.value / heads.key, .unit = 1}, values = by_head;
    values.unit = heads.value_size;
    Regrouping after_keys = values;
    after_keys.start = 2 * heads.key * heads.key_size;
    offer_norm(search, plan->norm, "attn_norm");
    offer(search, plan->input[0], "attn_qkv", (GgufChange){.outputs = after_keys});
    offer(search, plan->input[1], "attn_gate", (GgufChange){.outputs = values});
    offer(search, plan->input[2], "ssm_beta", (GgufChange){.outputs = by_head});
    offer(search, plan->input[3], "ssm_alpha", (GgufChange){.outputs = by_head});
    offer(search, anatomy->delta_net.convolution, "ssm_conv1d", (GgufChange){.outputs = after_keys});
    offer(search, anatomy->delta_net.log_rate, "ssm_a", (GgufChange){.outputs = by_head, .is_log_rate = true});
    offer(search, anatomy->delta_net.step_bias, "ssm_dt.bias", (GgufChange){.outputs = by_head});
    offer_plain(search, anatomy->delta_net.norm, "ssm_norm");
    offer(search, plan->output[0], "ssm_out", (GgufChange){.inputs = values});
}

static void offer_mlp(CounterpartSearch *search, const SublayerPlan *plan) {
    const char *norm = search->config->family->gguf.mlp_norm;
    offer_norm(search, plan->norm, norm ? norm : "ffn_norm");
    offer_plain(search, plan->input[0], plan->input[1] ? "ffn_gate" : "ffn_up");
    offer_plain(search, plan->input[1], "ffn_up");
    offer_plain(search, plan->output[0], "ffn_down");
    offer_norm(search, plan->output_norm, "post_ffw_norm");
}

static void offer_layer_input(CounterpartSearch *search, const SublayerPlan *plan) {
    offer_plain(search, plan->input[0], "inp_gate");
    offer_plain(search, plan->output[0], "proj");
    offer_norm(search, plan->output_norm, "post_norm");
}

static void offer_layer(CounterpartSearch *search, const LayerConfig *layer) {
    const SublayerPlan *plans = layer->block->sublayers;
    for (const SublayerPlan *plan = plans; plan < plans + MAX_SUBLAYERS && plan->input[0]; plan++)
        switch (plan->kind) {
        case SUBLAYER_ATTENTION:
            offer_attention(search, plan, &layer->attention);
            break;
        case SUBLAYER_DELTA_NET:
            offer_delta_net(search, plan);
            break;
        case SUBLAYER_MLP:
            offer_mlp(search, plan);
            break;
        case SUBLAYER_LAYER_INPUT:
            offer_layer_input(search, plan);
            break;
        }
    offer_plain(search, layer->block->scalar, "layer_output_scale.weight");
}

static void offer_outside_layers(CounterpartSearch *search) {
    const Anatomy *anatomy = search->config->family->anatomy;
    offer_plain(search, anatomy->embedding, "token_embd");
    offer_plain(search, anatomy->position_embedding, "position_embd");
    offer_plain(search, anatomy->layer_inputs.embedding, "per_layer_token_embd");
    offer_plain(search, anatomy->layer_inputs.projection, "per_layer_model_proj");
    offer_norm(search, anatomy->layer_inputs.norm, "per_layer_proj_norm");
    offer_norm(search, anatomy->final_norm, "output_norm");
    offer_plain(search, MODEL_HEAD_MODULE, "output");
}

static GgufEntry shape_of(const Layout *layout, const Tensor *tensor, GgmlType of_matrices) {
    bool transposes = layout->input_major && tensor->is_linear;
    GgufEntry entry = {.is_matrix = tensor->dimensions > 1,
                       .rows = transposes ? tensor->columns : tensor->rows,
                       .columns = transposes ? tensor->rows : tensor->columns};
    if (tensor->per_token) // a table of per-layer inputs may have more
        entry.rows = layout->config.vocabulary;
    if (tensor->dimensions != 2 || tensor == layout->position_embedding)
        entry.type = GGML_F32;
    else
        entry.type = of_matrices == GGML_Q8_0 && entry.columns % GGUF_BLOCK ? GGML_F16 : of_matrices;
    return entry;
}

static bool add_tensor(GgufTensors *list, const Layout *layout, const Tensor *tensor, const char *stored_name,
                       GgmlType of_matrices, Error *error) {
    const ModelConfig *config = &layout->config;
    int layer = tensor->stage - 1;
    char scope[TENSOR_NAME_SIZE], block[24] = "";
    bool in_layer = layer >= 0 && layer < config->layer_count;
    int length = in_layer ? snprintf(scope, sizeof scope, "%s%s.%d.", model_prefix(config),
                                     config->family->anatomy->layers, layer)
                          : snprintf(scope, sizeof scope, "%s", model_prefix(config));
    CounterpartSearch search = {config,
                                .local_name = stored_name + (strncmp(stored_name, scope, (size_t)length) ? 0 : length)};
    if (in_layer) {
        snprintf(block, sizeof block, "blk.%d.", layer);
        offer_layer(&search, &config->layers[layer]);
    } else {
        offer_outside_layers(&search);
    }
    if (!search.role)
        return fail(error, ERROR_INTERNAL, "GGUF has no name for the tensor %s", stored_name);
    GgufTensor *added = &list->tensors[list->count++];
    *added = (GgufTensor){shape_of(layout, tensor, of_matrices), tensor, .change = search.change};
    snprintf(added->entry.name, sizeof added->entry.name, "%s%s%s", block, search.name, search.role);
    return true;
}

static void add_divisors(GgufTensors *list, const RopeConfig *rope, const char *name, int set) {
    GgufTensor *added = &list->tensors[list->count++];
    *added = (GgufTensor){{.type = GGML_F32, .rows = 1, .columns = rope->size / 2}, .frequency_set = set};
    snprintf(added->entry.name, sizeof added->entry.name, "%s.weight", name);
}

bool gguf_tensors_list(const Layout *layout, GgmlType of_matrices, GgufTensors *list, Error *error) {
    const GgufFacts *facts = &layout->config.family->gguf;
    const RopeConfig *rope = &layout->config.ropes[LAYER_FULL];
    *list = (GgufTensors){calloc((size_t)layout->tensor_count + MAX_EXTRA_TENSORS, sizeof(GgufTensor)), 0};
    if (!list->tensors)
        return fail_memory(error);
    if (rope->long_after) {
        add_divisors(list, rope, "rope_factors_short", 0);
        add_divisors(list, rope, "rope_factors_long", 1);
    } else if (gguf_needs_divisors(&layout->config) || facts->rope.divisors == GGUF_DIVISORS_REQUIRED) {
        add_divisors(list, rope, "rope_freqs", 0);
    }
    for (const Tensor *tensor = layout->tensors; tensor < layout->tensors + layout->tensor_count; tensor++)
        if (!tensor->is_adapter && !add_tensor(list, layout, tensor, tensor->name, of_matrices, error))
            return false;
    return !facts->needs_head || layout->head != layout->embedding ||
           add_tensor(list, layout, layout->head, HEAD_TENSOR, of_matrices, error);
}
