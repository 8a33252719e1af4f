#include "runtime/common/base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "runtime/common/base/utf8.h"

void log_line(const char *format, ...) {
    char stamp[32], text[2048];
    time_t now = time(NULL);
    struct tm parts;
    strftime(stamp, sizeof stamp, "%FT%TZ", gmtime_r(&now, &parts));
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    utf8_make_printable(text);
    fprintf(stderr, "%s %s\n", stamp, text);
}
