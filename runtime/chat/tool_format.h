/* tool_format.h: the ways in which models write a tool call. A line break below is one "\n".
 *
 *   Qwen XML               Hermes JSON                            Llama 3 JSON
 *   <tool_call>            <tool_call>                            {"name": "f", "parameters": {}}
 *   <function=f>           {"name": "f", "arguments": {"k": 1}}
 *   <parameter=k>          </tool_call>
 *   1
 *   </parameter>
 *   </function>
 *   </tool_call>
 *
 * In XML a string is raw, and any other value is JSON. One "\n" parts two calls. A call of Llama 3
 * has no tags, so it can only begin the answer or follow another call.
 *
 * Two more put all the calls of a turn in one list, between one pair of tags:
 *
 *   Nemotron JSON   <TOOLCALL>[{"name": "f", "arguments": {"k": 1}}, {"name": ...}]</TOOLCALL>
 *   Python          <|tool_call_start|>[f(k=1, s='a'), g()]<|tool_call_end|> */
#ifndef RUNTIME_CHAT_TOOL_FORMAT_H
#define RUNTIME_CHAT_TOOL_FORMAT_H

#include <stdbool.h>

enum tool_format {
    TOOL_FORMAT_NONE,
    TOOL_FORMAT_XML,
    TOOL_FORMAT_HERMES,
    TOOL_FORMAT_LLAMA3,
    TOOL_FORMAT_NEMOTRON,
    TOOL_FORMAT_PYTHON,
};

#define TOOL_CALL_OPEN "<tool_call>"
#define TOOL_CALL_CLOSE "</tool_call>"
#define TOOL_NEMOTRON_OPEN "<TOOLCALL>"
#define TOOL_NEMOTRON_CLOSE "</TOOLCALL>"
#define TOOL_PYTHON_OPEN "<|tool_call_start|>"
#define TOOL_PYTHON_CLOSE "<|tool_call_end|>"

/* Each begins with its only "<", and ends with ">". */
#define TOOL_ALL_TAGS                                                                              \
    TOOL_CALL_OPEN, TOOL_CALL_CLOSE, TOOL_NEMOTRON_OPEN, TOOL_NEMOTRON_CLOSE, TOOL_PYTHON_OPEN,    \
        TOOL_PYTHON_CLOSE

#define TOOL_FUNCTION_OPEN "<function=" /* then the name, and ">" */
#define TOOL_FUNCTION_CLOSE "</function>"
#define TOOL_PARAMETER_OPEN "<parameter="   /* then the key, and ">" */
#define TOOL_PARAMETER_CLOSE "</parameter>" /* ends a value only at the start of a line */

#define TOOL_NAME_KEY "name"
#define TOOL_HERMES_ARGUMENTS_KEY "arguments"
#define TOOL_LLAMA3_ARGUMENTS_KEY "parameters"

/* Besides control characters. */
#define TOOL_PYTHON_NOT_IN_KEY "=(),'\""
#define TOOL_PYTHON_NOT_IN_NAME TOOL_PYTHON_NOT_IN_KEY "[]<> "

struct tool_tags {
    const char *open, *close; /* empty in a format that has none */
    bool hold_list;           /* of calls, rather than one */
};

const struct tool_tags *tool_format_tags(enum tool_format format);

/* From the source of a chat template. TOOL_FORMAT_NONE stands for an unknown format too. */
enum tool_format tool_format_detect(const char *source);

#endif
