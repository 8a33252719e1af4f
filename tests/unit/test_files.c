#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/files.h"
#include "runtime/common/base/pulse.h"
#include "tests/unit/unit.h"

// Where a file system has no hard links, an export copies the weights.
static void copying_a_large_file_is_no_stall(void **state) {
    (void)state;
    const size_t size = (32 << 20) + 3;
    char *bytes = calloc(size, 1);
    assert_non_null(bytes);
    bytes[size - 1] = 'z';
    const char *from = scratch_file("large", bytes, size), *to = scratch_path("copy");
    uint64_t work = pulse_snapshot().work;
    Error error;
    assert_ok(file_copy(from, to, &error), &error);
    assert_true(pulse_snapshot().work > work);

    MappedFile copy;
    assert_ok(file_map(to, ERROR_IO, &copy, &error), &error);
    assert_true(copy.size == size && memcmp(copy.data, bytes, size) == 0);
    file_unmap(&copy);
    free(bytes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copying_a_large_file_is_no_stall),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
