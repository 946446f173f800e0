#include "runtime/chat/tool_types.h"

#include "base/json.h"

#include <criterion/criterion.h>

/* Of an argument that is one of 64,000 integers, so many times over, or else null. */
static unsigned types_after(int n_references) {
    json_t *items = json_array(), *branches = json_array();
    for (int i = 0; i < 64000; i++) json_array_append_new(items, json_integer(i));
    for (int i = 0; i < n_references; i++)
        json_array_append_new(branches, json_pack("{ss}", "$ref", "#/long"));
    json_array_append_new(branches, json_pack("{ss}", "type", "null"));
    json_t *tool = json_pack("{s{s{s{so} s{s{so}}}}}", "function", "parameters", "long", "enum",
                             items, "properties", "k", "anyOf", branches);
    const unsigned types = tool_argument_types(tool, "k");
    json_decref(tool);
    return types;
}

Test(tool_types, a_long_list_is_not_read_for_each_of_many_references) {
    cr_expect_eq(types_after(4), TYPE_INTEGER | TYPE_NULL);
    cr_expect_eq(types_after(4000), TYPE_INTEGER, "the search ends before the last branch");
}
