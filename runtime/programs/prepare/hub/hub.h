// Files of Hugging Face Hub models and datasets, kept in the cache that huggingface_hub uses and set up by the same
// variables.
#pragma once

#include "runtime/common/base/files.h"
#include "runtime/common/protocol/link.h"
#include "runtime/common/spec/spec.h"

typedef struct HubRepo HubRepo;

// Whether the text has the shape `name` or `org/name`, perhaps with `@revision`.
bool hub_is_id(const char *text);

// The Hub's silences must end in a retry before the supervisor takes them for a stall.
static inline double hub_patience(const Spec *spec) {
    return spec->stall_timeout_seconds / 2;
}

// Pins the revision to a commit by asking for `probe`, a file that must exist. If the Hub cannot answer, the cached
// commit serves. No silence on the network lasts over `patience_seconds`. Users hear of waits through `link`.
// What the Hub lacks or forbids is ERROR_BAD_MODEL; trouble on the way is ERROR_DOWNLOAD_FAILED.
HubRepo *hub_open(const char *id, const char *probe, double patience_seconds, Link *link, Error *error);
// The same without a probe. What the Hub lacks or forbids is ERROR_BAD_DATASET.
HubRepo *hub_open_dataset(const char *id, double patience_seconds, Link *link, Error *error);
void hub_close(HubRepo *repo);

// The id without its revision.
const char *hub_name(const HubRepo *repo);
const char *hub_commit(const HubRepo *repo);
// The commit's snapshot, where fetched files appear under their names.
const char *hub_folder(const HubRepo *repo);
// Why the Hub is no longer asked about what the cache lacks, or NULL.
const Error *hub_offline_reason(const HubRepo *repo);
// The files that were taken to be absent only because the Hub failed to say, as a list in words; or NULL.
const char *hub_guesses(const HubRepo *repo);

typedef enum { FILE_ABSENT, FILE_REMOTE, FILE_AT_HAND } FilePlace;

// An object whose keys are the paths of all the commit's files, none of which leads out of it.
cJSON *hub_list(HubRepo *repo, Error *error);
// `name` must not lead out of the repository. A file that the commit lacks, or offline the cache, is no error.
bool hub_look(HubRepo *repo, const char *name, FilePlace *place, Error *error);
// The same, but downloads a remote file. Publishes its progress in the pulse.
bool hub_fetch(HubRepo *repo, const char *name, FilePlace *place, Error *error);
