// A stream is a cursor over a job's stored records, or over all jobs' changes. It holds one page, and reads the next
// only when the client has taken that, so a slow client costs the same as a fast one and misses nothing.
#include <stdio.h>
#include <stdlib.h>

#include "runtime/common/base/clock.h"
#include "server/api/handlers.h"
#include "server/text.h"

// A suspended connection does not notice that its client has left, but a write does.
enum { BLOCK_BYTES = 16 << 10, HEARTBEAT_SECONDS = 15 };

typedef struct {
    Server *server;
    char job_id[sizeof((Request *)NULL)->id]; // or EVERY_JOB
    bool of_changes, ndjson;
    int64_t after; // the last record read
    Buffer page;
    size_t sent; // bytes of the page
    RecordPage rest;
    Sleeper sleeper; // its `wake_at` is the time of the next heartbeat
} Stream;

static void add_record(void *context, const Record *record) {
    Stream *stream = context;
    stream->after = record->id;
    if (!stream->ndjson) // the type of an event can come from a user's program
        buffer_printf(&stream->page, "id: %lld\nevent: %.*s\ndata: ", (long long)record->id,
                      (int)strcspn(record->type, "\r\n"), record->type);
    buffer_append(&stream->page, record->json, record->length);
    buffer_append_text(&stream->page, stream->ndjson ? "\n" : "\n\n");
}

static bool read_page(Stream *stream, Error *error) {
    buffer_clear(&stream->page);
    stream->sent = 0;
    waker_watch(stream->server->waker, &stream->sleeper, stream->job_id);
    RecordQuery query = {
        .kinds = RECORD_METRICS | RECORD_EVALUATION | RECORD_EVENT, .after = stream->after, .limit = INSTANT_RECORDS};
    Jobs *jobs = stream->server->jobs;
    return (stream->of_changes
                ? jobs_changes(jobs, &query, add_record, stream, &stream->rest, error)
                : jobs_records(jobs, stream->job_id, &query, add_record, stream, &stream->rest, error)) &&
           (!stream->page.failed || fail_memory(error));
}

// Among changes it says where the stream stands, or a client that began with the present could not resume.
static void add_heartbeat(Stream *stream) {
    long long id = stream->after;
    if (!stream->of_changes)
        buffer_append_text(&stream->page, stream->ndjson ? "{\"type\":\"heartbeat\"}\n" : ": heartbeat\n\n");
    else if (stream->ndjson)
        buffer_printf(&stream->page, "{\"id\":%lld,\"type\":\"heartbeat\"}\n", id);
    else
        buffer_printf(&stream->page, ": heartbeat\nid: %lld\n\n", id);
}

static bool is_exhausted(const Stream *stream) {
    return stream->sent == stream->page.length && stream->rest.job_ended && !stream->rest.has_more;
}

// Breaking the connection off, rather than ending the body, tells a client that the job is not over.
static ssize_t suspend(Stream *stream) {
    buffer_free(&stream->page);
    stream->sent = 0;
    stream->sleeper.behind = stream->rest.has_more;
    return waker_sleep(stream->server->waker, &stream->sleeper) ? 0 : MHD_CONTENT_READER_END_WITH_ERROR;
}

// A stream gets one page for each waking, so a fast job cannot keep it busy with single records. One that is behind
// may catch up at full speed, unless it is one of a crowd.
static bool may_read_on(const Stream *stream) {
    return stream->rest.has_more && stream->server->traffic.open_streams <= WAKES_PER_TURN;
}

static ssize_t send_more(void *context, uint64_t position, char *out, size_t room) {
    (void)position;
    Stream *stream = context;
    if (stream->sent == stream->page.length && !is_exhausted(stream)) {
        if (stream->page.length && !may_read_on(stream))
            return suspend(stream);
        Error error;
        if (!read_page(stream, &error))
            return error.code == ERROR_NOT_FOUND ? MHD_CONTENT_READER_END_OF_STREAM : MHD_CONTENT_READER_END_WITH_ERROR;
    }
    if (is_exhausted(stream))
        return MHD_CONTENT_READER_END_OF_STREAM;
    double now = clock_monotonic();
    if (stream->page.length == 0 && now >= stream->sleeper.wake_at)
        add_heartbeat(stream);
    if (stream->page.length == 0)
        return suspend(stream);
    stream->sleeper.wake_at = now + HEARTBEAT_SECONDS;
    return reply_copy_out(&stream->page, &stream->sent, out, room);
}

static void close_stream(void *context) {
    Stream *stream = context;
    stream->server->traffic.open_streams--;
    buffer_free(&stream->page);
    free(stream);
}

// A browser that reconnects repeats its URL, so the header wins over `after`.
static bool find_start(const Request *request, int64_t *after, Error *error) {
    const char *last = request_header(request, "Last-Event-ID");
    *after = request_count(request, "after");
    return !last || !*last || text_to_count(last, after) ||
           fail(error, ERROR_INVALID_REQUEST, "Last-Event-ID must be a record's id, not \"%.100s\"", last);
}

// With no start given it is the present.
static bool find_first_change(const Request *request, int64_t *after, Error *error) {
    const char *header = request_header(request, "Last-Event-ID");
    int64_t last;
    if (!jobs_last_change(request->jobs, &last, error))
        return false;
    if (!(header && *header) && !request_text(request, "after"))
        *after = last;
    return *after <= last || fail(error, ERROR_INVALID_REQUEST,
                                  "there has been no change %lld: the last is %lld. Is this another database?",
                                  (long long)*after, (long long)last);
}

static bool open_stream(Request *request, bool of_changes, Error *error) {
    Stream *stream = malloc(sizeof *stream);
    if (!stream)
        return fail_memory(error);
    *stream = (Stream){.server = request->server,
                       .of_changes = of_changes,
                       .ndjson = text_equals(request_text(request, "format"), "ndjson"),
                       .sleeper = {.connection = request->connection}};
    snprintf(stream->job_id, sizeof stream->job_id, "%s", of_changes ? EVERY_JOB : request->id);
    stream->sleeper.wake_at = clock_monotonic() + (of_changes ? 0 : HEARTBEAT_SECONDS);
    request->server->traffic.open_streams++;

    Reply *reply = &request->reply;
    bool opened = connection_claim(request->client, USE_LASTING, 0, error) &&
                  find_start(request, &stream->after, error) &&
                  (!of_changes || find_first_change(request, &stream->after, error)) && read_page(stream, error);
    if (opened && is_exhausted(stream)) { // the one answer that stops a browser from reconnecting
        reply->status = MHD_HTTP_NO_CONTENT;
    } else if (opened) {
        if (stream->ndjson)
            reply->media_type = "application/x-ndjson";
        reply_header(request, "X-Accel-Buffering", "no"); // or nginx would hold the records back
        reply->source =
            MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES, send_more, stream, close_stream);
        if (reply->source)
            return true;
        opened = fail_memory(error);
    }
    close_stream(stream);
    return opened;
}

bool api_stream_job(Request *request, Error *error) {
    return open_stream(request, false, error);
}

bool api_stream_changes(Request *request, Error *error) {
    return open_stream(request, true, error);
}
