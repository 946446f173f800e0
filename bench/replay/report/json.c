#include "bench/replay/report/json.h"

#include "base/json_build.h"
#include "bench/figures_json.h"

#include <math.h>

static json_t *text_json(const char *text) {
    return text ? json_string_nocheck(text) : json_null();
}
static json_t *real_json(double value) { return isfinite(value) ? json_real(value) : json_null(); }
static json_t *count_json(int n) { return n ? json_integer(n) : json_null(); }

/* ---- Runs ---- */

static json_t *figures_json(const struct figures *f) {
    /* clang-format off */
    return json_pack("{s{sI sI sI sI sI} s{sI sI sI} sf sf sf sf sf so so so so so sI sI sI so}",
        "requests",
            "completed", (json_int_t)f->n_completed,
            "refused", (json_int_t)f->n_refused,
            "too_long", (json_int_t)f->n_too_long,
            "good", (json_int_t)f->n_good,
            "stopped_early", (json_int_t)f->n_stopped_early,
        "tokens",
            "prompt", (json_int_t)f->n_prompt_tokens,
            "reply", (json_int_t)f->n_reply_tokens,
            "cached", (json_int_t)f->n_cached_tokens,
        "requests_per_s", f->requests_per_s,
        "good_requests_per_s", f->good_requests_per_s,
        "prompt_tokens_per_s", f->prompt_tokens_per_s,
        "reply_tokens_per_s", f->reply_tokens_per_s,
        "total_tokens_per_s", f->total_tokens_per_s,
        "first_token_ms", percentiles_json(f->first_token_ms),
        "token_gap_ms", percentiles_json(f->token_gap_ms),
        "longest_gap_ms", percentiles_json(f->longest_gap_ms),
        "latency_ms", percentiles_json(f->latency_ms),
        "hit_rate", real_json(f->hit_rate),
        "preemptions", (json_int_t)f->n_preemptions,
        "drafts", (json_int_t)f->n_drafts,
        "drafts_accepted", (json_int_t)f->n_drafts_accepted,
        "draft_acceptance", real_json(f->draft_acceptance));
    /* clang-format on */
}

static json_t *clients_json(const struct summary *s) {
    json_t *clients = s->n_clients ? json_array() : json_null();
    for (int i = 0; i < s->n_clients; i++) {
        json_t *head = json_pack("{si so}", "client", i, "name", text_json(s->client_names[i]));
        clients = json_with_item(clients, json_with_members(head, figures_json(&s->clients[i])));
    }
    return clients;
}

static json_t *values_json(const struct policy *p) {
    json_t *values = json_object();
    for (const struct pawl_policy_parameter *q = p->table->parameters; q && q->key; q++)
        values = json_unless_failed(
            values, json_object_set_new_nocheck(values, q->key, real_json(*policy_value(p, q))));
    return values;
}

static json_t *run_json(const struct study_run *run) {
    const struct summary *s = &run->summary;
    /* clang-format off */
    json_t *head = json_pack("{so so sf si sf}",
        "policy", text_json(run->policy->text),
        "parameters", values_json(&run->policy->opened),
        "load", run->load,
        "replicas", run->n_replicas,
        "elapsed_s", s->elapsed_ms / 1e3);
    json_t *tail = json_pack("{so so so sI sI so}",
        "chunk_gap_ms", percentiles_json(s->all.chunk_gap_ms),
        "utilisation", real_json(s->all.utilisation),
        "fairness", real_json(s->all.fairness),
        "steps", (json_int_t)s->n_steps,
        "rows", (json_int_t)s->n_rows,
        "clients", clients_json(s));
    /* clang-format on */
    return json_with_members(json_with_members(head, figures_json(&s->all)), tail);
}

/* ---- The setting ---- */

static json_t *workload_json(const struct generate_plan *plan) {
    if (!plan) return json_null();
    /* clang-format off */
    return json_pack("{so si si si so si si si si}",
        "rate", setting_json(plan->rate),
        "turns", plan->turns,
        "prompt_tokens", plan->prompt_tokens,
        "reply_tokens", plan->reply_tokens,
        "length_spread", setting_json(plan->length_spread),
        "prefix_tokens", plan->prefix_tokens,
        "prefixes", plan->prefixes,
        "clients", plan->clients,
        "seed", plan->seed);
    /* clang-format on */
}

static json_t *trace_json(const struct study *study) {
    const struct trace *t = study->setting.trace;
    const struct study_demand demand = study_demand(study);
    /* clang-format off */
    return json_pack("{so so ss si si si sI sI sf}",
        "path", text_json(study->trace_path),
        "workload", workload_json(study->workload),
        "format", t->format,
        "requests", t->n_requests,
        "skipped", t->n_skipped,
        "clients", t->n_clients,
        "prompt_tokens", (json_int_t)demand.n_prompt_tokens,
        "reply_tokens", (json_int_t)demand.n_reply_tokens,
        "duration_s", demand.duration_s);
    /* clang-format on */
}

static json_t *engine_json(const struct replay_setting *setting, const struct cost_engine *engine) {
    const struct pawl_options *options = &setting->options;
    /* clang-format off */
    return json_pack("{si si si si sI sb so so so so so}",
        "context", engine->context,
        "max_batch", engine->max_batch,
        "chunk", engine->chunk,
        "blocks", engine->n_blocks,
        "block_bytes", (json_int_t)engine->footprint.block_bytes,
        "prefix_cache", !options->no_prefix_cache,
        "chunk_ms", setting_json(options->chunk_ms),
        "max_queue", count_json(options->max_queue),
        "queue_timeout", setting_json(options->queue_timeout),
        "draft_depth", count_json(options->draft_depth),
        "acceptance", real_json(setting->acceptance >= 0 ? setting->acceptance : NAN));
    /* clang-format on */
}

json_t *study_json(const struct study *study) {
    const struct replay_setting *setting = &study->setting;
    json_t *runs = json_array();
    for (int i = 0; i < study->n_runs; i++) runs = json_with_item(runs, run_json(&study->runs[i]));
    /* clang-format off */
    return json_pack("{sb so so so s{ss so so so} so}",
        "simulated", true,
        "trace", trace_json(study),
        "cost_model", cost_model_json(setting->cost),
        "engine", engine_json(setting, &study->runs->summary.engine),
        "plan",
            "routing", study_routing_names[setting->routing],
            "concurrency", count_json(setting->concurrency),
            "max_first_token_ms", setting_json(study->limits.first_token_ms),
            "max_token_gap_ms", setting_json(study->limits.token_gap_ms),
        "runs", runs);
    /* clang-format on */
}

/* ---- Policies ---- */

static json_t *policy_json(const struct study_policy *policy) {
    const struct policy *p = &policy->opened;
    json_t *parameters = json_array();
    for (const struct pawl_policy_parameter *q = p->table->parameters; q && q->key; q++)
        parameters = json_with_item(
            parameters, json_pack("{so so so so so}", "key", text_json(q->key), "value",
                                  real_json(*policy_value(p, q)), "least", real_json(q->least),
                                  "most", real_json(q->most), "help", text_json(q->help)));
    return json_pack("{so so so so}", "policy", text_json(policy->text), "name",
                     text_json(p->table->name), "summary", text_json(p->table->summary),
                     "parameters", parameters);
}

json_t *study_policies_json(const struct study *study) {
    json_t *policies = json_array();
    for (int i = 0; i < study->n_policies; i++)
        policies = json_with_item(policies, policy_json(&study->policies[i]));
    return json_pack("{so}", "policies", policies);
}
