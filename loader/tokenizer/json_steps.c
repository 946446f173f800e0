#include "loader/tokenizer/json_steps.h"

#include "base/json.h"
#include "base/util.h"

#include <string.h>

struct reader {
    struct tokenizer *tokenizer;
    bool is_byte_level; /* the pre-tokenizer's ByteLevel step has been read */
    bool has_template;
    struct pawl_error *err;
};

/* One of the three lists of steps. Its kinds end with a zeroed row. */
struct stage {
    const char *key, *sequence_key;
    struct {
        const char *type;
        bool (*read)(struct reader *r, const json_t *step); /* NULL if it leaves ids alone */
    } kinds[5];
};

static const char *get_text(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static bool get_flag(const json_t *object, const char *key) {
    return json_is_true(json_object_get(object, key));
}

static bool read_nfc(struct reader *r, const json_t *step) {
    (void)step;
    r->tokenizer->normalizer.nfc = true;
    return true;
}

static bool has_text(const json_t *object, const char *key, const char *text) {
    return json_is_word(json_object_get(object, key), text);
}

static bool read_prepend(struct reader *r, const json_t *step) {
    enum spacing_prefix *prefix = r->tokenizer->normalizer.spacing.prefix;
    if (!has_text(step, "prepend", SPACING_MARK) || prefix[PLACE_START])
        return error_set(r->err, PAWL_BAD_MODEL,
                         "the normalizer \"Prepend\" is supported only for one \"" SPACING_MARK
                         "\"");
    prefix[PLACE_START] = prefix[PLACE_AFTER_ADDED_TOKEN] = PREFIX_ALWAYS;
    return true;
}

/* The second use makes up for Metaspace, which adds no prefix to a text that starts with a space.
 */
static bool read_replace(struct reader *r, const json_t *step) {
    struct spacing *s = &r->tokenizer->normalizer.spacing;
    const json_t *pattern = json_object_get(step, "pattern");
    if (has_text(pattern, "String", " ") && has_text(step, "content", SPACING_MARK))
        s->marks_spaces = true;
    else if (has_text(pattern, "Regex", "\\A" SPACING_MARK) &&
             has_text(step, "content", SPACING_MARK SPACING_MARK) && s->marks_spaces &&
             !s->prefix[PLACE_START])
        s->prefix[PLACE_START] = s->prefix[PLACE_AFTER_ADDED_TOKEN] = PREFIX_IF_PRESENT;
    else
        return error_set(
            r->err, PAWL_BAD_MODEL,
            "the normalizer \"Replace\" is supported only to write spaces as \"" SPACING_MARK "\"");
    return true;
}

static bool add_split(struct reader *r, const char *source, bool is_literal,
                      struct split_rule rule) {
    /* Such a step would see the spelling of bytes, not the text. */
    if (r->is_byte_level)
        return error_set(r->err, PAWL_BAD_MODEL,
                         "a pre_tokenizer step after ByteLevel is not supported");
    return pretokenizer_add(&r->tokenizer->pretokenizer, source, is_literal, rule, r->err);
}

static bool read_split(struct reader *r, const json_t *step) {
    static const char *const behaviors[] = {
        [SPLIT_ISOLATED] = "Isolated",
        [SPLIT_REMOVED] = "Removed",
        [SPLIT_MERGED_WITH_PREVIOUS] = "MergedWithPrevious",
        [SPLIT_MERGED_WITH_NEXT] = "MergedWithNext",
        [SPLIT_CONTIGUOUS] = "Contiguous",
    };
    const json_t *pattern = json_object_get(step, "pattern");
    const json_t *literal = json_object_get(pattern, "String");
    const json_t *source = literal ? literal : json_object_get(pattern, "Regex");
    const char *text = json_string_value(source), *behavior = get_text(step, "behavior");
    if (!text || strlen(text) != json_string_length(source))
        return error_set(r->err, PAWL_BAD_MODEL, "a Split step needs a pattern, with no NUL in it");

    for (size_t i = 0; i < COUNT_OF(behaviors); i++) {
        if (strcmp(behavior, behaviors[i]) != 0) continue;
        const struct split_rule rule = {.behavior = (enum split_behavior)i,
                                        .invert = get_flag(step, "invert")};
        return add_split(r, text, literal != NULL, rule);
    }
    return error_set(r->err, PAWL_BAD_MODEL, "the Split behavior \"%s\" is not supported",
                     behavior);
}

static bool read_digits(struct reader *r, const json_t *step) {
    const struct split_rule rule = {
        .behavior = get_flag(step, "individual_digits") ? SPLIT_ISOLATED : SPLIT_CONTIGUOUS};
    return add_split(r, PRETOKENIZER_DIGIT, false, rule);
}

static bool read_byte_level(struct reader *r, const json_t *step) {
    const bool use_regex = !json_is_false(json_object_get(step, "use_regex"));
    const struct split_rule rule = {.prefix_space = get_flag(step, "add_prefix_space")};
    if (!add_split(r, use_regex ? PRETOKENIZER_GPT2 : NULL, false, rule)) return false;
    r->is_byte_level = true;
    return true;
}

/* Older files have `add_prefix_space` in place of `prepend_scheme`, and always split. */
static bool read_metaspace(struct reader *r, const json_t *step) {
    struct spacing *spacing = &r->tokenizer->metaspace;
    if (!has_text(step, "replacement", SPACING_MARK) || r->tokenizer->pretokenizer.n_steps ||
        spacing->marks_spaces)
        return error_set(r->err, PAWL_BAD_MODEL,
                         "the pre_tokenizer \"Metaspace\" is supported only as the first step, and "
                         "with the replacement \"" SPACING_MARK "\"");
    const char *scheme = get_text(step, "prepend_scheme");
    if (!*scheme)
        scheme = json_is_false(json_object_get(step, "add_prefix_space")) ? "never" : "always";
    if (!spacing_set_scheme(spacing, scheme, strlen(scheme), r->err)) return false;

    const struct split_rule rule = {.behavior = SPLIT_MERGED_WITH_NEXT};
    return json_is_false(json_object_get(step, "split")) || add_split(r, SPACING_MARK, true, rule);
}

static bool add_template_ids(struct reader *r, struct token_list *out, const json_t *step,
                             const char *name) {
    const json_t *entry = json_object_get(json_object_get(step, "special_tokens"), name);
    const json_t *ids = json_object_get(entry, "ids");
    bool valid = json_is_array(ids);
    for (size_t i = 0; valid && i < json_array_size(ids); i++) {
        const json_t *id = json_array_get(ids, i);
        const json_int_t value = json_is_integer(id) ? json_integer_value(id) : -1;
        valid = value >= 0 && value < VOCAB_MAX_TOKENS;
        if (valid && !token_list_add(out, (int32_t)value, r->err)) return false;
    }
    return valid || error_set(r->err, PAWL_BAD_MODEL,
                              "the post_processor has no valid ids for \"%s\"", name);
}

static bool read_template(struct reader *r, const json_t *step) {
    const json_t *pieces = json_object_get(step, "single");
    int n_texts = 0;
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        const json_t *special = json_object_get(json_array_get(pieces, i), "SpecialToken");
        struct token_list *side = n_texts ? &r->tokenizer->suffix : &r->tokenizer->prefix;
        if (!special)
            n_texts++;
        else if (!add_template_ids(r, side, step, get_text(special, "id")))
            return false;
    }
    if (n_texts != 1 || r->has_template)
        return error_set(r->err, PAWL_BAD_MODEL,
                         "the post_processor must have one template, which holds the text once");
    r->has_template = true;
    return true;
}

static const struct stage stages[] = {
    {"normalizer",
     "normalizers",
     {{"NFC", read_nfc}, {"Prepend", read_prepend}, {"Replace", read_replace}}},
    {"pre_tokenizer",
     "pretokenizers",
     {{"Split", read_split},
      {"Digits", read_digits},
      {"ByteLevel", read_byte_level},
      {"Metaspace", read_metaspace}}},
    {"post_processor", "processors", {{"TemplateProcessing", read_template}, {"ByteLevel", NULL}}},
};

/* Recursion is bounded by the depth that the JSON parser allows. */
static bool read_step(struct reader *r, const struct stage *stage, const json_t *step) {
    if (!step || json_is_null(step)) return true;
    const char *type = get_text(step, "type");
    if (strcmp(type, "Sequence") == 0) {
        const json_t *steps = json_object_get(step, stage->sequence_key);
        for (size_t i = 0; i < json_array_size(steps); i++)
            if (!read_step(r, stage, json_array_get(steps, i))) return false;
        return true;
    }
    for (int i = 0; stage->kinds[i].type; i++)
        if (strcmp(type, stage->kinds[i].type) == 0)
            return !stage->kinds[i].read || stage->kinds[i].read(r, step);
    return error_set(r->err, PAWL_BAD_MODEL, "the %s \"%s\" is not supported", stage->key, type);
}

bool json_steps_read(struct tokenizer *t, const json_t *root, struct pawl_error *err) {
    struct reader r = {.tokenizer = t, .err = err};
    for (const struct stage *stage = stages; stage < stages + COUNT_OF(stages); stage++)
        if (!read_step(&r, stage, json_object_get(root, stage->key))) return false;

    const bool marks_spaces = t->normalizer.spacing.marks_spaces || t->metaspace.marks_spaces;
    t->vocab.alphabet = marks_spaces ? VOCAB_PIECES : VOCAB_BYTE_LEVEL;
    if (r.is_byte_level && (marks_spaces || spacing_is_used(&t->normalizer.spacing)))
        return error_set(err, PAWL_BAD_MODEL,
                         "ByteLevel is not supported together with Metaspace, Prepend or Replace");
    return r.is_byte_level || marks_spaces ||
           error_set(err, PAWL_BAD_MODEL,
                     "there is no ByteLevel, Metaspace or Replace step; pawl reads only byte-level "
                     "and SentencePiece-style BPE");
}
