#include "runtime/device/pages.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "runtime/common/base/arithmetic.h"

enum { ALIGNMENT = 256, HUGE_PAGE = 2 << 20 };

static size_t whole_pages(size_t bytes) {
    return (size_t)round_up((int64_t)bytes, HUGE_PAGE);
}

void *pages_allocate(size_t bytes) {
    if (bytes < HUGE_PAGE) {
        void *memory;
        return posix_memalign(&memory, ALIGNMENT, bytes ? bytes : 1) == 0 ? memset(memory, 0, bytes) : NULL;
    }
    if (bytes > INT64_MAX / 2)
        return NULL;
    // Only an aligned range gets huge pages, so map one more and trim both ends.
    size_t size = whole_pages(bytes);
    char *mapped = mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return NULL;
    size_t lead = -(uintptr_t)mapped % HUGE_PAGE;
    if (lead)
        munmap(mapped, lead);
    munmap(mapped + lead + size, HUGE_PAGE - lead);
    madvise(mapped + lead, size, MADV_HUGEPAGE);
    return mapped + lead;
}

void pages_release(void *memory, size_t bytes) {
    if (bytes < HUGE_PAGE)
        free(memory);
    else if (memory)
        munmap(memory, whole_pages(bytes));
}
