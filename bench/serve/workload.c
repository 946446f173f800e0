#include "bench/serve/workload.h"

#include "base/json.h"
#include "base/util.h"

#include <math.h>

/* clang-format off */
static const char *const words[] = {
    "time", "year", "people", "way", "day", "man", "thing", "woman", "life", "child", "world",
    "school", "state", "family", "student", "group", "country", "problem", "hand", "part", "place",
    "case", "week", "company", "system", "program", "question", "work", "number", "night", "point",
    "home", "water", "room", "mother", "area", "money", "story", "fact", "month", "book", "eye",
    "job", "word", "side", "kind", "head", "house", "friend", "father", "power", "hour", "game",
    "line", "end", "law", "car", "city", "name", "team", "idea", "body", "face", "door", "river",
    "tree", "road", "light", "stone", "fire", "table", "paper", "music", "field", "window", "garden",
    "make", "take", "see", "come", "think", "look", "want", "give", "use", "find", "tell", "ask",
    "feel", "try", "leave", "call", "keep", "hold", "bring", "write", "stand", "read", "open",
    "walk", "good", "new", "first", "last", "long", "great", "little", "old", "big", "high",
    "small", "large", "next", "early", "young", "green", "cold", "dark", "the", "and", "with",
    "from", "under", "over", "near", "after", "before", "between",
};
/* clang-format on */

/* Each thing that is drawn has its own random sequence. */
enum draw { DRAW_PAUSE, DRAW_PREFIX, DRAW_PROMPT, DRAW_REPLY };

static uint64_t draw(uint64_t key, enum draw what, int number, int turn) {
    return random_at(random_at(random_at(key, what), (uint64_t)number), (uint64_t)turn);
}

/* From 0 up to, but not including, 1. */
static double uniform(uint64_t bits) { return (double)(bits >> 11) * 0x1p-53; }

double workload_pause_ms(const struct workload *w, int number) {
    return -1e3 * log1p(-uniform(draw(w->shape_key, DRAW_PAUSE, number, 0))) / w->plan->rate;
}

static int draw_length(const struct workload *w, const struct dialogue *d, enum draw what,
                       int mean) {
    const double reach = 2 * uniform(draw(w->shape_key, what, d->number, d->turn)) - 1;
    return max_int(1, (int)lround(mean * (1 + reach * w->plan->length_spread)));
}

/* The words need no escapes, so they can stand in JSON as in plain text. */
static void add_words(struct dialogue *d, bool is_chat, const char *role, uint64_t key,
                      int n_words) {
    struct buf *out = &d->history;
    if (out->n_bytes) buf_add_char(out, is_chat ? ',' : '\n');
    if (is_chat) buf_printf(out, "{\"role\":\"%s\",\"content\":\"", role);
    for (int i = 0; i < n_words; i++) {
        if (i) buf_add_char(out, ' ');
        buf_add_string(out, words[random_at(key, (uint64_t)i) % COUNT_OF(words)]);
    }
    if (is_chat) buf_add_string(out, "\"}");
}

static bool write_turn(const struct workload *w, struct dialogue *d, struct pawl_error *err) {
    const struct load_plan *plan = w->plan;
    add_words(d, plan->is_chat, "user", draw(w->words_key, DRAW_PROMPT, d->number, d->turn),
              draw_length(w, d, DRAW_PROMPT, plan->prompt_tokens));

    struct buf *body = &d->body;
    buf_truncate(body, 0);
    buf_add(body, w->common.data, w->common.n_bytes);
    if (!json_object_get(plan->extra_body, "max_tokens"))
        buf_printf(body, ",\"max_tokens\":%d", draw_length(w, d, DRAW_REPLY, plan->reply_tokens));
    if (plan->is_chat) {
        buf_add_string(body, ",\"messages\":[");
        buf_add(body, d->history.data, d->history.n_bytes);
        buf_add_char(body, ']');
    } else {
        buf_add_string(body, ",\"prompt\":");
        json_write_string(body, d->history.data, d->history.n_bytes);
    }
    buf_add_char(body, '}');
    return buf_check(&d->history, err) && buf_check(body, err);
}

bool workload_begin(const struct workload *w, struct dialogue *d, int number,
                    struct pawl_error *err) {
    const struct load_plan *plan = w->plan;
    d->number = number;
    d->turn = 0;
    d->n_turns = min_int(w->n_turns, w->n_requests - number * w->n_turns);
    buf_truncate(&d->history, 0);
    if (plan->prefix_tokens) {
        const uint64_t which =
            draw(w->shape_key, DRAW_PREFIX, number, 0) % (uint64_t)plan->prefixes;
        add_words(d, plan->is_chat, "system", draw(w->words_key, DRAW_PREFIX, (int)which, 0),
                  plan->prefix_tokens);
    }
    return write_turn(w, d, err);
}

bool workload_continue(const struct workload *w, struct dialogue *d, const struct buf *content,
                       const struct buf *reasoning, struct pawl_error *err) {
    struct buf *out = &d->history;
    if (w->plan->is_chat) {
        buf_add_string(out, ",{\"role\":\"assistant\",\"content\":");
        json_write_string(out, buf_text(content), content->n_bytes);
        if (reasoning->n_bytes) {
            buf_add_string(out, ",\"reasoning_content\":");
            json_write_string(out, reasoning->data, reasoning->n_bytes);
        }
        buf_add_char(out, '}');
    } else {
        buf_add(out, content->data, content->n_bytes);
    }
    d->turn++;
    return write_turn(w, d, err);
}

void dialogue_free(struct dialogue *d) {
    buf_free(&d->history);
    buf_free(&d->body);
}

static bool write_common(struct buf *out, const char *model, json_t *extra,
                         struct pawl_error *err) {
    json_t *members = json_pack("{s{sb} si sb}", "stream_options", "include_usage", true,
                                "temperature", 0, "ignore_eos", true);
    if (!members || (extra && json_object_update(members, extra) != 0)) out->failed = true;
    buf_add_string(out, "{\"stream\":true,\"model\":");
    json_write_string(out, model, strlen(model));
    const char *key;
    json_t *value;
    json_object_foreach(members, key, value) {
        if (json_is_null(value)) continue;
        buf_add_char(out, ',');
        json_write_string(out, key, strlen(key));
        buf_add_char(out, ':');
        json_write(out, value);
    }
    json_decref(members);
    return buf_check(out, err);
}

bool workload_init(struct workload *w, const struct load_plan *plan, const char *model,
                   bool is_warm_up, struct pawl_error *err) {
    const uint64_t key = random_at((uint64_t)plan->seed, is_warm_up);
    *w = (struct workload){
        .plan = plan,
        .n_turns = is_warm_up ? 1 : plan->turns,
        .n_requests = is_warm_up ? plan->warm_up : plan->requests,
        .shape_key = key,
        .words_key = random_at(mix64(key), (uint64_t)plan->salt),
    };
    w->n_conversations = ceil_div(w->n_requests, w->n_turns);
    return write_common(&w->common, model, plan->extra_body, err);
}

void workload_free(struct workload *w) { buf_free(&w->common); }
