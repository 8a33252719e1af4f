// A job's way from state to state, and its place in the queue.
#pragma once

#include "jobs/state/job.h"

// Where it waits to go on: JOB_QUEUED, or JOB_PREPARING.
JobState job_waiting_state(const Job *job);
// The lane that the job should wait in, or LANE_COUNT.
Lane job_lane(const Job *job);
void job_update_queue(Job *job);

// Also adds the `state` event, and puts the job in its lane or takes it out.
void job_set_state(Job *job, JobState state, const char *message);
// That event's data.
cJSON *job_state_json(JobState state);
// Takes ownership of `failure`, which becomes the job's `error`.
void job_fail(Job *job, cJSON *failure);

// Takes a job that has no run to where it waits: paused if that was asked for, else in the queue.
void job_set_aside(Job *job, const char *message);
// The same for one whose training was ended without a save, by the server's own end.
void job_interrupt(Job *job, const char *message);

// Takes ownership of `order`, which becomes the job's `pending_export`.
void job_begin_export(Job *job, cJSON *order);
// `failure` is NULL on success; it takes ownership.
void job_end_export(Job *job, cJSON *failure);

void job_delete(Job *job);
