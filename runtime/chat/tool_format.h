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
 * has no tags, so it can only begin the answer or follow another call. */
#ifndef RUNTIME_CHAT_TOOL_FORMAT_H
#define RUNTIME_CHAT_TOOL_FORMAT_H

enum tool_format { TOOL_FORMAT_NONE, TOOL_FORMAT_XML, TOOL_FORMAT_HERMES, TOOL_FORMAT_LLAMA3 };

#define TOOL_CALL_OPEN "<tool_call>"
#define TOOL_CALL_CLOSE "</tool_call>"

#define TOOL_FUNCTION_OPEN "<function=" /* then the name, and ">" */
#define TOOL_FUNCTION_CLOSE "</function>"
#define TOOL_PARAMETER_OPEN "<parameter="   /* then the key, and ">" */
#define TOOL_PARAMETER_CLOSE "</parameter>" /* ends a value only at the start of a line */

#define TOOL_NAME_KEY "name"
#define TOOL_HERMES_ARGUMENTS_KEY "arguments"
#define TOOL_LLAMA3_ARGUMENTS_KEY "parameters"

/* From the source of a chat template. TOOL_FORMAT_NONE stands for an unknown format too. */
enum tool_format tool_format_detect(const char *source);

#endif
