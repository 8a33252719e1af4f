// Recognises a template by what it does: it is run on probe conversations, and a known format must give the same text.
// Where the two differ only on conversations with some trait, such as a tool's turn, those conversations are refused.
#include <string.h>

#include "runtime/text/template/chat_format.h"
#include "runtime/text/template/jinja/jinja.h"

enum { MAX_PROBE_TURNS = 8, STEP_BUDGET = 1 << 23 };

typedef struct {
    ChatMessage messages[MAX_PROBE_TURNS];
} ChatProbe;

#define SYSTEM(content)                                                                                                \
    { "system", content, false }
#define USER(content)                                                                                                  \
    { "user", content, false }
#define ASSISTANT(content)                                                                                             \
    { "assistant", content, false }
#define TOOL(content)                                                                                                  \
    { "tool", content, false }

static const ChatProbe question = {{USER("Question")}};
static const ChatProbe probes[] = {
    {{USER("Question")}},
    {{USER(" Q1\n"), ASSISTANT("\n A1 "), USER("Q2 \xc3\xa9 <b>\"\\\r\n\tQ2"), ASSISTANT("\nA2 \n")}},
    {{USER("Q1"), ASSISTANT("A1"), USER("Q2"), ASSISTANT("A2"), USER("Q3"), ASSISTANT("A3"), USER("Q4")}},
    {{USER("Q1"), ASSISTANT("<think>\nT1\n</think>\n\nA1"), USER("Q2"), ASSISTANT("<think>\n\nT2\n</think>\n\nA2")}},
    {{SYSTEM(" Rules\n"), USER(" Q1 ")}},
    {{SYSTEM("Rules"), USER("Q1"), ASSISTANT("A1")}},
    {{SYSTEM("Rules"), USER("Q1"), ASSISTANT("A1"), USER("Q2")}},
    {{USER("Q1"), USER("Q2"), ASSISTANT("T1</think>A1"), ASSISTANT("A2"), SYSTEM("Late"), ASSISTANT("A3")}},
    {{ASSISTANT("A1"), USER("Q1"), SYSTEM("Late")}},
    {{ASSISTANT("A1")}},
    {{SYSTEM("Rules"), SYSTEM("More"), ASSISTANT("A1"), USER("Q1")}},
    {{SYSTEM("Rules")}},
    {{USER("Q1"), ASSISTANT("A1"), TOOL(" R1 "), ASSISTANT("A2"), TOOL("R2")}},
    {{USER("Q1"), ASSISTANT("A1"), TOOL("R1"), TOOL("R2"), TOOL("R3"), ASSISTANT("A2")}},
    {{USER(""), ASSISTANT(""), USER(" "), ASSISTANT("\n")}},
    {{SYSTEM(""), USER("")}},
};

typedef struct {
    const Jinja *jinja;
    ChatTokens tokens;
    Buffer theirs, ours, ranges;
    size_t budget; // for all probes together
    bool out_of_memory;
} TemplateTrial;

static ChatConversation conversation_of(const ChatProbe *probe, bool generation_prompt) {
    size_t count = 0;
    while (count < MAX_PROBE_TURNS && probe->messages[count].role)
        count++;
    return (ChatConversation){probe->messages, count, generation_prompt};
}

// What Transformers gives a template, but for its clock: a result must not depend on the day.
static cJSON *template_variables(ChatTokens tokens, ChatConversation conversation) {
    cJSON *variables = cJSON_CreateObject(), *messages = cJSON_AddArrayToObject(variables, "messages");
    bool ok = messages && cJSON_AddNullToObject(variables, "tools") && cJSON_AddNullToObject(variables, "documents") &&
              cJSON_AddBoolToObject(variables, "add_generation_prompt", conversation.generation_prompt) &&
              (!*tokens.bos || cJSON_AddStringToObject(variables, "bos_token", tokens.bos)) &&
              (!*tokens.eos || cJSON_AddStringToObject(variables, "eos_token", tokens.eos));
    for (size_t i = 0; ok && i < conversation.count; i++) {
        cJSON *message = cJSON_CreateObject();
        ok = cJSON_AddItemToArray(messages, message) &&
             cJSON_AddStringToObject(message, "role", conversation.messages[i].role) &&
             cJSON_AddStringToObject(message, "content", conversation.messages[i].content);
    }
    if (ok)
        return variables;
    cJSON_Delete(variables);
    return NULL;
}

static bool render_theirs(TemplateTrial *trial, ChatConversation conversation, Error *error) {
    buffer_clear(&trial->theirs);
    cJSON *variables = template_variables(trial->tokens, conversation);
    bool ok =
        variables ? jinja_render(trial->jinja, variables, &trial->budget, &trial->theirs, error) : fail_memory(error);
    cJSON_Delete(variables);
    trial->out_of_memory |= !ok && error->code == ERROR_OUT_OF_MEMORY;
    return ok;
}

static const char *render_ours(TemplateTrial *trial, const ChatFormat *format, ChatConversation conversation) {
    buffer_clear(&trial->ours);
    chat_format_render(format, trial->tokens, conversation, &trial->ours, &trial->ranges);
    trial->out_of_memory |= trial->ours.failed;
    return buffer_text(&trial->ours);
}

// Takes from `format->allowed` the traits on which the two differ. False if they differ on a plain conversation.
static bool compare(TemplateTrial *trial, ChatFormat *format, const ChatProbe *probe) {
    for (int generation_prompt = 0; generation_prompt < 2; generation_prompt++) {
        ChatConversation conversation = conversation_of(probe, generation_prompt);
        Error ignored;
        if (!chat_format_check(format, conversation, &ignored) ||
            (render_theirs(trial, conversation, &ignored) &&
             strcmp(buffer_text(&trial->theirs), render_ours(trial, format, conversation)) == 0))
            continue;
        int traits = conversation_traits(conversation);
        if (traits == 0)
            return false;
        // System messages are tried first and alone, so with a second trait it is that one which fails.
        format->allowed &= ~(traits == CHAT_SYSTEM ? traits : traits & ~CHAT_SYSTEM);
    }
    return true;
}

// A template may look for some text in the messages, as "/no_think". Any such text is among its own strings.
static bool compare_on_literals(TemplateTrial *trial, ChatFormat *format) {
    Buffer inside = {0};
    bool same = true;
    for (size_t i = 0; same && i < jinja_literal_count(trial->jinja); i++) {
        const char *literal = jinja_literal(trial->jinja, i);
        buffer_clear(&inside);
        buffer_printf(&inside, "before %s after", literal);
        trial->out_of_memory |= inside.failed;
        const char *within = buffer_text(&inside);
        same = compare(trial, format, &(ChatProbe){{USER(within), ASSISTANT(within)}}) &&
               compare(trial, format,
                       &(ChatProbe){{USER(literal), ASSISTANT(literal), USER(literal), ASSISTANT(literal)}}) &&
               compare(trial, format, &(ChatProbe){{SYSTEM(literal), USER("Question")}});
    }
    buffer_free(&inside);
    return same;
}

// `opening` is the template's text for `question`. Whatever it has in the place of a system message is its default.
static bool adopt_default_system(TemplateTrial *trial, ChatFormat *format, const char *opening,
                                 Buffer *default_system) {
    ChatConversation conversation = conversation_of(&question, false);
    format->default_system = NULL;
    if (strcmp(opening, render_ours(trial, format, conversation)) == 0)
        return true;
    format->default_system = "\1";
    const char *ours = render_ours(trial, format, conversation), *place = strchr(ours, '\1');
    size_t before = place ? (size_t)(place - ours) : 0, after = place ? strlen(place + 1) : 0, length = strlen(opening);
    if (!place || length < before + after || strncmp(opening, ours, before) != 0 ||
        strcmp(opening + length - after, place + 1) != 0)
        return false;
    buffer_clear(default_system);
    buffer_append(default_system, opening + before, length - before - after);
    trial->out_of_memory |= default_system->failed;
    format->default_system = buffer_text(default_system);
    return true;
}

static bool try_format(TemplateTrial *trial, ChatFormat *format, const char *opening, Buffer *default_system) {
    if (!adopt_default_system(trial, format, opening, default_system))
        return false;
    for (size_t i = 0; i < COUNT_OF(probes); i++)
        if (!compare(trial, format, &probes[i]))
            return false;
    return compare_on_literals(trial, format);
}

// Fine-tuned models' templates often differ from the original in their BOS, their trimming or their system message.
enum { VARIANTS = 2 * 3 * 2 };

static ChatFormat variant_of(const ChatFormat *known, int variant) {
    ChatFormat format = *known;
    format.starts_with_bos ^= variant % 2;
    format.trimming = (Trimming)((known->trimming + (unsigned)variant / 2) % 3);
    if (variant / 6 && known->system_place != SYSTEM_IN_OWN_TURN)
        format.system_place = known->system_place == SYSTEM_IN_LAST_TURN ? SYSTEM_IN_FIRST_TURN : SYSTEM_IN_LAST_TURN;
    return format;
}

// Of the formats that fit, takes the one that allows most.
static bool find_format(TemplateTrial *trial, const char *opening, ChatFormat *best, Buffer *default_system) {
    int best_score = -1, best_possible = __builtin_popcount(CHAT_ANYTHING);
    for (const ChatFormat *known = chat_formats; known->name && best_score < best_possible; known++) {
        for (int variant = 0; variant < VARIANTS && best_score < __builtin_popcount((unsigned)known->allowed);
             variant++) {
            ChatFormat format = variant_of(known, variant);
            if (try_format(trial, &format, opening, default_system) &&
                __builtin_popcount((unsigned)format.allowed) > best_score) {
                best_score = __builtin_popcount((unsigned)format.allowed);
                *best = format;
            }
        }
    }
    return best_score >= 0 && adopt_default_system(trial, best, opening, default_system);
}

static bool recognise(TemplateTrial *trial, ChatFormat *format, Buffer *default_system, Error *error) {
    if (!render_theirs(trial, conversation_of(&question, false), error))
        return false;
    Buffer opening = trial->theirs;
    trial->theirs = (Buffer){0};
    bool found = find_format(trial, buffer_text(&opening), format, default_system);
    buffer_free(&opening);
    if (trial->out_of_memory)
        return fail_memory(error);
    if (trial->budget == 0)
        return fail(error, ERROR_BAD_MODEL, "it runs too long");
    return found || fail(error, ERROR_BAD_MODEL, "it renders as none of the known formats does");
}

bool chat_format_recognise(const char *source, ChatTokens tokens, ChatFormat *format, Buffer *default_system,
                           Error *error) {
    Jinja *jinja = jinja_compile(source, error);
    TemplateTrial trial = {.jinja = jinja, .tokens = tokens, .budget = STEP_BUDGET};
    bool ok = jinja && recognise(&trial, format, default_system, error);
    buffer_free(&trial.theirs);
    buffer_free(&trial.ours);
    buffer_free(&trial.ranges);
    jinja_free(jinja);
    return ok;
}
