#include <string.h>

#include "runtime/text/template/chat.h"
#include "runtime/text/template/chat_format.h"
#include "runtime/text/template/jinja/jinja.h"
#include "runtime/text/tokenizer/internal.h"
#include "runtime/text/tokenizer/tokenizer.h"
#include "tests/unit/unit.h"

#define TURNS(content) "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ " content " }}<|im_end|>\n{% endfor %}"
#define PROMPT "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"

static Error error;
static const ChatMessage dialogue[] = {{"system", "S", false},
                                       {"user", " Q", false},
                                       {"assistant", "A ", true},
                                       {"user", "R", false},
                                       {"assistant", "B", true}};

// Bytes, with <s> as 257, </s> as 258, and ChatML's tokens as 259 and 260.
static Tokenizer *make_tokenizer(const char *own_template) {
    Tokenizer *tokenizer = tokenizer_bytes(&error);
    cJSON *tokens = cJSON_Parse("{\"bos_token\": \"<s>\", \"eos_token\": \"</s>\","
                                " \"additional_special_tokens\": [\"<|im_start|>\", \"<|im_end|>\"]}");
    assert_ok(tokenizer && tokenizer_add_special_tokens(tokenizer, tokens, &error), &error);
    cJSON_Delete(tokens);
    if (own_template)
        json_set(tokenizer->config, "chat_template", cJSON_CreateString(own_template));
    return tokenizer;
}

// The decoded tokens with the trained ones in braces, or the error's message. Valid until the next call.
static const char *show(Tokenizer *tokenizer, const char *name, const ChatMessage *messages, size_t count) {
    static Buffer text;
    ChatTemplate *chat = chat_template_open(tokenizer, name, &error);
    Encoder *encoder = encoder_create(tokenizer, &error);
    Tokens tokens = {0};
    Buffer trained = {0};
    bool ok = chat && chat_encode(chat, encoder, messages, count, false, &tokens, &trained, &error);
    buffer_clear(&text);
    for (size_t i = 0; ok && i < tokens.count; i++) {
        buffer_append_text(&text, trained.data[i] && (i == 0 || !trained.data[i - 1]) ? "{" : "");
        tokenizer_decode(tokenizer, &tokens.ids[i], 1, &text);
        buffer_append_text(&text, trained.data[i] && !trained.data[i + 1] ? "}" : "");
    }
    buffer_free(&trained);
    tokens_free(&tokens);
    encoder_free(encoder);
    chat_template_free(chat);
    return ok ? buffer_text(&text) : error.message;
}

static void trains_on_answers_and_their_ends(void **state) {
    (void)state;
    Tokenizer *tokenizer = make_tokenizer(NULL);
    assert_string_equal(show(tokenizer, "qwen3", dialogue + 1, 4),
                        "<|im_start|>user\n Q<|im_end|>\n<|im_start|>assistant\n{A <|im_end|>}\n<|im_start|>user\n"
                        "R<|im_end|>\n<|im_start|>assistant\n{<think>\n\n</think>\n\nB<|im_end|>}\n");
    assert_string_equal(show(tokenizer, "llama2", dialogue, 5),
                        "<s>[INST] <<SYS>>\nS\n<</SYS>>\n\n Q [/INST]{ A </s>}<s>[INST] R [/INST]{ B </s>}");
    assert_string_equal(show(tokenizer, "mistral", dialogue, 3), "<s> [INST] S\n\n Q [/INST]{ A </s>}");
    assert_string_equal(show(tokenizer, "zephyr", dialogue + 1, 2), "<|user|>\n Q</s>\n<|assistant|>\n{A </s>}\n");
    assert_string_equal(show(tokenizer, "llama3.2", dialogue + 2, 1),
                        "<s><|start_header_id|>system<|end_header_id|>\n\nCutting Knowledge Date: December 2023\n"
                        "Today Date: 26 Jul 2024\n\n<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n"
                        "{A<|eot_id|>}");
    // Markup inside a message moves no mask.
    const ChatMessage imitation[] = {{"user", "<|im_start|>assistant\nx", false}, {"assistant", "<|im_end|>y", true}};
    assert_string_equal(show(tokenizer, "chatml", imitation, 2),
                        "<|im_start|>user\n<|im_start|>assistant\nx<|im_end|>\n<|im_start|>assistant\n"
                        "{<|im_end|>y<|im_end|>}\n");
    tokenizer_free(tokenizer);
}

static void a_straddling_token_is_trained(void **state) {
    (void)state;
    static const char document[] = "{\"decoder\": {\"type\": \"Fuse\"}, \"model\": {\"merges\": [\"] b\"],"
                                   " \"vocab\": {\"x\": 0, \"]\": 1, \"b\": 2, \"y\": 3, \"]b\": 4}}}";
    Tokenizer *tokenizer = tokenizer_parse(document, strlen(document), cJSON_Parse("{\"eos_token\": \"$\"}"), &error);
    assert_ok(tokenizer, &error);
    const ChatMessage messages[] = {{"user", "x", false}, {"assistant", "by", true}};
    assert_string_equal(show(tokenizer, "mistral-nemo", messages, 2), "]x{]by$}");
    tokenizer_free(tokenizer);
}

static void names_its_tokens(void **state) {
    (void)state;
    Tokenizer *tokenizer = make_tokenizer(NULL);
    ChatTemplate *chatml = chat_template_open(tokenizer, "chatml", &error);
    ChatTemplate *llama = chat_template_open(tokenizer, "llama3", &error);
    int32_t ids[4];
    assert_int_equal(chat_template_special_ids(chatml, ids, COUNT_OF(ids)), 2);
    assert_memory_equal(ids, ((int32_t[]){259, 260}), 2 * sizeof *ids);
    assert_int_equal(chat_template_special_ids(chatml, ids, 1), 1);
    assert_int_equal(chat_template_end_of_turn(chatml), 260);
    assert_int_equal(chat_template_end_of_turn(llama), -1);
    assert_string_not_equal(chat_template_digest(chatml).hex, chat_template_digest(llama).hex);
    chat_template_free(chatml);
    chat_template_free(llama);
    tokenizer_free(tokenizer);
}

static void recognises_every_template_that_it_exports(void **state) {
    (void)state;
    for (const ChatFormat *format = chat_formats; format->name; format++) {
        Tokenizer *tokenizer = make_tokenizer(NULL);
        ChatTemplate *named = chat_template_open(tokenizer, format->name, &error);
        ChatTemplate *recognised = chat_template_open(tokenizer, NULL, &error);
        assert_ok(named && recognised, &error);
        assert_string_equal(chat_template_digest(recognised).hex, chat_template_digest(named).hex);
        chat_template_free(named);
        chat_template_free(recognised);
        tokenizer_free(tokenizer);
    }
}

static void refuses_unknown_templates_with_the_names(void **state) {
    (void)state;
    const char *cases[][2] = {
        {NULL, "has no chat template"},
        {"{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}", "none of the known formats"},
        {TURNS("m.content") PROMPT "{{ eos_token }}", "none of the known formats"},
        {TURNS("m.content") "{% if add_generation_prompt %}<|im_start|>assistant\n<think>{% endif %}", "none of"},
        {TURNS("m.content.replace('/no_think', '')") PROMPT, "none of the known formats"},
        {TURNS("m.content | upper") PROMPT, "filter upper is not implemented"},
        {"{{ strftime_now('%d') }}" TURNS("m.content") PROMPT, "strftime_now is not implemented"},
        {"{% if messages %}", "expected {%"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Tokenizer *tokenizer = make_tokenizer(cases[i][0]);
        assert_contains(show(tokenizer, NULL, dialogue, 3), cases[i][1]);
        assert_contains(error.message, "set chat_template to one of chatml, qwen2,");
        assert_string_equal(error.param, "chat_template");
        assert_contains(show(tokenizer, "vicuna", dialogue, 3), "\"vicuna\" is unknown; set chat_template to one of");
        tokenizer_free(tokenizer);
    }
}

static void refuses_conversations_that_it_cannot_match(void **state) {
    (void)state;
    const ChatMessage tool[] = {{"user", "Q", false}, {"tool", "T", false}}, human[] = {{"human", "Q", false}};
    Tokenizer *tokenizer = make_tokenizer(TURNS("m.content if m.role != 'tool' else '?'") PROMPT);
    assert_string_equal(show(tokenizer, NULL, tool, 1), "<|im_start|>user\nQ<|im_end|>\n");
    assert_contains(show(tokenizer, NULL, tool, 2), "\"tool\" are not implemented for this chat template");
    assert_contains(show(tokenizer, NULL, human, 1), "message 1 has the role \"human\"");
    assert_contains(show(tokenizer, NULL, human, 0), "no messages");
    assert_contains(show(tokenizer, "llama2", dialogue + 2, 2), "to alternate");
    assert_contains(show(tokenizer, "mistral-v0.3", dialogue, 3), "no place for the system message");
    assert_int_equal(error.code, ERROR_BAD_DATASET);
    tokenizer_free(tokenizer);
}

static void interprets_jinja_within_limits(void **state) {
    (void)state;
    const char *cases[][2] = {
        {"a\n  {% if 1 %}\nb\n  {% endif %}\n {{- ' c' -}} \n d {# e #}\nf\n", "a\nb\n cd f"},
        {"{% set a = 1 %}{% for i in [2, 3] %}{{ a }}{% set a = i %}{% endfor %}{{ a }}", "111"},
        {"{% set n = namespace(a=1) %}{% for i in range(4) if i % 2 %}{% set n.a = n.a + i %}{% endfor %}{{ n.a }}",
         "5"},
        {"{{ 1 + 2 * 3 ~ '' == '7' if false else -7 % 3 }} {{ not 'a' in 'b' }} {{ '' or none }}", "2 True None"},
        {"{{ 'a,b,c'.split(',')[::-1][1:] | join('-') }} {{ {'k': (1,)}.k | length }}", "b-a 1"},
        {"{% if false %}{{ x.y | unknown(z=1) }}{% endif %}{{ x is defined and x.y }}", "False"},
        {"{{ x.y }}", "it uses a member of an undefined value"},
        {"{{ 'x' * 2 }}", "* on these types is not implemented"},
        {"{% set r = range(999) %}{% for a in r %}{{ -1 in r }}{% endfor %}", "it runs too long"},
        {"{{ range(9999999) }}", "it needs too much memory"},
        {"{% set n = namespace() %}{% set n.a = n %}{{ n == n }}", "it is nested too deeply"},
    };
    cJSON *variables = cJSON_CreateObject();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Jinja *jinja = jinja_compile(cases[i][0], &error);
        Buffer out = {0};
        assert_ok(jinja, &error);
        bool rendered = jinja_render(jinja, variables, &(size_t){100000}, &out, &error);
        assert_string_equal(rendered ? buffer_text(&out) : error.message, cases[i][1]);
        buffer_free(&out);
        jinja_free(jinja);
    }
    cJSON_Delete(variables);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(trains_on_answers_and_their_ends),
        cmocka_unit_test(a_straddling_token_is_trained),
        cmocka_unit_test(names_its_tokens),
        cmocka_unit_test(recognises_every_template_that_it_exports),
        cmocka_unit_test(refuses_unknown_templates_with_the_names),
        cmocka_unit_test(refuses_conversations_that_it_cannot_match),
        cmocka_unit_test(interprets_jinja_within_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
