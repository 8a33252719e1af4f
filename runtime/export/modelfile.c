#include "runtime/export/modelfile.h"

#include "runtime/common/base/files.h"
#include "runtime/common/base/utf8.h"

// A Modelfile has no escapes, so a text that could end its quotes or its line cannot be in one.
static bool is_quotable(const Buffer *text) {
    for (size_t i = 0; i < text->length; i++)
        if ((unsigned char)text->data[i] < ' ' || text->data[i] == '"')
            return false;
    return text->length && utf8_valid_prefix(text->data, text->length) == text->length;
}

// The GGUF file names the same tokens by their ids.
static void print_stops(const GgufSubject *subject, Buffer *out) {
    Buffer stop = {0};
    const cJSON *id;
    cJSON_ArrayForEach(id, subject->stop_ids) {
        buffer_clear(&stop);
        tokenizer_decode(subject->tokenizer, &(int32_t){id->valueint}, 1, &stop);
        out->failed |= stop.failed;
        if (is_quotable(&stop))
            buffer_printf(out, "PARAMETER stop \"%s\"\n", stop.data);
    }
    buffer_free(&stop);
}

bool modelfile_write(const char *folder, const char *gguf_name, const GgufSubject *subject, Error *error) {
    Buffer text = {0};
    Path path;
    buffer_printf(&text, "FROM ./%s\n", gguf_name);
    print_stops(subject, &text);
    bool written = (!text.failed || fail_memory(error)) && path_format(&path, error, "%s/Modelfile", folder) &&
                   file_replace(path.text, text.data, text.length, error);
    buffer_free(&text);
    return written;
}
