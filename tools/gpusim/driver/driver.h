/* driver.h: what the stand-in driver's calls share.
 *
 * A call that is misused says why on stderr and returns the real driver's error. Work that fails
 * makes its context fail every later call. Handles are never freed, only marked, so that the use of
 * a destroyed one can be refused.
 *
 * Threads: any. Each call holds one lock, except while it waits for another process. */
#ifndef TOOLS_GPUSIM_DRIVER_DRIVER_H
#define TOOLS_GPUSIM_DRIVER_DRIVER_H

#include "tools/gpusim/driver/exports.h"
#include "tools/gpusim/exec/launch.h"

#include <pthread.h>

enum { MAX_DEVICES = 16, MAX_CAPTURE_STREAMS = 8 };

/* ---- settings.c ---- */

struct settings {
    int n_devices, n_sms, major, minor, driver_version, peer_timeout_ms;
    size_t memory_bytes;
    char failing_function[64];
    long failing_call; /* counts from 1 */
    int log_file;      /* or -1 */
    bool is_valid;
};

/* Reads the environment the first time. */
const struct settings *settings_get(void);

/* ---- context.c ---- */

enum kind {
    KIND_DESTROYED,
    KIND_STREAM,
    KIND_EVENT,
    KIND_MODULE,
    KIND_FUNCTION,
    KIND_GRAPH,
    KIND_EXEC
};

/* The first member of all that a handle points to. */
struct object {
    enum kind kind;
    CUcontext context;
    void (*release)(struct object *); /* frees what it owns */
    struct object *next;
};

struct CUctx_st {
    int device, n_retains;
    CUresult failure;
    struct object *objects; /* those that are not destroyed */
    CUstream streams;       /* the same of its streams */
    CUstream default_stream;
    uint64_t n_exchanges;
    CUstream exchange_stream; /* the last exchange is done once this is at `exchange_position` */
    uint64_t exchange_position;
};

/* Each includes the ones before. */
enum needs { NEEDS_NOTHING, NEEDS_INIT, NEEDS_CONTEXT, NEEDS_NO_CAPTURE };

CUresult call_begin(const char *function, enum needs needs);
void call_end(const CUresult *unused);

/* Starts each exported function. It returns from there if the call cannot go ahead. */
#define DRIVER_CALL(needs)                                                                         \
    __attribute__((cleanup(call_end))) const CUresult entered = call_begin(__func__, needs);       \
    if (entered) return entered

/* Lets go of the lock for a moment. */
void call_pause(void);

/* The running call's name, without its version, and its thread's context. */
const char *call_name(void);
CUcontext call_context(void);

void call_complain(const char *format, ...) PRINTF_LIKE(1);

/* Says why the running call is refused, and has the value `result`. */
#define call_refuse(result, ...) (call_complain(__VA_ARGS__), (CUresult)(result))

void context_fail(CUcontext context, CUresult result, const char *message);

/* A zeroed object of the current context, or NULL. */
void *object_create(enum kind kind, size_t n_bytes, void (*release)(struct object *));
void object_destroy(struct object *o);

/* Refuses a handle that is not a live one of that kind. Only an event may be another context's. */
CUresult object_check(const void *handle, enum kind kind);

/* ---- device.c ---- */

CUresult device_check(CUdevice device);

/* The shared memory that any block may have, and the most that one can opt in to. */
enum { UNASKED_SHARED_BYTES = 48 << 10 };
int device_shared_bytes(void);

/* ---- memory.c ---- */

/* heap_check, which also refuses another device's memory. */
struct allocation *memory_check(CUcontext context, uint64_t address, size_t n_bytes,
                                struct pawl_error *err);

/* ---- work.c ---- */

enum work_kind {
    WORK_LAUNCH,
    WORK_COPY,
    WORK_FILL,
    WORK_GEMM,
    WORK_EXCHANGE,
    WORK_RECORD,
    WORK_WAIT,
    WORK_GRAPH
};

/* One end of a copy: device or pinned memory, or else `pageable`, or else the work's own data. */
struct copy_end {
    uint64_t address;
    void *pageable;
};

struct work {
    struct work *next;
    enum work_kind kind;
    bool is_in_graph;
    union {
        struct {
            CUfunction function;
            struct launch launch; /* its parameters are `data` */
        };
        struct {
            const char *direction;
            struct copy_end to, from;
            size_t n_bytes;
            uint8_t value;
        };
        struct gemm gemm;
        CUevent event;
        struct {
            CUstream stream;
            uint64_t position;
        };
        size_t n_nodes;
        uint64_t exchange_number; /* the exchange itself is `data` */
    };
    size_t n_data;
    _Alignas(16) char data[];
};

struct work_list {
    struct work *first, *last;
};

/* Appends a copy of `w` that has w->n_data bytes from `data`. */
CUresult work_append(struct work_list *list, const struct work *w, const void *data);
void work_clear(struct work_list *list);

/* False if it waits for another process, and must be run again. */
bool work_run(CUcontext context, struct work *w);

/* ---- exchange.c ---- */

/* As work_run. For the check on early starts, it counts as the launch with that number. */
bool exchange_run(CUcontext context, struct work *w, uint32_t launch_number);

/* ---- stream.c ---- */

/* For each stream of a capture, how much of its work something comes after. */
struct progress {
    uint32_t n_nodes[MAX_CAPTURE_STREAMS];
};

struct CUstream_st {
    struct object object;
    CUstream next;
    bool is_blocking;
    struct work_list queue;
    uint64_t n_queued, n_done;
    size_t n_staged_bytes;
    struct capture *capture; /* or NULL */
    struct progress progress;
};

struct CUevent_st {
    struct object object;
    bool has_timing;
    CUstream stream; /* of the last record, which is done once that has reached `position` */
    uint64_t position;
    double time_ms;
    uint64_t capture_id; /* if the last record was captured */
    struct progress progress;
};

/* Checks a handle, and replaces a name of the default stream by that stream. */
CUresult stream_resolve(CUstream *stream);

/* Queues or captures work, as for work_append. */
CUresult stream_submit(CUstream stream, const struct work *w, const void *data);

/* Runs queued work up to `position`. False if it stops short, to wait for another process. */
bool stream_advance(CUstream stream, uint64_t position);

/* Each runs queued work, and returns the context's failure. */
CUresult stream_run_until(CUstream stream, uint64_t position);
CUresult stream_run_all(CUcontext context);

/* stream_run_until, logged as a wait by the running call. */
CUresult stream_wait_until(CUstream stream, uint64_t position);

/* ---- graph.c ---- */

/* Refuses the running call, which is not allowed during a capture, and spoils that capture. */
CUresult capture_refuse(struct capture *capture, CUresult result, const char *why);

/* Refuses the running call if a capture forbids this thread to allocate or wait. */
CUresult capture_check_thread(void);

CUresult capture_add(CUstream stream, const struct work *w, const void *data);
CUresult capture_record(CUstream stream, CUevent event);
CUresult capture_wait(CUstream stream, CUevent event);
CUresult capture_refuse_event(CUevent event);
void capture_abandon(struct capture *capture);

/* ---- modules.c ---- */

struct CUfunc_st {
    struct object object;
    CUmodule module;
    const struct definition *entry;
    struct kernel *kernel; /* from its first launch on */
    int max_dynamic_bytes; /* or -1, until it is set */
    CUfunction next;
};

/* ---- fatbin.c ---- */

/* The PTX in a module's image: the image itself, or a fatbin's newest that `architecture` runs. */
const char *fatbin_find_ptx(const void *image, int architecture, struct pawl_error *err);

/* ---- log.c: one JSON line for each call, if there is a log ---- */

/* `format` gives the members that follow the event's name. */
void log_event(const char *event, const char *format, ...) PRINTF_LIKE(2);
void log_module(const struct module *m);
void log_launch(const struct work *w, const struct outcome *out);
void log_complaint(const char *event, const char *message);

#endif
