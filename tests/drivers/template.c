/* Renders templates. Reads [{"template": SOURCE, "variables": OBJECT}, ...] on stdin, and prints an
 * array with {"text": TEXT} or {"error": MESSAGE} for each. */
#include "loader/template/template.h"
#include "base/json.h"

#include <stdio.h>

static json_t *render(const json_t *job) {
    const json_t *source = json_object_get(job, "template");
    const struct template_input in = {.variables = json_object_get(job, "variables")};
    struct template_output out = {0};
    struct pawl_error err;
    struct template *tp =
        template_create(json_string_value(source), json_string_length(source), &err);
    json_t *result = tp && template_render(tp, &out, &in, &err)
                         ? json_pack("{ss%}", "text", buf_text(&out.text), out.text.n_bytes)
                         : json_pack("{ss}", "error", err.message);
    template_output_free(&out);
    template_destroy(tp);
    return result;
}

int main(void) {
    json_t *jobs = json_loadf(stdin, JSON_ALLOW_NUL, NULL), *results = json_array();
    for (size_t i = 0; i < json_array_size(jobs); i++)
        json_array_append_new(results, render(json_array_get(jobs, i)));
    const bool ok = jobs && json_dumpf(results, stdout, JSON_COMPACT) == 0;
    json_decref(results);
    json_decref(jobs);
    return ok ? 0 : 1;
}
