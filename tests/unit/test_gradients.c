// Backward against finite differences of forward, with dropout on: the one case that PyTorch cannot check for us.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/device/cpu/cpu_backend.h"
#include "runtime/model/rope.h"
#include "runtime/model/transformer.h"
#include "tests/unit/unit.h"

enum { TOKENS = 24, HEAD_ROWS = 5 };

static float noise(uint64_t key, int64_t index) {
    return (float)random_bits(key, (uint32_t)index) * 0x1p-31F - 1;
}

static double loss_of(const Pass *pass) {
    transformer_evaluate(pass);
    double sum = 0;
    for (int i = 0; i < pass->batch.targets; i++)
        sum += pass->activations->losses[i];
    return sum;
}

static Batch make_batch(BatchBuilder *builder, const Model *model, void *device) {
    static const int LENGTHS[] = {9, 2, 13};
    for (size_t example = 0; example < COUNT_OF(LENGTHS); example++) {
        int32_t *ids, *labels;
        batch_next(builder, &ids, &labels);
        for (int i = 0; i < LENGTHS[example]; i++) {
            ids[i] = (int32_t)(random_bits(example, (uint32_t)i) % (uint32_t)model->layout->config.vocabulary);
            labels[i] = i % 4 == 2 ? -100 : ids[i];
        }
        batch_add(builder, LENGTHS[example], example);
    }
    return batch_upload(builder, model->backend, device, true);
}

// Moving a tensor along its own gradient must change the loss at the rate of that gradient's norm.
static void check_tensor(const Pass *pass, const Tensor *tensor) {
    float *values = model_values(pass->model, tensor), *grads = model_grads(pass->model, tensor);
    double norm = 0, losses[2];
    for (int64_t i = 0; i < tensor_elements(tensor); i++)
        norm += (double)grads[i] * grads[i];
    norm = sqrt(norm);
    const double step = 0.004, moves[] = {step, -2 * step, step};
    for (size_t move = 0; move < COUNT_OF(moves); move++) {
        for (int64_t i = 0; i < tensor_elements(tensor); i++)
            values[i] += (float)(moves[move] * grads[i] / norm);
        if (move < 2)
            losses[move] = loss_of(pass);
    }
    double slope = (losses[0] - losses[1]) / (2 * step);
    if (!(fabs(slope - norm) <= 0.003 * norm + 0.003))
        fail_msg("%s: the gradient's norm is %g, but the slope is %g", tensor->name, norm, slope);
}

static void check_model(const Model *model, PassKind kind) {
    const Layout *layout = model->layout;
    Error error;
    static Activations activations;
    PassShape shape = {kind, TOKENS, HEAD_ROWS};
    void *workspace = malloc(activations_place(&activations, layout, DTYPE_F32, shape, NULL));
    activations_place(&activations, layout, DTYPE_F32, shape, workspace);
    float angles[TOKENS * 8];
    Pass pass = {.model = model, .activations = &activations};
    if (!layout->position_embedding) {
        rope_angles(&layout->config.rope, layout->config.heads.size, 0, TOKENS, angles);
        pass.rope_angles = angles;
    }
    BatchBuilder *builder = batch_builder_create(layout, TOKENS, &error);
    assert_ok(builder, &error);
    pass.batch = make_batch(builder, model, activations.batch);
    memset(model->grads, 0, layout->trainable_count * sizeof(float));
    transformer_train(&pass, 1);
    for (int i = 0; i < layout->tensor_count; i++)
        if (layout->tensors[i].trainable)
            check_tensor(&pass, &layout->tensors[i]);
    batch_builder_free(builder);
    free(workspace);
}

static void gradients_match_differences(void **state) {
    const char *text = *state;
    Error error;
    cJSON *json = json_parse(text, strlen(text), JSON_MAX_DEPTH, &error);
    ModelConfig config;
    Layout layout;
    assert_ok(json && model_config_parse(json, &config, &error) &&
                  layout_build(&config, json_get(json, "lora"), &layout, &error) && layout_place(&layout, 1, &error),
              &error);
    Model model = {.backend = cpu_backend_open(1, &error),
                   .layout = &layout,
                   .trainable = calloc((size_t)layout.trainable_count, sizeof(float)),
                   .frozen = calloc((size_t)layout.frozen_count + 1, sizeof(float)),
                   .grads = calloc((size_t)layout.trainable_count, sizeof(float))};
    assert_ok(model.backend, &error);
    for (int t = 0; t < layout.tensor_count; t++)
        for (int64_t i = 0; i < tensor_elements(&layout.tensors[t]); i++)
            ((float *)model_values(&model, &layout.tensors[t]))[i] =
                0.4F * noise(random_derive(7, (uint64_t)t), i) + (float)(layout.tensors[t].start == START_ONES);
    check_model(&model, PASS_TRAINING);
    check_model(&model, PASS_RECOMPUTING);
    model.backend->ops->close(model.backend);
    free(model.trainable);
    free(model.frozen);
    free(model.grads);
    layout_free(&layout);
    cJSON_Delete(json);
}

#define SIZES "\"vocab_size\": 19, \"hidden_size\": 12, \"num_hidden_layers\": 3, \"max_position_embeddings\": 24, "
#define GPT2 "{\"model_type\": \"gpt2\", " SIZES "\"n_head\": 3, \"n_inner\": 20"
#define QWEN3                                                                                                          \
    "{\"model_type\": \"qwen3\", " SIZES "\"num_attention_heads\": 4, \"num_key_value_heads\": 2, \"head_dim\": 6, "   \
    "\"intermediate_size\": 10, \"attention_dropout\": 0.2, \"attention_bias\": true"
#define LORA(members) ", \"lora\": {\"r\": 2, \"lora_alpha\": 1, \"lora_dropout\": 0.3, " members "}"
#define CASE(name, text)                                                                                               \
    { name, gradients_match_differences, NULL, NULL, text "}" }

int main(void) {
    const struct CMUnitTest tests[] = {
        CASE("gpt2", GPT2),
        CASE("qwen3", QWEN3),
        CASE("gpt2 with lora", GPT2 LORA("\"target_modules\": \"all-linear\", \"modules_to_save\": [\"wte\"]")),
        CASE("qwen3 with lora", QWEN3 LORA("\"target_modules\": \"all-linear\"")),
        CASE("lora on one layer",
             QWEN3 LORA("\"target_modules\": \".*1.*(v|up)_proj\", \"modules_to_save\": [\"lm_head\"]")),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
