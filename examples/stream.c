/* stream.c: asks a model one question, and prints the reply as it comes.
 *
 *   cc stream.c $(pkg-config --cflags --libs pawl) -o stream
 *   ./stream "$(pawl pull HuggingFaceTB/SmolLM2-360M-Instruct)" */
#include <pawl.h>

#include <stdio.h>

static const char messages[] = "[{\"role\": \"user\", \"content\": \"Why is the sky blue?\"}]";

/* Runs on the engine's thread. */
static void print_text(void *user, const struct pawl_event *event) {
    FILE *out = user;
    if (event->n_text_bytes == 0) return;
    fwrite(event->text, 1, event->n_text_bytes, out);
    fflush(out);
}

static bool stream_reply(struct pawl_engine *engine, const struct pawl_tokens *prompt,
                         struct pawl_error *err) {
    struct pawl_sampling sampling;
    pawl_sampling_init(&sampling, sizeof sampling, engine); /* the model's own defaults */
    sampling.temperature = 0;
    sampling.max_tokens = 100;

    struct pawl_request_options options;
    pawl_request_options_init(&options, sizeof options);
    options.prompt = prompt;
    options.sampling = &sampling;
    options.callback = print_text;
    options.user = stdout;

    struct pawl_request *request = pawl_submit(engine, &options, err);
    const struct pawl_stats *stats = request ? pawl_request_wait(request, err) : NULL;
    const bool ok = stats != NULL;
    if (ok)
        printf("\n[%d tokens, the first after %.0f ms; stopped by: %s]\n", stats->n_reply_tokens,
               stats->first_token_ms, pawl_stop_name(stats->stop));
    pawl_request_destroy(request);
    return ok;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: stream MODEL, a GGUF file or a safetensors folder\n", stderr);
        return 2;
    }
    struct pawl_options options;
    pawl_options_init(&options, sizeof options);
    options.model = argv[1];

    struct pawl_chat chat;
    pawl_chat_init(&chat, sizeof chat);
    chat.messages = messages;

    struct pawl_error err;
    struct pawl_tokens prompt = {0};
    struct pawl_engine *engine = pawl_engine_create(&options, &err);
    const bool ok = engine && pawl_tokenize_chat(engine, &prompt, &chat, &err) &&
                    stream_reply(engine, &prompt, &err);
    if (!ok) fprintf(stderr, "stream: %s\n", err.message);
    pawl_free(prompt.ids);
    pawl_engine_destroy(engine);
    return ok ? 0 : 1;
}
