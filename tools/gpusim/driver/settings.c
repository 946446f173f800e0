/* The simulator's environment variables. docs/gpusim.md lists them. */
#include "base/util.h"
#include "tools/gpusim/driver/driver.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

static struct settings settings;

static void reject(const char *name, const char *problem) {
    fprintf(stderr, "gpusim: %s=%s: %s\n", name, getenv(name), problem);
    settings.is_valid = false;
}

/* Reads digits that are followed by `end`, and moves *text past both. */
static bool read_digits(long *value, const char **text, char end) {
    char *after;
    if (**text < '0' || **text > '9') return false;
    errno = 0;
    *value = strtol(*text, &after, 10);
    *text = after + 1;
    return !errno && *after == end;
}

static long read_number(const char *name, long initial, long least, long greatest) {
    const char *text = getenv(name);
    long value;
    if (!text) return initial;
    if (read_digits(&value, &text, '\0') && value >= least && value <= greatest) return value;
    char problem[80];
    snprintf(problem, sizeof problem, "expected a whole number from %ld to %ld", least, greatest);
    reject(name, problem);
    return initial;
}

static void read_capability(const char *name) {
    const char *text = getenv(name);
    long major = 9, minor = 0;
    if (text && !(read_digits(&major, &text, '.') && read_digits(&minor, &text, '\0') &&
                  major < 100 && minor < 10))
        reject(name, "expected a compute capability such as 8.6");
    settings.major = (int)major;
    settings.minor = (int)minor;
}

/* By its name in source code, which cuda.h may turn into a longer one. */
static bool is_simulated(const char *function) {
    static const char *const endings[] = {"", "_v2", "WithFlags"};
    void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    bool found = false;
    for (size_t i = 0; self && i < COUNT_OF(endings); i++) {
        char symbol[sizeof settings.failing_function + 10];
        snprintf(symbol, sizeof symbol, "%s%s", function, endings[i]);
        found = found || dlsym(self, symbol);
    }
    if (self) dlclose(self);
    return found && !strchr(function, '_') && !strstr(function, "WithFlags");
}

static void read_failure(const char *name) {
    const char *text = getenv(name);
    if (!text) return;
    const char *colon = strchrnul(text, ':'), *count = *colon ? colon + 1 : colon;
    snprintf(settings.failing_function, sizeof settings.failing_function, "%.*s",
             (int)(colon - text), text);
    if (!read_digits(&settings.failing_call, &count, '\0') || !settings.failing_call ||
        !is_simulated(settings.failing_function))
        reject(name, "expected a driver function and a count from 1, such as cuGraphLaunch:3");
}

static void open_log(const char *name) {
    const char *path = getenv(name);
    settings.log_file = path ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666) : -1;
    if (path && settings.log_file < 0) reject(name, strerror(errno));
}

/* One process may load and unload the driver many times. */
__attribute__((destructor)) static void close_log(void) {
    if (!settings.n_sms || settings.log_file < 0) return;
    const int file = settings.log_file;
    settings.log_file = -1;
    close(file);
}

const struct settings *settings_get(void) {
    if (settings.n_sms) return &settings;
    settings.is_valid = true;
    settings.n_devices = (int)read_number("GPUSIM_DEVICES", 1, 0, MAX_DEVICES);
    settings.n_sms = (int)read_number("GPUSIM_SMS", 132, 1, 1024);
    settings.memory_bytes = read_number("GPUSIM_MEMORY", 80L << 30, 1, HEAP_MAX_BYTES);
    settings.driver_version = (int)read_number("GPUSIM_DRIVER_VERSION", CUDA_VERSION, 1, INT_MAX);
    settings.peer_timeout_ms = (int)read_number("GPUSIM_PEER_TIMEOUT_MS", 120000, 1, INT_MAX);
    read_capability("GPUSIM_CAPABILITY");
    read_failure("GPUSIM_FAIL");
    open_log("GPUSIM_LOG");
    return &settings;
}
