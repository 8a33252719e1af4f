// Draws, streamed text, and a generator whose sequences come and go.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/generate/generator.h"
#include "tests/unit/engine_trial.h"
#include "tests/unit/unit.h"

// Draws

enum { CHOICES = 6, DRAWS = 20000 };
static const double CHANCES[CHOICES] = {0.05, 0.4, 0.1, 0.25, 0, 0.2};

// Half of the draws differ by seed, and half by position. Each share must be within 4.5 deviations.
static void check_shares(double temperature, double top_p, const double weights[CHOICES]) {
    float logits[CHOICES];
    DrawCandidate scratch[CHOICES];
    double counts[CHOICES] = {0}, total = 0;
    for (int id = 0; id < CHOICES; total += weights[id++])
        logits[id] = 70 + (float)log(CHANCES[id]);
    for (int i = 0; i < DRAWS; i++)
        counts[draw_token((DrawSettings){temperature, top_p, i % 2 ? i : 0}, i % 2 ? 0 : i, logits, CHOICES,
                          scratch)]++;
    for (int id = 0; id < CHOICES; id++) {
        double chance = weights[id] / total;
        assert_near(counts[id] / DRAWS, chance, 4.5 * sqrt(chance * (1 - chance) / DRAWS));
    }
}

static void draws_follow_the_temperature_and_top_p(void **state) {
    (void)state;
    check_shares(1, 1, CHANCES);
    check_shares(0.5, 1, (double[]){0.0025, 0.16, 0.01, 0.0625, 0, 0.04});
    check_shares(1, 0.66, (double[]){0, 0.4, 0, 0.25, 0, 0.2});
    check_shares(1, 0.64, (double[]){0, 0.4, 0, 0.25, 0, 0});
    check_shares(0.5, 0.66, (double[]){0, 0.16, 0, 0.0625, 0, 0});
    check_shares(1, 0, (double[]){0, 1, 0, 0, 0, 0});
    check_shares(1e-300, 1, (double[]){0, 1, 0, 0, 0, 0});
}

static void top_p_cuts_equal_tokens_by_their_ids(void **state) {
    (void)state;
    enum { COUNT = 1000 };
    static float logits[COUNT];
    static DrawCandidate scratch[COUNT];
    int32_t highest = 0;
    for (int position = 0; position < 200; position++)
        highest = (int32_t)max_i64(highest, draw_token((DrawSettings){1, 0.0095, 3}, position, logits, COUNT, scratch));
    assert_int_equal(highest, 9);
}

// Text

// What is settled after each byte and at the end, with a bar after each.
static void check_stream(const char *bytes, size_t count, const char *const *stops, int stop_count, const char *want) {
    Error error;
    Tokenizer *tokenizer = tokenizer_bytes(&error);
    GeneratedText text;
    Buffer got = {0};
    assert_ok(generated_text_start(&text, (TextSettings){tokenizer, false, stops, stop_count}, &error), &error);
    for (size_t i = 0, shown = 0; i <= count; i++, shown = text.settled) {
        assert_ok(i < count ? generated_text_add(&text, (unsigned char)bytes[i], &error)
                            : generated_text_end(&text, &error),
                  &error);
        buffer_printf(&got, "%.*s|", (int)(text.settled - shown), buffer_text(&text.text) + shown);
    }
    assert_string_equal(got.data, want);
    buffer_free(&got);
    generated_text_free(&text);
    tokenizer_free(tokenizer);
}

static void text_comes_in_whole_characters(void **state) {
    (void)state;
    check_stream("a€😀", 8, NULL, 0, "a|||€||||😀||");
    check_stream("\xe2\x82z\xff\0\xed\xa0\xf0\x9f", 9, NULL, 0, "||\ufffdz|\ufffd|\ufffd||\ufffd\ufffd|||\ufffd|");
}

static void text_that_may_begin_a_stop_is_held_back(void **state) {
    (void)state;
    const char *stops[] = {"aab", "", "xyz!", "yz", "é"};
    check_stream("aaabc", 5, stops, 5, "||a||||");
    check_stream("aacaa", 5, stops, 5, "||aac|||aa|");
    check_stream("-xyz!", 5, stops, 5, "-|||x|||");
    check_stream("èé", 4, stops, 5, "|è||||");
}

// The generator

enum { SEQUENCES = 5, NEW_TOKENS = 40, VOCABULARY = 61 };
static const int PROMPT_LENGTHS[SEQUENCES] = {70, 1, 9, 131, 30};

typedef struct {
    int32_t ids[SEQUENCES][NEW_TOKENS];
    FinishReason finishes[SEQUENCES];
} Outcome;

static int add_sequence(Generator *generator, int number) {
    int32_t prompt[TRIAL_POSITIONS];
    for (int i = 0; i < PROMPT_LENGTHS[number]; i++)
        prompt[i] = (int32_t)(random_bits((uint64_t)number, (uint32_t)i) % VOCABULARY);
    int slot;
    Error error;
    GenerationRequest request = {prompt, PROMPT_LENGTHS[number], NEW_TOKENS, .draw = {number % 2 * 0.8, 0.9, 11}};
    assert_ok(generator_add(generator, &request, &slot, &error), &error);
    return slot;
}

// A sequence that is dropped halfway comes first, and the workspace starts as NaNs.
static Outcome generate(const Engine *engine, int slots, int tokens) {
    Error error;
    static Activations activations;
    PassShape shape = generator_shape(engine->backend, slots, TRIAL_POSITIONS);
    shape.tokens = tokens;
    size_t bytes = engine_place_activations(engine, &activations, shape, NULL);
    void *workspace = memset(malloc(bytes), 0xff, bytes);
    Generator *generator = generator_open(engine, shape, workspace, &error);
    assert_ok(generator, &error);
    int dropped = add_sequence(generator, 3), in_slot[SEQUENCES] = {-1, -1, -1, -1, -1};
    assert_ok(generator_advance(generator, &error), &error);
    generator_drop(generator, dropped);
    Outcome outcome = {0};
    for (int next = 0; next < SEQUENCES || generator_has_work(generator);) {
        if (next < SEQUENCES && generator_has_room(generator))
            in_slot[add_sequence(generator, next)] = next, next++;
        assert_ok(generator_advance(generator, &error), &error);
        for (int slot = 0; slot < slots; slot++) {
            Generation made = in_slot[slot] < 0 ? (Generation){0} : generator_view(generator, slot);
            if (made.finish == FINISH_NONE)
                continue;
            memcpy(outcome.ids[in_slot[slot]], made.ids, made.count * sizeof *made.ids);
            outcome.finishes[in_slot[slot]] = made.finish;
            generator_drop(generator, slot);
            in_slot[slot] = -1;
        }
    }
    generator_close(generator);
    free(workspace);
    return outcome;
}

#define SIZES                                                                                                          \
    "\"vocab_size\": 61, \"max_position_embeddings\": 160, \"hidden_size\": 16, \"intermediate_size\": 24,"            \
    "\"num_attention_heads\": 2, \"num_key_value_heads\": 1, \"num_hidden_layers\": 2, \"initializer_range\": 0.5"

static void sequences_do_not_depend_on_their_neighbours_or_on_pieces(void **state) {
    (void)state;
    static const char *const MODELS[] = {
        "{\"model_type\": \"mistral\", \"sliding_window\": 19, " SIZES "}",
        "{\"model_type\": \"qwen3_5_text\", \"head_dim\": 8, \"full_attention_interval\": 2,"
        "\"linear_num_key_heads\": 1, \"linear_num_value_heads\": 2, \"linear_key_head_dim\": 8,"
        "\"linear_value_head_dim\": 8, " SIZES "}",
    };
    for (size_t i = 0; i < COUNT_OF(MODELS); i++) {
        EngineTrial *trial = engine_trial_open(MODELS[i], PASS_FORWARD_ONLY, 1);
        Outcome alone = generate(&trial->engine, 1, TRIAL_POSITIONS), together = generate(&trial->engine, 4, 7);
        assert_memory_equal(&alone, &together, sizeof alone);
        assert_memory_not_equal(alone.ids[0], alone.ids[2], sizeof alone.ids[0]);
        for (int number = 0; number < SEQUENCES; number++)
            assert_int_equal(alone.finishes[number], number == 3 ? FINISH_CONTEXT : FINISH_LENGTH);
        engine_trial_close(trial);
    }
}

static void logits_that_are_not_finite_give_no_token(void **state) {
    (void)state;
    EngineTrial *trial = engine_trial_open("{\"model_type\": \"llama\", " SIZES "}", PASS_FORWARD_ONLY, 1);
    ((float *)weights_values(&trial->engine.weights, trial->network.layout.head))[100] = NAN;
    Outcome outcome = generate(&trial->engine, 2, 50);
    for (int number = 0; number < SEQUENCES; number++)
        assert_int_equal(outcome.finishes[number], FINISH_NOT_FINITE);
    engine_trial_close(trial);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_follow_the_temperature_and_top_p),
        cmocka_unit_test(top_p_cuts_equal_tokens_by_their_ids),
        cmocka_unit_test(text_comes_in_whole_characters),
        cmocka_unit_test(text_that_may_begin_a_stop_is_held_back),
        cmocka_unit_test(sequences_do_not_depend_on_their_neighbours_or_on_pieces),
        cmocka_unit_test(logits_that_are_not_finite_give_no_token),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
