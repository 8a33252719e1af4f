#include "jobs/queue/bulletin.h"

#include <stdlib.h>
#include <string.h>

#define ABOUT_TO_START "about to start"

void bulletin_free(Bulletin *bulletin) {
    for (int lane = 0; lane < LANE_COUNT; lane++)
        free(bulletin->lanes[lane].tickets);
    cJSON_Delete(bulletin->devices);
}

// Sets `place` to where the ticket is or would go.
static bool queue_find(const Queue *queue, const Ticket *ticket, size_t *place) {
    size_t low = 0, high = queue->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (ticket_precedes(&queue->tickets[middle], ticket))
            low = middle + 1;
        else
            high = middle;
    }
    *place = low;
    return low < queue->count && queue->tickets[low].job == ticket->job;
}

static bool queue_add(Queue *queue, const Ticket *ticket) {
    size_t place;
    if (queue_find(queue, ticket, &place))
        return true;
    if (queue->count == queue->capacity) {
        size_t capacity = 2 * queue->capacity + 16;
        Ticket *tickets = realloc(queue->tickets, capacity * sizeof *tickets);
        if (!tickets)
            return false;
        queue->tickets = tickets;
        queue->capacity = capacity;
    }
    memmove(queue->tickets + place + 1, queue->tickets + place, (queue->count++ - place) * sizeof *ticket);
    queue->tickets[place] = *ticket;
    return true;
}

bool bulletin_enqueue(Bulletin *bulletin, Lane lane, const Ticket *ticket) {
    pthread_mutex_lock(&bulletin->lock);
    bool added = queue_add(&bulletin->lanes[lane], ticket);
    pthread_mutex_unlock(&bulletin->lock);
    return added;
}

void bulletin_withdraw(Bulletin *bulletin, const Ticket *ticket) {
    pthread_mutex_lock(&bulletin->lock);
    size_t place;
    for (Queue *queue = bulletin->lanes; queue < bulletin->lanes + LANE_COUNT; queue++)
        if (queue_find(queue, ticket, &place))
            memmove(queue->tickets + place, queue->tickets + place + 1, (--queue->count - place) * sizeof *ticket);
    pthread_mutex_unlock(&bulletin->lock);
}

bool bulletin_reroute(Bulletin *bulletin, const Fleet *fleet) {
    pthread_mutex_lock(&bulletin->lock);
    Queue *gpu = &bulletin->lanes[LANE_GPU];
    size_t kept = 0;
    bool moved = true;
    for (size_t i = 0; i < gpu->count; i++)
        if (schedule_lane(&gpu->tickets[i], fleet) == LANE_CPU)
            moved &= queue_add(&bulletin->lanes[LANE_CPU], &gpu->tickets[i]);
        else
            gpu->tickets[kept++] = gpu->tickets[i];
    gpu->count = kept;
    pthread_mutex_unlock(&bulletin->lock);
    return moved;
}

static Activity **find_activity(Bulletin *bulletin, int64_t job) {
    Activity **link = &bulletin->activities;
    while (*link && (*link)->job != job)
        link = &(*link)->next;
    return link;
}

void bulletin_show(Bulletin *bulletin, Activity *activity, Buffer *members) {
    pthread_mutex_lock(&bulletin->lock);
    Buffer previous = activity->members;
    activity->members = *members;
    *members = previous;
    Activity **link = find_activity(bulletin, activity->job);
    if (!*link) {
        activity->next = NULL;
        *link = activity;
    }
    pthread_mutex_unlock(&bulletin->lock);
}

void bulletin_hide(Bulletin *bulletin, Activity *activity) {
    pthread_mutex_lock(&bulletin->lock);
    Activity **link = find_activity(bulletin, activity->job);
    if (*link == activity)
        *link = activity->next;
    pthread_mutex_unlock(&bulletin->lock);
}

void bulletin_set_devices(Bulletin *bulletin, const Fleet *fleet, cJSON *devices, const char *hold) {
    pthread_mutex_lock(&bulletin->lock);
    cJSON *previous = bulletin->devices;
    bulletin->fleet = *fleet;
    bulletin->devices = devices;
    bulletin->hold = hold;
    pthread_mutex_unlock(&bulletin->lock);
    cJSON_Delete(previous);
}

void bulletin_count(Bulletin *bulletin, const JobStatistics *change) {
    pthread_mutex_lock(&bulletin->lock);
    JobStatistics *total = &bulletin->statistics;
    for (int state = 0; state < JOB_STATE_COUNT; state++)
        total->jobs[state] += change->jobs[state];
    total->steps += change->steps;
    total->examples += change->examples;
    total->tokens += change->tokens;
    total->restarts += change->restarts;
    total->stalls += change->stalls;
    pthread_mutex_unlock(&bulletin->lock);
}

JobStatistics bulletin_statistics(Bulletin *bulletin) {
    pthread_mutex_lock(&bulletin->lock);
    JobStatistics statistics = bulletin->statistics;
    pthread_mutex_unlock(&bulletin->lock);
    return statistics;
}

cJSON *bulletin_devices(Bulletin *bulletin) {
    pthread_mutex_lock(&bulletin->lock);
    cJSON *devices = cJSON_Duplicate(bulletin->devices, true);
    pthread_mutex_unlock(&bulletin->lock);
    return devices;
}

static void print_reason(const Bulletin *bulletin, const Ticket *ticket, Lane lane, size_t place, Buffer *out) {
    static const char *const REASONS[LANE_COUNT] = {
        [LANE_PREPARE] = "waiting for another job's preparation to end",
        [LANE_EXPORT] = "waiting for another job's export to end",
        [LANE_CPU] = "waiting for another job on the CPU to end",
        [LANE_CLUSTER] = "waiting for another job on the cluster to end",
    };
    if (bulletin->hold)
        buffer_append_text(out, bulletin->hold);
    else if (bulletin->fleet.rechecked_for[lane])
        buffer_append_text(out, "waiting for the server to try its GPUs again");
    else if (REASONS[lane])
        buffer_append_text(out, (int64_t)place < bulletin->fleet.free_slots[lane] ? ABOUT_TO_START : REASONS[lane]);
    else
        schedule_explain(ticket, &bulletin->fleet, out);
}

// The reasons are plain words that need no escaping.
static void print_place(const Bulletin *bulletin, const Ticket *ticket, JobState state, bool exporting, bool active,
                        Buffer *out) {
    bool waits_in[LANE_COUNT] = {[LANE_PREPARE] = state == JOB_PREPARING,
                                 [LANE_EXPORT] = exporting,
                                 [LANE_CPU] = state == JOB_QUEUED,
                                 [LANE_CLUSTER] = state == JOB_QUEUED,
                                 [LANE_GPU] = state == JOB_QUEUED};
    size_t place;
    for (Lane lane = 0; lane < LANE_COUNT; lane++)
        if (waits_in[lane] && queue_find(&bulletin->lanes[lane], ticket, &place)) {
            buffer_printf(out, ",\"queue_position\":%zu,\"queue_reason\":\"", place + 1);
            print_reason(bulletin, ticket, lane, place, out);
            buffer_append_text(out, "\"");
            return;
        }
    // Its processes have ended, and its next state cannot be written.
    if (bulletin->hold && (state == JOB_PREPARING || state == JOB_RUNNING) && !active) {
        buffer_printf(out, ",\"queue_position\":null,\"queue_reason\":\"%s\"", bulletin->hold);
        return;
    }
    buffer_append_text(out, state == JOB_QUEUED ? ",\"queue_position\":1,\"queue_reason\":\"" ABOUT_TO_START "\""
                                                : ",\"queue_position\":null,\"queue_reason\":null");
}

void bulletin_print(Bulletin *bulletin, const Ticket *ticket, JobState state, bool exporting, Buffer *out) {
    pthread_mutex_lock(&bulletin->lock);
    const Activity *activity = *find_activity(bulletin, ticket->job);
    print_place(bulletin, ticket, state, exporting, activity, out);
    if (activity && activity->members.length && (state == JOB_PREPARING || state == JOB_RUNNING || exporting) &&
        !activity->members.failed)
        buffer_append(out, activity->members.data, activity->members.length);
    else
        buffer_append_text(out, ",\"phase\":null,\"phase_progress\":null,\"ranks\":[]");
    pthread_mutex_unlock(&bulletin->lock);
}
