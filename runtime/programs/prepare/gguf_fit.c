// A job whose GGUF file could not be written is refused before it trains.
#include "runtime/export/gguf.h"
#include "runtime/programs/prepare/preparation.h"

bool prepare_gguf_fit(Preparation *job, Error *error) {
    return !job->spec.export.has.gguf ||
           gguf_check(&(GgufSubject){&job->config, job->tokenizer, .link = job->link}, error);
}
