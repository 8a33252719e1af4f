// A result's README.md, with the header that the Hugging Face Hub reads. It is meant to be shared, so it says nothing
// of the server or of where the job ran, and is the same whenever the same step is exported in the same form.
#pragma once

#include "jobs/state/job.h"

#define MODEL_CARD_FILE "README.md"

// `form` is an export's settled request: {step, merge, dtype, gguf}.
bool model_card_print(const Job *job, const cJSON *form, Buffer *out, Error *error);
