// Files of Hugging Face Hub models, kept in the cache that huggingface_hub uses and set up by the same variables.
#pragma once

#include "runtime/base/files.h"

typedef struct HubRepo HubRepo;

// Whether the text has the shape `name` or `org/name`, perhaps with `@revision`.
bool hub_is_id(const char *text);
// The folder need not exist.
bool hub_cache_folder(Path *folder, Error *error);

// Pins the revision to a commit by asking for `probe`, a file that must exist. If the Hub cannot answer, the cached
// commit serves. No wait on the network lasts over `patience_seconds`.
// What the Hub lacks or forbids is ERROR_BAD_MODEL; trouble on the way is ERROR_DOWNLOAD_FAILED.
HubRepo *hub_open(const char *id, const char *probe, double patience_seconds, Error *error);
void hub_close(HubRepo *repo);

// The id without its revision.
const char *hub_name(const HubRepo *repo);
const char *hub_commit(const HubRepo *repo);
// The commit's snapshot, where fetched files appear under their names.
const char *hub_folder(const HubRepo *repo);
// Why only the cache is used, or NULL if the Hub answered.
const char *hub_offline_reason(const HubRepo *repo);

// `name` has no slash. A file that the commit lacks, or offline the cache, is no error.
bool hub_exists(HubRepo *repo, const char *name, bool *exists, Error *error);
// The same, and downloads the file unless it is cached. Publishes its progress in the pulse.
bool hub_fetch(HubRepo *repo, const char *name, bool *exists, Error *error);
