/* scripted.c: the pawl program, with a model that writes what it is told to. See scripted.py.
 *
 * The linker sends three of pawl's own calls here. The file that PAWL_SCRIPT names holds the script
 * as int32 token ids. It is read at every pick, so a test may replace it between requests. */
#include "base/file.h"
#include "base/log.h"
#include "runtime/request.h"
#include "tests/support/wrap.h"

#include <stdlib.h>
#include <unistd.h>

WRAP(pawl_engine_create);
WRAP(edits_write);
WRAP(edits_most);

/* Beyond any logit, bias and noise, yet finite, so that a ban or a mask still wins. */
#define RAISE 1000.0f

enum { DRAFT_DEPTH = 4, WRONG_EVERY = 7, HOLD = -2 };

/* Where the script goes on after `token` has come at its index `at`. */
static size_t advance(const int32_t *script, size_t n_script, size_t at, int32_t token,
                      const struct tokenizer *tokenizer) {
    for (size_t i = at; i < n_script && tokenizer_is_added(tokenizer, token); i++)
        if (script[i] == token) return i + 1;
    return at + 1;
}

/* What follows the first n_tokens of the request's tokens and drafts; -1 past the script's end. */
static int32_t read_token(const struct pawl_request *r, int n_tokens) {
    struct buf file = {0};
    struct pawl_error err;
    if (!file_read(&file, getenv("PAWL_SCRIPT"), &err)) {
        log_warning("%s", err.message);
        abort();
    }
    const int32_t *script = (const int32_t *)file.data;
    const size_t n_script = file.n_bytes / sizeof *script;
    size_t at = 0;
    for (int i = r->stats.n_prompt_tokens; i < n_tokens; i++)
        at = advance(script, n_script, at, r->tokens[i], r->setup->tokenizer);
    const int32_t token = at < n_script ? script[at] : -1;
    buf_free(&file);
    return token;
}

static int32_t next_token(const struct pawl_request *r, int n_tokens) {
    int32_t token;
    while ((token = read_token(r, n_tokens)) == HOLD) usleep(1000);
    return token;
}

int wrap_edits_write(const struct edits *e, struct batch_edit *out, const int32_t *tokens,
                     int n_tokens) {
    const struct pawl_request *r =
        (const struct pawl_request *)((const char *)e - offsetof(struct pawl_request, edits));
    const int32_t token = next_token(r, n_tokens);
    int n = real_edits_write(e, out, tokens, n_tokens), at = 0;
    if (token < 0) return n;
    while (at < n && out[at].token != token) at++;
    if (at == n) out[n++] = (struct batch_edit){token, 1, 0};
    out[at].add += RAISE;
    return n;
}

int wrap_edits_most(const struct edits *e) { return real_edits_most(e) + 1; }

static bool propose(void *user, struct pawl_draft *const requests[], int n_requests) {
    (void)user;
    for (int i = 0; i < n_requests; i++) {
        struct pawl_draft *d = requests[i];
        const struct pawl_request *r = request_of_draft(d);
        while (d->n_drafts < d->n_wanted) {
            const int position = d->n_tokens + d->n_drafts;
            const int32_t token = next_token(r, position);
            if (token < 0) break;
            const bool is_wrong = (position - r->stats.n_prompt_tokens + 1) % WRONG_EVERY == 0;
            d->drafts[d->n_drafts++] = is_wrong ? token ^ 1 : token;
        }
    }
    return false;
}

struct pawl_engine *wrap_pawl_engine_create(const struct pawl_options *options,
                                            struct pawl_error *err) {
    struct pawl_drafter drafter;
    pawl_drafter_init(&drafter, sizeof drafter);
    drafter.propose = propose;
    struct pawl_options scripted = *options;
    if (!scripted.draft) scripted.drafter = &drafter;
    if (!scripted.draft_depth) scripted.draft_depth = DRAFT_DEPTH;
    return real_pawl_engine_create(&scripted, err);
}
