// Parts of a log that may still be growing. It is sent from its file, so its size costs no memory.
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/arithmetic.h"
#include "server/api/handlers.h"
#include "server/text.h"

typedef struct {
    int64_t begin, end;
} Span;

enum { SCAN_BYTES = 16 << 10 };

// Where the span's first `count` lines end.
static int64_t skip_lines(int log, Span span, int64_t count) {
    char block[SCAN_BYTES];
    int64_t at = span.begin;
    for (ssize_t size; count > 0 && (size = pread(log, block, (size_t)min_i64(SCAN_BYTES, span.end - at), at)) > 0;)
        for (ssize_t i = 0; count > 0 && i < size; i++, at++)
            count -= block[i] == '\n';
    return at;
}

// Where the span's last `count` lines begin. The final byte belongs to the last line, whatever it is.
static int64_t find_last_lines(int log, Span span, int64_t count) {
    char block[SCAN_BYTES];
    if (count == 0)
        return span.end;
    for (int64_t end = span.end - 1; end > span.begin; end -= SCAN_BYTES) {
        int64_t begin = max_i64(span.begin, end - SCAN_BYTES);
        for (ssize_t i = pread(log, block, (size_t)(end - begin), begin); i > 0; i--)
            if (block[i - 1] == '\n' && --count == 0)
                return begin + i;
    }
    return span.begin;
}

static Span choose_span(const Request *request, int log, int64_t size) {
    Span span = {min_i64(request_count(request, "offset"), size), size};
    span.begin = skip_lines(log, span, request_count(request, "after"));
    if (request_text(request, "tail"))
        span.begin = find_last_lines(log, span, request_count(request, "tail"));
    if (request_text(request, "limit"))
        span.end = skip_lines(log, span, request_count(request, "limit"));
    return span;
}

static bool find_log(Request *request, Path *path, Error *error) {
    const char *name = request_text(request, "rank");
    int64_t rank = 0;
    if (text_equals(name, "prepare"))
        rank = LOG_OF_PREPARATION;
    else if (name && (!text_to_count(name, &rank) || rank > INT_MAX))
        return fail_field(error, ERROR_INVALID_REQUEST, "rank", "rank must be a number or prepare, not \"%.100s\"",
                          name);
    if (!jobs_log_path(request->jobs, request->id, (int)rank, path, error))
        return false;
    if (name || path_is_file(path->text))
        return true;
    return jobs_log_path(request->jobs, request->id, LOG_OF_PREPARATION, path, error);
}

bool api_get_logs(Request *request, Error *error) {
    Path path;
    if (!find_log(request, &path, error))
        return false;
    int log = open(path.text, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (log < 0) {
        reply_header(request, "X-Next-Offset", "0");
        return errno == ENOENT || fail_errno(error, ERROR_IO, "cannot open %s", path.text);
    }
    struct stat file;
    Span span = choose_span(request, log, fstat(log, &file) == 0 ? file.st_size : 0);
    reply_header(request, "X-Next-Offset", "%lld", (long long)span.end);
    return reply_file_part(request, log, span.begin, span.end - span.begin, error);
}
