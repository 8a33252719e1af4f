// The handlers that routes.c names, by file.
#pragma once

#include "server/http/reply.h"

// The most records that are read at once on a connection's thread.
enum { INSTANT_RECORDS = 64 };

// jobs.c
Handler api_submit_job, api_list_jobs, api_get_job, api_delete_job, api_cancel_job, api_pause_job, api_resume_job,
    api_edit_job, api_export_job, api_list_metrics, api_list_evaluations, api_list_events, api_list_checkpoints;
// stream.c
Handler api_stream_job, api_stream_changes;
// logs.c
Handler api_get_logs;
// artifacts.c
Handler api_list_artifacts, api_get_artifact;
// files.c
Handler api_upload_file, api_list_files, api_get_file, api_get_file_content, api_delete_file;
// models.c
Handler api_list_models, api_get_model;
// ask.c
Handler api_chat, api_complete;
// service.c
Handler api_list_devices, api_get_health, api_get_session, api_open_session, api_close_session, api_get_asset;
// prometheus.c
Handler api_get_prometheus;
// openapi.c
Handler api_get_openapi;
// fine_tuning.c
Handler api_create_fine_tuning, api_list_fine_tunings, api_get_fine_tuning, api_cancel_fine_tuning,
    api_pause_fine_tuning, api_resume_fine_tuning, api_list_fine_tuning_events, api_list_fine_tuning_checkpoints;

// Shared by both views of jobs.
bool submit_with_key(Request *request, const cJSON *spec, Buffer *out, Error *error);
// Replies with a list of the jobs that the query selects, each of which `visit` adds, with the request as context.
bool list_jobs_with(Request *request, ItemVisitor *visit, Error *error);
