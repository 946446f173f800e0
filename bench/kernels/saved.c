#include "bench/kernels/saved.h"

#include "base/file.h"
#include "base/json_build.h"

#include <stdio.h>

/* Beyond these, a number was not written by a run, and ratios of it might not be finite. */
static const double LEAST_NUMBER = 1e-9, MOST_NUMBER = 1e18;

struct name {
    char text[2 * sizeof(struct case_text) + 160];
};

/* All that tells one result from another. */
static struct name name_of(const struct result *r) {
    struct name name;
    snprintf(name.text, sizeof name.text, "%s %s %s %.40s %.80s", case_op_name(r->c.op),
             case_shape(&r->c).text, *result_type(r).text ? result_type(r).text : "-",
             case_batch_name(&r->c).text, r->variant);
    return name;
}

/* ---- Writing ---- */

static json_t *unless_zero(double x) { return x > 0 ? json_real(x) : json_null(); }

json_t *saved_ceilings(const struct ceilings *c) {
    json_t *flop = json_object();
    for (int i = 0; i < N_ARITHMETICS; i++)
        flop = json_with_member(flop, arithmetic_name(i), unless_zero(c->flop[i]));
    return json_pack("{so so so}", "memory_bytes_per_s", unless_zero(c->memory_bytes),
                     "cache_bytes_per_s", unless_zero(c->cache_bytes), "flop_per_s", flop);
}

static json_t *time_json(const struct result *r, const struct ceilings *c) {
    if (r->timing.n_samples == 0) return json_null();
    json_t *samples = json_array();
    for (int i = 0; i < r->timing.n_samples; i++)
        samples = json_with_item(samples, json_real(r->timing.us[i]));
    const double us = timing_median_us(&r->timing);
    const struct roof roof = roofline(c, &r->work);
    /* clang-format off */
    return json_pack("{sf sf sf sf sf so ss? so so}",
        "median_us", us,
        "spread", timing_spread(&r->timing),
        "waited_share", r->waited_share,
        "bytes_per_s", 1e6 * work_bytes(&r->work) / us,
        "flop_per_s", 1e6 * work_flop(&r->work) / us,
        "roofline_share", unless_zero(roof.us / us),
        "bound", roof.bound,
        "cublas_us", unless_zero(r->cublas_us),
        "samples_us", samples);
    /* clang-format on */
}

static json_t *counters_json(const struct result *r) {
    if (r->timing.n_samples > 0) return json_null();
    json_t *counters = json_object();
    for (int i = 0; i < N_COUNTERS; i++)
        counters =
            json_with_member(counters, counter_name(i), json_integer((json_int_t)r->counters.n[i]));
    return counters;
}

json_t *saved_result(const struct result *r, const struct ceilings *c) {
    /* clang-format off */
    return json_pack("{ss ss ss ss si si si ss si sI sI sI so so}",
        "name", name_of(r).text,
        "op", case_op_name(r->c.op),
        "shape", case_shape(&r->c).text,
        "type", result_type(r).text,
        "seqs", r->c.batch.n_seqs,
        "rows", r->c.batch.n_rows,
        "depth", r->c.batch.depth,
        "variant", r->variant,
        "calls_per_step", r->c.n_calls,
        "bytes", (json_int_t)work_bytes(&r->work),
        "layer_bytes", (json_int_t)r->work.layer_bytes,
        "flop", (json_int_t)work_flop(&r->work),
        "time", time_json(r, c),
        "counters", counters_json(r));
    /* clang-format on */
}

/* ---- Reading ---- */

#define BAD(err, ...) error_set(err, PAWL_BAD_INPUT, __VA_ARGS__)

static bool read_positive(double *out, const json_t *value) {
    *out = json_number_value(value);
    return *out >= LEAST_NUMBER && *out <= MOST_NUMBER;
}

static bool read_time(struct result *out, const json_t *time, struct pawl_error *err) {
    const json_t *samples = json_object_get(time, "samples_us");
    const size_t n = json_array_size(samples);
    if (n < 1 || n > TIMING_MAX_SAMPLES)
        return BAD(err, "time.samples_us must list from 1 to %d times", TIMING_MAX_SAMPLES);
    out->timing.n_samples = (int)n;
    for (size_t i = 0; i < n; i++)
        if (!read_positive(&out->timing.us[i], json_array_get(samples, i)))
            return BAD(err, "time.samples_us[%zu] must be a time above 0", i);
    out->waited_share = json_number_value(json_object_get(time, "waited_share"));
    return (out->waited_share >= 0 && out->waited_share <= RESULT_MOST_WAITED) ||
           BAD(err, "time.waited_share must be from 0 to %g", RESULT_MOST_WAITED);
}

static bool read_counters(struct counters *out, const json_t *result, struct pawl_error *err) {
    for (int i = 0; i < N_COUNTERS; i++) {
        const json_t *count = json_object_get(json_object_get(result, "counters"), counter_name(i));
        if (!json_is_integer(count) || json_integer_value(count) < 0)
            return BAD(err, "counters.%s must be a count", counter_name(i));
        out->n[i] = json_number_value(count);
    }
    return true;
}

static bool read_values(struct result *out, const struct saved *s, const json_t *result,
                        struct pawl_error *err) {
    *out = (struct result){0};
    return s->is_simulated ? read_counters(&out->counters, result, err)
                           : read_time(out, json_object_get(result, "time"), err);
}

static bool read_result(struct saved *s, json_t *result, struct pawl_error *err) {
    struct result values;
    const char *name = json_string_value(json_object_get(result, "name"));
    if (!name) return BAD(err, "it has no name");
    if (json_object_get(s->by_name, name)) return BAD(err, "an earlier result has the same name");
    return read_values(&values, s, result, err) &&
           (json_object_set(s->by_name, name, result) == 0 || error_no_memory(err));
}

static bool read_ceiling(double *out, const json_t *object, const char *key,
                         struct pawl_error *err) {
    const json_t *value = json_object_get(object, key);
    return read_positive(out, value) || json_is_null(value) ||
           BAD(err, "the ceiling %s must be a rate above 0, or null", key);
}

static bool read_ceilings(struct ceilings *out, const json_t *ceilings, struct pawl_error *err) {
    bool ok = read_ceiling(&out->memory_bytes, ceilings, "memory_bytes_per_s", err) &&
              read_ceiling(&out->cache_bytes, ceilings, "cache_bytes_per_s", err);
    for (int i = 0; i < N_ARITHMETICS && ok; i++)
        ok = read_ceiling(&out->flop[i], json_object_get(ceilings, "flop_per_s"),
                          arithmetic_name(i), err);
    return ok;
}

static bool check_format(const json_t *root, struct pawl_error *err) {
    const json_t *version = json_object_get(root, "format_version");
    if (!json_is_word(json_object_get(root, "format"), SAVED_FORMAT))
        return BAD(err, "this is not the output of `pawl " SAVED_FORMAT " --json`");
    if (json_integer_value(version) < 1)
        return BAD(err, "format_version must be a whole number from 1");
    if (json_integer_value(version) > SAVED_VERSION)
        return BAD(err,
                   "it has format_version %lld, and this pawl reads up to %d; use a newer pawl",
                   json_integer_value(version), SAVED_VERSION);
    return true;
}

static bool read_run(struct saved *s, struct pawl_error *err) {
    if (!check_format(s->root, err)) return false;
    int is_simulated;
    if (json_unpack(s->root, "{s{ss si sb}}", "engine", "device_detail", &s->device_detail,
                    "threads", &s->n_threads, "simulated", &is_simulated) != 0)
        return BAD(err, "engine must have a device_detail, threads and simulated");
    s->is_simulated = is_simulated;
    if (!read_ceilings(&s->ceilings, json_object_get(s->root, "ceilings"), err)) return false;
    const json_t *results = json_object_get(s->root, "results");
    if (json_array_size(results) == 0) return BAD(err, "it lists no results");
    if (!(s->by_name = json_object())) return error_no_memory(err);
    for (size_t i = 0; i < json_array_size(results); i++)
        if (!read_result(s, json_array_get(results, i), err))
            return error_context(err, "results[%zu]", i);
    return true;
}

bool saved_read(struct saved *out, const char *path, struct pawl_error *err) {
    *out = (struct saved){0};
    struct buf text = {0};
    bool ok = file_read(&text, path, err);
    if (ok && text.n_bytes == 0) ok = BAD(err, "%s is empty", path);
    if (ok) {
        out->root = json_parse(text.data, text.n_bytes, err);
        ok = (out->root && read_run(out, err)) || error_context(err, "%s", path);
    }
    buf_free(&text);
    return ok;
}

void saved_free(struct saved *s) {
    json_decref(s->by_name);
    json_decref(s->root);
    *s = (struct saved){0};
}

bool saved_find(struct result *out, const struct saved *s, const struct result *like) {
    const json_t *result = json_object_get(s->by_name, name_of(like).text);
    struct pawl_error never; /* saved_read took the same values */
    return result && read_values(out, s, result, &never);
}
