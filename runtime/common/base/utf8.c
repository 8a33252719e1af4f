#include "runtime/common/base/utf8.h"

#include <ctype.h>
#include <stdint.h>
#include <string.h>
#include <utf8proc.h>

size_t utf8_valid_prefix(const char *text, size_t length) {
    size_t at = 0;
    while (at < length) {
        uint64_t word;
        if (length - at >= sizeof word) {
            memcpy(&word, text + at, sizeof word);
            if (!(word & 0x8080808080808080U)) {
                at += sizeof word;
                continue;
            }
        }
        utf8proc_int32_t character;
        utf8proc_ssize_t size =
            utf8proc_iterate((const utf8proc_uint8_t *)text + at, (utf8proc_ssize_t)(length - at), &character);
        if (size <= 0)
            break;
        at += (size_t)size;
    }
    return at;
}

void utf8_repair(char *text, size_t length) {
    for (size_t at = 0; (at += utf8_valid_prefix(text + at, length - at)) < length;)
        text[at] = '?';
}

void utf8_make_printable(char *text) {
    utf8_repair(text, strlen(text));
    for (unsigned char *at = (unsigned char *)text; *at; at++) {
        if (*at < 0x20 || *at == 0x7f)
            *at = isspace(*at) ? ' ' : '?';
        else if (at[0] == 0xc2 && at[1] < 0xa0) // U+0080 to U+009F
            at[0] = at[1] = '?';
    }
}
