#include "loader/template/builtin.h"

const struct builtin *builtin_find(const struct builtin *table, struct str name) {
    for (; table->name; table++)
        if (str_is(name, table->name)) return table;
    return NULL;
}

void builtin_fail_unknown(struct tpl *t, const char *kind, struct str name) {
    tpl_fail(t, "the %s '%s' is not supported", kind, str_encode(t, name));
}

void builtin_fail_argument(struct tpl *t, const char *function, struct value key) {
    if (key.kind != VALUE_STRING) tpl_fail(t, "'%s' is given too many arguments", function);
    tpl_fail(t, "'%s' does not expect the argument '%s'", function, str_encode(t, key.string));
}

static int find_parameter(struct tpl *t, const struct builtin *b, struct value key) {
    for (int i = 0; i < BUILTIN_MAX_PARAMETERS && b->parameters[i]; i++)
        if (key.kind == VALUE_STRING ? str_is(key.string, b->parameters[i]) : key.integer == i)
            return i;
    builtin_fail_argument(t, b->name, key);
}

struct value builtin_call(struct tpl *t, const struct builtin *b, struct value self,
                          const struct dict *args) {
    struct call c = {.self = self, .args = args, .variant = b->variant};
    tpl_enter(t);
    tpl_step(t, args->n);
    for (size_t i = 0; i < args->n; i++) {
        const struct dict_entry arg = args->entries[i];
        c.n_positional += arg.key.kind != VALUE_STRING;
        if (b->n_required == BUILTIN_VARIADIC) continue;
        struct value *slot = &c.arg[find_parameter(t, b, arg.key)];
        if (slot->kind != VALUE_ABSENT) builtin_fail_argument(t, b->name, arg.key);
        *slot = arg.value;
    }
    for (int i = 0; i < b->n_required; i++)
        if (c.arg[i].kind == VALUE_ABSENT)
            tpl_fail(t, "'%s' lacks its argument '%s'", b->name, b->parameters[i]);
    const struct value result = b->run(t, &c);
    tpl_leave(t);
    return result;
}
