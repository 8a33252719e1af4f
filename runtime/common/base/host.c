#include "runtime/common/base/host.h"

#include <glob.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/files.h"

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

// 0 for a setting that is missing or not a number, as "max" is.
static int64_t read_setting(const char *folder, const char *name, const char *prefix, int word) {
    char line[LINE_SIZE], *rest;
    Path path;
    Error ignored;
    if (!path_format(&path, &ignored, "%s/%s", folder, name))
        return 0;
    int64_t first = strtoll(find_line(path.text, prefix, line), &rest, 10);
    return word == 0 ? first : strtoll(rest, NULL, 10);
}

static int64_t cores_within(int64_t quota, int64_t period) {
    return quota > 0 && period > 0 ? divide_up(quota, period) : INT64_MAX;
}

static int64_t cores_v1(const char *folder) {
    return cores_within(read_setting(folder, "cpu.cfs_quota_us", "", 0),
                        read_setting(folder, "cpu.cfs_period_us", "", 0));
}

static int64_t cores_v2(const char *folder) {
    return cores_within(read_setting(folder, "cpu.max", "", 0), read_setting(folder, "cpu.max", "", 1));
}

// Only anonymous memory counts as used: the page cache gives way.
static int64_t memory_within(int64_t limit, int64_t anonymous) {
    return limit > 0 ? max_i64(0, limit - anonymous) : INT64_MAX;
}

// The hierarchical limit includes those of ancestors that a container cannot see.
static int64_t memory_v1(const char *folder) {
    int64_t used = read_setting(folder, "memory.stat", "total_rss ", 0);
    return min_i64(memory_within(read_setting(folder, "memory.limit_in_bytes", "", 0), used),
                   memory_within(read_setting(folder, "memory.stat", "hierarchical_memory_limit ", 0), used));
}

static int64_t memory_v2(const char *folder) {
    return memory_within(read_setting(folder, "memory.max", "", 0), read_setting(folder, "memory.stat", "anon ", 0));
}

// Lines of /proc/self/cgroup are ID:CONTROLLER,CONTROLLER:GROUP. Version 1 has a tree for each controller, and version
// 2 one tree, whose controller is "". Without a line for the controller, gives "", the root.
static const char *find_group(const char *controller, char line[LINE_SIZE]) {
    FILE *file = fopen("/proc/self/cgroup", "re");
    const char *group = NULL;
    while (file && !group && fgets(line, LINE_SIZE, file)) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        while (rest && controllers && !group)
            if (strcmp(strsep(&controllers, ","), controller) == 0)
                group = strsep(&rest, "\n");
    }
    if (file)
        fclose(file);
    return group ? group : "";
}

// The least limit of this process's group and its ancestors. In a container the group itself may be mounted as the
// root, and is then met last.
static int64_t tightest_limit(const char *controller, int64_t (*limit)(const char *folder)) {
    char line[LINE_SIZE], folder[2 * LINE_SIZE];
    int root = snprintf(folder, sizeof folder, "/sys/fs/cgroup/%s", controller);
    snprintf(folder + root, sizeof folder - (size_t)root, "%s", find_group(controller, line));
    int64_t least = limit(folder);
    for (char *slash; (slash = strrchr(folder + root, '/'));) {
        *slash = '\0';
        least = min_i64(least, limit(folder));
    }
    return least;
}

int host_cores(void) {
    cpu_set_t allowed;
    long cores =
        sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
    return (int)max_i64(1, min_i64(cores, min_i64(tightest_limit("cpu", cores_v1), tightest_limit("", cores_v2))));
}

int64_t host_available_memory(void) {
    char line[LINE_SIZE];
    int64_t bytes = 1024 * strtoll(find_line("/proc/meminfo", "MemAvailable:", line), NULL, 10);
    if (bytes <= 0)
        bytes = (int64_t)sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
    return min_i64(bytes, min_i64(tightest_limit("memory", memory_v1), tightest_limit("", memory_v2)));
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
