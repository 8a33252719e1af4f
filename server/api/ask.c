// OpenAI's routes for completions. No thread waits for the model: the connection sleeps until there is news. A stream
// begins only once the prompts are accepted, so that a fault in them, or in loading the model, has its own status.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/clock.h"
#include "server/api/completion.h"
#include "server/api/handlers.h"

enum { BLOCK_BYTES = 16 << 10, HEARTBEAT_SECONDS = 15 };

typedef struct {
    Waker *waker;
    char topic[32]; // for the waker, which may be told of news before the question has an id
    Question *question;
    Completion completion;
    Buffer events;
    size_t sent;         // bytes of those
    double heartbeat_at; // monotonic
} Asking;

static void wake(void *context) {
    Asking *asking = context;
    waker_notify(asking->waker, asking->topic);
}

static void release(void *context) {
    Asking *asking = context;
    if (asking->question)
        question_close(asking->question);
    completion_free(&asking->completion);
    buffer_free(&asking->events);
    free(asking);
}

static bool read_news(Request *request, Error *error) {
    Asking *asking = request->pending.state;
    waker_watch(asking->waker, &request->pending.sleeper, asking->topic);
    for (cJSON *answer; question_read(asking->question, &answer, error);) {
        if (!answer)
            return true;
        bool taken = completion_take(&asking->completion, answer, &asking->events, error);
        cJSON_Delete(answer);
        if (!taken)
            break;
    }
    return false;
}

static void break_off(Asking *asking, const Error *error) {
    buffer_append_text(&asking->events, "data: ");
    reply_print_error(&asking->events, error);
    buffer_append_text(&asking->events, "\n\n");
    asking->completion.has_ended = true;
}

static void refill(Request *request) {
    Asking *asking = request->pending.state;
    buffer_clear(&asking->events);
    asking->sent = 0;
    Error error;
    if (!read_news(request, &error))
        break_off(asking, &error);
    if (!asking->events.length && clock_monotonic() >= asking->heartbeat_at)
        buffer_append_text(&asking->events, ": heartbeat\n\n");
}

static ssize_t send_more(void *context, uint64_t position, char *out, size_t room) {
    (void)position;
    Request *request = context;
    Asking *asking = request->pending.state;
    if (asking->sent == asking->events.length) {
        if (asking->completion.has_ended)
            return MHD_CONTENT_READER_END_OF_STREAM;
        refill(request);
    }
    if (!asking->events.length)
        return request_is_awaited(request, &(Error){0}) && request_sleep(request) ? 0
                                                                                  : MHD_CONTENT_READER_END_WITH_ERROR;
    asking->heartbeat_at = clock_monotonic() + HEARTBEAT_SECONDS;
    return reply_copy_out(&asking->events, &asking->sent, out, room);
}

static bool begin_stream(Request *request, Error *error) {
    Asking *asking = request->pending.state;
    asking->heartbeat_at = clock_monotonic() + HEARTBEAT_SECONDS;
    request->reply.media_type = "text/event-stream";
    reply_header(request, "X-Accel-Buffering", "no"); // or nginx would hold the pieces back
    request->reply.source = MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES, send_more, request, NULL);
    return request->reply.source || fail_memory(error);
}

static bool try_reply(Request *request, bool *is_ready, Error *error) {
    Completion *completion = &((Asking *)request->pending.state)->completion;
    if (!read_news(request, error))
        return false;
    *is_ready = completion->streams ? completion->has_begun : completion->has_ended;
    if (*is_ready && completion->streams)
        return begin_stream(request, error);
    if (*is_ready)
        completion_print(completion, &request->reply.body);
    return true;
}

static bool put_question(Request *request, const CompletionSpec *spec, Error *error) {
    Asking *asking = calloc(1, sizeof *asking);
    if (!asking)
        return fail_memory(error);
    asking->waker = request->server->waker;
    snprintf(asking->topic, sizeof asking->topic, "%p", (void *)asking);
    if (!(asking->question = jobs_ask(request->jobs, spec, (QuestionListener){wake, asking}, error))) {
        release(asking);
        return false;
    }
    completion_start(&asking->completion, spec, question_id(asking->question));
    request->pending = (PendingReply){.try_reply = try_reply, .release = release, .state = asking};
    return true;
}

static bool ask(Request *request, bool is_chat, Error *error) {
    CompletionSpec spec;
    request->faults = cJSON_CreateArray();
    bool asked = completion_spec_parse(request->json, is_chat, &spec, &(Findings){.faults = request->faults}, error) &&
                 connection_claim(request->client, USE_LASTING, 0, error) && put_question(request, &spec, error);
    fields_free(COMPLETION_FIELDS, &spec);
    return asked;
}

bool api_chat(Request *request, Error *error) {
    return ask(request, true, error);
}

bool api_complete(Request *request, Error *error) {
    return ask(request, false, error);
}
