#include "runtime/chat/tool_format.h"

#include <stdbool.h>
#include <string.h>

/* Whether the source writes `key` as that of a JSON member, in a literal with either quote. */
#define WRITES_KEY(source, key) (strstr(source, "\"" key "\":") || strstr(source, "\"" key "\\\":"))

enum tool_format tool_format_detect(const char *source) {
    /* Some templates speak of that tag, but write their calls as a list within another. */
    const bool has_tags = strstr(source, TOOL_CALL_OPEN) && !strstr(source, "<tool_calls>");
    if (has_tags && strstr(source, TOOL_FUNCTION_OPEN) && strstr(source, TOOL_PARAMETER_OPEN))
        return TOOL_FORMAT_XML;
    if (!WRITES_KEY(source, TOOL_NAME_KEY)) return TOOL_FORMAT_NONE;
    if (has_tags && WRITES_KEY(source, TOOL_HERMES_ARGUMENTS_KEY)) return TOOL_FORMAT_HERMES;
    if (strstr(source, "ipython") && WRITES_KEY(source, TOOL_LLAMA3_ARGUMENTS_KEY))
        return TOOL_FORMAT_LLAMA3;
    return TOOL_FORMAT_NONE;
}
