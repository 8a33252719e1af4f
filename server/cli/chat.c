// `lockstep chat`: questions for a job's model, through OpenAI's routes.
#include <math.h>
#include <poll.h>
#include <unistd.h>

#include "server/cli/commands.h"
#include "server/cli/input.h"
#include "server/cli/interrupt.h"
#include "server/cli/lookup.h"
#include "server/text.h"

// A terminal drops what is typed beyond this, and then takes the line's end.
enum { TERMINAL_LINE_BYTES = 4095, POLL_MILLISECONDS = 200 };

typedef struct {
    Client *client;
    const CliSettings *settings;
    char model[96];
    bool plain;   // the model continues a text, and there is no conversation
    cJSON *turns; // the questions that were answered, and their answers
    cJSON *warned;
} Chat;

typedef struct {
    bool json, is_cut, is_complete;
    cJSON *warned;
    Buffer text;
} ChatAnswer;

static bool add_turn(cJSON *turns, const char *role, const char *content) {
    cJSON *turn = cJSON_CreateObject();
    return cJSON_AddItemToArray(turns, turn) && cJSON_AddStringToObject(turn, "role", role) &&
           cJSON_AddStringToObject(turn, "content", content);
}

static bool add_messages(cJSON *request, const Chat *chat, const char *question) {
    cJSON *messages = cJSON_AddArrayToObject(request, "messages");
    bool added = !chat->settings->system || add_turn(messages, "system", chat->settings->system);
    for (cJSON *turn = chat->turns->child; turn; turn = turn->next)
        added = added && cJSON_AddItemReferenceToArray(messages, turn);
    return added && add_turn(messages, "user", question);
}

static bool fill_request(cJSON *request, const Chat *chat, const char *question) {
    const CliSettings *settings = chat->settings;
    return cJSON_AddStringToObject(request, "model", chat->model) && cJSON_AddTrueToObject(request, "stream") &&
           cJSON_AddNumberToObject(request, "temperature", settings->temperature) &&
           cJSON_AddNumberToObject(request, "top_p", settings->top_p) &&
           cJSON_AddNumberToObject(request, "max_tokens", (double)settings->max_tokens) &&
           (settings->seed == NOT_GIVEN || cJSON_AddNumberToObject(request, "seed", (double)settings->seed)) &&
           (chat->plain ? cJSON_AddStringToObject(request, "prompt", question) != NULL
                        : add_messages(request, chat, question));
}

static bool take_chunk(ChatAnswer *answer, const cJSON *chunk, Error *error) {
    const cJSON *failure = json_get(chunk, "error"), *choice = cJSON_GetArrayItem(json_get(chunk, "choices"), 0);
    if (failure)
        return fail(error, error_code_from_name(json_string(failure, "code", NULL)), "%s",
                    json_string(failure, "message", "the model failed"));
    const char *piece = json_string(json_get(choice, "delta"), "content", json_string(choice, "text", ""));
    answer->is_cut |= text_equals(json_string(choice, "finish_reason", NULL), "length");
    buffer_append_text(&answer->text, piece);
    if (answer->json) {
        display_json(chunk);
    } else {
        display_warnings(chunk, answer->warned);
        display_text(piece);
    }
    return answer->text.failed ? fail_memory(error) : display_flush(error);
}

static bool take_line(void *context, const char *line, Error *error) {
    ChatAnswer *answer = context;
    const char *data = text_after(line, "data: ");
    answer->is_complete |= text_equals(data, "[DONE]");
    if (!data || answer->is_complete)
        return true;
    cJSON *chunk = json_parse(data, strlen(data), JSON_MAX_DEPTH, error);
    bool taken = chunk ? take_chunk(answer, chunk, error) : fail_within(error, ERROR_IO, "the answer is garbled");
    cJSON_Delete(chunk);
    return taken;
}

static bool stream_answer(const Chat *chat, const char *question, ChatAnswer *answer, Error *error) {
    cJSON *request = cJSON_CreateObject();
    ApiCall call = {.path = chat->plain ? "/v1/completions" : "/v1/chat/completions", .body = request};
    bool streamed = (fill_request(request, chat, question) || fail_memory(error)) &&
                    client_read_lines(chat->client, call, take_line, answer, error);
    cJSON_Delete(request);
    return streamed && (answer->is_complete || fail(error, ERROR_IO, "the server broke off the answer"));
}

static bool get_answer(Chat *chat, const char *question, ChatAnswer *answer, Error *error) {
    if (stream_answer(chat, question, answer, error))
        return true;
    if (chat->plain || error->code != ERROR_NO_CHAT_TEMPLATE)
        return false;
    if (chat->settings->system)
        return fail(error, ERROR_INVALID_REQUEST, "%s has no chat template, so --system has no place", chat->model);
    display_note("%s has no chat template, so it continues the text", chat->model);
    chat->plain = true;
    return stream_answer(chat, question, answer, error);
}

// Prints the answer as it comes. What there is of it joins the conversation, even if the user stops it.
static ExitCode ask(Chat *chat, const char *question) {
    Error error;
    ChatAnswer answer = {.json = chat->settings->json, .warned = chat->warned};
    bool answered = (input_is_utf8(question) || fail(&error, ERROR_INVALID_REQUEST, "the question is not UTF-8")) &&
                    get_answer(chat, question, &answer, &error);
    bool stopped = !answered && interrupt_requested();
    if (!answer.json && (answer.text.length ? answer.text.data[answer.text.length - 1] != '\n' : answered))
        display_text("\n");
    if (answer.is_cut)
        display_note("the answer was cut off, by --max-tokens %lld or by the end of the model's context",
                     (long long)chat->settings->max_tokens);
    if ((answered || (stopped && answer.text.length)) &&
        !(add_turn(chat->turns, "user", question) && add_turn(chat->turns, "assistant", buffer_text(&answer.text))))
        answered = stopped = fail_memory(&error);
    buffer_free(&answer.text);
    return answered ? EXIT_DONE : stopped ? EXIT_INTERRUPTED : display_error(&error);
}

// False at the end of the input, and when the user interrupts.
static bool read_line(char line[static TERMINAL_LINE_BYTES + 2]) {
    fflush(stdout);
    fputs("> ", stderr);
    while (!interrupt_requested() && poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, POLL_MILLISECONDS) <= 0)
        continue;
    bool read = !interrupt_requested() && fgets(line, TERMINAL_LINE_BYTES + 2, stdin);
    if (read)
        line[strcspn(line, "\n")] = '\0';
    else
        fputs("\n", stderr);
    return read;
}

static void forget_turns(Chat *chat) {
    while (chat->turns->child)
        cJSON_DeleteItemFromArray(chat->turns, 0);
}

static ExitCode converse(Chat *chat) {
    display_line_on(stderr, "Talking to %s. Ctrl+C stops an answer, /new starts over, and Ctrl+D leaves.", chat->model);
    for (char line[TERMINAL_LINE_BYTES + 2]; read_line(line);) {
        ExitCode code = EXIT_DONE;
        if (strlen(line) >= TERMINAL_LINE_BYTES)
            display_note("a terminal cuts a line at %d bytes, so pipe a longer question in", TERMINAL_LINE_BYTES);
        else if (text_equals(line, "/new"))
            forget_turns(chat);
        else if (*line)
            code = ask(chat, line);
        // Once the model has answered, a refusal is of that question, as when the conversation has filled its context.
        bool goes_on = code == EXIT_DONE || (code == EXIT_USAGE && chat->turns->child) ||
                       (code == EXIT_INTERRUPTED && interrupt_dismiss());
        if (!goes_on)
            return code;
    }
    return interrupt_requested() ? EXIT_INTERRUPTED : EXIT_DONE;
}

static ExitCode talk(Chat *chat) {
    const char *question = chat->settings->operands.count > 1 ? chat->settings->operands.items[1] : NULL;
    bool is_piped = question ? text_equals(question, "-") : !isatty(STDIN_FILENO);
    Error error;
    Buffer piped = {0};
    if (is_piped && !input_read_piped(&piped, &error)) {
        buffer_free(&piped);
        return display_error(&error);
    }
    question = is_piped ? buffer_text(&piped) : question;
    interrupt_catch();
    ExitCode code = !question   ? converse(chat)
                    : *question ? ask(chat, question)
                                : refuse_usage("the question is empty");
    buffer_free(&piped);
    return code;
}

ExitCode command_chat(Client *client, const CliSettings *settings) {
    if (settings->plain && settings->system)
        return refuse_usage("--plain sends the text alone, so --system has no place");
    if (settings->system && !input_is_utf8(settings->system))
        return refuse_usage("--system is not UTF-8");
    JobId id;
    int64_t step;
    ExitCode code = lookup_job(client, settings->operands.items[0], true, &id, &step);
    if (code != EXIT_DONE)
        return code;
    if (settings->base && step != NOT_GIVEN)
        return refuse_usage("--base is step 0, so give either it or a step");
    Chat chat = {client, settings, .plain = settings->plain, .turns = cJSON_CreateArray(),
                 .warned = cJSON_CreateArray()};
    if (settings->base || step != NOT_GIVEN)
        snprintf(chat.model, sizeof chat.model, "%s@%lld", id.text, settings->base ? 0 : (long long)step);
    else
        snprintf(chat.model, sizeof chat.model, "%s", id.text);
    code = chat.turns ? talk(&chat) : EXIT_UNAVAILABLE;
    cJSON_Delete(chat.turns);
    cJSON_Delete(chat.warned);
    return code;
}
