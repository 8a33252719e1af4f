#include <stdio.h>
#include <string.h>

#include "runtime/model/families/config.h"
#include "runtime/model/inspect.h"
#include "tests/unit/unit.h"

static cJSON *parse(const char *text) {
    Error error;
    cJSON *json = json_parse(text, strlen(text), JSON_MAX_DEPTH, &error);
    assert_ok(json, &error);
    return json;
}

static bool inspect(const char *config_text, const char *lora_text, const TensorSet *weights, ModelSummary *summary,
                    Error *error) {
    cJSON *json = parse(config_text), *settings = lora_text ? parse(lora_text) : NULL;
    ModelConfig config;
    LoraSpec lora = {0};
    if (settings)
        assert_ok(fields_read(LORA_FIELDS, settings, &lora, error) && fields_fill(LORA_FIELDS, &lora, error), error);
    ModelSource source = {.config = &config, .lora = settings ? &lora : NULL, .weights = weights};
    bool valid =
        model_config_parse(json, &config, error) && model_inspect(&source, head_add_vocabulary, summary, error);
    fields_free(LORA_FIELDS, &lora);
    cJSON_Delete(json);
    cJSON_Delete(settings);
    return valid;
}

#define GPT2 "{\"model_type\": \"gpt2\"}"
#define LLAMA_WITH(members) "{\"model_type\": \"llama\", " members "}"

static void counts_parameters(void **state) {
    (void)state;
    static const struct {
        const char *config, *lora;
        int64_t parameters, trainable;
    } CASES[] = {
        {GPT2, NULL, 124439808, 124439808},
        {GPT2, "{\"r\": 12}", 124882176, 442368},
        {GPT2, "{\"r\": 1, \"target_modules\": \".*\\\\.0\\\\.mlp.c_fc\", \"modules_to_save\": [\"lm_head\"]}",
         163041024, 38601216},
        {"{\"model_type\": \"llama\"}", NULL, 6738415616, 6738415616},
        {"{\"model_type\": \"mistral\"}", "{\"r\": 8, \"target_modules\": \"all-linear\"}", 7262703616, 20971520},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        Error error;
        ModelSummary summary;
        assert_ok(inspect(CASES[i].config, CASES[i].lora, NULL, &summary, &error), &error);
        assert_int_equal(summary.parameters, CASES[i].parameters);
        assert_int_equal(summary.trainable_parameters, CASES[i].trainable);
    }
}

static void refuses_by_name(void **state) {
    (void)state;
    static const struct {
        const char *config, *lora, *cause;
    } CASES[] = {
        {"{}", NULL, "no model_type"},
        {"{\"model_type\": \"albert\"}", NULL, "\"albert\" is not implemented"},
        {"{\"model_type\": \"bert\", \"is_decoder\": true}", NULL, "is_decoder"},
        {"{\"model_type\": \"bert\", \"is_causal\": true}", NULL, "is_causal"},
        {"{\"model_type\": \"bert\", \"position_embedding_type\": \"relative_key\"}", NULL, "relative_key"},
        {"{\"model_type\": \"roberta\", \"pad_token_id\": null}", NULL, "pad_token_id"},
        {"{\"model_type\": \"roberta\", \"max_position_embeddings\": 2}", NULL, "max_position_embeddings"},
        {"{\"model_type\": \"gpt2\", \"add_cross_attention\": true}", NULL, "add_cross_attention"},
        {"{\"model_type\": \"gpt2\", \"n_head\": 7}", NULL, "multiple of n_head"},
        {"{\"model_type\": \"gpt2\", \"attn_pdrop\": 1}", NULL, "attn_pdrop"},
        {LLAMA_WITH("\"rope_scaling\": {\"type\": \"dynamic\"}"), NULL, "\"dynamic\" is not implemented"},
        {"{\"model_type\": \"mixtral\", \"num_local_experts\": 8}", NULL, "need a mixture of experts"},
        {"{\"model_type\": \"t5\", \"is_encoder_decoder\": true}", NULL, "need an encoder"},
        {"{\"model_type\": \"gemma3\"}", NULL, "text_config must be an object"},
        {"{\"model_type\": \"gemma3\", \"text_config\": {\"use_bidirectional_attention\": true}}", NULL,
         "both directions"},
        {"{\"model_type\": \"gemma3_text\", \"rope_parameters\": {\"rope_theta\": 5}}", NULL, "each layer type"},
        {"{\"model_type\": \"gemma3_text\", \"sliding_window\": null}", NULL, "sliding_window must be set"},
        {"{\"model_type\": \"gemma4_text\", \"num_kv_shared_layers\": 28}", NULL, "no layer of full_attention"},
        {"{\"model_type\": \"gemma4_text\", \"per_layer_config\": {\"05\": {\"head_dim\": 64}}}", NULL, "heads differ"},
        {"{\"model_type\": \"gemma4_text\", \"per_layer_config\": {\"5\": {\"skip\": 1}}}", NULL,
         "skip in the config's"},
        {"{\"model_type\": \"gemma4_text\", \"vocab_size_per_layer_input\": 9}", NULL, "at least its vocab_size"},
        {"{\"model_type\": \"gemma4_text\", \"global_head_dim\": 1024}", NULL, "the limit is 512"},
        {"{\"model_type\": \"qwen3_5_text\", \"linear_key_head_dim\": 256}", NULL, "heads of up to 128"},
        {"{\"model_type\": \"qwen3_5_text\", \"linear_num_value_heads\": 24}", NULL,
         "multiple of linear_num_key_heads"},
        {"{\"model_type\": \"qwen3_5_text\"}", "{\"modules_to_save\": [\"linear_attn\"]}",
         "\"linear_attn\" matches no"},
        {"{\"model_type\": \"phi3\", \"rope_scaling\": {\"type\": \"yarn\", \"long_factor\": [1]}}", NULL,
         "list 48 positive"},
        {"{\"model_type\": \"gpt_neox\", \"rotary_pct\": 0.1}", NULL, "positive and even"},
        {"{\"model_type\": \"gemma4_text\"}", "{\"target_modules\": \".*(q_proj|_per_layer)\"}",
         "on embed_tokens_per_layer"},
        {"{\"model_type\": \"gemma4_text\", \"rope_scaling\": {\"type\": \"yarn\", \"factor\": 2}}", NULL,
         "factor of 1"},
        {LLAMA_WITH("\"rope_scaling\": {\"type\": \"yarn\"}"), NULL, "factor must be"},
        {"{\"model_type\": \"smollm3\", \"no_rope_layers\": [1, 0]}", NULL, "must list 36 layers"},
        {LLAMA_WITH("\"rope_parameters\": {\"rope_type\": \"llama3\", \"factor\": 8}"), NULL, "low_freq_factor"},
        {LLAMA_WITH("\"partial_rotary_factor\": 0.5"), NULL, "partial_rotary_factor"},
        {LLAMA_WITH("\"hidden_act\": \"mish\""), NULL, "\"mish\" is not implemented"},
        {LLAMA_WITH("\"hidden_size\": \"big\""), NULL, "hidden_size"},
        {LLAMA_WITH("\"num_key_value_heads\": 5"), NULL, "num_key_value_heads"},
        {GPT2, "{\"target_modules\": [\"c_attn\", \"q_proj\"]}", "\"q_proj\" matches no linear module"},
        {GPT2, "{\"target_modules\": [\"lm_head\"]}", "modules_to_save instead"},
        {GPT2, "{\"target_modules\": \"(\"}", "regular expression"},
        {GPT2, "{\"modules_to_save\": [\"score\"]}", "\"score\" matches no"},
        {"{\"model_type\": \"llama\"}", "{\"modules_to_save\": [\"up_proj\"]}", "both or neither"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        Error error;
        ModelSummary summary;
        assert_false(inspect(CASES[i].config, CASES[i].lora, NULL, &summary, &error));
        assert_int_equal(error.code, ERROR_BAD_MODEL);
        assert_contains(error.message, CASES[i].cause);
    }
}

static void knows_which_members_it_ignores(void **state) {
    (void)state;
    static const struct {
        const char *config, *key;
        bool ignored;
    } CASES[] = {
        {GPT2, "n_embd", false},
        {GPT2, "hidden_size", false},
        {GPT2, "rope_theta", true},
        {LLAMA_WITH("\"head_dim\": 8"), "rope_theta", false},
        {LLAMA_WITH("\"head_dim\": 8"), "sliding_window", true},
        {LLAMA_WITH("\"rope_scaling\": {\"type\": \"linear\", \"factor\": 2}"), "factor", true},
        {"{\"model_type\": \"qwen2\"}", "sliding_window", true},
        {"{\"model_type\": \"qwen2\", \"use_sliding_window\": true}", "sliding_window", false},
        {"{}", "anything", false},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        cJSON *json = parse(CASES[i].config);
        assert_int_equal(model_config_ignores(json, CASES[i].key), CASES[i].ignored);
        cJSON_Delete(json);
    }
}

// A file with the header and 8 bytes of data: 1, -2, 3 and 0.5 in bf16.
static bool add_file(TensorSet *set, const char *header, Error *error) {
    static const uint16_t DATA[] = {0x3f80, 0xc000, 0x4040, 0x3f00};
    uint64_t length = strlen(header);
    Buffer file = {0};
    buffer_append(&file, &length, sizeof length);
    buffer_append_text(&file, header);
    buffer_append(&file, DATA, sizeof DATA);
    bool added = tensor_set_add_file(set, scratch_file("w.safetensors", file.data, file.length), error);
    buffer_free(&file);
    return added;
}

#define ENTRY(name, type, shape, offsets)                                                                              \
    "{\"" name "\":{\"dtype\":\"" type "\",\"shape\":" shape ",\"data_offsets\":" offsets "}}"

static void reads_tensors_and_checks_them_against_the_config(void **state) {
    (void)state;
    TensorSet set = {0};
    Error error;
    assert_ok(add_file(&set, ENTRY("wte.weight", "BF16", "[2,2]", "[0,8]"), &error), &error);
    float values[3];
    stored_tensor_read(tensor_set_find(&set, "wte.weight"), 1, 3, values);
    assert_true(values[0] == -2 && values[1] == 3 && values[2] == 0.5);

    ModelSummary summary;
    assert_false(inspect(GPT2, NULL, &set, &summary, &error));
    assert_contains(error.message, "wte.weight has the shape [2, 2], but the config gives [50257, 768]");
    assert_false(inspect("{\"model_type\": \"gpt2\", \"vocab_size\": 2, \"n_embd\": 2, \"n_head\": 1}", NULL, &set,
                         &summary, &error));
    assert_contains(error.message, "lack the tensor transformer.wpe.weight");
    assert_false(add_file(&set, ENTRY("wte.weight", "F32", "[2]", "[0,8]"), &error));
    assert_contains(error.message, "in an earlier file too");
    tensor_set_free(&set);
}

static void refuses_damaged_files(void **state) {
    (void)state;
    static const struct {
        const char *header, *cause;
    } CASES[] = {
        {ENTRY("a", "F32", "[3]", "[0,12]"), "cut short"},
        {ENTRY("a", "F32", "[3]", "[0,8]"), "has 8 bytes"},
        {ENTRY("a", "F32", "[-2]", "[0,8]"), "lacks a valid"},
        {ENTRY("a", "F32", "[4294967296,4294967296]", "[0,0]"), "lacks a valid"},
        {ENTRY("a", "F32", "[2]", "[8,0]"), "lacks a valid"},
        {"[]", "not a JSON object"},
        {"{\"a\"", "header is damaged"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        TensorSet set = {0};
        Error error;
        assert_false(add_file(&set, CASES[i].header, &error));
        assert_contains(error.message, "w.safetensors");
        assert_contains(error.message, CASES[i].cause);
        tensor_set_free(&set);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(counts_parameters),
        cmocka_unit_test(refuses_by_name),
        cmocka_unit_test(knows_which_members_it_ignores),
        cmocka_unit_test(reads_tensors_and_checks_them_against_the_config),
        cmocka_unit_test(refuses_damaged_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
