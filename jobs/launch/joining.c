#include "jobs/launch/joining.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/utf8.h"

static void welcome(Member *member, const LaunchOrder *order, int rank, const cJSON *join) {
    member->joined = true;
    member->cores = (int)max_i64(1, json_integer(join, "cores", 1));
    if (!member->host[0])
        snprintf(member->host, sizeof member->host, "%s", json_string(join, "host", ""));
    utf8_repair(member->host, strlen(member->host));
    Path log = {0};
    if (launch_log_path(order, rank, &log, &(Error){0}))
        member_mark_log(member, log.text);
    cJSON *message = channel_message("welcome");
    cJSON_AddStringToObject(message, "log", log.text);
    if (order->kind != PROCESS_AGENT)
        cJSON_AddStringToObject(message, "worker", order->program);
    member_send(member, message);
}

static void group_by_host(Crew *crew) {
    int nodes = 0;
    for (Member *member = crew->members; member < crew->members + crew->size; member++) {
        member->node = nodes;
        for (const Member *other = crew->members; other < crew->members + crew->size; other++) {
            if (strcmp(other->host, member->host) != 0)
                continue;
            member->local_world++;
            member->local_rank += other < member;
            if (other < member)
                member->node = other->node;
        }
        nodes += member->local_rank == 0;
    }
}

int crew_admit(Crew *crew, const LaunchOrder *order, double now) {
    int descriptor, joined = 0;
    for (cJSON *join; (join = gate_admit(crew->gate, &descriptor)); cJSON_Delete(join)) {
        int64_t rank = json_integer(join, "rank", -1);
        if (rank < 0 || rank >= crew->size || crew->members[rank].joined) {
            close(descriptor);
            continue;
        }
        crew->members[rank].descriptor = descriptor;
        crew->members[rank].contact_at = now;
        welcome(&crew->members[rank], order, (int)rank, join);
    }
    for (int rank = 0; rank < crew->size; rank++)
        joined += crew->members[rank].joined;
    if (joined == crew->size) {
        crew_close_gate(crew);
        group_by_host(crew);
    }
    return joined;
}
