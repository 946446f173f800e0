#include "loader/template/template.h"

#include "base/mem.h"
#include "base/utf8.h"
#include "base/util.h"
#include "loader/template/eval.h"

#include <string.h>

/* What each byte of the variables, once converted, adds to a render's limits. */
enum { STEPS_PER_INPUT_BYTE = 4, BYTES_PER_INPUT_BYTE = 32 };

/* No variables, however large, earn more. */
enum { MOST_STEPS = 200000000, MOST_BYTES = 1 << 30 };

struct template {
    struct arena memory;
    const struct node *statements;
};

struct parse_job {
    struct template *tp;
    const char *source;
    size_t n_bytes;
};

static void parse(struct tpl *t, void *arg) {
    const struct parse_job *job = arg;
    job->tp->statements = syntax_parse(t, job->source, job->n_bytes);
}

struct template *template_create(const char *source, size_t n_bytes, struct pawl_error *err) {
    struct template *tp = mem_zalloc(sizeof *tp, err);
    if (!tp) return NULL;
    if (tpl_try(parse, &(struct parse_job){tp, source, n_bytes}, &tp->memory, err)) return tp;
    template_destroy(tp);
    return NULL;
}

void template_destroy(struct template *tp) {
    if (!tp) return;
    arena_free(&tp->memory);
    mem_free(tp);
}

static struct value import(struct tpl *t, const json_t *json, const json_t *trusted);

static bool is_trusted(const json_t *json, const json_t *trusted) {
    for (size_t i = 0; i < json_array_size(trusted); i++)
        if (json_array_get(trusted, i) == json) return true;
    return false;
}

static struct str import_string(struct tpl *t, const json_t *json, const json_t *trusted) {
    return str_decode(t, json_string_value(json), json_string_length(json),
                      is_trusted(json, trusted) ? 0 : STR_DATA);
}

static struct str import_joined(struct tpl *t, const json_t *parts, const json_t *trusted) {
    struct str text = {0};
    for (size_t i = 0; i < json_array_size(parts); i++)
        str_add(t, &text, import_string(t, json_array_get(parts, i), trusted));
    return text;
}

static struct value import_array(struct tpl *t, const json_t *json, const json_t *trusted) {
    if (is_trusted(json_array_get(json, 0), trusted))
        return value_string(import_joined(t, json, trusted));
    const size_t n = json_array_size(json);
    struct value *items = tpl_alloc(t, n, sizeof *items);
    tpl_enter(t);
    for (size_t i = 0; i < n; i++) items[i] = import(t, json_array_get(json, i), trusted);
    tpl_leave(t);
    return value_list(VALUE_LIST, (struct list){{items, n, NULL}});
}

static struct value import_object(struct tpl *t, const json_t *json, const json_t *trusted) {
    struct dict *d = dict_create(t, json_object_size(json));
    const char *key;
    json_t *member;
    tpl_enter(t);
    json_object_foreach((json_t *)json, key, member) {
        const struct value name = value_string(str_decode(t, key, strlen(key), STR_DATA));
        dict_set(t, d, name, import(t, member, trusted));
    }
    tpl_leave(t);
    return value_dict(VALUE_DICT, d);
}

static struct value import(struct tpl *t, const json_t *json, const json_t *trusted) {
    switch (json_typeof(json)) {
    case JSON_OBJECT: return import_object(t, json, trusted);
    case JSON_ARRAY: return import_array(t, json, trusted);
    case JSON_STRING: return value_string(import_string(t, json, trusted));
    case JSON_INTEGER: return value_int(json_integer_value(json));
    case JSON_REAL: return value_float(json_real_value(json));
    case JSON_NULL: return value_none();
    default: return value_bool(json_is_true(json));
    }
}

static void export(struct tpl *t, struct template_output *out, struct str text) {
    for (size_t i = 0; i < str_length(text);) {
        const uint32_t mark = str_marked(text, i) & STR_DATA;
        const size_t start = out->text.n_bytes;
        for (; i < str_length(text) && (str_marked(text, i) & STR_DATA) == mark; i++)
            utf8_add(&out->text, str_code(text, i));
        if (!mark) continue;
        if (!mem_grow(&out->data, &out->capacity, out->n_data + 1, sizeof *out->data, t->err))
            tpl_abandon(t);
        out->data[out->n_data++] = (struct text_span){start, out->text.n_bytes - start};
    }
    if (!buf_check(&out->text, t->err)) tpl_abandon(t);
}

struct render_job {
    const struct template *tp;
    struct template_output *out;
    const struct template_input *in;
};

static void render(struct tpl *t, void *arg) {
    const struct render_job *job = arg;
    struct scope *top = scope_open(t, NULL);
    t->max_bytes = SIZE_MAX / 4; /* the variables' own size is for the caller to limit */
    top->variables = *import_object(t, job->in->variables, job->in->trusted).dict;
    t->max_bytes = min_size(TPL_BASE_BYTES + t->memory.n_bytes * BYTES_PER_INPUT_BYTE, MOST_BYTES);
    t->max_steps = min_size(TPL_BASE_STEPS + t->memory.n_bytes * STEPS_PER_INPUT_BYTE, MOST_STEPS);

    struct str text = {0};
    eval_statements(t, &text, top, job->tp->statements);
    export(t, job->out, text);
}

bool template_render(const struct template *tp, struct template_output *out,
                     const struct template_input *in, struct pawl_error *err) {
    struct arena memory = {0};
    const bool ok = tpl_try(render, &(struct render_job){tp, out, in}, &memory, err);
    arena_free(&memory);
    if (!ok) template_output_free(out);
    return ok;
}

void template_output_truncate(struct template_output *out, size_t n_bytes) {
    buf_truncate(&out->text, n_bytes);
    while (out->n_data && out->data[out->n_data - 1].start >= n_bytes) out->n_data--;
    if (!out->n_data) return;
    struct text_span *last = &out->data[out->n_data - 1];
    if (last->n_bytes > n_bytes - last->start) last->n_bytes = n_bytes - last->start;
}

void template_output_free(struct template_output *out) {
    buf_free(&out->text);
    mem_free(out->data);
    *out = (struct template_output){0};
}
