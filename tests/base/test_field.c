#include "base/field.h"
#include "base/util.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

struct settings {
    int top_k;
    int64_t seed;
    float share;
    uint64_t memory;
    bool on;
};

static const struct field table[] = {
    {FIELD_OF(struct settings, top_k), FIELD_INT, 5, 0, 100, ""},
    {FIELD_OF(struct settings, seed), FIELD_INT64, -1, -0x1p63, 0x1p63, ""},
    {FIELD_OF(struct settings, share), FIELD_FLOAT, 1, 0.01, 1, ""},
    {FIELD_OF(struct settings, memory), FIELD_SIZE, 0, 0, 0x1p50, ""},
    {FIELD_OF(struct settings, on), FIELD_BOOL, 0, 0, 1, ""},
    {0},
};

static struct settings s;
static struct pawl_error err;

static bool set(const char *name, const char *text) {
    return field_set(&s, field_find(table, name, strlen(name)), text, &err);
}

Test(field, values_are_read_exactly) {
    cr_expect(set("top-k", "3.0") && s.top_k == 3);
    cr_expect(set("seed", "9223372036854775807") && s.seed == INT64_MAX);
    cr_expect(set("seed", "9007199254740993") && s.seed == 9007199254740993);
    cr_expect(set("share", "0.01") && field_check(&s, table, &err), "a bound itself is allowed");
    cr_expect(set("memory", "1.5G") && s.memory == (uint64_t)3 << 29);
    cr_expect(set("memory", "512 MiB") && s.memory == (uint64_t)512 << 20);
    cr_expect(set("on", "true") && s.on);
    cr_expect_null(field_find(table, "top", 3));
}

Test(field, a_bad_value_names_its_field_and_changes_nothing) {
    static const char *const cases[][2] = {
        {"top_k", "1.5"},
        {"top_k", "101"},
        {"top_k", ""},
        {"top_k", "\"3\""},
        {"top_k", "inf"},
        {"share", "nan"},
        {"share", "0,5"},
        {"share", "1e999"},
        {"memory", "G"},
        {"memory", "-1G"},
        {"memory", "6 X"},
        {"on", "1"},
        {"seed", "9223372036854775808"},
    };
    field_init(&s, table);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        cr_expect(!set(cases[i][0], cases[i][1]), "%s", cases[i][1]);
        cr_expect(strcmp(err.field, cases[i][0]) == 0 && strstr(err.message, cases[i][0]));
    }
    cr_expect(s.top_k == 5 && s.seed == -1 && s.share == 1 && s.memory == 0 && !s.on);
    s.share = NAN;
    cr_expect(!field_check(&s, table, &err));
}
