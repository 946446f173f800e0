#include "server/api/reply.h"

#include "base/mem.h"
#include "base/util.h"
#include "server/api/format.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

enum { MAX_GATHERED_BYTES = 128 << 20 };

/* Unique within a process, and very likely beyond it. It need not be hard to guess. */
static uint64_t new_key(const struct api_model *model) {
    static atomic_ullong n_keys;
    const uint64_t seed = mix64((uint64_t)model->loaded_at << 32 ^ (uint64_t)getpid());
    return random_at(seed ^ (uintptr_t)model, atomic_fetch_add(&n_keys, 1));
}

void reply_destroy(struct reply *r) {
    if (!r) return;
    for (int i = 0; r->choices && i < r->n_choices; i++) choice_free(&r->choices[i]);
    mem_free(r->choices);
    mem_free(r->stats);
    mem_free(r);
}

struct reply *reply_create(const struct api_request *request, struct pawl_error *err) {
    struct reply *r = mem_alloc(sizeof *r, err);
    if (!r) return NULL;
    *r = (struct reply){.request = request,
                        .key = new_key(request->model),
                        .created_at = time(NULL),
                        .n_choices = api_request_n_choices(request)};
    snprintf(r->id, sizeof r->id, "%s%016" PRIx64, request->format->id_prefix, r->key);

    r->choices = mem_array((size_t)r->n_choices, sizeof *r->choices, err);
    r->stats = mem_array((size_t)r->n_choices, sizeof *r->stats, err);
    if (!r->choices || !r->stats) {
        reply_destroy(r);
        return NULL;
    }
    for (int i = 0; i < r->n_choices; i++) r->choices[i].prompt = &request->prompts[i / request->n];
    for (int i = 0; i < request->n_prompts; i++)
        r->usage.n_prompt_tokens += (long long)request->prompts[i].tokens.n_ids;
    return r;
}

size_t reply_bytes(const struct reply *r) { return r->n_gathered_bytes; }

const char *reply_id(const struct reply *r) { return r->id; }

bool reply_is_complete(const struct reply *r) { return r->n_ended == r->n_choices; }

static bool gather(struct reply *r, struct api_choice *c, const struct pawl_event *event,
                   struct pawl_error *err) {
    const size_t n_before = choice_bytes(c);
    if (!choice_add(c, r->request, event, err)) return false;
    if (r->request->stream) return true;
    r->n_gathered_bytes += choice_bytes(c) - n_before;
    return r->n_gathered_bytes <= MAX_GATHERED_BYTES ||
           error_set(err, PAWL_BAD_INPUT,
                     "the reply is over the limit of %d bytes; stream it, or ask for fewer "
                     "choices or logprobs",
                     MAX_GATHERED_BYTES);
}

static void end_choice(struct reply *r, int index, const struct pawl_stats *stats) {
    r->stats[index] = *stats;
    r->choices[index].stats = &r->stats[index];
    if (++r->n_ended == r->n_choices) r->usage = usage_sum(r->stats, r->n_choices, r->request->n);
}

bool reply_add(struct reply *r, struct buf *out, int index, const struct pawl_event *event,
               struct pawl_error *err) {
    const bool is_token = event->kind == PAWL_EVENT_TOKEN, is_end = event->kind == PAWL_EVENT_END;
    if (!gather(r, &r->choices[index], event, err)) return false;
    r->usage.n_reply_tokens += is_token;
    if (is_end) end_choice(r, index, event->stats);

    const struct api_format *format = r->request->format;
    if (r->request->stream && (is_token || is_end)) format->write_news(out, r, index, event);
    if (!r->request->stream && reply_is_complete(r)) format->write_whole(out, r);
    return buf_check(out, err);
}

void reply_write_heartbeat(struct reply *r, struct buf *out) {
    r->request->format->write_heartbeat(out, r);
}

void reply_write_failure(struct reply *r, struct buf *out, int status,
                         const struct pawl_error *error) {
    r->request->format->write_failure(out, r, status, error);
}
