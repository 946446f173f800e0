#include "base/field.h"
#include "base/json.h"
#include "loader/template/template.h"
#include "tests/support/scratch.h"

#include <criterion/criterion.h>
#include <locale.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

TestSuite(c_locale, .init = scratch_create, .fini = scratch_destroy);

static bool use_decimal_comma(void) {
    char *words[] = {"localedef", "-i", "de_DE", "-f", "ISO-8859-1", (char *)scratch_path("comma"),
                     NULL};
    pid_t child;
    if (posix_spawnp(&child, words[0], NULL, NULL, words, environ) != 0) return false;
    waitpid(child, NULL, 0);
    setenv("LOCPATH", scratch_path(""), 1);
    return setlocale(LC_ALL, "comma") != NULL;
}

static void expect_a_setting_to_use_a_point(void) {
    static const struct field f = {"share", 0, FIELD_FLOAT, 0, 0, 1, ""};
    struct pawl_error err;
    float share = 0;
    cr_expect(field_set(&share, &f, "0.5", &err));
    cr_expect_eq(share, 0.5f);
    cr_expect_not(field_set(&share, &f, "0,5", &err));
    cr_expect_not(field_set(&share, &f, "1.5", &err));
    cr_expect_str_eq(err.message, "share must be from 0 to 1, not 1.5");
    cr_expect_str_eq(format_size(1536).text, "1.5 KiB");
}

static void expect_a_template_to_use_a_point(void) {
    const char *source = "{{ 0.5 }} {{ '1.25' | float }} {{ 2.375 | round(1) }} "
                         "{{ '%.2f' % x }} {{ [x] | tojson }}";
    const char *json = "{\"x\": 0.75}";
    struct pawl_error err;
    json_t *variables = json_parse(json, strlen(json), &err);
    struct template *tp = template_create(source, strlen(source), &err);
    cr_assert(variables && tp, "%s", err.message);
    const struct template_input in = {.variables = variables};
    struct template_output out = {0};
    cr_assert(template_render(tp, &out, &in, &err), "%s", err.message);
    cr_expect_str_eq(buf_text(&out.text), "0.5 1.25 2.4 0.75 [0.75]");
    template_output_free(&out);
    template_destroy(tp);
    json_decref(variables);
}

Test(c_locale, numbers_keep_their_point_where_the_program_uses_a_comma) {
    if (!use_decimal_comma()) cr_skip_test("localedef cannot make de_DE; install `locales`");

    expect_a_setting_to_use_a_point();
    expect_a_template_to_use_a_point();

    char theirs[8];
    snprintf(theirs, sizeof theirs, "%.1f", 0.5);
    cr_expect_str_eq(theirs, "0,5", "the program keeps its locale");
}
