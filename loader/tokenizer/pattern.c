#include "loader/tokenizer/pattern.h"

#include "base/text.h"
#include "base/util.h"

#include <ctype.h>
#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* Unicode's White_Space, as members of a class. PCRE2's own \s also takes U+180E. */
#define WHITE_SPACE "\\t-\\r\\x{85}\\p{Z}"

enum { BASE_MATCH_STEPS = 1000000, MATCH_STEPS_PER_BYTE = 32, MATCH_HEAP_KIB = 64 * 1024 };

struct pattern {
    pcre2_code *code;
};

struct pattern_matcher {
    pcre2_match_data *data;
    pcre2_match_context *context;
};

/* Each rewrite_ function appends PCRE2's form of the construct at `s` and returns its length in
 * the source, or returns 0 to refuse it. */

static size_t rewrite_property(struct buf *out, const char *s) {
    const size_t n_name = s[2] == '{' ? strcspn(s + 3, "}") : 0;
    if (!n_name || !s[3 + n_name]) return 0;

    /* A name longer than a category's is a script, to which PCRE2 would add its extensions. */
    buf_printf(out, "\\%c{%s%.*s}", s[1], n_name > 2 ? "sc:" : "", (int)n_name, s + 3);
    return n_name + 4;
}

static size_t rewrite_escape(struct buf *out, const char *s, bool in_class) {
    switch (s[1]) {
    case 's': buf_add_string(out, in_class ? WHITE_SPACE : "[" WHITE_SPACE "]"); return 2;
    case 'S': buf_add_string(out, in_class ? "\\S\\x{180e}" : "[^" WHITE_SPACE "]"); return 2;
    case 'p':
    case 'P': return rewrite_property(out, s);
    case 'u':
        if (text_hex(s + 2, 4) < 0) return 0;
        buf_printf(out, "\\x{%.4s}", s + 2);
        return 6;
    default:
        if (!s[1] || (isalnum((unsigned char)s[1]) && !strchr("dDfnrtxAzZ", s[1]))) return 0;
        buf_add(out, s, 2);
        return 2;
    }
}

/* Whether the unescaped character at `s` means the same to both engines. */
static bool is_portable(const char *s, bool in_class) {
    if (in_class) return s[0] != '[' && strncmp(s, "&&", 2) != 0; /* unions and intersections */
    if (s[0] == '{') {
        const char *close = s + 1 + strspn(s + 1, "0123456789,");
        return s[1] != ',' && strncmp(close, "}+", 2) != 0;
    }
    if (s[0] == '(' && s[1] == '?')
        return s[2] == 'i' ? s[3] == ':' : s[2] && strchr(":=!<>", s[2]);
    return s[0] != '(' || s[1] != '*';
}

static size_t rewrite_character(struct buf *out, const char *s, bool *in_class) {
    if (!is_portable(s, *in_class)) return 0;
    size_t n_bytes = 1;
    if (*s == '[') {
        n_bytes += s[n_bytes] == '^';
        n_bytes += s[n_bytes] == ']'; /* a member, when it comes first */
    }
    *in_class = *s == '[' || (*in_class && *s != ']');
    buf_add(out, s, n_bytes);
    return n_bytes;
}

static bool rewrite(struct buf *out, const char *source, struct pawl_error *err) {
    bool in_class = false;
    buf_add_string(out, "(*LF)");
    for (const char *s = source; *s;) {
        const size_t n_bytes =
            *s == '\\' ? rewrite_escape(out, s, in_class) : rewrite_character(out, s, &in_class);
        if (!n_bytes)
            return error_set(err, PAWL_BAD_MODEL,
                             "the syntax at \"%.12s\" is not supported in the pattern %s", s,
                             source);
        s += n_bytes;
    }
    return buf_check(out, err);
}

static pcre2_code *compile(const char *source, bool is_literal, struct pawl_error *err) {
    struct buf rewritten = {0};
    pcre2_code *code = NULL;
    if (is_literal || rewrite(&rewritten, source, err)) {
        const uint32_t options = is_literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE;
        int fault;
        PCRE2_SIZE offset;
        code = pcre2_compile((PCRE2_SPTR)(is_literal ? source : buf_text(&rewritten)),
                             PCRE2_ZERO_TERMINATED, PCRE2_UTF | options, &fault, &offset, NULL);
        if (!code && fault == PCRE2_ERROR_HEAP_FAILED) {
            error_no_memory(err);
        } else if (!code) {
            PCRE2_UCHAR why[128];
            pcre2_get_error_message(fault, why, sizeof why);
            error_set(err, PAWL_BAD_MODEL, "%s in the pattern %s", (const char *)why, source);
        }
    }
    buf_free(&rewritten);
    return code;
}

struct pattern *pattern_create(const char *source, bool is_literal, struct pawl_error *err) {
    struct pattern *p = mem_zalloc(sizeof *p, err);
    if (!p) return NULL;
    p->code = compile(source, is_literal, err);
    if (!p->code) {
        pattern_destroy(p);
        return NULL;
    }
    pcre2_jit_compile(p->code, PCRE2_JIT_COMPLETE); /* where this fails, PCRE2 interprets */
    return p;
}

void pattern_destroy(struct pattern *p) {
    if (!p) return;
    pcre2_code_free(p->code);
    mem_free(p);
}

struct pattern_matcher *pattern_matcher_create(struct pawl_error *err) {
    struct pattern_matcher *m = mem_zalloc(sizeof *m, err);
    if (!m) return NULL;
    m->data = pcre2_match_data_create(1, NULL);
    m->context = pcre2_match_context_create(NULL);
    if (!m->data || !m->context) {
        error_set(err, PAWL_NO_MEMORY, "out of memory: could not start a pattern search");
        pattern_matcher_destroy(m);
        return NULL;
    }
    pcre2_set_heap_limit(m->context, MATCH_HEAP_KIB);
    return m;
}

void pattern_matcher_destroy(struct pattern_matcher *m) {
    if (!m) return;
    pcre2_match_data_free(m->data);
    pcre2_match_context_free(m->context);
    mem_free(m);
}

bool pattern_find(const struct pattern *p, struct text_span *match, const char *text,
                  size_t n_bytes, size_t from, struct pattern_matcher *m, struct pawl_error *err) {
    const size_t n_steps = BASE_MATCH_STEPS + MATCH_STEPS_PER_BYTE * n_bytes;
    pcre2_set_match_limit(m->context, (uint32_t)min_size(n_steps, UINT32_MAX));
    const PCRE2_SPTR subject = (PCRE2_SPTR)text;
    int result =
        pcre2_match(p->code, subject, n_bytes, from, PCRE2_NO_UTF_CHECK, m->data, m->context);

    /* A repeated group can outgrow the compiled code's stack. The interpreter uses the heap. */
    if (result == PCRE2_ERROR_JIT_STACKLIMIT)
        result = pcre2_match(p->code, subject, n_bytes, from, PCRE2_NO_UTF_CHECK | PCRE2_NO_JIT,
                             m->data, m->context);
    if (result >= 0) {
        const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(m->data);
        *match = (struct text_span){ends[0], ends[1] - ends[0]};
        return true;
    }
    *match = (struct text_span){PATTERN_NO_MATCH, 0};
    if (result == PCRE2_ERROR_NOMATCH) return true;
    if (result == PCRE2_ERROR_NOMEMORY) return error_no_memory(err);
    PCRE2_UCHAR why[128];
    pcre2_get_error_message(result, why, sizeof why);
    return error_set(err, PAWL_BAD_INPUT, "the tokenizer's pattern cannot split this text: %s",
                     (const char *)why);
}
