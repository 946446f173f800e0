#include "base/field.h"

#include "base/c_locale.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define EXACT_IN_DOUBLE 0x1p53

enum { FLAG_COLUMNS = 26 };

static void store(void *object, const struct field *f, double value) {
    void *at = (char *)object + f->offset;
    switch (f->type) {
    case FIELD_BOOL: *(bool *)at = value != 0; break;
    case FIELD_INT: *(int *)at = (int)value; break;
    case FIELD_INT64: *(int64_t *)at = (int64_t)value; break;
    case FIELD_FLOAT: *(float *)at = (float)value; break;
    case FIELD_SIZE: *(uint64_t *)at = (uint64_t)value; break;
    case FIELD_STRING: *(const char **)at = NULL; break;
    }
}

static bool check_range(const struct field *f, double value, struct pawl_error *err) {
    /* Written so that NaN fails. A float is held to the bounds as a float would store them. */
    if (f->type == FIELD_FLOAT ? (float)value >= (float)f->min && (float)value <= (float)f->max
                               : value >= f->min && value <= f->max)
        return true;
    if (f->max >= EXACT_IN_DOUBLE && value < f->min)
        return error_field(err, f->name, "%s must be at least %.15g, not %.15g", f->name, f->min,
                           value);
    return error_field(err, f->name, "%s must be from %.15g to %.15g, not %.*g", f->name, f->min,
                       f->max, f->type == FIELD_FLOAT ? 7 : 15, value);
}

static bool set_bool(void *object, const struct field *f, const char *text,
                     struct pawl_error *err) {
    const bool value = strcmp(text, "true") == 0;
    if (!value && strcmp(text, "false") != 0)
        return error_field(err, f->name, "%s must be true or false, not %.40s", f->name, text);
    store(object, f, value);
    return true;
}

static bool set_float(void *object, const struct field *f, const char *text,
                      struct pawl_error *err) {
    char *end;
    const double value = c_strtod(text, &end);
    if (end == text || *end)
        return error_field(err, f->name, "%s must be a number, not %.40s", f->name, text);
    if (!check_range(f, value, err)) return false;
    store(object, f, value);
    return true;
}

static bool set_integer(void *object, const struct field *f, const char *text,
                        struct pawl_error *err) {
    char *end;
    errno = 0;
    int64_t value = strtoll(text, &end, 10);
    if (end == text || *end || errno) { /* 3.0 and 1e3 are whole numbers too */
        const double real = c_strtod(text, &end);
        if (end == text || *end || real != floor(real))
            return error_field(err, f->name, "%s must be a whole number, not %.40s", f->name, text);
        if (fabs(real) >= EXACT_IN_DOUBLE)
            return error_field(err, f->name, "%s must be an integer of at most 64 bits, not %.40s",
                               f->name, text);
        value = (int64_t)real;
    }
    if (!check_range(f, (double)value, err)) return false;
    if (f->type == FIELD_INT64)
        memcpy((char *)object + f->offset, &value, sizeof value);
    else
        store(object, f, (double)value);
    return true;
}

static bool set_size(void *object, const struct field *f, const char *text,
                     struct pawl_error *err) {
    static const char units[] = "KMGT";
    char *end;
    double value = c_strtod(text, &end);
    const bool has_number = end != text;
    end += *end == ' ';
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit) {
        value = ldexp(value, 10 * (int)(unit - units + 1));
        end += 1 + (end[1] == 'i');
    }
    if (!has_number || (*end && strcasecmp(end, "B") != 0))
        return error_field(err, f->name, "%s must be a size such as 512M or 6G, not %.40s", f->name,
                           text);
    if (!check_range(f, value, err)) return false;
    store(object, f, value);
    return true;
}

void field_init(void *object, const struct field *table) {
    for (const struct field *f = table; f->name; f++) store(object, f, f->initial);
}

static char flag_char(char c) { return (char)(c == '_' ? '-' : c); }

const struct field *field_find(const struct field *table, const char *name, size_t n_bytes) {
    for (const struct field *f = table; f->name; f++) {
        size_t i = 0;
        while (i < n_bytes && f->name[i] && flag_char(f->name[i]) == flag_char(name[i])) i++;
        if (i == n_bytes && !f->name[i]) return f;
    }
    return NULL;
}

bool field_set(void *object, const struct field *f, const char *text, struct pawl_error *err) {
    switch (f->type) {
    case FIELD_BOOL: return set_bool(object, f, text, err);
    case FIELD_INT:
    case FIELD_INT64: return set_integer(object, f, text, err);
    case FIELD_FLOAT: return set_float(object, f, text, err);
    case FIELD_SIZE: return set_size(object, f, text, err);
    case FIELD_STRING: memcpy((char *)object + f->offset, &text, sizeof text); break;
    }
    return true;
}

bool field_check(const void *object, const struct field *table, struct pawl_error *err) {
    for (const struct field *f = table; f->name; f++) {
        const void *at = (const char *)object + f->offset;
        double value;
        switch (f->type) {
        case FIELD_INT: value = *(const int *)at; break;
        case FIELD_INT64: value = (double)*(const int64_t *)at; break;
        case FIELD_FLOAT: value = *(const float *)at; break;
        case FIELD_SIZE: value = (double)*(const uint64_t *)at; break;
        default: continue;
        }
        if (!check_range(f, value, err)) return false;
    }
    return true;
}

void field_print_help(FILE *out, const struct field *table) {
    static const char *const placeholders[] = {
        [FIELD_BOOL] = "",    [FIELD_INT] = " N",     [FIELD_INT64] = " N",
        [FIELD_FLOAT] = " X", [FIELD_SIZE] = " SIZE", [FIELD_STRING] = " VALUE",
    };
    for (const struct field *f = table; f->name; f++) {
        char flag[64];
        snprintf(flag, sizeof flag, "%s%s", f->name, placeholders[f->type]);
        for (char *c = flag; *c; c++) *c = flag_char(*c);
        if (strlen(flag) > FLAG_COLUMNS)
            fprintf(out, "  --%s\n    %*s %s", flag, FLAG_COLUMNS, "", f->help);
        else
            fprintf(out, "  --%-*s %s", FLAG_COLUMNS, flag, f->help);
        if (f->initial > 0 && f->type == FIELD_BOOL)
            fputs(" (default: on)", out);
        else if (f->initial > 0)
            fprintf(out, " (default %.15g)", f->initial);
        fputc('\n', out);
    }
}

struct size_text format_size(size_t n_bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double value = (double)n_bytes;
    int unit = 0;
    for (; value >= 1024 && unit < 4; unit++) value /= 1024;
    struct size_text out;
    c_snprintf(out.text, sizeof out.text, "%.*f %s",
               unit < 1   ? 0
               : unit < 3 ? 1
                          : 2,
               value, units[unit]);
    return out;
}
