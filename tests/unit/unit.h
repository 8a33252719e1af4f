// cmocka, and helpers for unit tests.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "runtime/common/base/error.h"

// Both define `fail`. Tests keep Lockstep's, and use cmocka's fail_msg.
#pragma push_macro("fail")
#undef fail
#include <cmocka.h>
#undef fail
#undef fail_msg
#pragma pop_macro("fail")

#define fail_msg(...) unit_fail(__FILE__, __LINE__, __VA_ARGS__)
// Fails with the error's message unless the call succeeded.
#define assert_ok(call, error) ((call) ? (void)0 : fail_msg("%s: %s", #call, (error)->message))
#define assert_contains(text, part) unit_assert_contains(__FILE__, __LINE__, text, part)
// Within `tolerance` of `want`, absolutely. A NaN fails.
#define assert_near(got, want, tolerance) unit_assert_near(__FILE__, __LINE__, got, want, tolerance)

_Noreturn void unit_fail(const char *file, int line, const char *format, ...) PRINTF_LIKE(3);
void unit_assert_contains(const char *file, int line, const char *text, const char *part);
void unit_assert_near(const char *file, int line, double got, double want, double tolerance);

// A path in a folder that is removed when the program ends. Valid until 16 more have been asked for.
const char *scratch_path(const char *name);
// The same, after writing the file.
const char *scratch_file(const char *name, const void *bytes, size_t size);
bool is_file(const char *path);
