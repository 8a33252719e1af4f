#include "jobs/launch/local.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

static bool start_member(Crew *crew, ProcessSetup setup, Error *error) {
    int channel[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel) != 0)
        return fail_errno(error, ERROR_INTERNAL, "cannot create a channel for %s", setup.arguments[0]);
    int rank = crew->process_count;
    Member *member = &crew->members[rank];
    member->descriptor = channel[0];
    member->local_rank = rank;
    member->local_world = crew->size;
    fcntl(channel[0], F_SETFL, O_NONBLOCK);
    gethostname(member->host, sizeof member->host - 1);
    setup.descriptors[CHANNEL_DESCRIPTOR] = channel[1];
    bool started = process_start(&crew->processes[rank], &setup, error);
    close(channel[1]);
    if (started) {
        member->process = &crew->processes[crew->process_count++];
        member->pid = setup.kind == PROCESS_AGENT ? 0 : member->process->pid; // an agent tells its program's
    }
    return started;
}

static bool start_members(Crew *crew, const LaunchOrder *order, const char *program, int shared_memory, Error *error) {
    bool agents = order->kind == PROCESS_AGENT;
    for (int rank = 0; rank < crew->size; rank++) {
        Member *member = &crew->members[rank];
        Path log;
        int output;
        if (!launch_log_path(order, rank, &log, error) || !(member->output = log_writer_open(log.text, &output, error)))
            return false;
        member_mark_log(member, log.text);
        ProcessSetup setup = {.arguments = (const char *const[]){program, agents ? "--log" : NULL, log.text, NULL},
                              .descriptors = {-1, output, output, -1, agents ? -1 : shared_memory},
                              .kind = order->kind};
        bool started = start_member(crew, setup, error);
        close(output);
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
