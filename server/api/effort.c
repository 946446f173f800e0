#include "server/api/effort.h"

#include <stdio.h>
#include <string.h>

const char *const effort_names[] = {"none", "minimal", "low", "medium",
                                    "high", "xhigh",   "max", NULL};

static bool template_has_levels(const struct pawl_engine *engine) {
    const char *source = pawl_chat_template(engine);
    return source && strstr(source, "reasoning_effort");
}

int effort_budget(enum effort effort, const struct pawl_engine *engine) {
    static const int budgets[] = {
        [EFFORT_MINIMAL] = 256, [EFFORT_LOW] = 1024, [EFFORT_MEDIUM] = 4096};
    if (effort == EFFORT_NONE) return 0; /* for the templates that cannot turn thinking off */
    return effort > EFFORT_MEDIUM || template_has_levels(engine) ? -1 : budgets[effort];
}

/* Without memory to find out, `out` fails. */
static bool template_takes(struct buf *out, const struct pawl_engine *engine, int level) {
    if (level < EFFORT_MINIMAL || level > EFFORT_MAX) return false;
    char kwargs[80];
    snprintf(kwargs, sizeof kwargs, "{\"enable_thinking\":true,\"reasoning_effort\":\"%s\"}",
             effort_names[level]);
    struct pawl_chat chat;
    pawl_chat_init(&chat, sizeof chat);
    chat.messages = "[{\"role\":\"user\",\"content\":\"a\"}]";
    chat.template_kwargs = kwargs;

    struct pawl_tokens tokens = {0};
    struct pawl_error refusal;
    const bool takes = pawl_tokenize_chat(engine, &tokens, &chat, &refusal);
    out->failed |= !takes && refusal.status == PAWL_NO_MEMORY;
    pawl_free(tokens.ids);
    return takes;
}

/* A template may know only some levels, and raise an error for the others: Qwen3.8's lacks "high".
 * Of two that are as near, the higher is taken. */
static int nearest_level(struct buf *out, const struct pawl_engine *engine, int level) {
    for (int step = 0; step < EFFORT_MAX; step++) {
        if (template_takes(out, engine, level + step)) return level + step;
        if (step && template_takes(out, engine, level - step)) return level - step;
    }
    return level;
}

void effort_write_variables(struct buf *out, enum effort effort, const struct pawl_engine *engine) {
    if (effort == EFFORT_UNSAID) return;
    buf_printf(out, "\"enable_thinking\":%s", effort == EFFORT_NONE ? "false" : "true");
    if (effort != EFFORT_NONE && effort != EFFORT_SOME && template_has_levels(engine))
        buf_printf(out, ",\"reasoning_effort\":\"%s\"",
                   effort_names[nearest_level(out, engine, (int)effort)]);
}
