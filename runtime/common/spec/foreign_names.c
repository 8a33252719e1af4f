#include "runtime/common/spec/foreign_names.h"

#include <string.h>

#include "runtime/common/base/error.h"

// From TRL's scripts, Transformers' examples, LLaMA-Factory, Axolotl and OpenAI.
static const ForeignName NAMES[] = {
    {"model_name_or_path model_name model_id model_path base_model pretrained_model_name_or_path", "model", NULL},
    {"model_revision revision_of_model", "model", "write model as org/name@revision"},
    {"model_type tokenizer_type", NULL, "leave it out: the model's own files say what it is"},
    {"tokenizer_name tokenizer_name_or_path tokenizer_config processing_class", "tokenizer", NULL},
    {"overrides_of_model_config config_overrides rope_scaling", "model_config", NULL},
    {"stage rl training_type", "task",
     "use task: \"causal_lm\" for SFT and pretraining, \"dpo\" or \"classification\""},
    {"ref_model ref_model_name_or_path", NULL, "leave it out: DPO's reference is the model as the job starts"},
    {"num_labels id2label label2id", NULL, "leave it out: with task \"classification\", the rows give the labels"},
    {"pref_beta rl_beta dpo_beta", "args.beta", NULL},
    {"pref_loss dpo_loss_type", "args.loss_type", NULL},
    {"dpo_label_smoothing", "args.label_smoothing", NULL},

    {"dataset datasets dataset_name dataset_path data_path data_files train_file training_file", "train_dataset",
     "use train_dataset: a file, a folder, a glob, a Hub id, or a list of those"},
    {"dataset_dir data_dir", "train_dataset", "make it part of train_dataset's path"},
    {"dataset_config dataset_config_name subset", NULL, "use the dataset's name"},
    {"dataset_train_split train_on_split", "train_dataset.split", NULL},
    {"dataset_test_split", "eval_dataset.split", NULL},
    {"validation_file eval_file test_datasets", "eval_dataset", NULL},
    {"val_size val_set_size test_size validation_split_percentage", "eval_dataset",
     "hold out a share with eval_dataset.split, such as 0.05"},
    {"max_samples max_train_samples", "train_dataset.limit", NULL},
    {"max_eval_samples", "eval_dataset.limit", NULL},
    {"type ds_type formatting_func", NULL,
     "leave it out: rows are known by their columns, which a dataset's columns can name"},
    {"text_column text_column_name text_column_names label_column label_column_name label_field", NULL,
     "use a dataset's columns, as in {\"text\": \"review\", \"label\": \"stars\"}"},
    {"cutoff_len sequence_len block_size max_seq_len model_max_length", "max_length", NULL},
    {"template", "chat_template", "use chat_template, or leave it out for the tokenizer's own"},
    {"chat_template_jinja", "chat_template", NULL},
    {"train_on_prompt train_on_inputs", "assistant_only_loss", "use assistant_only_loss, which means the opposite"},
    {"sample_packing eval_sample_packing neat_packing pad_to_sequence_len", NULL,
     "leave it out: batches have no padding"},
    {"preprocessing_num_workers overwrite_cache dataset_prepared_path", NULL,
     "leave it out: datasets are tokenized in parallel and cached"},

    {"peft_config lora_config", "lora", NULL},
    {"use_peft use_lora adapter finetuning_type", "lora",
     "give lora, even as {}, to train an adapter; without it every weight trains"},
    {"lora_r lora_rank rank", "lora.r", NULL},
    {"lora_target lora_target_modules", "lora.target_modules", "use lora.target_modules: a list, or \"all-linear\""},
    {"lora_target_linear", "lora.target_modules", "set lora.target_modules to \"all-linear\""},
    {"lora_modules_to_save additional_target", "lora.modules_to_save", NULL},
    {"adapter_name_or_path lora_model_dir", "lora.from", NULL},
    {"quantization_config bnb_config", "quantization", NULL},
    {"load_in_4bit quantization_bit quantization_method", "quantization", "for 4 bits, use quantization \"nf4\""},
    {"load_in_8bit", "quantization", "8 bits are not implemented; for 4 bits, use quantization \"nf4\""},
    {"use_bnb_nested_quant double_quantization", "quantization.bnb_4bit_use_double_quant", NULL},

    {"training_args training_arguments hyperparameters", "args", NULL},
    {"n_epochs", "args.num_train_epochs", NULL},
    {"micro_batch_size train_batch_size", "args.per_device_train_batch_size", NULL},
    {"optimizer", NULL, "leave it out: the optimizer is AdamW"},
    {"lr_scheduler scheduler", "args.lr_scheduler_type", NULL},
    {"evals_per_epoch", "args.eval_strategy", "use args.eval_strategy and args.eval_steps"},
    {"saves_per_epoch", "args.save_strategy", "use args.save_strategy and args.save_steps"},
    {"early_stopping early_stopping_steps callbacks", NULL, "for early stopping, use args.early_stopping_patience"},
    {"dtype torch_dtype mixed_precision precision", NULL, "use args.bf16 or args.fp16"},
    {"attn_implementation flash_attn flash_attention", NULL, "leave it out: there is one attention for each device"},
    {"num_processes nproc_per_node num_gpus n_gpu world_size", "workers", NULL},
    {"device_map", NULL, "use workers, and sharding for a model that one device cannot hold"},
    {"plot_loss wandb_project wandb_name wandb_entity", NULL, "leave it out: the dashboard draws every job's metrics"},
};

static bool has_word(const char *words, const char *word) {
    for (size_t length; *words; words += length + (words[length] == ' '))
        if ((length = strcspn(words, " ")) == strlen(word) && memcmp(words, word, length) == 0)
            return true;
    return false;
}

const ForeignName *foreign_name_find(const char *name) {
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (has_word(NAMES[i].names, name))
            return &NAMES[i];
    return NULL;
}
