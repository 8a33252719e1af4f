// The files of a model, a tokenizer or an adapter: those of an earlier job, a folder or the Hub, tried in that order.
#pragma once

#include "runtime/common/protocol/link.h"
#include "runtime/common/spec/spec.h"
#include "runtime/programs/prepare/hub/hub.h"

typedef struct {
    const char *name, *param; // as the spec gives it, and in which field
    Link *link;
    const cJSON *start;
    const Spec *spec;
    Path folder;
    const char *job_folder; // for an earlier job; `folder` is then its artifacts or a checkpoint
    HubRepo *repo;          // for the Hub
} Bundle;

// `probe` is a file that a Hub repository of this kind must have.
bool bundle_open(Bundle *bundle, Link *link, const Spec *spec, const char *name, const char *param, const char *probe,
                 Error *error);
// Warns if the job goes without files that the Hub may have. Closing does this too.
void bundle_warn_of_guesses(const Bundle *bundle);
void bundle_close(Bundle *bundle);

// Gives the resolved path of a file, downloading it if need be, or an empty path if the bundle lacks it.
// What a job's result lacks is looked for in that job's model/.
bool bundle_find(const Bundle *bundle, const char *file, Path *path, Error *error);
// Sets `json` to the file's object, or to NULL if the bundle lacks it.
bool bundle_read_json(const Bundle *bundle, const char *file, cJSON **json, Error *error);
// Says where a file is, and downloads nothing.
bool bundle_look(const Bundle *bundle, const char *file, FilePlace *place, Error *error);
// Only for wording a message, since any error counts as no.
bool bundle_has(const Bundle *bundle, const char *file);
// Fails because the file is missing, and says so if that may only be the cache's doing.
bool bundle_lacks(const Bundle *bundle, const char *file, const char *advice, Error *error);
// Whether it is a step of an earlier job (job-ID@step).
bool bundle_is_checkpoint(const Bundle *bundle);
// The prepared.json of the earlier job that it comes from. The caller deletes it.
cJSON *bundle_read_prepared(const Bundle *bundle, Error *error);
