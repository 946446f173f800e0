/* What Jinja has no opinion on: marks, limits, error texts and threads. test_jinja.py checks the
 * language. */
#include "base/json.h"
#include "base/util.h"
#include "loader/template/template.h"
#include "tests/support/marked_text.h"

#include <criterion/criterion.h>
#include <pthread.h>
#include <string.h>

#define VARIABLES "{\"s\": \" aé<\\n\", \"d\": {\"k\": [\"v\", 1]}, \"f\": \"%%{}\"}"

static json_t *parse_json(const char *text) {
    struct pawl_error err;
    json_t *value = json_parse(text, strlen(text), &err);
    cr_assert_not_null(value, "%s", err.message);
    return value;
}

/* The marked text, or the error message. */
static const char *render_with(const char *source, const json_t *variables) {
    static struct pawl_error err;
    struct template_output out = {0};
    struct template *tp = template_create(source, strlen(source), &err);
    const bool ok =
        tp && template_render(tp, &out, &(struct template_input){variables, NULL}, &err);
    template_destroy(tp);
    if (ok) return marked_text(&out);
    cr_assert_eq(err.status, PAWL_BAD_INPUT, "%s", err.message);
    return err.message;
}

static const char *render(const char *source) {
    json_t *variables = parse_json(VARIABLES);
    const char *result = render_with(source, variables);
    json_decref(variables);
    return result;
}

static void expect_all(const char *const cases[][2], size_t n_cases) {
    for (size_t i = 0; i < n_cases; i++) {
        const char *result = render(cases[i][0]);
        cr_expect_str_eq(result, cases[i][1], "%s gave %s", cases[i][0], result);
    }
}

static void expect_error(const char *source, const char *words) {
    const char *result = render(source);
    cr_expect_not_null(strstr(result, words), "%.80s gave %.200s", source, result);
}

Test(template, data_stays_marked_through_every_operation) {
    static const char *const cases[][2] = {
        {"[{{ s }}{{ s }}]", "[« aé<\n aé<\n»]"},
        {"{{ ('x' + s + 'y')[2:] | trim }}", "«aé<\n»y"},
        {"{{ ('x' ~ s | trim)[::-1] * 2 }}", "«<éa»x«<éa»x"},
        {"{{ ('ß' ~ s | trim) | upper }} {{ s | trim | title | lower }}", "SS«AÉ<» «aé<»"},
        {"{{ s | trim | replace('é', '-') }} {{ 'x-y' | replace('-', s[1]) }}", "«a»-«<» x«a»y"},
        {"{{ s.split('é') | map('trim') | join('+') }}", "«a»+«<»"},
        {"{{ s.strip().partition('é') | join }}", "«aé<»"},
        {"{{ d | tojson }} {{ d }}", "{\"«k»\": [\"«v»\", 1]} {'«k»': ['«v»', 1]}"},
        {"{{ s | tojson(ensure_ascii=true) }} {{ [s] }}", "\"« a\\u00e9<\\n»\" ['« aé<\\n»']"},
        {"{{ d.k | tojson(separators=[s[3], ':']) }}", "[\"«v»\"«<»1]"},
        {"{{ s | trim | e }}", "«aé&lt;»"},
        {"{{ '(%s)' % s[1] }} {{ '({:>2})'.format(s[1]) }}", "(«a») ( «a»)"},
        {"{{ f % () }} {{ f.format('x') }} {{ strftime_now(f) }}", "«%{}» «%%»x «%{}»"},
        {"{% for k in d %}{{ k }}{% endfor %}{% for c in s[1:3] %}{{ c }}.{% endfor %}",
         "«ka».«é»."},
        {"{% macro m(x) %}<{{ x }}>{% endmacro %}{% set y %}{{ m(s[1]) }}{% endset %}{{ y }}",
         "<«a»>"},
        {"{{ {'k': 'own'}[d | first] }}", "own"},
    };
    expect_all(cases, COUNT_OF(cases));
}

Test(template, trust_follows_the_node_and_not_its_text) {
    json_t *variables = parse_json("{\"a\": \"user\", \"b\": \"user\"}");
    json_t *trusted = json_pack("[O]", json_object_get(variables, "a"));
    struct pawl_error err;
    struct template *tp = template_create("{{ a }} {{ b }}", strlen("{{ a }} {{ b }}"), &err);
    struct template_output out = {0};

    cr_assert(template_render(tp, &out, &(struct template_input){variables, trusted}, &err));

    cr_expect_str_eq(marked_text(&out), "user «user»");
    template_destroy(tp);
    json_decref(trusted);
    json_decref(variables);
}

Test(template, an_error_names_the_line_and_the_cause) {
    static const char *const cases[][2] = {
        {"a\n{{ 1 +\n}}\nb", "line 3: expected an expression, not '}}'"},
        {"a\r\n{% if s %}\r\n\r\nb", "line 2: this block is never closed by 'endif'"},
        {"{% if s %}\n{% endfor %}", "line 2: expected 'endif', not 'endfor'"},
        {"{# a\nb #}\n{{ 'a\n\n", "line 3: a string is never closed"},
        {"\n{% include 'other' %}", "line 2: the tag 'include' is not supported"},
        {"{% for x in d recursive %}", "line 1: recursive loops are not supported; use a macro"},
        {"\n{{ s | wordwrap }}", "line 2: the filter 'wordwrap' is not supported"},
        {"{{ s.zfill(3) }}", "line 1: str has no supported method 'zfill'"},
        {"{{ d.k.append(1) }}", "line 1: a template cannot change a list, so 'append' is refused"},
        {"{{ [1,\n d.x.y,\n 2] }}", "line 2: 'x' is undefined"},
        {"{% macro m() %}\n{{ raise_exception('No ' ~ 1) }}{% endmacro %}\n{{ m() }}",
         "line 2: No 1"},
        {"{% macro m() %}\n\n{% endmacro %}\n{{ m() + 1 }}", "line 4: expected str, not int"},
        {"{{ 2 ** 63 }}", "line 1: an integer does not fit in 64 bits"},
        {"caf\xe9", "the template is not UTF-8 text"},
    };
    expect_all(cases, COUNT_OF(cases));
}

Test(template, nesting_of_any_kind_is_bounded) {
    static const char *const shapes[][3] = {
        {"{{ ", "(", " }}"},
        {"{{ ", "[", " }}"},
        {"{{ ", "-", "1 }}"},
        {"{{ ", "not ", "1 }}"},
        {"{{ 1", " + 1", " }}"},
        {"{{ s", " | trim", " }}"},
        {"{{ ", "1 if 0 else ", "1 }}"},
        {"{{ 1", " if 1", " }}"},
        {"{% if 1 %}{{ 1", " ~ 1", " }}{% endif %}"},
        {"", "{% if 1 %}", ""},
        {"{% set ", "(", " %}"},
        {"{% if 1 %}{% filter trim", " | trim", " %}{% endfilter %}{% endif %}"},
    };
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        struct buf source = {0};
        buf_add_string(&source, shapes[i][0]);
        for (int k = 0; k < 20000; k++) buf_add_string(&source, shapes[i][1]);
        buf_add_string(&source, shapes[i][2]);
        expect_error(buf_text(&source), "levels deep");
        buf_free(&source);
    }
}

#define DEEP_LISTS                                                                                 \
    "{% set n = namespace(a=[], b=[]) %}"                                                          \
    "{% for i in range(5000) %}{% set n.a, n.b = [n.a], [n.b] %}{% endfor %}"

Test(template, values_that_a_template_nests_are_bounded_too) {
    expect_error(DEEP_LISTS "{{ n.a }}", "levels deep");
    expect_error(DEEP_LISTS "{{ n.a | tojson }}", "levels deep");
    expect_error(DEEP_LISTS "{{ n.a == n.b }}", "levels deep");
    expect_error(DEEP_LISTS "{{ n.a < n.b }}", "levels deep");
}

Test(template, work_is_bounded) {
    expect_error("{% set s = 'a' * 1000000 %}{% set t = 'a' * 1000000 %}\n"
                 "{% for i in range(100000) %}{{ s == t }}{% endfor %}",
                 "line 2: the template takes more than");
}

Test(template, memory_is_bounded) {
    expect_error("{{ 'ab' * 9223372036854775807 }}", "of memory");
    expect_error("{{ [1] | tojson(indent=10 ** 12) }}", "of memory");
    expect_error("{% set n = namespace(s='a') %}"
                 "{% for i in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
                 "of memory");
}

/* With a copy at each step, every one of these would need gigabytes. */
Test(template, building_a_value_piece_by_piece_takes_linear_memory) {
    static const char *const updates[][2] = {
        {"n.s ~ 'ab'", "100000"},      {"'ab' + n.s", "100000"},      {"'a' ~ n.s ~ 'b'", "100000"},
        {"n.s[1:] + 'abc'", "100001"}, {"n.s | list + [i]", "50000"}, {"[i] + n.s | list", "50000"},
    };
    for (size_t i = 0; i < COUNT_OF(updates); i++) {
        struct buf source = {0};
        buf_printf(&source,
                   "{%% set n = namespace(s='') %%}"
                   "{%% for i in range(50000) %%}{%% set n.s = %s %%}{%% endfor %%}"
                   "{{ n.s | length }}",
                   updates[i][0]);
        cr_expect_str_eq(render(buf_text(&source)), updates[i][1], "%s", updates[i][0]);
        buf_free(&source);
    }
}

/* Done naively, each would pass the limit on steps. */
Test(template, searches_and_large_dicts_take_linear_steps) {
    cr_expect_str_eq(render("{{ ('a' * 100000 ~ 'b') in 'a' * 1000000 }}"), "False");
    cr_expect_str_eq(render("{{ range(50000) | map('string') | unique | list | length }}"),
                     "50000");
}

Test(template, the_limits_grow_with_the_variables) {
    json_t *variables = json_pack("{ss}", "s", "");
    struct buf text = {0};
    while (text.n_bytes < 1000000) buf_add_string(&text, "0123456789");
    const char *source = "{{ ('a' * 40000000) | length }}";
    cr_expect_not_null(strstr(render_with(source, variables), "of memory"));

    json_string_set(json_object_get(variables, "s"), buf_text(&text));

    cr_expect_str_eq(render_with(source, variables), "40000000");
    buf_free(&text);
    json_decref(variables);
}

Test(template, the_limit_on_memory_stops_growing) {
    struct buf text = {0};
    buf_printf(&text, "%10000000s", "");
    json_t *variables = json_pack("{ss}", "s", buf_text(&text));

    const char *result = render_with("{{ ('a' * 300000000) | length }}", variables);

    cr_expect_not_null(strstr(result, "more than 1.00 GiB of memory"), "%s", result);
    buf_free(&text);
    json_decref(variables);
}

Test(template, nothing_leads_to_a_file_or_into_the_interpreter) {
    expect_error("{% include 'x' %}", "the tag 'include' is not supported");
    expect_error("{% extends 'x' %}", "the tag 'extends' is not supported");
    expect_error("{% import 'x' as x %}", "the tag 'import' is not supported");
    expect_error("{% from 'x' import y %}", "the tag 'from' is not supported");
    expect_error("{{ open('x') }}", "'open' is undefined");
    expect_error("{{ s.__class__.__mro__ }}", "'__class__' is undefined");
    expect_error("{{ range.__globals__.os }}", "'__globals__' is undefined");
}

Test(template, a_cut_or_damaged_template_is_rendered_or_refused) {
    const char whole[] =
        "{#- c #}{% macro m(a, b=[1.5e3, 0x1f]) -%}\n{{ a.k[0] ~ '\\u00e9\\n' if a else b[::-1] }}"
        "{%- endmacro %}{% raw %}{{{% endraw %}{% for k, v in d | items if k is not in [1,] %}"
        "{% set x | trim %}{{ m(d, **{'b': '%5s' % v}) }}{% endset %}{{ '{:>3}'.format(x) }}"
        "{% if loop.last and 1 < 2 %}{% break %}{% endif %}{% else %}-{% endfor %}";
    const char replacements[] = "{}%'(],-9\\"; /* and the final NUL, which cuts */
    cr_assert_str_eq(render(whole), "{{ «v»é-");
    for (size_t i = 0; i < sizeof whole - 1; i++) {
        for (size_t k = 0; k < sizeof replacements; k++) {
            char damaged[sizeof whole];
            memcpy(damaged, whole, sizeof whole);
            damaged[i] = replacements[k];
            render(damaged); /* which checks the status of a failure */
        }
    }
}

struct worker {
    const struct template *tp;
    json_t *variables;
    int n_right;
};

static void *render_often(void *arg) {
    struct worker *w = arg;
    const char *expected = json_string_value(json_object_get(w->variables, "expected"));
    for (int i = 0; i < 500; i++) {
        struct template_output out = {0};
        struct pawl_error err;
        if (template_render(w->tp, &out, &(struct template_input){w->variables, NULL}, &err))
            w->n_right += strcmp(buf_text(&out.text), expected) == 0;
        template_output_free(&out);
    }
    return NULL;
}

Test(template, threads_share_a_template) {
    const char source[] = "text {{ x }}{{ 'a' 'b' ~ x }}{{ 'c' + x }}{{ ([1, 2] + [x]) | join }}";
    struct pawl_error err;
    struct template *tp = template_create(source, strlen(source), &err);
    struct worker workers[] = {
        {tp, parse_json("{\"x\": \"X\", \"expected\": \"text XabXcX12X\"}"), 0},
        {tp, parse_json("{\"x\": \"Y\", \"expected\": \"text YabYcY12Y\"}"), 0},
    };
    pthread_t threads[COUNT_OF(workers)];

    for (size_t i = 0; i < COUNT_OF(workers); i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, render_often, &workers[i]), 0);

    for (size_t i = 0; i < COUNT_OF(workers); i++) {
        pthread_join(threads[i], NULL);
        cr_expect_eq(workers[i].n_right, 500);
        json_decref(workers[i].variables);
    }
    template_destroy(tp);
}
