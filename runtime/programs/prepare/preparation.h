// One job's preparation: its stages, and what they hand on.
// It lasts as long as its process, which ends with it, so nothing here is freed.
#pragma once

#include "runtime/common/protocol/job_folder.h"
#include "runtime/common/spec/spec.h"
#include "runtime/data/dataset.h"
#include "runtime/data/token_file.h"
#include "runtime/model/families/config.h"
#include "runtime/model/families/config_edit.h"
#include "runtime/model/inspect.h"
#include "runtime/objectives/objective.h"
#include "runtime/programs/prepare/weight_files.h"
#include "runtime/train/plan.h"

// One of the spec's datasets.
typedef struct DatasetPart {
    const DatasetSpec *spec;
    FieldPath param;
    FileList *files;
    size_t files_read;
    RowCounts rows;
    TokenTotals totals; // before any repeat
    int index;          // in its list
    // For classification: its labels, and for each its examples before any repeat and its class in the head.
    LabelSet labels;
    int64_t *label_examples;
    int *classes;
    struct DatasetPart *next;
} DatasetPart;

typedef struct {
    const char *file_name;
    DatasetPart *parts; // NULL if this dataset reads no file
    RowCounts rows;     // of all the parts
    TokenFile *tokens;  // NULL if the job has no such dataset
    Digest digest;
} PreparedDataset;

typedef struct {
    Link *link;
    const cJSON *start;
    Spec spec;
    const Objective *objective;
    const char *job_folder;
    Path model_folder;
    PreparedDataset train, eval;

    Bundle model, adapter; // `name` is NULL for fresh weights
    cJSON *config_json, *generation_json;
    cJSON *base_stop_ids; // the model's eos_token_id before this job changed it, or NULL
    int base_classes;     // by its config, before model_config
    ModelConfig config;
    int max_length;
    LoraSpec *lora;                         // the spec's, once it is resolved; NULL without LoRA
    const QuantizationSpec *quantization;   // what the workers are to quantize by, or NULL
    QuantizationSpec declared_quantization; // by the model's config
    bool declares_quantization;
    cJSON *adapter_job; // the prepared.json of the job that trained the adapter, or NULL
    cJSON *adapter_generation_json;
    bool adapter_is_narrowed; // by settings that leave out some of its target_modules
    WeightFiles weights, adapter_weights;
    ModelSummary summary;
    bool keeps_head; // a classifier starts from the output layer that is stored, and not from a fresh one

    Tokenizer *tokenizer;
    ChatTemplate *chat;
    Error no_tokenizer, no_chat; // why either is NULL
    int first_new_token, new_tokens;

    cJSON *labels, *label_counts; // of a classifier, in the head's order
    cJSON *samples, *stop_ids;
    int answer_context;
    Plan plan;
} Preparation;

// Does the whole task and sends the plan. Set `link` and zero the rest.
bool prepare(Preparation *job, Error *error);

// The stages. prepare.c has their order.
// adapter.c
bool prepare_adapter(Preparation *job, Error *error);
bool prepare_new_token_modules(Preparation *job, Error *error);
bool prepare_base_warning(Preparation *job, Error *error);
// adapter_fit.c
bool prepare_adapter_fit(Preparation *job, Error *error);
// answers.c
bool prepare_answers(Preparation *job, Error *error);
// classifier.c
bool prepare_task_fit(Preparation *job, Error *error);
bool prepare_seeded_modules(Preparation *job, Error *error);
// configuration.c
bool prepare_config(Preparation *job, Error *error);
bool prepare_weights(Preparation *job, Error *error);
bool prepare_inspection(Preparation *job, Error *error);
// datasets.c
bool prepare_locate_datasets(Preparation *job, Error *error);
bool prepare_datasets(Preparation *job, Error *error);
// dry_run.c
bool prepare_dry_run(Preparation *job, Error *error);
// gguf_fit.c
bool prepare_gguf_fit(Preparation *job, Error *error);
// labels.c
bool prepare_labels(Preparation *job, Error *error); // within prepare_datasets, once every part is read
// quantization.c
bool prepare_declared_quantization(Preparation *job, Error *error); // takes it out of the config, before that is parsed
bool prepare_quantization(Preparation *job, Error *error);
// record.c
bool prepare_model_folder(Preparation *job, Error *error);
bool prepare_record(Preparation *job, Error *error);
// samples.c
bool prepare_samples(Preparation *job, Error *error);
// stop_ids.c
bool prepare_stop_ids(Preparation *job, Error *error);
// untrained.c
bool prepare_untrained_warning(Preparation *job, Error *error);
// vocabulary.c
bool prepare_tokenizer(Preparation *job, Error *error);

// What the spec itself says of the model's config. May be NULL.
static inline const cJSON *job_given_config(const Preparation *job) {
    return job->model.name ? job->spec.model_config : job->config_json;
}

static inline bool job_classifies(const Preparation *job) {
    return job->spec.task == TASK_CLASSIFICATION;
}

// The names of the classes of the head that the adapter stores, or else the model, in the head's order. `*labels` is
// NULL if neither stores one. It needs no weights of the model, and must come before classifier_set_labels.
bool classifier_stored_labels(const Preparation *job, cJSON **labels, Error *error);
// Makes the config that of a classifier with this list of names, and counts its parameters again. It may give the
// tokenizer a padding token.
bool classifier_set_labels(Preparation *job, const cJSON *labels, bool keeps_head, Error *error);
// Parses the config again, and holds the model to its files.
bool inspect_job_model(Preparation *job, Error *error);
// Makes the error one of the spec's `model`, unless it is of another field. Returns false.
bool blame_model(const Preparation *job, Error *error);

typedef struct {
    char text[300]; // its file and line
    const char *param;
} LabelPlace;

// Of the first row that has the label, which must be one of the rows' own.
LabelPlace labels_find_first(const Preparation *job, const char *name);
// For labels that the rows alone made: refuses, or warns of, those that seem to be no classes.
bool labels_check_plausible(const Preparation *job, Error *error);
// Appends the first few of a list of names, each with its count unless `counts` is NULL.
void labels_print(const cJSON *names, const cJSON *counts, Buffer *text);
// Whether a config's value, which is an id or a list of them, has this id.
bool holds_token_id(const cJSON *value, int32_t id);
// The first example as {tokens, targets, segments: [{text, trained}]}; of a pair, the chosen sequence or the `rejected`
// one. NULL for lack of memory.
cJSON *preview_example(const TokenFile *tokens, bool rejected, const Tokenizer *tokenizer);
// Appends a few words of that: its last answer in «», after what leads up to it.
void preview_summarize(const cJSON *example, Buffer *line);
