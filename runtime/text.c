/* The text calls of pawl.h. They touch nothing that the engine thread writes. */
#include "base/clock.h"
#include "base/mem.h"
#include "base/utf8.h"
#include "base/util.h"
#include "runtime/engine.h"
#include "runtime/settings.h"

void pawl_free(void *p) { mem_free(p); }

static struct token_list new_list(const struct pawl_engine *e, bool is_bounded) {
    const int most = max_int(e->setup.info.context, PAWL_BOUNDED_TOKENS);
    return (struct token_list){.max_ids = is_bounded ? (size_t)most : 0};
}

static bool hand_over(struct pawl_tokens *out, const struct token_list *list, double start_ms) {
    *out = (struct pawl_tokens){list->ids, list->n_ids, clock_ms() - start_ms};
    return true;
}

static bool give_up(const struct pawl_engine *e, struct token_list *list, const char *field,
                    struct pawl_error *err) {
    mem_free(list->ids);
    if (err->status == PAWL_CONTEXT_EXCEEDED)
        error_format(err, err->status, field,
                     "This model's maximum context length is %d tokens, but the prompt has more "
                     "than %zu, the most that are counted",
                     e->setup.info.context, list->max_ids);
    return false;
}

bool pawl_tokenize(const struct pawl_engine *e, struct pawl_tokens *out, const char *text,
                   size_t n_bytes, unsigned flags, struct pawl_error *err) {
    const double start_ms = clock_ms();
    const struct text_span whole = {0, n_bytes};
    const struct tokenizer_input input = {.text = text,
                                          .n_bytes = n_bytes,
                                          .add_special = flags & PAWL_TEXT_ADD_SPECIAL,
                                          .continues = flags & PAWL_TEXT_CONTINUES,
                                          .plain = &whole,
                                          .n_plain = !(flags & PAWL_TEXT_CONTROL)};
    struct token_list list = new_list(e, flags & PAWL_TEXT_BOUNDED);
    return tokenizer_encode(e->setup.tokenizer, &list, &input, err)
               ? hand_over(out, &list, start_ms)
               : give_up(e, &list, "prompt", err);
}

bool pawl_tokenize_chat(const struct pawl_engine *e, struct pawl_tokens *out,
                        const struct pawl_chat *chat, struct pawl_error *err) {
    const double start_ms = clock_ms();
    struct pawl_chat ours;
    pawl_chat_init(&ours, sizeof ours);
    if (!settings_adopt(&ours, chat, "pawl_chat", err)) return false;
    struct token_list list = new_list(e, ours.is_bounded);
    return chat_encode(e->setup.chat, &list, &ours, err) ? hand_over(out, &list, start_ms)
                                                         : give_up(e, &list, "messages", err);
}

const char *pawl_chat_template(const struct pawl_engine *e) { return chat_source(e->setup.chat); }

const char *pawl_special_token(const struct pawl_engine *e, const char *name) {
    return json_string_value(json_object_get(e->setup.generation.special_tokens, name));
}

const char *pawl_token_bytes(const struct pawl_engine *e, int32_t id, size_t *n_bytes) {
    return tokenizer_bytes(e->setup.tokenizer, id, n_bytes);
}

char *pawl_detokenize(const struct pawl_engine *e, size_t *n_bytes, const int32_t *ids,
                      size_t n_ids, unsigned flags, struct pawl_error *err) {
    if (!setup_check_tokens(&e->setup, ids, n_ids, "tokens", err)) return NULL;
    struct buf bytes = {0}, text = {0};
    for (size_t i = 0; i < n_ids; i++) {
        size_t n;
        const char *token = pawl_token_bytes(e, ids[i], &n);
        if (flags & PAWL_TEXT_CONTROL || !tokenizer_is_control(e->setup.tokenizer, ids[i]))
            buf_add(&bytes, token, n);
    }
    if (!(flags & PAWL_TEXT_CONTINUES) && tokenizer_prefixes_space(e->setup.tokenizer) &&
        buf_text(&bytes)[0] == ' ')
        buf_consume(&bytes, 1);
    buf_reserve(&text, bytes.n_bytes);
    utf8_repair(&text, bytes.data, bytes.n_bytes, true);
    if (!buf_check(&bytes, err) || !buf_check(&text, err)) buf_free(&text);
    buf_free(&bytes);
    *n_bytes = text.n_bytes;
    return text.data;
}
