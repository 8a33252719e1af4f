// A micro-batch: one flat run of rows with example boundaries, and the indices that the operations need.
//
// Tokens that examples share have one row (see prefix_tree.h), and their targets are one where the labels agree.
#pragma once

#include "runtime/model/weights/layout.h"

// The examples as the dataset has them, whatever they share.
typedef struct {
    int tokens, targets;
    const int32_t *computed_targets; // [targets] on the host: which stands for each. It is never a later one
    // NULL unless tokens are shared.
    const int32_t *starts; // [examples + 1] in tokens
    const int32_t *rows;   // [tokens] the row that stands for each
    RowGroups by_row;      // the inverse
} WholeBatch;

// What is computed. The arrays are device memory.
typedef struct {
    int tokens, examples, targets;
    int longest;                    // of the whole examples
    const int32_t *ids, *positions; // [tokens]; a position is a row of their table, if there is one
    const int32_t *types;           // [tokens], only for a model with a table of them
    const int32_t *angle_rows;      // [tokens] in the tables of rotary positions
    const int32_t *starts;          // [examples + 1] of each one's own rows, of which its last token is always one
    const int32_t *target_rows;     // [targets] the rows that predict a label; one that predicts several comes again
    const int32_t *labels;          // [targets] tokens; or for a classifier, classes, of which an example has one
    const float *target_counts;     // [targets] how many examples have each
    const uint64_t *dropout_keys;   // [tokens], or NULL to run without dropout
    const uint64_t *target_keys;    // [targets] those of the targets' rows
    const int32_t *slots;           // [tokens], or NULL unless the examples are pieces of sequences
    int furthest;                   // their highest position
    bool is_thin;                   // its products are thin ones
    RowGroups targets_by_row;       // only for training
    RowGroups by_id, by_position, by_type; // likewise, and only where that table trains
    WholeBatch whole;
} MicroBatch;

// Where an example lies in a sequence that is being generated. It has no labels: its one target is its last token, if
// that is the sequence's last so far.
typedef struct {
    int whole_length; // of the sequence so far; 0 for an example that is no piece
    int slot, first_position;
    bool is_thin; // the same for all of a batch
} SequencePiece;

typedef struct {
    int length;
    uint64_t key;        // names its dropout masks
    int second;          // the first token of a pair's second text, which has token type 1; or 0
    int32_t class_index; // only for a classifier
    SequencePiece piece;
} BatchEntry;

typedef struct BatchBuilder BatchBuilder;

// The device memory that a batch of up to `capacity` tokens needs, counting shared ones each time.
size_t batch_bytes(int capacity);

BatchBuilder *batch_builder_create(const Layout *layout, int capacity, Error *error);
void batch_builder_free(BatchBuilder *builder);

// Where the caller writes the next example's ids and unshifted labels, before batch_add. Negative labels are ignored,
// and a classifier reads none.
void batch_next(BatchBuilder *builder, int32_t **ids, int32_t **labels);
void batch_add(BatchBuilder *builder, BatchEntry entry);

typedef struct {
    bool trains, drops;
    bool shares; // prefixes; never with dropout or pieces
} BatchUse;

// Uploads the examples added since the last call to `device`, in one transfer. What the batch has on the host lasts
// until the next call.
MicroBatch batch_upload(BatchBuilder *builder, Backend *backend, void *device, BatchUse use);

// Checked before upload, so that a damaged token file cannot index outside a table.
bool batch_is_valid(const BatchBuilder *builder);
