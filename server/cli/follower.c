#include "server/cli/follower.h"

#include <math.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "runtime/common/base/clock.h"
#include "runtime/common/base/utf8.h"
#include "server/cli/display.h"
#include "server/cli/interrupt.h"
#include "server/text.h"

enum { POLL_MICROSECONDS = 200000, PATIENCE_SECONDS = 120, MAX_LINE_SECONDS = 60, BAR_WIDTH = 20, USUAL_COLUMNS = 80 };

static int count_columns(const Follower *follower) {
    struct winsize window = {0};
    return ioctl(fileno(follower->out), TIOCGWINSZ, &window) == 0 && window.ws_col ? window.ws_col : USUAL_COLUMNS;
}

int follower_bar_width(const Follower *follower) {
    return follower->terminal && count_columns(follower) >= USUAL_COLUMNS ? BAR_WIDTH : 0;
}

void follower_erase(const Follower *follower) {
    if (follower->terminal)
        fputs("\033[2K\r", follower->out);
}

static void redraw(const Follower *follower) {
    const char *line = buffer_text(&follower->line);
    int length = 0; // a line that wrapped could not be erased
    for (int cells = 0, columns = count_columns(follower); line[length]; length++)
        if ((line[length] & 0xc0) != 0x80 && ++cells >= columns)
            break;
    fprintf(follower->out, "\r%.*s\033[K", length, line);
}

// Lines start a second apart and thin out, so that a short job shows its course and a long one fills no disk.
static bool line_is_due(const Follower *follower, const char *status) {
    double now = clock_monotonic(), pause = fmin(1 + (now - follower->start_time) / 10, MAX_LINE_SECONDS);
    return now >= follower->line_time + pause && !text_equals(status, follower->line.data);
}

void follower_show(Follower *follower, const char *status) {
    if (!follower->out || !(follower->terminal || line_is_due(follower, status)))
        return;
    buffer_clear(&follower->line);
    buffer_append_text(&follower->line, status);
    follower->line_time = clock_monotonic();
    if (!follower->terminal) {
        display_line_on(follower->out, "%s", status);
    } else if (!follower->line.failed) {
        utf8_make_printable(follower->line.data);
        redraw(follower);
    }
}

void follower_keep(const Follower *follower, const char *status) {
    follower_erase(follower);
    display_line_on(follower->out, "%s", status);
}

void follower_note_contact(Follower *follower) {
    follower->contact_time = clock_monotonic();
}

static ExitCode keep_looking(Follower *follower, FollowerLook *look, void *context) {
    for (bool was_connected = true;; usleep(POLL_MICROSECONDS)) {
        Error error;
        bool done = false, connected = look(follower, context, &done, &error);
        if (connected)
            follower_note_contact(follower);
        if (done || !connected || interrupt_requested())
            follower_erase(follower);
        if (connected && done)
            return EXIT_DONE;
        if (interrupt_requested())
            return EXIT_INTERRUPTED;
        if (fflush(stdout) != 0 || ferror(stdout))
            return EXIT_UNAVAILABLE;
        bool hopeful = follower->contact_time > 0 && clock_monotonic() < follower->contact_time + PATIENCE_SECONDS;
        bool busy = !connected && error.code == ERROR_QUEUE_FULL;
        if (!connected && !busy && (error.code != ERROR_IO || !hopeful))
            return display_error(&error);
        if (was_connected && busy)
            display_note("the server is busy; waiting for it");
        else if (was_connected && !connected)
            display_note("lost the server; trying again for %d s", PATIENCE_SECONDS);
        was_connected = connected;
    }
}

ExitCode follow(FILE *out, FollowerLook *look, void *context) {
    Follower follower = {out, .start_time = clock_monotonic(), .line_time = clock_monotonic()};
    follower.terminal = out && isatty(fileno(out)) && !text_equals(getenv("TERM"), "dumb");
    fflush(stdout);
    interrupt_catch();
    ExitCode code = keep_looking(&follower, look, context);
    buffer_free(&follower.line);
    return code;
}
