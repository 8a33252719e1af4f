// The bodies of requests about a job that exists, judged by the spec's own tables. `faults` is as in jobs_submit.
#pragma once

#include "runtime/common/spec/spec.h"

// Fills in `edited`, for spec_free, with `name`, `metadata` or `priority` replaced. Null is the default.
bool request_edit(const Spec *spec, const cJSON *changes, Spec *edited, cJSON *faults, Error *error);
// An object for the caller to free: `step`, which may be null, and `merge`, `dtype` and `gguf`, which are the spec's
// where the request does not give them. A `gguf` of null asks for none.
cJSON *request_export(const Spec *spec, const cJSON *request, cJSON *faults, Error *error);
