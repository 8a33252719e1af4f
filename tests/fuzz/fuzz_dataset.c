// The first byte chooses the format and, by its top two bits, the task, and the second the options; the rest is the
// file, once or twice.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/common/base/files.h"
#include "runtime/common/base/utf8.h"
#include "runtime/data/dataset.h"
#include "runtime/data/token_file.h"
#include "tests/fuzz/fuzz.h"

enum { MAX_LENGTH = 48, VOCABULARY = 260 };

static char folder[] = "/dev/shm/lockstep-fuzz-XXXXXX"; // in memory, since every run syncs its files
static Path input, train, held_out;
static Tokenizer *tokenizer;
static ChatTemplate *chat;

static void require(bool condition) {
    if (!condition)
        abort();
}

static void remove_folder(void) {
    Error error;
    folder_remove(folder, &error);
}

static void set_up(void) {
    Error error;
    require(mkdtemp(folder) && atexit(remove_folder) == 0);
    require(path_format(&input, &error, "%s/input", folder) && path_format(&train, &error, "%s/train", folder) &&
            path_format(&held_out, &error, "%s/held-out", folder));
    cJSON *tokens = cJSON_Parse("{\"additional_special_tokens\": [\"<|im_start|>\", \"<|im_end|>\"]}");
    tokenizer = tokenizer_bytes(&error);
    require(tokenizer && tokenizer_add_special_tokens(tokenizer, tokens, &error));
    chat = chat_template_open(tokenizer, "chatml", NULL, &error);
    require(chat);
    cJSON_Delete(tokens);
}

static bool fetch_input(FileList *files, size_t index, Path *path, Error *error) {
    (void)files;
    (void)index;
    (void)error;
    *path = input;
    return true;
}

// Returns the number of examples.
static int64_t check_examples(const char *path, const DatasetRequest *request) {
    Error error;
    TokenFile *file = token_file_open(path, &error);
    require(file);
    int64_t examples = token_file_totals(file).examples;
    for (int64_t example = 0; example < examples; example++) {
        int32_t ids[2 * MAX_LENGTH], labels[2 * MAX_LENGTH];
        int length = token_file_length(file, example), targets = 0;
        int second = token_file_second(file, example), class_index = token_file_class(file, example);
        bool is_pair = request->task == TASK_DPO;
        require(second < length &&
                (is_pair ? second <= MAX_LENGTH && length - second <= MAX_LENGTH : length <= MAX_LENGTH));
        require(request->labels ? class_index >= 0 && class_index < label_set_count(request->labels)
                                : class_index == NO_CLASS);
        token_file_read(file, example, ids, labels);
        for (int i = 0; i < length; i++) {
            require(ids[i] >= 0 && ids[i] < VOCABULARY && labels[i] < VOCABULARY);
            require(labels[i] >= 0 || labels[i] == LABEL_IGNORED);
            targets += i > 0 && labels[i] >= 0;
        }
        require(!is_pair || (second > 1 && labels[second - 1] >= 0 && labels[second] < 0 && labels[length - 1] >= 0));
        require(request->labels ? token_file_targets(file, example) == 1
                                : targets > 0 && targets == token_file_targets(file, example));
    }
    token_file_close(file);
    return examples;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const NAMES[] = {"a", "a.txt", "a.jsonl", "a.json", "a.csv", "a.tsv"};
    static const DatasetSpec SPECS[] = {
        {.append_eos = true},
        {.append_eos = true, .concatenate = true},
        {.append_eos = true, .text_field = "review"},
        {.skip = 1, .limit = 2, .has.limit = true},
    };
    static const TaskKind TASKS[] = {TASK_CAUSAL_LM, TASK_CAUSAL_LM, TASK_DPO, TASK_CLASSIFICATION};
    if (size < 2)
        return 0;
    if (!tokenizer)
        set_up();
    Error error;
    require(file_replace(input.text, data + 2, size - 2, &error));
    const char *name = NAMES[data[0] % COUNT_OF(NAMES)];
    FileList files = {.count = data[1] & 16 ? 2 : 1, .names = (const char *[]){name, name}, .fetch = fetch_input};
    TaskKind task = TASKS[data[0] >> 6];
    const DatasetSpec *spec = &SPECS[data[1] % COUNT_OF(SPECS)];
    if (task != TASK_CAUSAL_LM && spec->concatenate)
        return 0;
    LabelSet labels = {0};
    DatasetRequest request = {
        .files = &files,
        .display_name = name,
        .spec = spec,
        .task = task,
        .tokenizer = tokenizer,
        .chat = data[1] & 4 ? NULL : chat,
        .vocabulary = VOCABULARY,
        .max_length = MAX_LENGTH,
        .assistant_only_loss = true,
        .completion_only_loss = true,
        .output_path = train.text,
        .held_out_share = data[1] & 8 ? 0.3 : 0,
        .held_out_path = held_out.text,
        .labels = task == TASK_CLASSIFICATION ? &labels : NULL,
    };
    DatasetReport report;
    if (dataset_tokenize(&request, &report, &error)) {
        bool joined = request.spec->concatenate;
        require(report.rows.read ==
                report.rows.used + report.rows.held_out + report.rows.blank + report.rows.without_targets);
        require(check_examples(train.text, &request) == report.rows.used || joined);
        require(report.rows.held_out == 0 || check_examples(held_out.text, &request) == report.rows.held_out || joined);
    } else {
        size_t length = strlen(error.message);
        require(error.code == ERROR_BAD_DATASET && utf8_valid_prefix(error.message, length) == length);
        require(strncmp(error.message, request.display_name, strlen(request.display_name)) == 0);
    }
    label_set_free(&labels);
    return 0;
}
