// The input is a dataset's README.md.
#include <stdlib.h>

#include "runtime/programs/prepare/discovery/dataset_card.h"
#include "runtime/programs/prepare/discovery/repository.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const FILES[] = {"a/test.csv", "data/train-00000-of-00001.parquet", "é/dev_1.jsonl.gz"};
    Repository repository = {.title = "org/set"};
    for (size_t i = 0; i < COUNT_OF(FILES); i++)
        string_list_add(&repository.files, "%s", FILES[i]);
    FileChoice choice = {0};
    Error error;
    bool chosen = card_parse("README.md", (const char *)data, size, &repository.configs, &error) &&
                  repository_choose(&repository, &(DatasetSpec){0}, "train_dataset", &choice, &error);
    if (chosen ? choice.files.count == 0 : error.code != ERROR_BAD_DATASET)
        abort();
    file_choice_free(&choice);
    repository_free(&repository);
    return 0;
}
