/* Usage: runner PATTERN...
 * Runs the Criterion tests whose suite/name matches a pattern, as in fnmatch with FNM_EXTMATCH.
 *
 * It takes the place of Criterion's library, which starts the program anew for each test: under
 * qemu-user, that needs the kernel's help. Here all tests share one process, so the first failure
 * ends it. A skip is a failure too, as is a pattern that matches nothing. */
#include <criterion/criterion.h>
#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

/* Test() and TestSuite() put pointers into these two sections. */
extern struct criterion_test *__start_cr_tst[], *__stop_cr_tst[];
extern struct criterion_suite *__start_cr_sts[], *__stop_cr_sts[];
TestSuite(runner); /* so that the second exists */

static const struct criterion_test *current;

static _Noreturn void fail(void) {
    fprintf(stderr, "FAILED %s\n", current->data->identifier_);
    _Exit(1);
}

/* ---- What Criterion's macros call ---- */

struct criterion_options criterion_options;

static const struct criterion_test_extra_data *current_suite(void) {
    static const struct criterion_test_extra_data none;
    for (struct criterion_suite **s = __start_cr_sts; s < __stop_cr_sts; s++)
        if (strcmp((*s)->name, current->category) == 0) return (*s)->data;
    return &none;
}

void criterion_internal_test_setup(void) {
    if (current_suite()->init) current_suite()->init();
    if (current->data->init) current->data->init();
}

void criterion_internal_test_main(void (*fn)(void)) { fn(); }

void criterion_internal_test_teardown(void) {
    if (current->data->fini) current->data->fini();
    if (current_suite()->fini) current_suite()->fini();
}

void criterion_send_assert(struct criterion_assert_stats *stats) {
    fprintf(stderr, "%s:%u: %s\n", stats->file, stats->line, stats->message);
}

void criterion_abort_test(void) { fail(); }
void criterion_continue_test(void) { fail(); }
void cri_asserts_passed_incr(void) {}

void criterion_skip_test(const char *format, ...) {
    va_list args;
    va_start(args, format);
    fputs("The test would be skipped: ", stderr);
    vfprintf(stderr, format, args);
    va_end(args);
    fputc('\n', stderr);
    fail();
}

char *cr_translate_assert_msg(int msg_index, ...) {
    (void)msg_index;
    return strdup("the assertion is false");
}

int cr_asprintf(char **strp, const char *fmt, ...) {
    va_list args;
    va_start(args, fmt);
    const int n = vasprintf(strp, fmt, args);
    va_end(args);
    return n;
}

void cr_asprintf_free(char *buf) { free(buf); }

/* ---- Running ---- */

static int run_matching(const char *pattern) {
    int n_run = 0;
    for (struct criterion_test **t = __start_cr_tst; t < __stop_cr_tst; t++) {
        current = *t;
        if (fnmatch(pattern, current->data->identifier_, FNM_EXTMATCH) != 0) continue;
        const clock_t start = clock();
        current->test();
        printf("%5.1f s  %s\n", (double)(clock() - start) / CLOCKS_PER_SEC,
               current->data->identifier_);
        fflush(stdout);
        n_run++;
    }
    return n_run;
}

int main(int argc, char **argv) {
    int n_passed = 0;
    for (int i = 1; i < argc; i++) {
        const int n_run = run_matching(argv[i]);
        if (n_run == 0) {
            fprintf(stderr, "No test matches %s\n", argv[i]);
            return 1;
        }
        n_passed += n_run;
    }
    printf("%d passed\n", n_passed);
    return n_passed ? 0 : 1;
}
