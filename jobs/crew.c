#include "jobs/crew.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/base/arithmetic.h"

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

void crew_free(Crew *crew) {
    for (int rank = 0; rank < crew->size; rank++)
        member_hang_up(&crew->members[rank]);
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
    return all_ended;
}

void member_send(Member *member, cJSON *message) {
    if (member->descriptor >= 0) {
        channel_encode(&member->outbox, message);
        member_flush(member);
    }
    cJSON_Delete(message);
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
    return order->preparing ? path_format(path, error, "%s/prepare.log", order->log_folder.text)
                            : path_format(path, error, "%s/rank-%d.log", order->log_folder.text, rank);
}

void crew_log_tail(const Crew *crew, const LaunchOrder *order, int rank, Buffer *out) {
    Path path;
    Error ignored;
    int log = launch_log_path(order, rank, &path, &ignored) ? open(path.text, O_RDONLY | O_CLOEXEC) : -1;
    if (log < 0)
        return;
    char tail[LOG_TAIL_BYTES];
    off_t start = rank == LOG_OF_LAUNCHER ? 0 : crew->members[rank].log_start;
    off_t from = max_i64(start, lseek(log, 0, SEEK_END) - LOG_TAIL_BYTES);
    ssize_t size = pread(log, tail, sizeof tail, from);
    close(log);
    if (size <= 0)
        return;
    const char *cut_line_end = from > start ? memchr(tail, '\n', (size_t)size - 1) : NULL;
    for (const char *c = cut_line_end ? cut_line_end + 1 : tail; c < tail + size; c++)
        buffer_append(out, *c ? c : "?", 1);
}

static bool start_member(Crew *crew, const char *program, ProcessKind kind, int log, int shared_memory, Error *error) {
    int channel[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel) != 0)
        return fail_errno(error, ERROR_INTERNAL, "cannot create a channel for %s", program);
    int rank = crew->process_count;
    Member *member = &crew->members[rank];
    *member = (Member){
        .descriptor = channel[0], .local_rank = rank, .local_world = crew->size, .log_start = lseek(log, 0, SEEK_END)};
    fcntl(channel[0], F_SETFL, O_NONBLOCK);
    gethostname(member->host, sizeof member->host - 1);
    ProcessSetup setup = {.arguments = (const char *const[]){program, NULL},
                          .descriptors = {-1, log, log, channel[1], kind == PROCESS_AGENT ? -1 : shared_memory},
                          .kind = kind};
    bool started = process_start(&crew->processes[rank], &setup, error);
    close(channel[1]);
    if (started) {
        member->process = &crew->processes[crew->process_count++];
        member->pid = kind == PROCESS_AGENT ? 0 : member->process->pid; // an agent tells its program's
    }
    return started;
}

static bool start_members(Crew *crew, const LaunchOrder *order, const char *program, int shared_memory, Error *error) {
    for (int rank = 0; rank < crew->size; rank++) {
        Path path;
        if (!launch_log_path(order, rank, &path, error))
            return false;
        int log = open(path.text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
        if (log < 0)
            return fail_errno(error, ERROR_IO, "cannot open %s", path.text);
        bool started = start_member(crew, program, order->kind, log, shared_memory, error);
        close(log);
        if (!started)
            return false;
    }
    return true;
}

bool launch_on_this_host(Crew *crew, const LaunchOrder *order, Error *error) {
    Path program;
    if (!path_of_program(order->program, &program, error))
        return fail_within(error, ERROR_INTERNAL, "Lockstep is not fully installed");
    if (!folder_create(order->log_folder.text, error))
        return false;
    // It has no name, so it is gone with the last rank, however they end.
    int shared_memory = memfd_create("lockstep-ranks", MFD_CLOEXEC);
    if (shared_memory < 0)
        return fail_errno(error, ERROR_INTERNAL, "cannot create the ranks' shared memory");
    bool started = start_members(crew, order, program.text, shared_memory, error);
    close(shared_memory);
    return started;
}
