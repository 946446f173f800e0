#include "base/buf.h"

#include "base/c_locale.h"
#include "base/mem.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool buf_reserve(struct buf *b, size_t n_more) {
    struct pawl_error err;
    if (b->failed || n_more > SIZE_MAX / 2 ||
        !mem_grow(&b->data, &b->capacity, b->n_bytes + n_more + 1, 1, &err)) {
        b->failed = true;
        return false;
    }
    b->data[b->n_bytes] = '\0';
    return true;
}

void buf_add(struct buf *b, const void *data, size_t n_bytes) {
    if (!n_bytes || !buf_reserve(b, n_bytes)) return;
    memcpy(b->data + b->n_bytes, data, n_bytes);
    b->n_bytes += n_bytes;
    b->data[b->n_bytes] = '\0';
}

void buf_add_char(struct buf *b, char c) { buf_add(b, &c, 1); }

void buf_add_string(struct buf *b, const char *text) { buf_add(b, text, strlen(text)); }

void buf_printf(struct buf *b, const char *format, ...) {
    va_list args;
    va_start(args, format);
    const int n_bytes = c_vsnprintf(NULL, 0, format, args);
    va_end(args);
    if (n_bytes <= 0 || !buf_reserve(b, (size_t)n_bytes)) return;
    va_start(args, format);
    c_vsnprintf(b->data + b->n_bytes, (size_t)n_bytes + 1, format, args);
    va_end(args);
    b->n_bytes += (size_t)n_bytes;
}

void buf_add_double(struct buf *b, double value) {
    if (!isfinite(value)) {
        buf_add_string(b, isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
        return;
    }

    /* A normal double keeps DBL_DIG digits, so any shorter form is those less their final zeros. */
    char text[32];
    int n_decimals = isnormal(value) ? DBL_DIG - 1 : 0;
    for (;; n_decimals++) {
        c_snprintf(text, sizeof text, "%.*e", n_decimals, value);
        if (n_decimals == 16 || c_strtod(text, NULL) == value) break;
    }
    for (const char *digit = strchr(text, 'e') - 1; n_decimals && *digit == '0'; digit--)
        n_decimals--;
    c_snprintf(text, sizeof text, "%.*e", n_decimals, value);
    const int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        buf_add_string(b, text);
    else
        buf_printf(b, "%.*f", n_decimals > exponent ? n_decimals - exponent : 1, value);
}

void buf_truncate(struct buf *b, size_t n_bytes) {
    assert(n_bytes <= b->n_bytes);
    b->n_bytes = n_bytes;
    if (b->data) b->data[n_bytes] = '\0';
}

void buf_consume(struct buf *b, size_t n_bytes) {
    assert(n_bytes <= b->n_bytes);
    if (!n_bytes) return;
    memmove(b->data, b->data + n_bytes, b->n_bytes - n_bytes);
    buf_truncate(b, b->n_bytes - n_bytes);
}

bool buf_check(const struct buf *b, struct pawl_error *err) {
    if (!b->failed) return true;
    return error_set(err, PAWL_NO_MEMORY, "out of memory: could not extend a text of %zu bytes",
                     b->n_bytes);
}

void buf_free(struct buf *b) {
    mem_free(b->data);
    *b = (struct buf){0};
}
