#include "runtime/text/template/chat_format.h"

#include <string.h>

#include "runtime/text/unicode.h"

#define ROLE_TURNS(open, close) .turn = {open, close}, .answer = {open, close}
#define CHATML                                                                                                         \
    .allowed = CHAT_ANYTHING, ROLE_TURNS("<|im_start|>{role}\n", "<|im_end|>"), .end_of_turn = "<|im_end|>",           \
    .separator = "\n"
#define LLAMA3                                                                                                         \
    .starts_with_bos = true, ROLE_TURNS("<|start_header_id|>{role}<|end_header_id|>\n\n", "<|eot_id|>"),               \
    .end_of_turn = "<|eot_id|>", .trimming = TRIM_EVERYTHING
// The date is the one that these templates use when they are given no clock.
#define LLAMA3_WITH_DATE                                                                                               \
    LLAMA3, .allowed = CHAT_ANYTHING & ~CHAT_TOOL, .default_system = "",                                               \
            .system.open = "Cutting Knowledge Date: December 2023\nToday Date: 26 Jul 2024\n\n"
#define MISTRAL                                                                                                        \
    .allowed = CHAT_SYSTEM | CHAT_BLANK, .starts_with_bos = true, .answer.close = "{eos}", .end_of_turn = "{eos}",     \
    .system.close = "\n\n"

const ChatFormat chat_formats[] = {
    {"chatml", CHATML},
    {"qwen2", CHATML, .default_system = "You are a helpful assistant."},
    {"qwen2.5", CHATML, .groups_tool_results = true,
     .default_system = "You are Qwen, created by Alibaba Cloud. You are a helpful assistant."},
    {"qwen3", CHATML, .groups_tool_results = true, .has_reasoning = true},
    {"smollm", CHATML, .default_system = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"},
    {"llama3", LLAMA3, .allowed = CHAT_ANYTHING},
    {"llama3.1", LLAMA3_WITH_DATE},
    {"llama3.2", LLAMA3_WITH_DATE},
    {"llama2", .allowed = CHAT_SYSTEM | CHAT_BLANK, .turn = {"{bos}[INST] ", " [/INST]"}, .answer_lead = " ",
     .answer.close = " {eos}", .end_of_turn = "{eos}", .trimming = TRIM_EVERYTHING,
     .system_place = SYSTEM_IN_FIRST_TURN, .system = {"<<SYS>>\n", "\n<</SYS>>\n\n"}},
    {"mistral", MISTRAL, .turn = {" [INST] ", " [/INST]"}, .answer_lead = " ", .system_place = SYSTEM_IN_FIRST_TURN},
    {"mistral-2023", MISTRAL, .turn = {"[INST] ", " [/INST]"}, .system_place = SYSTEM_IN_FIRST_TURN},
    {"mistral-v0.3", MISTRAL, .turn = {"[INST] ", "[/INST]"}, .answer_lead = " ", .trimming = TRIM_ANSWERS,
     .system_place = SYSTEM_IN_LAST_TURN},
    {"mistral-nemo", MISTRAL, .turn = {"[INST]", "[/INST]"}, .system_place = SYSTEM_IN_LAST_TURN},
    {"zephyr", .allowed = CHAT_ANYTHING & ~CHAT_TOOL, ROLE_TURNS("<|{role}|>\n", "{eos}"), .end_of_turn = "{eos}",
     .separator = "\n"},
    {.name = NULL},
};

int conversation_traits(ChatConversation conversation) {
    int traits = conversation.count && has_role(conversation.messages, "system") ? CHAT_SYSTEM : 0;
    size_t first = traits ? 1 : 0;
    if (first == conversation.count)
        traits |= CHAT_FREE_ORDER;
    for (size_t i = 0; i < conversation.count; i++) {
        const ChatMessage *message = &conversation.messages[i];
        size_t length = strlen(message->content);
        if (python_strip_start(message->content, length) == length)
            traits |= CHAT_BLANK;
        if (has_role(message, "tool"))
            traits |= CHAT_TOOL;
        else if (i >= first && !has_role(message, (i - first) % 2 ? "assistant" : "user"))
            traits |= CHAT_FREE_ORDER;
    }
    return traits;
}

bool chat_format_check(const ChatFormat *format, ChatConversation conversation, Error *error) {
    if (conversation.count == 0)
        return fail(error, ERROR_BAD_DATASET, "the conversation has no messages");
    for (size_t i = 0; i < conversation.count; i++) {
        const ChatMessage *message = &conversation.messages[i];
        if (!has_role(message, "system") && !has_role(message, "user") && !has_role(message, "assistant") &&
            !has_role(message, "tool"))
            return fail(error, ERROR_BAD_DATASET,
                        "message %zu has the role \"%.40s\"; use system, user, assistant or tool", i + 1,
                        message->role);
    }
    int traits = conversation_traits(conversation), refused = traits & ~format->allowed;
    if (refused & CHAT_TOOL)
        return fail(error, ERROR_BAD_DATASET,
                    "messages with the role \"tool\" are not implemented for this chat template");
    if (refused & CHAT_FREE_ORDER)
        return fail(error, ERROR_BAD_DATASET,
                    "this chat template needs user and assistant messages to alternate, starting with the user's");
    if (refused & CHAT_BLANK)
        return fail(error, ERROR_BAD_DATASET, "this chat template takes no empty message");
    // With the system message in the last turn, the template would silently drop it from a finished conversation.
    bool dropped = traits & CHAT_SYSTEM && format->system_place == SYSTEM_IN_LAST_TURN &&
                   !has_role(&conversation.messages[conversation.count - 1], "user");
    if (refused & CHAT_SYSTEM || dropped)
        return fail(error, ERROR_BAD_DATASET,
                    "this chat template has no place for the system message; put its text in the first user message");
    return true;
}
