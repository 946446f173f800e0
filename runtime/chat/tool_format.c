#include "runtime/chat/tool_format.h"

#include <string.h>

const struct tool_tags *tool_format_tags(enum tool_format format) {
    static const struct tool_tags tags[] = {
        [TOOL_FORMAT_NONE] = {"", "", false},
        [TOOL_FORMAT_XML] = {TOOL_CALL_OPEN, TOOL_CALL_CLOSE, false},
        [TOOL_FORMAT_HERMES] = {TOOL_CALL_OPEN, TOOL_CALL_CLOSE, false},
        [TOOL_FORMAT_LLAMA3] = {"", "", false},
        [TOOL_FORMAT_NEMOTRON] = {TOOL_NEMOTRON_OPEN, TOOL_NEMOTRON_CLOSE, true},
        [TOOL_FORMAT_PYTHON] = {TOOL_PYTHON_OPEN, TOOL_PYTHON_CLOSE, true},
    };
    return &tags[format];
}

/* Whether the source writes `key` as that of a JSON member, in a literal with either quote. */
#define WRITES_KEY(source, key) (strstr(source, "\"" key "\":") || strstr(source, "\"" key "\\\":"))

/* Some of LFM2's templates write no calls, and show only by how they list the tools. */
static bool is_python(const char *source) {
    return strstr(source, TOOL_PYTHON_OPEN "[") ||
           (strstr(source, "\"List of tools: ") && strstr(source, "<|im_start|>"));
}

static enum tool_format detect_json(const char *source, bool has_tags) {
    if (!WRITES_KEY(source, TOOL_NAME_KEY)) return TOOL_FORMAT_NONE;
    if (WRITES_KEY(source, TOOL_HERMES_ARGUMENTS_KEY)) {
        if (has_tags) return TOOL_FORMAT_HERMES;
        if (strstr(source, TOOL_NEMOTRON_OPEN "[")) return TOOL_FORMAT_NEMOTRON;
    }
    if (strstr(source, "ipython") && WRITES_KEY(source, TOOL_LLAMA3_ARGUMENTS_KEY))
        return TOOL_FORMAT_LLAMA3;
    return TOOL_FORMAT_NONE;
}

enum tool_format tool_format_detect(const char *source) {
    /* Some templates speak of that tag, but write their calls as a list within another. */
    const bool has_tags = strstr(source, TOOL_CALL_OPEN) && !strstr(source, "<tool_calls>");
    if (has_tags && strstr(source, TOOL_FUNCTION_OPEN) && strstr(source, TOOL_PARAMETER_OPEN))
        return TOOL_FORMAT_XML;
    const enum tool_format json = detect_json(source, has_tags);
    return json == TOOL_FORMAT_NONE && is_python(source) ? TOOL_FORMAT_PYTHON : json;
}
