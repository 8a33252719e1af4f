// Backward against finite differences of forward, with dropout on: the one case that PyTorch cannot check for us.
#include <math.h>

#include "tests/unit/engine_trial.h"
#include "tests/unit/unit.h"

static float noise(uint64_t key, int64_t index) {
    return (float)random_bits(key, (uint32_t)index) * 0x1p-31F - 1;
}

// Moving a tensor along its own gradient must change the loss at the rate of that gradient's norm.
static void check_tensor(EngineTrial *trial, const Tensor *tensor) {
    const Weights *weights = &trial->engine.weights;
    float *values = weights_values(weights, tensor), *grads = weights_grads(weights, tensor);
    double norm = 0, losses[2];
    for (int64_t i = 0; i < tensor_elements(tensor); i++)
        norm += (double)grads[i] * grads[i];
    norm = sqrt(norm);
    const double step = 0.004, moves[] = {step, -2 * step, step};
    for (size_t move = 0; move < COUNT_OF(moves); move++) {
        for (int64_t i = 0; i < tensor_elements(tensor); i++)
            values[i] += (float)(moves[move] * grads[i] / norm);
        if (move < 2)
            losses[move] = engine_trial_loss(trial);
    }
    double slope = (losses[0] - losses[1]) / (2 * step);
    if (!(fabs(slope - norm) <= 0.003 * norm + 0.003))
        fail_msg("%s: the gradient's norm is %g, but the slope is %g", tensor->name, norm, slope);
}

static void check_model(const char *text, PassKind kind) {
    EngineTrial *trial = engine_trial_open(text, kind, 0);
    const Layout *layout = &trial->network.layout;
    for (int t = 0; t < layout->tensor_count; t++)
        for (int64_t i = 0; i < tensor_elements(&layout->tensors[t]); i++)
            ((float *)weights_values(&trial->engine.weights, &layout->tensors[t]))[i] =
                0.4F * noise(random_derive(7, (uint64_t)t), i) + (float)(layout->tensors[t].start == START_ONES);
    engine_trial_train(trial);
    for (int i = 0; i < layout->tensor_count; i++)
        if (layout->tensors[i].trainable)
            check_tensor(trial, &layout->tensors[i]);
    engine_trial_close(trial);
}

static void gradients_match_differences(void **state) {
    check_model(*state, PASS_TRAINING);
    check_model(*state, PASS_RECOMPUTING);
}

#define SIZES "\"vocab_size\": 19, \"hidden_size\": 12, \"num_hidden_layers\": 3, \"max_position_embeddings\": 24, "
#define GPT2 "{\"model_type\": \"gpt2\", " SIZES "\"n_head\": 3, \"n_inner\": 20"
#define QWEN3                                                                                                          \
    "{\"model_type\": \"qwen3\", " SIZES "\"num_attention_heads\": 4, \"num_key_value_heads\": 2, \"head_dim\": 6, "   \
    "\"intermediate_size\": 10, \"attention_dropout\": 0.2, \"attention_bias\": true"
#define LLAMA_LIKE(type)                                                                                               \
    "{\"model_type\": \"" type "\", " SIZES "\"num_attention_heads\": 2, \"num_key_value_heads\": 1, "                 \
    "\"intermediate_size\": 10, \"attention_dropout\": 0.2, \"rms_norm_eps\": 0.1, "
#define GPT_NEOX LLAMA_LIKE("gpt_neox") "\"rotary_pct\": 0.7, \"hidden_dropout\": 0.2"
#define QWEN3_5                                                                                                        \
    LLAMA_LIKE("qwen3_5_text")                                                                                         \
    "\"head_dim\": 8, \"full_attention_interval\": 2, \"linear_num_key_heads\": 1, "                                   \
    "\"linear_num_value_heads\": 2, \"linear_key_head_dim\": 5, \"linear_value_head_dim\": 7"
#define GEMMA4                                                                                                         \
    LLAMA_LIKE("gemma4_text")                                                                                          \
    "\"head_dim\": 4, \"global_head_dim\": 8, \"num_kv_shared_layers\": 1, "                                           \
    "\"layer_types\": [\"sliding_attention\", \"full_attention\", \"full_attention\"], \"sliding_window\": 5, "        \
    "\"hidden_size_per_layer_input\": 6, \"vocab_size_per_layer_input\": 19, \"pad_token_id\": null"
#define ENCODER(type)                                                                                                  \
    "{\"model_type\": \"" type "\", " SIZES                                                                            \
    "\"num_attention_heads\": 3, \"intermediate_size\": 10, \"hidden_dim\": 10, \"num_labels\": 3"
#define LORA(members) ", \"lora\": {\"r\": 2, \"lora_alpha\": 1, \"lora_dropout\": 0.3, " members "}"
#define CASE(name, text)                                                                                               \
    { name, gradients_match_differences, NULL, NULL, text "}" }

int main(void) {
    const struct CMUnitTest tests[] = {
        CASE("gpt2", GPT2),
        CASE("qwen3", QWEN3),
        CASE("gpt2 with lora", GPT2 LORA("\"target_modules\": \"all-linear\", \"modules_to_save\": [\"wte\"]")),
        CASE("qwen3 with lora", QWEN3 LORA("\"target_modules\": \"all-linear\"")),
        CASE("gpt_neox", GPT_NEOX),
        CASE("qwen3_5 with lora", QWEN3_5 LORA("\"target_modules\": \"all-linear\"")),
        CASE("gemma4 with lora", GEMMA4 LORA("\"target_modules\": \"all-linear\"")),
        CASE("gemma4's second table", GEMMA4 LORA("\"modules_to_save\": [\"embed_tokens_per_layer\"]")),
        CASE("lora on one layer",
             QWEN3 LORA("\"target_modules\": \".*1.*(v|up)_proj\", \"modules_to_save\": [\"lm_head\"]")),
        CASE("bert", ENCODER("bert")),
        CASE("roberta", ENCODER("roberta") ", \"classifier_dropout\": 0.3"),
        CASE("distilbert", ENCODER("distilbert")),
        CASE("bert with lora", ENCODER("bert") LORA("\"target_modules\": \"all-linear\"")),
        CASE("an encoder's last layer", ENCODER("roberta") LORA("\"target_modules\": \".*2.*value\"")),
        CASE("a decoder's classifier", QWEN3 ", \"num_labels\": 3, \"pad_token_id\": 3"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
