// Parts of a log that may still be growing. A large one is sent from its files, so its size costs no memory.
#include <stdlib.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/logs/view.h"
#include "server/api/handlers.h"
#include "server/text.h"

enum { BLOCK_BYTES = 32 << 10 };

// The text between two positions.
typedef struct {
    LogView view;
    int64_t begin, end;
} Excerpt;

static bool scan_block(const Request *request, const Excerpt *excerpt, int64_t at, char *block, int64_t size,
                       Error *error) {
    return request_is_awaited(request, error) && log_view_read(&excerpt->view, at, block, size, error);
}

// Sets `found` to where the excerpt's first `count` lines end.
static bool find_first_lines(const Request *request, Excerpt *excerpt, int64_t count, int64_t *found, Error *error) {
    char block[BLOCK_BYTES];
    int64_t at = excerpt->begin;
    while (count > 0 && at < excerpt->end) {
        int64_t size = min_i64(BLOCK_BYTES, excerpt->end - at);
        if (!scan_block(request, excerpt, at, block, size, error))
            return false;
        const char *rest = block;
        for (const char *newline; count > 0 && (newline = memchr(rest, '\n', (size_t)(block + size - rest))); count--)
            rest = newline + 1;
        at += count > 0 ? size : rest - block;
    }
    *found = at;
    return true;
}

// The final byte belongs to the last line, whatever it is.
static bool keep_last_lines(const Request *request, Excerpt *excerpt, int64_t count, Error *error) {
    char block[BLOCK_BYTES];
    if (count == 0)
        excerpt->begin = excerpt->end;
    for (int64_t end = excerpt->end - 1; end > excerpt->begin; end -= BLOCK_BYTES) {
        int64_t begin = max_i64(excerpt->begin, end - BLOCK_BYTES);
        if (!scan_block(request, excerpt, begin, block, end - begin, error))
            return false;
        for (const char *newline = block + (end - begin); (newline = memrchr(block, '\n', (size_t)(newline - block)));)
            if (--count == 0) {
                excerpt->begin = begin + (newline + 1 - block);
                return true;
            }
    }
    return true;
}

static bool choose_text(const Request *request, Excerpt *excerpt, Error *error) {
    excerpt->begin = log_view_position(&excerpt->view, request_count(request, "offset"));
    excerpt->end = excerpt->view.size;
    return find_first_lines(request, excerpt, request_count(request, "after"), &excerpt->begin, error) &&
           (!request_text(request, "tail") ||
            keep_last_lines(request, excerpt, request_count(request, "tail"), error)) &&
           (!request_text(request, "limit") ||
            find_first_lines(request, excerpt, request_count(request, "limit"), &excerpt->end, error));
}

static bool find_log(Request *request, Path *path, Error *error) {
    const char *name = request_text(request, "rank");
    int64_t rank = 0;
    if (text_equals(name, "prepare"))
        rank = LOG_OF_PREPARATION;
    else if (name && (!text_to_count(name, &rank) || rank > INT_MAX))
        return fail_field(error, ERROR_INVALID_REQUEST, "rank", "rank must be a number or prepare, not \"%.100s\"",
                          name);
    bool exists;
    if (!jobs_log_path(request->jobs, request->id, (int)rank, path, error) || !file_exists(path->text, &exists, error))
        return false;
    return name || exists || jobs_log_path(request->jobs, request->id, LOG_OF_PREPARATION, path, error);
}

// It holds no file, so followers go on however many downloads there are.
static bool reply_from_memory(Request *request, const Excerpt *excerpt, Error *error) {
    char text[SMALL_BYTES];
    int64_t size = excerpt->end - excerpt->begin;
    if (!log_view_read(&excerpt->view, excerpt->begin, text, size, error))
        return false;
    request->reply.source = MHD_create_response_from_buffer((size_t)size, text, MHD_RESPMEM_MUST_COPY);
    return request->reply.source || fail_memory(error);
}

static ssize_t send_more(void *context, uint64_t sent, char *out, size_t room) {
    const Excerpt *excerpt = context;
    int64_t at = excerpt->begin + (int64_t)sent, size = min_i64((int64_t)room, excerpt->end - at);
    return log_view_read(&excerpt->view, at, out, size, &(Error){0}) ? size : MHD_CONTENT_READER_END_WITH_ERROR;
}

static void free_excerpt(void *context) {
    log_view_close(&((Excerpt *)context)->view);
    free(context);
}

// On success the reply has taken the excerpt's view.
static bool reply_from_files(Request *request, Excerpt *excerpt, Error *error) {
    if (!connection_claim(request->client, USE_LASTING, excerpt->view.files, error))
        return false;
    Excerpt *kept = malloc(sizeof *kept);
    uint64_t size = (uint64_t)(excerpt->end - excerpt->begin);
    request->reply.source =
        kept ? MHD_create_response_from_callback(size, BLOCK_BYTES, send_more, kept, free_excerpt) : NULL;
    if (!request->reply.source) {
        free(kept);
        return fail_memory(error);
    }
    *kept = *excerpt;
    excerpt->view = (LogView){0};
    return true;
}

static bool reply_with(Request *request, Excerpt *excerpt, Error *error) {
    reply_header(request, "X-Next-Offset", "%lld", (long long)log_view_offset(&excerpt->view, excerpt->end));
    return excerpt->end - excerpt->begin <= SMALL_BYTES ? reply_from_memory(request, excerpt, error)
                                                        : reply_from_files(request, excerpt, error);
}

bool api_get_logs(Request *request, Error *error) {
    Path path;
    Excerpt excerpt = {0};
    bool replied = find_log(request, &path, error) && log_view_open(&excerpt.view, path.text, error) &&
                   choose_text(request, &excerpt, error) && reply_with(request, &excerpt, error);
    log_view_close(&excerpt.view);
    return replied;
}
