#include <stdio.h>
#include <string.h>

#include "runtime/common/spec/schema.h"
#include "runtime/common/spec/spec.h"
#include "tests/unit/unit.h"

static cJSON *warnings;
static Error error;

// JSON with ' for ".
static cJSON *parse(const char *text) {
    char copy[2048];
    snprintf(copy, sizeof copy, "%s", text);
    for (char *quote = copy; (quote = strchr(quote, '\''));)
        *quote = '"';
    cJSON *value = json_parse(copy, strlen(copy), JSON_MAX_DEPTH, &error);
    assert_ok(value, &error);
    return value;
}

static cJSON *printed(bool made, Spec *spec) {
    cJSON *json = made ? spec_to_json(spec) : NULL;
    if (made)
        spec_free(spec);
    return json;
}

static cJSON *parsed(const cJSON *given, cJSON *lines) {
    Spec spec;
    return printed(spec_parse(given, &spec, &(Findings){.warnings = lines}, &error), &spec);
}

static cJSON *loaded(const cJSON *stored) {
    Spec spec;
    return printed(spec_load(stored, &spec, &error), &spec);
}

// A spec with a model, a dataset and these members.
static cJSON *normalize(const char *members) {
    char text[2048];
    snprintf(text, sizeof text, "{%s}", members);
    cJSON *spec = parse(text);
    if (!cJSON_HasObjectItem(spec, "model"))
        cJSON_AddStringToObject(spec, "model", "m");
    if (!cJSON_HasObjectItem(spec, "train_dataset"))
        cJSON_AddStringToObject(spec, "train_dataset", "t.txt");
    cJSON_Delete(warnings);
    warnings = cJSON_CreateArray();
    cJSON *normalized = parsed(spec, warnings);
    cJSON_Delete(spec);
    return normalized;
}

static void assert_member(const cJSON *spec, const char *path, const char *want) {
    char parts[128], *rest = parts;
    snprintf(parts, sizeof parts, "%s", path);
    for (const char *part; (part = strsep(&rest, "."));)
        spec = cJSON_GetObjectItemCaseSensitive(spec, part);
    cJSON *wanted = parse(want);
    if (!cJSON_Compare(spec, wanted, true))
        fail_msg("%s is %s, not %s", path, spec ? cJSON_PrintUnformatted(spec) : "missing", want);
    cJSON_Delete(wanted);
}

static void fills_in_and_settles_values(void **state) {
    (void)state;
    static const char *const CASES[][3] = {
        {"", "args.learning_rate", "5e-5"},
        {"", "args.effective_batch_size", "8"},
        {"", "args.auto_find_batch_size", "true"},
        {"", "args.greater_is_better", "false"},
        {"", "workers", "'auto'"},
        {"", "lora", "null"},
        {"", "train_dataset.path", "'t.txt'"},
        {"", "train_dataset.append_eos", "true"},
        {"'workers': 3, 'args': {'per_device_train_batch_size': 2, 'gradient_accumulation_steps': 5}",
         "args.effective_batch_size", "30"},
        {"'workers': 3, 'args': {'effective_batch_size': 7}", "args.effective_batch_size", "7"},
        {"'devices': [0, 2]", "args.effective_batch_size", "8"},
        {"'devices': [0, 2]", "device", "'cuda'"},
        {"'args': {'no_cuda': true}", "device", "'cpu'"},
        {"'args': {'train_sampling_strategy': 'sequential'}", "args.shuffle", "false"},
        {"'args': {'max_grad_norm': null}", "args.max_grad_norm", "0"},
        {"'args': {'save_total_limit': 0}", "args.save_total_limit", "null"},
        {"'args': {'warmup_steps': 5, 'warmup_ratio': 0.1}", "args.warmup_ratio", "null"},
        {"'args': {'warmup_steps': 0.1}", "args.warmup_steps", "0.1"},
        {"'args': {'seed': 9007199254740991}", "args.seed", "9007199254740991"},
        {"'args': {'metric_for_best_model': 'eval_accuracy'}", "args.metric_for_best_model", "'accuracy'"},
        {"'args': {'metric_for_best_model': 'eval_accuracy'}", "args.greater_is_better", "true"},
        {"'eval_dataset': {'split': 0.1}, 'args': {'evaluation_strategy': 'steps'}", "args.eval_steps", "500"},
        {"'eval_dataset': 'e', 'args': {'eval_strategy': 'steps', 'logging_steps': 7}", "args.eval_steps", "7"},
        {"'train_dataset': null, 'eval_dataset': 'e', 'args': {'do_train': false}", "train_dataset", "null"},
        {"'chat_template': '{{ messages }}'", "chat_template", "'{{ messages }}'"},
        {"'chat_template': 'a{% if b %}c{% endif %}'", "chat_template", "'a{% if b %}c{% endif %}'"},
        {"'sample_prompts': [[{'role': 'assistant', 'content': null, 'tool_calls': []}]]", "sample_prompts",
         "[[{'role': 'assistant', 'content': null, 'tool_calls': []}]]"},
        {"'lora': {}", "lora.r", "8"},
        {"'lora': {'from': 'a'}", "lora.r", "null"},
        {"'lora': {'use_dora': false, 'rank_pattern': {}, 'bias': 'none'}", "lora.merge", "false"},
        {"", "export", "{'dtype': 'fp32', 'gguf': null}"},
        {"'export': {'gguf': 'q8_0'}", "export", "{'dtype': 'fp32', 'gguf': 'q8_0'}"},
        {"'args': {'report_to': 'tensorboard'}", "tensorboard", "true"},
        {"'args': {'report_to': ['wandb', 'tensorboard']}", "tensorboard", "true"},
        {"'args': {'report_to': 'none'}", "tensorboard", "false"},
        {"'args': {'report_to': []}, 'tensorboard': true", "tensorboard", "true"},
        {"'eval_dataset': 'e', 'args': {'predict_with_generate': true}", "save_predictions", "true"},
        {"'eval_dataset': 'e', 'args': {'predict_with_generate': true}, 'save_predictions': false", "save_predictions",
         "false"},
        {"'eval_dataset': 'e', 'args': {'predict_with_generate': true, 'metric_for_best_model': 'eval_exact_match'}",
         "args.greater_is_better", "true"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        cJSON *spec = normalize(CASES[i][0]);
        assert_ok(spec, &error);
        assert_member(spec, CASES[i][1], CASES[i][2]);
        cJSON *again = parsed(spec, NULL), *back = loaded(spec);
        assert_ok(again, &error);
        assert_true(cJSON_Compare(spec, again, true));
        assert_true(cJSON_Compare(spec, back, true));
        cJSON_Delete(back);
        cJSON_Delete(spec);
        cJSON_Delete(again);
    }
}

static void refusals_name_the_field_and_the_way_out(void **state) {
    (void)state;
    static const char *const CASES[][3] = {
        {"'model': null", "model", "required"},
        {"'model': {'n_layer': 2}", "model", "{\"config\""},
        {"'train_dataset': null", "train_dataset", "required"},
        {"'train_dataset': ''", "train_dataset.path", "not empty"},
        {"'train_dataset': 1", "train_dataset", "a string or an object"},
        {"'train_dataset': []", "train_dataset", "1 to 1000"},
        {"'train_dataset': ['a', ['b']]", "train_dataset.1", "a string or an object"},
        {"'train_dataset': ['a', {'limit': 1}]", "train_dataset.1.path", "required"},
        {"'train_dataset': ['a', {'path': 'b', 'repaet': 2}]", "train_dataset.1.repaet", "is train_dataset.1.repeat"},
        {"'eval_dataset': ['a', {'split': 0.1}]", "eval_dataset.1.split", "alone"},
        {"'train_dataset': {'path': 'a', 'columns': {'question': 'prompt'}}", "train_dataset.columns",
         "not one of ours"},
        {"'train_dataset': {'path': 'a', 'columns': {'prompt': 'q'}}", "train_dataset.columns", "no kind of row"},
        {"'train_dataset': {'path': 'a', 'columns': {'text': 'q'}, 'text_field': 'q'}", "train_dataset.columns",
         "keep one"},
        {"'train_dataset': {'path': 'a', 'limit': 0}", "train_dataset.limit", "at least 1"},
        {"'train_dataset': {'path': 'a', 'split': 0.1}", "train_dataset.split", "eval_dataset"},
        {"'eval_dataset': {'path': 'a', 'split': 0.1}", "eval_dataset.split", "no other field"},
        {"'eval_dataset': {'split': 1}", "eval_dataset.split", "below 1"},
        {"'eval_dataset': {'pth': 'a'}", "eval_dataset.pth", "nearest is eval_dataset.path"},
        {"'args': {'learnig_rate': 1}", "args.learnig_rate", "nearest is args.learning_rate"},
        {"'learning_rate': 1", "learning_rate", "use args.learning_rate"},
        {"'args': {'workers': 9}", "args.workers", "use workers"},
        {"'args': {'lr': 1}", "args.lr", "nearest is args.learning_rate"},
        {"'epochs': 1", "epochs", "nearest is args.num_train_epochs"},
        {"'args': {'num_epochs': 1}", "args.num_epochs", "nearest is args.num_train_epochs"},
        {"'args': {'batch_size': 1}", "args.batch_size", "nearest is args.effective_batch_size"},
        {"'lora': {'alpha': 1}", "lora.alpha", "nearest is lora.lora_alpha"},
        {"'lora': {'rank': 1}", "lora.rank", "use lora.r"},
        {"'Workers': 2", "Workers", "nearest is workers"},
        {"'args': {'learning_rate': '1e-4'}", "args.learning_rate", "not \"1e-4\""},
        {"'args': {'learning_rate': 1e999}", "args.learning_rate", "a number"},
        {"'args': {'max_steps': 1.5}", "args.max_steps", "whole"},
        {"'args': {'save_steps': 1.5}", "args.save_steps", "whole"},
        {"'args': {'num_train_epochs': 0}", "args.num_train_epochs", "above 0"},
        {"'args': {'lr_scheduler_type': 'polynomial'}", "args.lr_scheduler_type", "\"cosine\""},
        {"'args': {'neftune_noise_alpha': 5}", "args.neftune_noise_alpha", "not implemented"},
        {"'args': {'optim': 'sgd'}", "args.optim", "adamw_torch"},
        {"'args': {'packing': true}", "args.packing", "concatenate"},
        {"'max_seq_length': 9", "max_seq_length", "max_length"},
        {"'args': {'resume_from_checkpoint': true}", "args.resume_from_checkpoint", "/resume"},
        {"'args': {'bf16': true, 'fp16': true}", "args.fp16", "at most one"},
        {"'args': {'eval_strategy': 'no', 'evaluation_strategy': 'epoch'}", "args.evaluation_strategy", "differ"},
        {"'args': {'eval_strategy': 'epoch'}", "args.eval_strategy", "eval_dataset"},
        {"'save_predictions': true", "save_predictions", "eval_dataset"},
        {"'args': {'do_train': false}", "args.do_train", "nothing to do"},
        {"'args': {'per_device_train_batch_size': 65536, 'gradient_accumulation_steps': 65536}",
         "args.effective_batch_size", "limit"},
        {"'chat_template': 'nope'", "chat_template", "chatml"},
        {"'chat_template': 'my-template.jinja'", "chat_template", "the text of a Jinja template"},
        {"'chat_template': 7", "chat_template", "chatml"},
        {"'chat_template_kwargs': {'tools': []}", "chat_template_kwargs.tools", "cannot be set"},
        {"'chat_template_kwargs': []", "chat_template_kwargs", "an object"},
        {"'sample_prompts': [{'messages': [{'role': 'user', 'content': ''}], 'tools': 1}]", "sample_prompts.0.tools",
         "a list"},
        {"'sample_prompts': [{'messages': [{'role': 'user', 'content': ''}], 'chat_template_kwargs': {'messages': 1}}]",
         "sample_prompts.0.chat_template_kwargs.messages", "cannot be set"},
        {"'workers': 0", "workers", "\"auto\""},
        {"'workers': 65, 'device': 'cpu'", "workers", "limit is 64"},
        {"'devices': [1, 1]", "devices", "distinct"},
        {"'devices': [0], 'workers': 2", "workers", "lists only 1"},
        {"'devices': [0], 'device': 'cpu'", "devices", "GPUs"},
        {"'metadata': {'a': 1}", "metadata.a", "a string"},
        {"'sample_prompts': ['a', [{'role': 'user'}]]", "sample_prompts.1", "content"},
        {"'special_tokens': {'pad': 'x'}", "special_tokens.pad", "additional_special_tokens"},
        {"'special_tokens': {'additional_special_tokens': 'x'}", "special_tokens.additional_special_tokens", "list"},
        {"'lora': {'use_dora': true}", "lora.use_dora", "not implemented"},
        {"'lora': {'target_modules': []}", "lora.target_modules", "all-linear"},
        {"'lora': {'lora_dropout': 1}", "lora.lora_dropout", "below 1"},
        {"'args': {'report_to': 'tensorboard'}, 'tensorboard': false", "args.report_to", "contradicts"},
        {"'export': {'dtype': 'int8'}", "export.dtype", "\"bf16\""},
        {"'export': {'gguf': 'q4_k_m'}", "export.gguf", "\"q8_0\""},
        {"'task': 'classification', 'export': {'gguf': 'f16'}", "export.gguf", "models that write text"},
        {"'args': {'predict_with_generate': true}", "args.predict_with_generate", "eval_dataset"},
        {"'task': 'dpo', 'eval_dataset': 'e', 'args': {'predict_with_generate': true}", "args.predict_with_generate",
         "no one answer"},
        {"'eval_dataset': 'e', 'args': {'metric_for_best_model': 'eval_exact_match'}", "args.metric_for_best_model",
         "needs args.predict_with_generate"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        if (normalize(CASES[i][0]))
            fail_msg("accepted %s", CASES[i][0]);
        assert_int_equal(error.code, ERROR_INVALID_SPEC);
        assert_string_equal(error.param, CASES[i][1]);
        assert_contains(error.message, CASES[i][2]);
    }
}

static void ignored_fields_warn_and_are_not_kept(void **state) {
    (void)state;
    cJSON *spec = normalize("'args': {'output_dir': 'out', 'hub_token': 'secret', 'run_name': null}");
    assert_ok(spec, &error);
    assert_int_equal(cJSON_GetArraySize(warnings), 1);
    assert_contains(cJSON_GetArrayItem(warnings, 0)->valuestring, "args.output_dir");
    assert_contains(cJSON_GetArrayItem(warnings, 0)->valuestring, "args.hub_token");
    assert_null(strstr(cJSON_GetArrayItem(warnings, 0)->valuestring, "secret"));
    assert_false(cJSON_HasObjectItem(json_get(spec, "args"), "hub_token"));
    cJSON_Delete(spec);
    cJSON_Delete(normalize(""));
    assert_int_equal(cJSON_GetArraySize(warnings), 0);
}

static void settings_without_effect_are_named(void **state) {
    (void)state;
    static const char *const CASES[][2] = {
        {"'args': {'report_to': 'wandb'}", "args.report_to"},
        {"'args': {'report_to': ['tensorboard', 'wandb']}", "all but \"tensorboard\""},
        {"'args': {'generation_max_new_tokens': 9}", "args.predict_with_generate is false"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        cJSON_Delete(normalize(CASES[i][0]));
        assert_int_equal(cJSON_GetArraySize(warnings), 1);
        assert_contains(warnings->child->valuestring, CASES[i][1]);
    }
    cJSON_Delete(normalize("'args': {'report_to': ['tensorboard']}"));
    assert_int_equal(cJSON_GetArraySize(warnings), 0);
}

static void members_hold_what_the_json_says(void **state) {
    (void)state;
    cJSON *given = parse("{'model': 'm', 'train_dataset': 't', 'device': 'cuda', 'eval_dataset': {'split': 0.25}, "
                         "'args': {'lr_scheduler_type': 'constant_with_warmup', 'eval_strategy': 'epoch', "
                         "'save_strategy': 'best', 'tf32': false}}");
    Spec spec;
    assert_ok(spec_parse(given, &spec, NULL, &error), &error);
    assert_string_equal(spec_model_name(&spec), "m");
    assert_string_equal(spec.train_dataset.path, "t");
    assert_near(dataset_held_out_share(&spec.eval_dataset), 0.25, 0);
    assert_int_equal(spec.workers, SPEC_AUTO_WORKERS);
    assert_int_equal(spec.device, SPEC_DEVICE_CUDA);
    assert_int_equal(spec.args.seed, 42);
    assert_int_equal(spec.args.lr_scheduler_type, SCHEDULE_CONSTANT_WITH_WARMUP);
    assert_int_equal(spec.args.eval_strategy, STRATEGY_EPOCH);
    assert_int_equal(spec.args.save_strategy, STRATEGY_BEST);
    assert_true(spec.args.has.tf32 && !spec.args.tf32);
    assert_false(spec.args.has.data_seed || spec.has.lora);
    spec_free(&spec);
    cJSON_Delete(given);
}

static void a_stored_spec_is_filled_in_and_not_judged_again(void **state) {
    (void)state;
    static const char *const CASES[][3] = {
        {"{'model': 'm'}", "args.seed", "42"},
        {"{'model': 'm', 'args': {'seed': 7}}", "args.adam_beta2", "0.999"},
        {"{'model': 'm', 'train_dataset': {'path': 't'}}", "train_dataset.append_eos", "true"},
        {"{'model': 'm', 'lora': {'r': 100000}}", "lora.r", "100000"},
        {"{'model': 'm', 'lora': {'r': 2}}", "lora.lora_alpha", "8"},
        {"{'model': 'm', 'lora': {'from': 'a'}}", "lora.lora_alpha", "null"},
        {"{'model': 'm'}", "stall_timeout_seconds", "30"},
        {"{'command': ['true']}", "stall_timeout_seconds", "null"},
        {"{'command': ['true']}", "max_restarts", "0"},
        {"{'command': ['true']}", "priority", "0"},
        {"{'command': ['true']}", "args", "null"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        cJSON *stored = parse(CASES[i][0]), *spec = loaded(stored);
        assert_ok(spec, &error);
        assert_member(spec, CASES[i][1], CASES[i][2]);
        cJSON_Delete(stored);
        cJSON_Delete(spec);
    }
    cJSON *damaged = parse("{'model': 'm', 'args': {'seed': 'x'}}");
    assert_null(loaded(damaged));
    assert_contains(error.message, "seed");
    cJSON_Delete(damaged);
}

static bool resume(cJSON **stored, const char *text) {
    cJSON *changes = parse(text);
    Spec spec, resumed;
    assert_ok(spec_load(*stored, &spec, &error), &error);
    bool applied = spec_resumed(&spec, changes, &resumed, NULL, &error);
    cJSON_Delete(*stored);
    *stored = spec_to_json(applied ? &resumed : &spec);
    spec_free(&spec);
    spec_free(&resumed);
    cJSON_Delete(changes);
    return applied;
}

static void a_resume_changes_the_layout_and_keeps_the_batch(void **state) {
    (void)state;
    cJSON *spec = normalize("'workers': 2, 'devices': [0, 1]");
    assert_false(resume(&spec, "{'workers': 3}"));
    assert_false(resume(&spec, "{'workers': 1, 'max_length': 8}"));
    assert_string_equal(error.param, "max_length");
    assert_member(spec, "workers", "2");
    assert_ok(resume(&spec, "{'workers': 3, 'device': 'cpu'}"), &error);
    assert_member(spec, "workers", "3");
    assert_member(spec, "devices", "null");
    assert_member(spec, "args.effective_batch_size", "16");
    assert_ok(resume(&spec, "{'workers': 1, 'devices': [1]}"), &error);
    assert_member(spec, "device", "'cuda'");
    cJSON_Delete(spec);
}

static void check_table(const Field *table) {
    for (const Field *field = table; field->name; field++) {
        assert_ptr_equal(fields_find(table, field->name), field);
        const char *const literals[] = {field->fallback, field->neutral, field->schema};
        for (size_t i = 0; i < COUNT_OF(literals); i++)
            if (literals[i])
                cJSON_Delete(parse(literals[i]));
        if (field->role == FIELD_RENAMED)
            assert_non_null(fields_find(table, field->help));
        if (field->role == FIELD_USED)
            assert_non_null(field->help);
        // A C type that FIELD_TYPE_OF does not know is taken for a section.
        assert_int_equal(field->type == FIELD_SECTION, field->section != NULL);
        assert_true(field->type != FIELD_ENUM || field->choices);
        if (field->section)
            check_table(field->section);
    }
}

static void the_table_is_well_formed_and_gives_a_schema(void **state) {
    (void)state;
    check_table(SPEC_FIELDS);
    cJSON *schema = spec_schema();
    assert_member(schema, "properties.args.properties.adam_beta1.exclusiveMaximum", "1");
    assert_member(schema, "properties.lora.properties.r.default", "8");
    assert_member(schema, "properties.device.enum", "['auto', 'cpu', 'cuda', null]");
    assert_member(schema, "properties.train_dataset.type", "['string', 'object', 'array', 'null']");
    assert_member(schema, "properties.train_dataset.items.type", "['string', 'object']");
    cJSON_Delete(schema);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fills_in_and_settles_values),
        cmocka_unit_test(refusals_name_the_field_and_the_way_out),
        cmocka_unit_test(ignored_fields_warn_and_are_not_kept),
        cmocka_unit_test(settings_without_effect_are_named),
        cmocka_unit_test(members_hold_what_the_json_says),
        cmocka_unit_test(a_stored_spec_is_filled_in_and_not_judged_again),
        cmocka_unit_test(a_resume_changes_the_layout_and_keeps_the_batch),
        cmocka_unit_test(the_table_is_well_formed_and_gives_a_schema),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
