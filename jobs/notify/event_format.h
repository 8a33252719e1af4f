// TensorBoard's event files: protocol buffers of the type Event, each in a TFRecord's frame.
#pragma once

#include "jobs/common/terms.h"

// What a file begins with. It has a reader forget all that the folder's earlier files held.
void events_print_start(Buffer *out);
// The numbers of a metrics record as train/NAME, or an evaluation's as eval/NAME, which is how Transformers names them.
void events_print_record(Buffer *out, const Record *record);
