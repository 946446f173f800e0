/* pull.c: `pawl pull` downloads a model without loading it. */
#include "base/mem.h"
#include "tools/cli/cli.h"

struct pull_flags {
    bool refresh;
};

static const struct field fields[] = {
    {FIELD_OF(struct pull_flags, refresh), FIELD_BOOL, 0, 0, 1,
     "ask the hub for a newer revision of a cached model"},
    {0},
};

static bool pull(const struct cli_call *call, struct pawl_error *err) {
    const struct pull_flags *flags = call->flags;
    char *path = cli_resolve_model(call->arguments[0], flags->refresh, err);
    if (!path) return false;
    puts(path);
    mem_free(path);
    return true;
}

const struct cli_command cli_pull = {
    .name = "pull",
    .arguments = {"MODEL"},
    .summary = "download a model and print its local path",
    .description =
        "Downloads owner/name, or the GGUF file owner/name:Q4_K_M, into the Hugging Face cache,\n"
        "and prints its path. A broken download resumes. A model that is already there needs no\n"
        "network.\n"
        "\n"
        "Environment, read by every command:\n"
        "  HF_HUB_CACHE                 the cache (default: $HF_HOME/hub)\n"
        "  HF_HOME                      default: ~/.cache/huggingface\n"
        "  HF_TOKEN                     for gated models (default: from $HF_HOME/token)\n"
        "  HF_ENDPOINT                  default: https://huggingface.co\n"
        "  HF_HUB_OFFLINE               1 forbids downloads\n",
    .flags = fields,
    .flags_bytes = sizeof(struct pull_flags),
    .run = pull,
};
