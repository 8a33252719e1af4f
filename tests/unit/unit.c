#include "tests/unit/unit.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/files.h"

void unit_fail(const char *file, int line, const char *format, ...) {
    char message[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    print_error("%s\n", message);
    _fail(file, line);
    abort();
}

void unit_assert_contains(const char *file, int line, const char *text, const char *part) {
    if (!strstr(text, part))
        unit_fail(file, line, "\"%s\" does not contain \"%s\"", text, part);
}

void unit_assert_near(const char *file, int line, double got, double want, double tolerance) {
    if (!(fabs(got - want) <= tolerance))
        unit_fail(file, line, "got %.9g, want %.9g within %g", got, want, tolerance);
}

static char scratch_folder[] = P_tmpdir "/lockstep-unit-XXXXXX";

static void remove_scratch_folder(void) {
    Error error;
    folder_remove(scratch_folder, &error);
}

const char *scratch_path(const char *name) {
    static Path paths[16];
    static size_t issued;
    if (issued == 0) {
        assert_non_null(mkdtemp(scratch_folder));
        atexit(remove_scratch_folder);
    }
    Path *path = &paths[issued++ % COUNT_OF(paths)];
    Error error;
    assert_ok(path_format(path, &error, "%s/%s", scratch_folder, name), &error);
    return path->text;
}

const char *scratch_file(const char *name, const void *bytes, size_t size) {
    const char *path = scratch_path(name);
    Error error;
    assert_ok(file_replace(path, bytes, size, &error), &error);
    return path;
}

bool is_file(const char *path) {
    Error error;
    bool exists;
    assert_ok(file_exists(path, &exists, &error), &error);
    return exists;
}
