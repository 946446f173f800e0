/* Drafts leave no trace. A drafter that knows the replies is right for exactly as long as a script
 * says, and all that comes out, the stored state too, is compared with decoding one at a time. */
#include "tests/support/rig.h"
#include "tests/support/stepper.h"

enum { N_LONG = 5, N_REQUESTS = 10, MOST_POSITIONS = 300 };
enum { MOST_CASES = PAWL_MAX_DRAFTS * (PAWL_MAX_DRAFTS + 3) / 2 };

struct draft_case {
    int depth, n_right;
};

/* Every case up to a depth is played. The long replies leave room for them all. */
struct extent {
    int depth, n_long_reply, n_longest_prompt;
};
static const struct extent whole = {PAWL_MAX_DRAFTS, 215, 60}, brief = {4, 16, 29};

struct trial {
    struct extent extent;
    uint64_t seed, n_drawn;
    struct reply *plain[N_REQUESTS], *drafted[N_REQUESTS];
    uint64_t hashes[N_REQUESTS][MOST_POSITIONS]; /* of the plain state; 0 where none was seen */
    struct draft_case cases[MOST_CASES];         /* those left to play */
    int n_cases, n_drafts, n_right;
    int n_across_pages, page_tokens;
    int n_states, n_wrong_states;
};

static int draw(struct trial *t, int n) { return (int)(random_at(t->seed, t->n_drawn++) % n); }

static struct reply *request(const struct trial *t, int i) {
    static const struct pawl_text stops[] = {{"e", 1}, {"th", 2}};
    static const struct pawl_bias bias[] = {{7, 3}, {8, -100}, {300, 2}};
    const int n_prompt = i == N_LONG - 1 ? t->extent.n_longest_prompt : 1 + 7 * i;
    struct reply *r =
        reply_prepare(n_prompt, i < N_LONG ? t->extent.n_long_reply : 40, (int)t->seed + i);
    struct pawl_sampling *s = &r->sampling;
    if (i % 2 == 0) s->temperature = 0;
    if (i < 4)
        s->repetition_penalty = 1.3f, s->frequency_penalty = 0.2f, s->presence_penalty = 0.4f;
    if (i == 1 || i == 2) s->dry_multiplier = 1, s->dry_allowed_length = 1, s->lz_penalty = 0.5f;
    if (i == 3) s->top_k = 40, s->top_p = 0.9f, s->min_p = 0.01f, s->top_n_sigma = 2;
    if (i == 3) r->options.logit_bias = bias, r->options.n_logit_bias = COUNT_OF(bias);
    if (i == 4) r->options.prompt_logprobs = 1;

    if (i == 5) r->options.stop = stops, r->options.n_stop = COUNT_OF(stops), s->min_tokens = 9;
    if (i == 6 || i == 7) s->min_tokens = 5 + i, s->ignore_eos = false;
    if (i == 8) s->repetition_detection = (__typeof__(s->repetition_detection)){1, 4, 11};
    if (i == 9) s->max_tokens = 2;
    return r;
}

/* Requests 6 and 7 end as soon as they may, and request 8 loops. */
static void submit(struct stepper *s, struct reply *r, int i) {
    const struct pawl_bias pull = {i == 8 ? 50 : s->setup.generation.end_tokens[0], 100};
    if (i >= 6 && i <= 8) r->options.logit_bias = &pull, r->options.n_logit_bias = 1;
    stepper_submit(s, r);
    r->options.logit_bias = NULL;
}

static int index_of(struct reply *const replies[], const void *user) {
    int i = 0;
    while (replies[i] != user) i++;
    return i;
}

/* A case counts as played only if the reply goes on for long enough to show all of it. Other drafts
 * are right, but for the first that reach into a new page. */
static struct draft_case next_case(struct trial *t, int n_tokens, int n_wanted, int n_left) {
    const int i = t->n_cases ? draw(t, t->n_cases) : 0;
    const struct draft_case c = t->cases[i];
    if (t->n_cases && c.depth <= n_wanted && c.n_right < n_left) {
        t->cases[i] = t->cases[--t->n_cases];
        return c;
    }
    if (!t->n_across_pages && (n_tokens - 1) % t->page_tokens + n_wanted >= t->page_tokens)
        return (struct draft_case){n_wanted, 0};
    return (struct draft_case){n_wanted, min_int(n_wanted, n_left)};
}

static bool propose(void *trial, struct pawl_draft *const requests[], int n_requests) {
    struct trial *t = trial;
    for (struct pawl_draft *const *d = requests; d < requests + n_requests; d++) {
        const struct reply *plain = t->plain[index_of(t->drafted, (*d)->user)];
        const int n_emitted = (*d)->n_tokens - (int)plain->prompt.n_ids;
        const int n_left = max_int(0, plain->n_reply_tokens - n_emitted);
        const int32_t *truth = plain->tokens + plain->n_tokens - n_left;
        const struct draft_case c = next_case(t, (*d)->n_tokens, (*d)->n_wanted, n_left);

        /* The drafts after the wrong one are right again, and must not count. */
        for (int i = 0; i < c.depth; i++) (*d)->drafts[i] = truth[i] ^ (i == c.n_right);
        (*d)->n_drafts = c.depth;
        t->n_drafts += c.depth;
        t->n_right += c.n_right;
        t->n_across_pages += ((*d)->n_tokens + c.n_right - 1) / t->page_tokens !=
                             ((*d)->n_tokens + c.depth - 1) / t->page_tokens;
    }
    return false;
}

/* Requests join one by one, so drafts share their steps with prompts and with each other. */
static void run(struct trial *t, struct stepper *s, struct reply *replies[]) {
    int n_submitted = 0;
    for (bool busy = true; busy || n_submitted < N_REQUESTS;) {
        if (n_submitted < N_REQUESTS) {
            submit(s, replies[n_submitted] = request(t, n_submitted), n_submitted);
            n_submitted++;
        }
        busy = stepper_step(s);
        for (const struct pawl_request *r = s->live; r; r = r->next) {
            if (!r->n_computed) continue;
            uint64_t *wanted =
                &t->hashes[index_of(replies, r->user)][r->n_computed - r->n_unfolded];
            if (replies == t->plain) *wanted = stepper_state_hash(s, r);
            if (replies == t->plain || !*wanted) continue;
            t->n_states++;
            t->n_wrong_states += stepper_state_hash(s, r) != *wanted;
        }
    }
}

static struct trial *play(const char *model, const char *device, struct extent extent,
                          uint64_t seed, void (*damage)(struct stepper *s)) {
    struct trial *t = calloc(1, sizeof *t);
    if (!t) abort();
    t->seed = seed, t->extent = extent;
    for (int depth = 1; depth <= extent.depth; depth++)
        for (int n = 0; n <= depth; n++) t->cases[t->n_cases++] = (struct draft_case){depth, n};

    struct stepper s;
    struct pawl_options options = {.model = model,
                                   .device = device,
                                   .context = MOST_POSITIONS,
                                   .chunk = 24,
                                   .max_batch = N_REQUESTS,
                                   .draft = "none"};
    stepper_open(&s, options);
    run(t, &s, t->plain);
    stepper_close(&s);

    options.draft = NULL;
    options.draft_depth = extent.depth;
    options.drafter = &(struct pawl_drafter){sizeof *options.drafter, t, .propose = propose};
    stepper_open(&s, options);
    t->page_tokens = s.setup.pool.page_tokens;
    if (damage) damage(&s);
    run(t, &s, t->drafted);
    stepper_close(&s);
    return t;
}

static void trial_free(struct trial *t) {
    for (int i = 0; i < N_REQUESTS; i++) free(t->plain[i]), free(t->drafted[i]);
    free(t);
}

static void check_every_case(const char *model, const char *device, struct extent extent,
                             int n_seeds) {
    static const enum pawl_stop stops[N_REQUESTS - N_LONG] = {
        PAWL_STOP_STRING, PAWL_STOP_END_TOKEN, PAWL_STOP_END_TOKEN, PAWL_STOP_REPETITION,
        PAWL_STOP_LENGTH};
    for (uint64_t seed = 100; seed < 100 + (uint64_t)n_seeds; seed++) {
        struct trial *t = play(model, device, extent, seed, NULL);

        int n_drafts = 0, n_accepted = 0;
        for (int i = 0; i < N_REQUESTS; i++) {
            expect_same_reply(t->drafted[i], t->plain[i], model);
            cr_expect_eq(t->drafted[i]->stats.stop,
                         i < N_LONG ? PAWL_STOP_LENGTH : stops[i - N_LONG]);
            n_drafts += t->drafted[i]->stats.n_drafts;
            n_accepted += t->drafted[i]->stats.n_drafts_accepted;
        }
        cr_expect_eq(t->n_wrong_states, 0, "of %d states, with seed %d", t->n_states, (int)seed);

        cr_expect_eq(t->n_cases, 0, "every case was played");
        cr_expect_eq(n_drafts, t->n_drafts, "and verified whole");
        cr_expect_eq(n_accepted, t->n_right);
        cr_expect_geq(t->n_states, extent.depth * (extent.depth + 3) / 2 - N_REQUESTS);
        if (extent.depth == whole.depth)
            cr_expect_gt(t->n_across_pages, 0, "%s: some went back into an earlier page", model);
        trial_free(t);
    }
}

TEST_ON_KERNELS(rollback, every_accepted_length_at_every_depth_gives_the_bits_of_plain_decoding) {
    check_every_case(TINY("qwen3_5"), device, whole, is_cuda(device) ? 1 : 4);
}

/* A simulated GPU would take most of a minute over the whole. */
TEST_ON_KERNELS(rollback, so_it_does_with_experts_mamba_and_short_convolutions) {
    static const char *const models[] = {TINY("nemotron_h_latent"), TINY("lfm2"),
                                         TINY("nemotron_h"),        TINY("granitemoehybrid"),
                                         TINY("qwen3_5_moe"),       TINY("qwen3_moe")};
    for (size_t m = 0; m < COUNT_OF(models); m++)
        check_every_case(models[m], device, is_cuda(device) ? brief : whole, 1);
}

/* ---- The test can fail: each of these folds gives all logged rows the values of the last. ---- */

static struct backend_ops sound;

static void broken_delta_net(struct backend *be, struct tensor *y, const struct tensor *qkv,
                             const struct tensor *gates, const struct delta_net *d) {
    struct delta_net broken = *d;
    broken.log.stride = 0;
    sound.delta_net(be, y, qkv, gates, &broken);
}

static void broken_conv(struct backend *be, struct tensor *y, const struct tensor *x,
                        const struct conv *c) {
    struct conv broken = *c;
    broken.log.stride = 0;
    sound.conv(be, y, x, &broken);
}

static void broken_mamba(struct backend *be, struct tensor *y, const struct tensor *vbc,
                         const struct tensor *gates, const struct mamba *m) {
    struct mamba broken = *m;
    broken.log.stride = 0;
    sound.mamba(be, y, vbc, gates, &broken);
}

static void break_mamba(struct stepper *s) { sound = s->ops, s->ops.mamba = broken_mamba; }
static void break_delta_net(struct stepper *s) {
    sound = s->ops, s->ops.delta_net = broken_delta_net;
}
static void break_conv(struct stepper *s) { sound = s->ops, s->ops.conv = broken_conv; }

Test(rollback, a_broken_fold_shows_in_the_state_and_in_the_logprobs) {
    static const struct {
        const char *model;
        void (*damage)(struct stepper *s);
    } faults[] = {{TINY("qwen3_5"), break_delta_net},
                  {TINY("qwen3_5"), break_conv},
                  {TINY("nemotron_h_latent"), break_mamba},
                  {TINY("lfm2"), break_conv}};
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        struct trial *t = play(faults[i].model, rig_require("cpu"), whole, 100, faults[i].damage);

        cr_expect_gt(t->n_wrong_states, t->n_states / 2);
        cr_expect_not(is_same_reply(t->drafted[0], t->plain[0]));
        trial_free(t);
    }
}
