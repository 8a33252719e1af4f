#include "runtime/base/host.h"

#include <glob.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/files.h"

enum { LINE_SIZE = 1024 };

// The rest of the first line of `path` that starts with `prefix`, or "".
static const char *find_line(const char *path, const char *prefix, char line[LINE_SIZE]) {
    FILE *file = fopen(path, "re");
    const char *rest = NULL;
    while (file && !rest && fgets(line, LINE_SIZE, file))
        if (strncmp(line, prefix, strlen(prefix)) == 0) {
            line[strcspn(line, "\n")] = '\0';
            rest = line + strlen(prefix);
        }
    if (file)
        fclose(file);
    return rest ? rest : "";
}

static const char *group_setting(const char *group, const char *name, const char *prefix, char line[LINE_SIZE]) {
    Path path;
    Error ignored;
    return path_format(&path, &ignored, "/sys/fs/cgroup%s/%s", group, name) ? find_line(path.text, prefix, line) : "";
}

// The least of `bound` and of `limit` over this process's control group (version 2) and its ancestors.
static int64_t tightest_limit(int64_t bound, int64_t (*limit)(const char *group)) {
    char line[LINE_SIZE], group[LINE_SIZE];
    snprintf(group, sizeof group, "%s", find_line("/proc/self/cgroup", "0::", line));
    for (;;) {
        bound = min_i64(bound, limit(group));
        char *slash = strrchr(group, '/');
        if (!slash)
            return bound;
        *slash = '\0';
    }
}

static int64_t group_cores(const char *group) {
    char line[LINE_SIZE], *rest;
    int64_t quota = strtoll(group_setting(group, "cpu.max", "", line), &rest, 10), period = strtoll(rest, NULL, 10);
    return quota > 0 && period > 0 ? divide_up(quota, period) : INT64_MAX;
}

static int64_t group_memory(const char *group) {
    char line[LINE_SIZE];
    int64_t limit = strtoll(group_setting(group, "memory.max", "", line), NULL, 10);
    if (limit <= 0)
        return INT64_MAX;
    // Only anonymous memory counts as used: the page cache gives way.
    return max_i64(0, limit - strtoll(group_setting(group, "memory.stat", "anon ", line), NULL, 10));
}

int host_cores(void) {
    cpu_set_t allowed;
    long cores =
        sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
    return (int)max_i64(1, tightest_limit(cores, group_cores));
}

int64_t host_available_memory(void) {
    char line[LINE_SIZE];
    int64_t bytes = 1024 * strtoll(find_line("/proc/meminfo", "MemAvailable:", line), NULL, 10);
    if (bytes <= 0)
        bytes = (int64_t)sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
    return tightest_limit(bytes, group_memory);
}

// A PCI alias starts with the vendor, and later has the base class.
bool host_has_nvidia_gpu(void) {
    static const char NVIDIA[] = "pci:v000010DE", DISPLAY_CONTROLLER[] = "bc03";
    char line[LINE_SIZE];
    glob_t aliases = {0};
    bool found = false;
    glob("/sys/bus/pci/devices/*/modalias", 0, NULL, &aliases);
    for (size_t i = 0; i < aliases.gl_pathc && !found; i++)
        found = strstr(find_line(aliases.gl_pathv[i], NVIDIA, line), DISPLAY_CONTROLLER) != NULL;
    globfree(&aliases);
    return found;
}
