#include "runtime/common/spec/arguments.h"

#include "runtime/common/spec/validation.h"

static bool check_steps(const cJSON *value, const char *path, Error *error) {
    return value->valuedouble < 1 || json_is_integer(value) ||
           fields_expected(path, "a whole number of steps, or a share of all steps below 1", value, error);
}

static bool check_max_length(const cJSON *value, const char *path, Error *error) {
    return value->valuedouble != 1 || fields_expected(path, "at least 2, or null", value, error);
}

#define MAX_STEPS 1e12
#define EVERY_STEP "every step has a metrics record"
#define ALWAYS_COUNTED "tokens are always counted"
#define NO_PACKING "batches have no padding, so turn it off; a dataset's concatenate joins rows as \"wrapped\" does"
#define USE_SHARDING "set workers and sharding instead"

// In the order of their enums.
static const char *const EVAL_STRATEGIES[] = {"no", "steps", "epoch", NULL};
static const char *const SAVE_STRATEGIES[] = {"no", "steps", "epoch", "best", NULL};
static const char *const SAMPLING_STRATEGIES[] = {"random", "sequential", NULL};

const Field ARGUMENT_FIELDS[] = {
#define FIELD(...) FIELD_ROW(Arguments, __VA_ARGS__)
#include "runtime/common/spec/arguments.def"

    FIELD_RENAME("evaluation_strategy", "eval_strategy"),
    FIELD_RENAME("no_cuda", "use_cpu"),
    FIELD_RENAME("per_gpu_train_batch_size", "per_device_train_batch_size"),
    FIELD_RENAME("per_gpu_eval_batch_size", "per_device_eval_batch_size"),

    FIELD_REFUSE("optim", "[\"adamw_torch\", \"adamw_torch_fused\"]", "only \"adamw_torch\" is"),
    FIELD_REFUSE("optim_args", "[\"\"]", NULL),
    FIELD_REFUSE("optim_target_modules", NULL, NULL),
    FIELD_REFUSE("adafactor", "[false]", NULL),
    FIELD_REFUSE("neftune_noise_alpha", "[0]", NULL),
    FIELD_REFUSE("average_tokens_across_devices", "[true]", "the loss is always the mean over all ranks' targets"),
    FIELD_REFUSE("bf16_full_eval", "[false]", "evaluation has the precision of training"),
    FIELD_REFUSE("fp16_full_eval", "[false]", "evaluation has the precision of training"),
    FIELD_REFUSE("group_by_length", "[false]", "batches have no padding to save"),
    FIELD_REFUSE("ignore_data_skip", "[false]", "a resumed job always goes on where it stopped"),
    FIELD_REFUSE("label_names", "[[\"labels\"], []]", "only [\"labels\"] is"),
    FIELD_REFUSE("past_index", "[-1]", NULL),
    FIELD_REFUSE("use_mps_device", "[false]", "use device"),
    FIELD_REFUSE("do_predict", "[false]", "use save_predictions"),
    FIELD_REFUSE("generation_max_length", NULL, "use args.generation_max_new_tokens"),
    FIELD_REFUSE("generation_num_beams", "[1]", "answers are generated greedily"),
    FIELD_REFUSE("push_to_hub", "[false]", "upload the job's artifacts when it ends"),
    FIELD_REFUSE("deepspeed", NULL, USE_SHARDING),
    FIELD_REFUSE("fsdp", "[\"\", [], false]", USE_SHARDING),
    FIELD_REFUSE("parallelism_config", NULL, USE_SHARDING),
    FIELD_REFUSE("resume_from_checkpoint", "[false]", "use POST /v1/jobs/{id}/resume, or job-ID@step as the model"),

    {"logging_strategy", .role = FIELD_IGNORED, .help = EVERY_STEP},
    {"logging_first_step", .role = FIELD_IGNORED, .help = EVERY_STEP},
    {"logging_nan_inf_filter", .role = FIELD_IGNORED, .help = "a loss that is not finite always fails the job"},
    {"include_num_input_tokens_seen", .role = FIELD_IGNORED, .help = ALWAYS_COUNTED},
    {"include_tokens_per_second", .role = FIELD_IGNORED, .help = ALWAYS_COUNTED},
    {"do_eval", .role = FIELD_IGNORED, .help = "a job evaluates whenever it has an eval_dataset"},
    {"full_determinism", .role = FIELD_IGNORED, .help = "one layout always repeats bit for bit"},
    {"save_only_model", .role = FIELD_IGNORED, .help = "checkpoints always hold what a resume needs"},
    {"enable_jit_checkpoint", .role = FIELD_IGNORED, .help = "a job always saves when the server stops"},
    {"ddp_timeout", .role = FIELD_IGNORED, .help = "stall_timeout_seconds takes its place"},
    FIELD_IGNORE("overwrite_output_dir"),
    FIELD_IGNORE("project"),
    FIELD_IGNORE("trackio_space_id"),
    FIELD_IGNORE("trackio_bucket_id"),
    FIELD_IGNORE("trackio_static_space_id"),
    FIELD_IGNORE("log_level"),
    FIELD_IGNORE("log_level_replica"),
    FIELD_IGNORE("log_on_each_node"),
    FIELD_IGNORE("logging_dir"),
    FIELD_IGNORE("disable_tqdm"),
    FIELD_IGNORE("debug"),
    FIELD_IGNORE("skip_memory_metrics"),
    FIELD_IGNORE("torch_compile"),
    FIELD_IGNORE("torch_compile_backend"),
    FIELD_IGNORE("torch_compile_mode"),
    FIELD_IGNORE("torchdynamo"),
    FIELD_IGNORE("jit_mode_eval"),
    FIELD_IGNORE("use_ipex"),
    FIELD_IGNORE("use_liger_kernel"),
    FIELD_IGNORE("liger_kernel_config"),
    FIELD_IGNORE("use_cache"),
    FIELD_IGNORE("torch_empty_cache_steps"),
    FIELD_IGNORE("gradient_checkpointing_kwargs"),
    FIELD_IGNORE("fp16_opt_level"),
    FIELD_IGNORE("fp16_backend"),
    FIELD_IGNORE("half_precision_backend"),
    FIELD_IGNORE("prediction_loss_only"),
    FIELD_IGNORE("eval_do_concat_batches"),
    FIELD_IGNORE("eval_use_gather_object"),
    FIELD_IGNORE("eval_accumulation_steps"),
    FIELD_IGNORE("include_for_metrics"),
    FIELD_IGNORE("include_inputs_for_metrics"),
    FIELD_IGNORE("batch_eval_metrics"),
    FIELD_IGNORE("use_legacy_prediction_loop"),
    FIELD_IGNORE("save_on_each_node"),
    FIELD_IGNORE("save_safetensors"),
    FIELD_IGNORE("restore_callback_states_from_checkpoint"),
    FIELD_IGNORE("hub_token"),
    FIELD_IGNORE("hub_private_repo"),
    FIELD_IGNORE("hub_model_id"),
    FIELD_IGNORE("hub_strategy"),
    FIELD_IGNORE("hub_always_push"),
    FIELD_IGNORE("hub_revision"),
    FIELD_IGNORE("push_to_hub_model_id"),
    FIELD_IGNORE("push_to_hub_organization"),
    FIELD_IGNORE("push_to_hub_token"),
    FIELD_IGNORE("dataloader_num_workers"),
    FIELD_IGNORE("dataloader_pin_memory"),
    FIELD_IGNORE("dataloader_persistent_workers"),
    FIELD_IGNORE("dataloader_prefetch_factor"),
    FIELD_IGNORE("dataloader_multiprocessing_context"),
    FIELD_IGNORE("dataloader_in_order"),
    FIELD_IGNORE("remove_unused_columns"),
    FIELD_IGNORE("length_column_name"),
    FIELD_IGNORE("ddp_find_unused_parameters"),
    FIELD_IGNORE("ddp_bucket_cap_mb"),
    FIELD_IGNORE("ddp_broadcast_buffers"),
    FIELD_IGNORE("ddp_static_graph"),
    FIELD_IGNORE("ddp_backend"),
    FIELD_IGNORE("local_rank"),
    FIELD_IGNORE("accelerator_config"),
    FIELD_IGNORE("fsdp_config"),
    FIELD_IGNORE("fsdp_min_num_params"),
    FIELD_IGNORE("fsdp_transformer_layer_cls_to_wrap"),
    FIELD_IGNORE("mp_parameters"),
    FIELD_IGNORE("ray_scope"),
    FIELD_IGNORE("tpu_num_cores"),
    FIELD_IGNORE("tpu_metrics_debug"),

    // TRL's
    FIELD_REFUSE("packing", "[false]", NO_PACKING),
    FIELD_REFUSE("eval_packing", "[false]", NO_PACKING),
    FIELD_REFUSE("truncation_mode", "[\"keep_start\"]", "only \"keep_start\" is"),
    FIELD_REFUSE("max_seq_length", NULL, "use max_length"),
    FIELD_REFUSE("max_prompt_length", NULL, "max_length cuts the whole sequence"),
    FIELD_REFUSE("max_completion_length", NULL, "max_length cuts the whole sequence"),
    FIELD_REFUSE("model_init_kwargs", "[{}]",
                 "use model_config, quantization, args.bf16, or org/name@revision as the model"),
    FIELD_REFUSE("chat_template_path", NULL, "give the template's text as chat_template, or its folder as tokenizer"),
    FIELD_REFUSE("dataset_kwargs", "[{}, {\"skip_prepare_dataset\": false}]", "rows of input_ids need no setting"),
    FIELD_REFUSE("router_aux_loss_coef", "[0]", NULL),
    FIELD_REFUSE("f_divergence_type", "[\"reverse_kl\"]", "only \"reverse_kl\" is"),
    FIELD_REFUSE("ld_alpha", "[1]", NULL),
    FIELD_REFUSE("rpo_alpha", NULL, NULL),
    FIELD_REFUSE("use_weighting", "[false]", NULL),
    FIELD_REFUSE("reference_free", "[false]", NULL),
    FIELD_REFUSE("sync_ref_model", "[false]", "the reference is the model as the job starts"),

    {"trust_remote_code", .role = FIELD_IGNORED, .help = "a model's own code is never run"},
    {"precompute_ref_log_probs", .role = FIELD_IGNORED, .help = "they are always computed first"},
    FIELD_IGNORE("precompute_ref_batch_size"),
    FIELD_IGNORE("activation_offloading"),
    FIELD_IGNORE("dataset_num_proc"),
    FIELD_IGNORE("pad_token"),
    FIELD_IGNORE("pad_to_multiple_of"),
    FIELD_IGNORE("padding_free"),
    // These only tune what is refused above.
    FIELD_IGNORE("packing_strategy"),
    FIELD_IGNORE("f_alpha_divergence_coef"),
    FIELD_IGNORE("discopop_tau"),
    FIELD_IGNORE("ref_model_mixup_alpha"),
    FIELD_IGNORE("ref_model_sync_steps"),
    {0},
};

double preference_loss_weight(const Arguments *args, PreferenceLoss loss) {
    if (!args->loss_type)
        return loss == PREFERENCE_SIGMOID;
    int index = 0;
    for (const cJSON *name = args->loss_type->child; name; name = name->next, index++)
        if (choice_index(PREFERENCE_LOSSES, cJSON_GetStringValue(name)) == (int)loss)
            return args->loss_weights ? cJSON_GetNumberValue(cJSON_GetArrayItem(args->loss_weights, index)) : 1;
    return 0;
}
