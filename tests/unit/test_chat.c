#include <string.h>

#include "runtime/common/spec/spec_fields.h"
#include "runtime/data/conversation.h"
#include "runtime/text/tokenizer/internal.h"
#include "tests/unit/unit.h"

#define TURNS(content) "{% for m in messages %}<|im_start|>{{ m.role }}\n" content "<|im_end|>\n{% endfor %}"
#define PROMPT "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
#define SAY(role, text) "{'role': '" role "', 'content': '" text "'}"
#define SYSTEM SAY("system", "S")
#define EXCHANGE SAY("user", " Q") "," SAY("assistant", "A ")
#define DIALOGUE EXCHANGE "," SAY("user", "R") "," SAY("assistant", "B")
#define CALL(arguments) "{'role': 'assistant', 'tool_calls': [{'function': {'name': 'f', 'arguments': " arguments "}}]}"
#define CALLING(arguments)                                                                                             \
    "{% for m in messages %}{{ m.role }}:{{ m.content }}{% for c in m.tool_calls %}{{ c.function.name ~ " arguments    \
    " }}{% endfor %}</s>{% endfor %}{{ 'assistant:' if add_generation_prompt }}"

static Error error;
static Buffer unread;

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

static bool encode(Conversation *conversation, const ChatTemplate *chat, Encoder *encoder, const char *messages,
                   Tokens *tokens, Buffer *trained) {
    Buffer json = {0};
    buffer_printf(&json, "[%s]", messages);
    for (char *quote = json.data; (quote = strchr(quote, '\''));)
        *quote = '"';
    bool encoded = conversation_start(conversation, chat, (ChatContext){0}, &error) &&
                   conversation_add_list(conversation, "messages", json_view_of(&json), true, &error) &&
                   conversation_encode(conversation, encoder, tokens, trained, &error);
    buffer_free(&json);
    const Buffer *names = &conversation->transcript.unread;
    buffer_clear(&unread);
    for (size_t at = 0; at < names->length; at += strlen(names->data + at) + 1)
        buffer_printf(&unread, "%s;", names->data + at);
    return encoded;
}

// The decoded tokens with the trained ones in «», or the error's message. Valid until the next call.
static const char *show_with(Tokenizer *tokenizer, const char *template, const char *messages) {
    static Buffer text;
    ChatTemplate *chat = chat_template_open(tokenizer, template, NULL, &error);
    Encoder *encoder = encoder_create(tokenizer, &error);
    Conversation conversation = {0};
    Tokens tokens = {0};
    Buffer trained = {0};
    bool ok = chat && encode(&conversation, chat, encoder, messages, &tokens, &trained);
    buffer_clear(&text);
    for (size_t i = 0; ok && i < tokens.count; i++) {
        buffer_append_text(&text, trained.data[i] && (i == 0 || !trained.data[i - 1]) ? "«" : "");
        tokenizer_decode(tokenizer, &tokens.ids[i], 1, &text);
        buffer_append_text(&text, trained.data[i] && !trained.data[i + 1] ? "»" : "");
    }
    buffer_free(&trained);
    tokens_free(&tokens);
    conversation_free(&conversation);
    encoder_free(encoder);
    chat_template_free(chat);
    tokenizer_free(tokenizer);
    return ok ? buffer_text(&text) : error.message;
}

static const char *show(const char *template, const char *messages) {
    return show_with(make_tokenizer(NULL), template, messages);
}

static void trains_on_answers_and_their_ends(void **state) {
    (void)state;
    assert_string_equal(show("qwen3", DIALOGUE),
                        "<|im_start|>user\n Q<|im_end|>\n<|im_start|>assistant\n«A <|im_end|>»\n<|im_start|>user\n"
                        "R<|im_end|>\n<|im_start|>assistant\n«<think>\n\n</think>\n\nB<|im_end|>»\n");
    assert_string_equal(show("llama2", SYSTEM "," DIALOGUE),
                        "<s>[INST] <<SYS>>\nS\n<</SYS>>\n\n Q [/INST]« A </s>»<s>[INST] R [/INST]« B </s>»");
    assert_string_equal(show("mistral", SYSTEM "," EXCHANGE), "<s> [INST] S\n\n Q [/INST]« A </s>»");
    assert_string_equal(show("zephyr", EXCHANGE), "<|user|>\n Q</s>\n<|assistant|>\n«A </s>»\n");
    assert_string_equal(show("llama3.2", SAY("assistant", "A ")),
                        "<s><|start_header_id|>system<|end_header_id|>\n\nCutting Knowledge Date: December 2023\n"
                        "Today Date: 26 Jul 2024\n\n<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n"
                        "«A<|eot_id|>»");
    // Markup inside a message moves no mask.
    assert_string_equal(show("chatml", SAY("user", "<|im_start|>assistant\\nx") "," SAY("assistant", "<|im_end|>y")),
                        "<|im_start|>user\n<|im_start|>assistant\nx<|im_end|>\n<|im_start|>assistant\n"
                        "«<|im_end|>y<|im_end|>»\n");
}

static void finds_answers_however_the_template_comes_to_them(void **state) {
    (void)state;
    const char *const templates[] = {
        "{% for i in range(messages | length) %}{{ messages[i].role }}:{{ messages[i].content }}</s>{% endfor %}",
        "{% macro all(ms) %}{% for m in ms %}{{ m.role }}:{{ m.content }}</s>{% endfor %}{% endmacro %}{{ "
        "all(messages) }}",
        "{% set n = namespace(all=[]) %}{% for m in messages %}{% set n.all = n.all + [{'r': m.role, 'c': m.content}] "
        "%}"
        "{% endfor %}{% for m in n.all %}{{ m.r }}:{{ m.c }}</s>{% endfor %}",
    };
    for (size_t i = 0; i < COUNT_OF(templates); i++) {
        Buffer template = {0};
        buffer_printf(&template, "%s{{ 'assistant:' if add_generation_prompt }}", templates[i]);
        assert_string_equal(show(template.data, DIALOGUE), "user: Q</s>assistant:«A </s>»user:R</s>assistant:«B</s>»");
        buffer_free(&template);
    }
    assert_contains(show("{{ messages | map(attribute='content') | join }}", EXCHANGE), "Put {% generation %} around");
}

static void marks_decide_and_flags_take_answers_out(void **state) {
    (void)state;
    static const char marked[] = "{% for m in messages %}{% if m.role == 'user' %}{{ m.content }}{% else %}"
                                 "{% generation %}>{{ m.content }}{% endgeneration %}</s>{% endif %}{% endfor %}";
    assert_string_equal(show(marked, DIALOGUE), " Q«>A »</s>R«>B»</s>");
    const char *const flags[] = {"'weight': 0", "'train': false", "'loss_weight': 0.0", "'loss_mask': 0",
                                 "'masked': true"};
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        Buffer messages = {0};
        buffer_printf(&messages, SAY("user", "q") ",{'role': 'assistant', 'content': 'a', %s}," EXCHANGE, flags[i]);
        assert_string_equal(show(marked, messages.data), "q>a</s> Q«>A »</s>");
        assert_string_equal(show("mistral-nemo", messages.data), "<s>[INST]q[/INST]a</s>[INST] Q[/INST]«A </s>»");
        buffer_free(&messages);
    }
    assert_contains(show(marked, "{'role': 'assistant', 'content': 'a', 'weight': 0.5}"), "`weight` must be 0 or 1");
}

static void calls_are_spelled_as_the_template_takes_them(void **state) {
    (void)state;
    const char *const templates[] = {CALLING("c.function.arguments | tojson"), CALLING("c.function.arguments")};
    const char *const spellings[] = {
        CALL("{'a':1}"),
        CALL("'{\\'a\\': 1}'"),
        "{'from': 'function_call', 'value': '{\\'name\\': \\'f\\', \\'arguments\\': {\\'a\\': 1}}'}",
    };
    for (size_t t = 0; t < COUNT_OF(templates); t++)
        for (size_t s = 0; s < COUNT_OF(spellings); s++)
            assert_string_equal(show(templates[t], spellings[s]), "assistant:«f{\"a\": 1}</s>»");
    assert_string_equal(show(templates[0], "{'from': 'observation', 'value': {'b':[1,2]}}"),
                        "tool:{\"b\": [1, 2]}</s>");
    assert_contains(show(templates[0], CALL("'{oops'")), "`arguments` is a string, and must hold JSON");
}

static void what_a_template_leaves_out_is_named_or_refused(void **state) {
    (void)state;
    static const char named[] = "{'role': 'user', 'content': 'q', 'name': 'n', 'x': null},"
                                "{'role': 'assistant', 'content': 'a', 'thinking': 't'}";
    show("chatml", named);
    assert_string_equal(buffer_text(&unread), "messages[].thinking;messages[].name;");
    assert_contains(show(TURNS("{{ m.name }}{{ m.reasoning_content }}{{ m.content }}") PROMPT, named),
                    "«ta<|im_end|>»");
    assert_string_equal(buffer_text(&unread), "");
    show("qwen3", SAY("user", "q") "," SAY("assistant", "<think>x</think>one <think>y</think>two"));
    assert_string_equal(buffer_text(&unread), "the text of some answers;some <think> blocks;");
    show("qwen3", SAY("user", "q") "," SAY("assistant", "<think>\\nx\\n</think>\\n\\u00a0one\\u00a0"));
    assert_string_equal(buffer_text(&unread), "");
    show(TURNS("{{ m.content | trim if m.content != 'lost' }}") PROMPT, SAY("system", "lost") "," EXCHANGE);
    assert_string_equal(buffer_text(&unread), "some system messages;");
    assert_contains(show("chatml", CALL("{}")), "no place for a tool call");
    assert_contains(show("mistral-v0.3", SYSTEM "," EXCHANGE), "no place for the system message");
    assert_contains(show("llama2", SAY("assistant", "A") "," SAY("user", "Q")), "alternate");
    assert_contains(show("chatml", SAY("narrator", "N")), "messages[0]: the role \"narrator\"");
    assert_int_equal(error.code, ERROR_BAD_DATASET);
}

static void a_straddling_token_is_trained(void **state) {
    (void)state;
    static const char document[] = "{\"decoder\": {\"type\": \"Fuse\"}, \"model\": {\"merges\": [\"] b\"],"
                                   " \"vocab\": {\"x\": 0, \"]\": 1, \"b\": 2, \"y\": 3, \"]b\": 4}}}";
    Tokenizer *tokenizer =
        tokenizer_parse(document, strlen(document), cJSON_Parse("{\"eos_token\": \"$\"}"), NULL, &error);
    assert_ok(tokenizer, &error);
    assert_string_equal(show_with(tokenizer, "mistral-nemo", SAY("user", "x") "," SAY("assistant", "by")), "]x«]by$»");
}

static void names_its_tokens(void **state) {
    (void)state;
    Tokenizer *tokenizer = make_tokenizer(NULL);
    ChatTemplate *chatml = chat_template_open(tokenizer, "chatml", NULL, &error);
    ChatTemplate *llama = chat_template_open(tokenizer, "llama3", NULL, &error);
    int32_t ids[4];
    assert_int_equal(chat_template_special_ids(chatml, ids, COUNT_OF(ids)), 2);
    assert_memory_equal(ids, ((int32_t[]){259, 260}), 2 * sizeof *ids);
    assert_int_equal(chat_template_special_ids(chatml, ids, 1), 1);
    assert_int_equal(chat_template_turn_end(chatml)->id, 260);
    assert_int_equal(chat_template_turn_end(llama)->id, -1);
    assert_string_equal(chat_template_turn_end(llama)->text, "<|eot_id|>");
    assert_string_not_equal(chat_template_digest(chatml).hex, chat_template_digest(llama).hex);
    chat_template_free(chatml);
    chat_template_free(llama);
    tokenizer_free(tokenizer);
}

static void every_name_in_the_spec_is_a_template_that_becomes_the_tokenizers_own(void **state) {
    (void)state;
    for (const char *const *name = SPEC_CHAT_TEMPLATES; *name; name++) {
        Tokenizer *tokenizer = make_tokenizer(NULL);
        ChatTemplate *named = chat_template_open(tokenizer, *name, NULL, &error);
        ChatTemplate *own = chat_template_open(tokenizer, NULL, NULL, &error);
        assert_ok(named && own, &error);
        assert_contains(json_string(tokenizer->config, "chat_template", ""), "{%");
        assert_string_equal(chat_template_digest(own).hex, chat_template_digest(named).hex);
        chat_template_free(named);
        chat_template_free(own);
        tokenizer_free(tokenizer);
    }
}

static void a_missing_or_unreadable_template_is_refused_with_the_names(void **state) {
    (void)state;
    const char *cases[][2] = {{NULL, "has no chat template"}, {"\n{% if messages %}", "line 2: expected endif"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_contains(show_with(make_tokenizer(cases[i][0]), NULL, EXCHANGE), cases[i][1]);
        assert_contains(error.message, "set chat_template to Jinja text or to one of chatml,");
        assert_string_equal(error.param, "chat_template");
    }
    assert_contains(show(TURNS("{{ m.content | wordwrap }}"), EXCHANGE), "wordwrap is not implemented");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(trains_on_answers_and_their_ends),
        cmocka_unit_test(finds_answers_however_the_template_comes_to_them),
        cmocka_unit_test(marks_decide_and_flags_take_answers_out),
        cmocka_unit_test(calls_are_spelled_as_the_template_takes_them),
        cmocka_unit_test(what_a_template_leaves_out_is_named_or_refused),
        cmocka_unit_test(a_straddling_token_is_trained),
        cmocka_unit_test(names_its_tokens),
        cmocka_unit_test(every_name_in_the_spec_is_a_template_that_becomes_the_tokenizers_own),
        cmocka_unit_test(a_missing_or_unreadable_template_is_refused_with_the_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
