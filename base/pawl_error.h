/* pawl_error.h: how every fallible call in pawl reports its failure. Part of the public API. */
#ifndef PAWL_ERROR_H
#define PAWL_ERROR_H

/* Later releases may add values. */
enum pawl_status {
    PAWL_OK = 0,
    PAWL_BAD_INPUT = 1,        /* a wrong option, setting or request */
    PAWL_CONTEXT_EXCEEDED = 2, /* a prompt that is longer than the context */
    PAWL_BAD_MODEL = 3,        /* a model file that is damaged or not supported */
    PAWL_NO_MEMORY = 4,
    PAWL_IO = 5,          /* a file or network operation failed */
    PAWL_UNAVAILABLE = 6, /* the hub refuses a model or lacks it; no usable GPU is there */
    PAWL_FAILED = 7,      /* a computation failed */
    PAWL_BUSY = 8,        /* the queue is full, or the wait in it too long; try again later */
};

/* Owned by the caller, and written only on failure. Its size never changes. */
struct pawl_error {
    enum pawl_status status;
    char field[60];    /* the option or request field at fault, or "" */
    char message[960]; /* one line of valid UTF-8 */
};

#endif
