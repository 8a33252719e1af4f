#include "runtime/export/gguf.h"

#include <stdlib.h>

#include "runtime/common/base/pulse.h"
#include "runtime/export/gguf_rows.h"
#include "runtime/export/gguf_settings.h"
#include "runtime/export/gguf_vocabulary.h"
#include "runtime/export/modelfile.h"
#include "runtime/model/weights/tensor_writer.h"

#define GGUF_FILE "model.gguf"

enum { QUANTIZATION_VERSION = 2 };

// A file has a number of its own for the type of most of its matrices.
static const struct {
    GgmlType of_matrices;
    int of_file;
} TYPES[] = {[GGUF_F16] = {GGML_F16, 1}, [GGUF_BF16] = {GGML_BF16, 32}, [GGUF_Q8_0] = {GGML_Q8_0, 7}};

static bool describe(const GgufSubject *subject, GgufType type, GgufKeys *keys, Error *error) {
    const Family *family = subject->config->family;
    if (!family->gguf.architecture)
        return gguf_refuse(error, "llama.cpp does not run %s as a language model", family->type);
    if (!subject->tokenizer)
        return gguf_refuse(error, "it holds a tokenizer, and the job has none");
    keys->scope = "general";
    gguf_put_text(keys, "architecture", family->gguf.architecture);
    gguf_put_text(keys, "type", "model");
    gguf_put_count(keys, "file_type", TYPES[type].of_file);
    gguf_put_count(keys, "quantization_version", QUANTIZATION_VERSION);
    return gguf_put_settings(keys, subject, error) && gguf_put_vocabulary(keys, subject, error);
}

bool gguf_check(const GgufSubject *subject, Error *error) {
    GgufKeys keys = {0};
    bool fits = describe(subject, GGUF_F16, &keys, error);
    buffer_free(&keys.bytes);
    return fits;
}

static bool align(TensorWriter *writer, Error *error) {
    static const char ZEROS[GGUF_ALIGNMENT];
    return tensor_writer_add(writer, ZEROS, (size_t)(round_up(writer->position, GGUF_ALIGNMENT) - writer->position),
                             error);
}

static bool write_tensor(TensorWriter *writer, ModelValues model, const GgufTensor *tensor, Error *error) {
    const GgufEntry *entry = &tensor->entry;
    GgufRows rows;
    void *encoded = malloc(gguf_row_bytes(entry));
    bool written = gguf_rows_open(model, tensor, &rows, error) && (encoded || fail_memory(error));
    for (int row = 0; written && row < entry->rows; row++)
        written = gguf_encode_row(entry, gguf_rows_read(&rows, row), encoded, error) &&
                  tensor_writer_add(writer, encoded, gguf_row_bytes(entry), error);
    gguf_rows_close(&rows);
    free(encoded);
    return written && align(writer, error);
}

static bool write_file(const char *path, const GgufKeys *keys, const GgufTensors *list, ModelValues model,
                       Error *error) {
    Buffer header = {0};
    uint64_t offset = 0;
    gguf_print_header(&header, keys, (size_t)list->count);
    for (int i = 0; i < list->count; i++)
        gguf_print_entry(&header, &list->tensors[i].entry, &offset);
    TensorWriter writer;
    bool written = tensor_writer_start(&writer, path, &header, error) && align(&writer, error);
    buffer_free(&header);
    for (int i = 0; written && i < list->count; i++) {
        pulse_set_progress(i, list->count, "tensors");
        written = write_tensor(&writer, model, &list->tensors[i], error);
    }
    if (written)
        return tensor_writer_finish(&writer, error);
    tensor_writer_abandon(&writer);
    return false;
}

bool gguf_write(const char *folder, const GgufSubject *subject, ModelValues model, GgufType type, Error *error) {
    GgufKeys keys = {0};
    GgufTensors list = {0};
    Path path;
    bool written = describe(subject, type, &keys, error) &&
                   gguf_tensors_list(model.layout, TYPES[type].of_matrices, &list, error) &&
                   path_format(&path, error, "%s/" GGUF_FILE, folder) &&
                   write_file(path.text, &keys, &list, model, error) &&
                   modelfile_write(folder, GGUF_FILE, subject, error);
    free(list.tensors);
    buffer_free(&keys.bytes);
    return written;
}
