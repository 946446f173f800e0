#include "base/machine.h"

#include "base/checksum.h"
#include "base/file.h"
#include "base/util.h"

#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define CGROUP_ROOT "/sys/fs/cgroup"

/* The number after `label` in the file folder/name; NaN if there is none, as for "max". */
static double read_number(const char *folder, const char *name, const char *label) {
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    struct buf text = {0};
    struct pawl_error err;
    double value = NAN;
    const char *at = file_read(&text, path, &err) ? strstr(buf_text(&text), label) : NULL;
    if (at) {
        char *end;
        const double parsed = strtod(at + strlen(label), &end);
        if (end != at + strlen(label) && parsed >= 0) value = parsed;
    }
    buf_free(&text);
    return value;
}

/* The least of limit(folder) over our cgroup and its ancestors; NaN if none has a limit. */
static double tightest_cgroup(double (*limit)(const char *folder)) {
    char folder[PATH_MAX] = CGROUP_ROOT;
    struct buf text = {0};
    struct pawl_error err;
    const char *ours = file_read(&text, "/proc/self/cgroup", &err) ? buf_text(&text) : "";
    ours = strstr(ours, "0::/");
    if (ours)
        snprintf(folder, sizeof folder, CGROUP_ROOT "%.*s", (int)strcspn(ours + 3, "\n"), ours + 3);
    buf_free(&text);

    double least = limit(folder);
    while (strlen(folder) > strlen(CGROUP_ROOT)) {
        *strrchr(folder, '/') = '\0';
        least = fmin(least, limit(folder));
    }
    return least;
}

/* Both of these try cgroup v2's files and v1's: fmin ignores the NaN of those that are absent. */
static double cgroup_cores(const char *folder) {
    return fmin(read_number(folder, "cpu.max", "") / read_number(folder, "cpu.max", " "),
                read_number(folder, "cpu/cpu.cfs_quota_us", "") /
                    read_number(folder, "cpu/cpu.cfs_period_us", ""));
}

static double cgroup_free_bytes(const char *folder) {
    return fmin(read_number(folder, "memory.max", "") - read_number(folder, "memory.stat", "anon "),
                read_number(folder, "memory/memory.limit_in_bytes", "") -
                    read_number(folder, "memory/memory.stat", "total_rss "));
}

int machine_cores(void) {
    cpu_set_t allowed;
    const double n_cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                               ? CPU_COUNT(&allowed)
                               : (double)sysconf(_SC_NPROCESSORS_ONLN);
    return max_int(1, (int)fmin(n_cores, tightest_cgroup(cgroup_cores)));
}

size_t machine_free_bytes(void) {
    double n_bytes = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    n_bytes = fmin(n_bytes, 1024 * read_number("/proc", "meminfo", "MemAvailable:"));
    return (size_t)fmax(0, fmin(n_bytes, tightest_cgroup(cgroup_free_bytes)));
}

struct machine_name machine_processor(void) {
    struct buf text = {0};
    struct pawl_error ignored;
    file_read(&text, "/proc/cpuinfo", &ignored);
    const char *model = strstr(buf_text(&text), "\nmodel name");
    const char *line = model ? model : strstr(buf_text(&text), "\nCPU part");
    const char *value = line ? strchr(line, ':') : NULL;
    struct machine_name name = {"unnamed"};
    if (value) {
        value += strspn(value, ": ");
        snprintf(name.text, sizeof name.text, "%s%.*s", model ? "" : "part ",
                 (int)strcspn(value, "\n"), value);
    }
    buf_free(&text);
    return name;
}

struct machine_name machine_host(void) {
    struct machine_name name = {"unnamed"};
    gethostname(name.text, sizeof name.text - 1);
    return name;
}

uint64_t machine_id(void) {
    struct buf text = {0};
    struct pawl_error err;
    if (!file_read(&text, "/proc/sys/kernel/random/boot_id", &err))
        buf_add_string(&text, machine_host().text);
    const uint64_t id = checksum(0, buf_text(&text), strlen(buf_text(&text)));
    buf_free(&text);
    return id;
}

uint64_t machine_core_set(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? checksum(0, &cores, sizeof cores) : 0;
}

void machine_raise_descriptor_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

size_t machine_cache_bytes(void) {
    cpu_set_t allowed, counted; /* a cache is known by the first core that shares it */
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 0;
    CPU_ZERO(&counted);
    double total_kib = 0;
    for (int core = 0; core < CPU_SETSIZE; core++) {
        double kib = 0, first = core;
        for (int index = 0; CPU_ISSET(core, &allowed); index++) {
            char folder[96];
            snprintf(folder, sizeof folder, "/sys/devices/system/cpu/cpu%d/cache/index%d", core,
                     index);
            const double size = read_number(folder, "size", "");
            if (isnan(size)) break;
            kib = size, first = fmin(core, read_number(folder, "shared_cpu_list", ""));
        }
        if (kib == 0 || CPU_ISSET((int)first, &counted)) continue;
        CPU_SET((int)first, &counted);
        total_kib += kib;
    }
    return (size_t)(1024 * total_kib);
}

double machine_waited_ms(void) {
    return fmax(0, read_number("/proc/thread-self", "schedstat", " ") / 1e6);
}
