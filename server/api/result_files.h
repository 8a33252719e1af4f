// OpenAI's result files: an ended job's metrics and evaluations as CSV, under ids like those of uploads. Nothing is
// stored for them, and the id says whose they are.
#pragma once

#include "server/http/reply.h"

// The ids, as an array.
cJSON *result_files_of(const cJSON *job);
bool is_result_file(const char *id);
// For a request with such an id. They stand in for the handlers of uploads.
Handler result_file_show, result_file_send;
