// The input is a tokenizer's Jinja template.
#include <stdlib.h>

#include "runtime/common/base/utf8.h"
#include "runtime/text/template/chat_format.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Buffer source = {0}, default_system = {0}, exported = {0};
    buffer_append(&source, data, utf8_valid_prefix((const char *)data, size));
    ChatFormat format;
    Error error;
    if (chat_format_recognise(buffer_text(&source), (ChatTokens){"<s>", "</s>"}, &format, &default_system, &error))
        chat_format_jinja(&format, &exported);
    else if (error.code != ERROR_BAD_MODEL)
        abort();
    buffer_free(&source);
    buffer_free(&default_system);
    buffer_free(&exported);
    return 0;
}
