/* inspect.c: `pawl inspect` describes a model and its memory, and loads no weights. */
#include "base/json_build.h"
#include "loader/checkpoint.h"
#include "tools/cli/cli.h"
#include "tools/cli/output.h"
#include "tools/cli/output_json.h"

#include <inttypes.h>
#include <string.h>

enum { FORMAT_VERSION = 1 };

struct inspect_flags {
    bool tensors, json;
};

#define FLAG(member) FIELD_OF(struct inspect_flags, member)
static const struct field fields[] = {
    {FLAG(tensors), FIELD_BOOL, 0, 0, 1, "list every tensor"},
    {FLAG(json), FIELD_BOOL, 0, 0, 1, "print the description as JSON"},
    {0},
};

static const char *format_name(const struct checkpoint *c) {
    return c->gguf ? "GGUF" : "safetensors";
}

static json_int_t count_of(const json_t *total, const char *key) {
    return json_integer_value(json_object_get(total, key));
}

/* {"Q8_0": {"tensors": 211, "bytes": 142884864}, ...}, or NULL without memory. */
static json_t *total_by_type(const struct checkpoint *c) {
    json_t *totals = json_object();
    for (size_t i = 0; i < c->n_tensors; i++) {
        const struct checkpoint_tensor *t = &c->tensors[i];
        const json_t *before = json_object_get(totals, t->type_name);
        json_t *total = json_pack("{sI sI}", "tensors", count_of(before, "tensors") + 1, "bytes",
                                  count_of(before, "bytes") + (json_int_t)t->n_bytes);
        totals = json_with_member(totals, t->type_name, total);
    }
    return totals;
}

static json_t *list_tensors(const struct checkpoint *c) {
    json_t *list = json_array();
    for (size_t i = 0; i < c->n_tensors; i++) {
        const struct checkpoint_tensor *t = &c->tensors[i];
        json_t *shape = json_array();
        for (int d = 0; d < t->n_dims; d++) shape = json_with_item(shape, json_integer(t->dims[d]));
        list = json_with_item(list, json_pack("{so ss so sI}", "name", output_json_string(t->name),
                                              "type", t->type_name, "shape", shape, "bytes",
                                              (json_int_t)t->n_bytes));
    }
    return list;
}

static bool print_json(const struct cli_call *call, const struct pawl_info *info,
                       const struct checkpoint *c, json_t *totals, struct pawl_error *err) {
    const struct inspect_flags *flags = call->flags;
    json_t *body = json_pack("{s{so ss sO} so}", "checkpoint", "path", output_json_string(c->path),
                             "format", format_name(c), "types", totals, "tensors",
                             flags->tensors ? list_tensors(c) : json_null());
    return output_json(output_json_head("inspect", FORMAT_VERSION, call, info), body, err);
}

/* A name from the file, followed by spaces up to `n_columns` and at least one. */
static void print_name(const char *name, int n_columns) {
    const size_t n_bytes = strlen(name);
    output_text(stdout, name, n_bytes);
    printf("%*s", n_bytes < (size_t)n_columns ? n_columns - (int)n_bytes : 1, "");
}

static void print_tensors(const struct checkpoint *c) {
    putchar('\n');
    for (size_t i = 0; i < c->n_tensors; i++) {
        const struct checkpoint_tensor *t = &c->tensors[i];
        print_name(t->type_name, 8);
        printf("%10s  ", format_size(t->n_bytes).text);
        print_name(t->name, 0);
        putchar('[');
        for (int d = 0; d < t->n_dims; d++) printf("%s%" PRId64, d ? ", " : "", t->dims[d]);
        puts("]");
    }
}

static void print_text(const struct cli_call *call, const struct pawl_info *info,
                       const struct checkpoint *c, json_t *totals) {
    cli_print_info(stdout, "", call->arguments[0], &call->options, info);
    printf("pool     %s for each token", format_size(info->kv_bytes_per_token).text);
    if (info->state_bytes_per_sequence)
        printf(", and %s for each sequence",
               format_size(info->state_bytes_per_sequence + info->log_bytes_per_sequence).text);
    printf("\nshape    %d layers", info->n_layers);
    if (info->n_recurrent_layers) printf(" (%d recurrent)", info->n_recurrent_layers);
    printf(", width %d, vocabulary %d\n", info->width, info->vocab_size);
    printf("chat     %s\n", info->has_chat_template ? "has a template" : "no template");
    printf("files    %s, at ", format_name(c));
    output_text(stdout, c->path, strlen(c->path));
    printf("\ntensors  %zu\n", c->n_tensors);

    const char *type_name;
    json_t *total;
    json_object_foreach(totals, type_name, total) {
        fputs("  ", stdout);
        print_name(type_name, 8);
        printf("%-5lld %10s\n", (long long)count_of(total, "tensors"),
               format_size((size_t)count_of(total, "bytes")).text);
    }
    const struct inspect_flags *flags = call->flags;
    if (flags->tensors) print_tensors(c);
}

static bool describe(const struct cli_call *call, const struct pawl_info *info,
                     const struct checkpoint *c, struct pawl_error *err) {
    const struct inspect_flags *flags = call->flags;
    json_t *totals = total_by_type(c);
    if (!totals) return error_no_memory(err);
    bool ok = true;
    if (flags->json)
        ok = print_json(call, info, c, totals, err);
    else
        print_text(call, info, c, totals);
    json_decref(totals);
    return ok;
}

static bool inspect(const struct cli_call *call, struct pawl_error *err) {
    struct cli_paths paths;
    const bool found = cli_find_paths(&paths, call->arguments[0], &call->options, err);
    struct pawl_info *info = found ? pawl_inspect(&paths.options, err) : NULL;
    struct checkpoint *c = info ? checkpoint_open(paths.model, err) : NULL;
    const bool ok = c && describe(call, info, c, err);
    checkpoint_close(c);
    pawl_free(info);
    cli_free_paths(&paths);
    return ok;
}

const struct cli_command cli_inspect = {
    .name = "inspect",
    .arguments = {"MODEL"},
    .summary = "describe a model and the memory that it would take",
    .description =
        "Checks a model's files, and prints its shape, its tensors' types, and how memory would\n"
        "be divided under the engine flags. It loads no weights.\n",
    .flags = fields,
    .flags_bytes = sizeof(struct inspect_flags),
    .takes_engine_flags = true,
    .run = inspect,
};
