#include "jobs/launch/crew.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/logs/view.h"

enum { LOG_TAIL_BYTES = 2048 };
// Before the first, agents get to end their own processes, which a launcher might not find.
static const double TERMINATE_LAUNCHER_SECONDS = 1.5, KILL_LAUNCHER_SECONDS = 4;

bool crew_create(Crew *crew, int size, double now, Error *error) {
    *crew = (Crew){.members = calloc((size_t)size, sizeof *crew->members),
                   .vitals = calloc((size_t)size, sizeof *crew->vitals),
                   .processes = calloc((size_t)size, sizeof *crew->processes)};
    if (!crew->members || !crew->vitals || !crew->processes)
        return fail_memory(error);
    for (; crew->size < size; crew->size++) {
        crew->members[crew->size].descriptor = -1;
        crew->vitals[crew->size] = (Vitals){.phase = "starting", .heard_at = now, .advanced_at = now};
    }
    return true;
}

void crew_close_gate(Crew *crew) {
    gate_close(crew->gate);
    crew->gate = NULL;
}

void crew_free(Crew *crew) {
    gate_close(crew->gate);
    for (int rank = 0; rank < crew->size; rank++) {
        member_hang_up(&crew->members[rank]);
        log_writer_close(crew->members[rank].output);
    }
    free(crew->members);
    free(crew->vitals);
    free(crew->processes);
    *crew = (Crew){0};
}

static bool is_launcher(const Process *process) {
    return process->kind == PROCESS_MPIRUN || process->kind == PROCESS_SRUN;
}

void crew_kill(Crew *crew) {
    for (int i = 0; i < crew->process_count; i++)
        if (!is_launcher(&crew->processes[i]))
            process_dismiss(&crew->processes[i]);
    for (int rank = 0; rank < crew->size; rank++)
        if (crew->members[rank].descriptor >= 0)
            shutdown(crew->members[rank].descriptor, SHUT_WR);
    crew_close_gate(crew);
}

void crew_insist(Crew *crew, double seconds) {
    if (!crew->process_count || !is_launcher(crew->processes) || seconds < TERMINATE_LAUNCHER_SECONDS)
        return;
    if (!crew->launcher_dismissed)
        process_dismiss(crew->processes);
    crew->launcher_dismissed = true;
    if (seconds >= KILL_LAUNCHER_SECONDS)
        process_kill(crew->processes);
}

bool crew_reap(Crew *crew) {
    bool all_ended = true;
    for (int i = 0; i < crew->process_count; i++)
        all_ended &= process_reap(&crew->processes[i]);
    for (int rank = 0; rank < crew->size; rank++) // afterwards, so that the log of one that has ended is whole
        if (crew->members[rank].output)
            log_writer_copy(crew->members[rank].output);
    return all_ended;
}

void member_send(Member *member, cJSON *message) {
    if (member->descriptor >= 0) {
        channel_encode(&member->outbox, message);
        member_flush(member);
    }
    cJSON_Delete(message);
}

void member_send_encoded(Member *member, const Buffer *message) {
    if (member->descriptor >= 0)
        buffer_append(&member->outbox, message->data, message->length);
    member_flush(member);
}

void member_flush(Member *member) {
    if (member->descriptor < 0 || !member->outbox.length)
        return;
    ssize_t sent = send(member->descriptor, member->outbox.data, member->outbox.length, MSG_NOSIGNAL);
    if (sent >= 0)
        buffer_consume(&member->outbox, (size_t)sent);
    else if (errno != EAGAIN && errno != EINTR)
        buffer_clear(&member->outbox); // reading finds out what became of the rank
}

void member_hang_up(Member *member) {
    if (member->descriptor >= 0)
        close(member->descriptor);
    member->descriptor = -1;
    channel_reader_free(&member->inbox);
    buffer_free(&member->outbox);
}

bool launch_log_path(const LaunchOrder *order, int rank, Path *path, Error *error) {
    if (rank == LOG_OF_LAUNCHER)
        return path_format(path, error, "%s/launcher.log", order->log_folder.text);
    return order->log_name ? path_format(path, error, "%s/%s", order->log_folder.text, order->log_name)
                           : path_format(path, error, "%s/rank-%d.log", order->log_folder.text, rank);
}

void member_mark_log(Member *member, const char *log) {
    LogView view;
    if (log_view_open(&view, log, &(Error){0}))
        member->log_start = log_view_offset(&view, view.size);
    log_view_close(&view);
}

static void append_tail(const LogView *view, int64_t start, Buffer *out) {
    char tail[LOG_TAIL_BYTES];
    int64_t size = min_i64(view->size - start, LOG_TAIL_BYTES), from = view->size - size;
    if (size == 0 || !log_view_read(view, from, tail, size, &(Error){0}))
        return;
    const char *cut_line_end = from > start ? memchr(tail, '\n', (size_t)size - 1) : NULL;
    for (const char *c = cut_line_end ? cut_line_end + 1 : tail; c < tail + size; c++)
        buffer_append(out, *c ? c : "?", 1);
}

void crew_log_tail(const Crew *crew, const LaunchOrder *order, int rank, Buffer *out) {
    Path path;
    Error ignored;
    LogView view = {0};
    if (launch_log_path(order, rank, &path, &ignored) && log_view_open(&view, path.text, &ignored))
        append_tail(&view, rank == LOG_OF_LAUNCHER ? 0 : log_view_position(&view, crew->members[rank].log_start), out);
    log_view_close(&view);
}
