#include "runtime/draft/source.h"

#include "base/buf.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "loader/gguf_name.h"
#include "runtime/settings.h"

#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>

static bool is(const char *draft, const char *word) {
    return strcmp(draft ? draft : "auto", word) == 0;
}

bool draft_is_auto(const struct pawl_options *opt) {
    return is(opt->draft, "auto") && !opt->drafter;
}

bool draft_names_model(const char *draft) {
    return !is(draft, "auto") && !is(draft, "none") && !is(draft, "mtp") && !is(draft, "suffix");
}

bool draft_source_check(struct draft_source *d, const struct pawl_options *opt,
                        struct pawl_error *err) {
    d->is_fixed = opt->draft_depth > 0;
    d->max_depth = is(opt->draft, "none") ? 0 : d->is_fixed ? opt->draft_depth : PAWL_MAX_DRAFTS;
    if (opt->draft && !*opt->draft)
        return error_field(err, "draft", "draft must be auto, none, mtp, suffix or a model");
    if (!opt->drafter) return true;
    if (!is(opt->draft, "auto"))
        return error_field(err, "draft", "drafter takes the place of draft; give only one");
    pawl_drafter_init(&d->custom, sizeof d->custom);
    if (!settings_adopt(&d->custom, opt->drafter, "pawl_drafter", err)) return false;
    return d->custom.propose || error_field(err, "drafter", "the drafter has no propose function");
}

/* ---- MTP heads ---- */

/* The length of a file's name without .gguf or the numbers of a part, and without a last word such
 * as -Q4_K_M or -BF16. */
static size_t stem_length(const char *name) {
    const size_t n_bytes = gguf_name_parse(name).n_stem_bytes;
    const char *dash = memrchr(name, '-', n_bytes);
    if (dash && (fnmatch("-[qf][0-9]*", dash, FNM_CASEFOLD) == 0 ||
                 fnmatch("-[ib][qf][0-9]*", dash, FNM_CASEFOLD) == 0))
        return (size_t)(dash - name);
    return n_bytes;
}

static bool is_head_of(const char *file, const char *model) {
    if (!text_starts_with(file, "mtp-") || !text_ends_with(file, ".gguf")) return false;
    const char *name = file + strlen("mtp-");
    return stem_length(name) == stem_length(model) && strncmp(name, model, stem_length(name)) == 0;
}

/* Finds mtp-NAME.gguf beside a GGUF file: with the same name, or else the first in order that is
 * only quantised differently. */
static bool find_sibling(struct buf *path, const char *model) {
    const char *slash = strrchr(model, '/'), *name = slash ? slash + 1 : model;
    const size_t n_folder = (size_t)(name - model);
    buf_printf(path, "%.*smtp-%s", (int)n_folder, model, name);
    if (file_exists(buf_text(path))) return true;

    char best[NAME_MAX + 1] = "";
    buf_truncate(path, min_size(n_folder, path->n_bytes));
    DIR *folder = opendir(n_folder ? buf_text(path) : ".");
    for (const struct dirent *e; folder && (e = readdir(folder));)
        if (is_head_of(e->d_name, name) && (!*best || strcmp(e->d_name, best) < 0))
            snprintf(best, sizeof best, "%s", e->d_name);
    if (folder) closedir(folder);
    buf_add_string(path, best);
    return *best;
}

static bool open_mtp(struct draft_source *d, const struct checkpoint *c,
                     const struct draft_target *t, struct pawl_error *err) {
    return (d->mtp = mtp_create(t->be, c, t->model, t->quant, err)) != NULL;
}

static bool find_mtp(struct draft_source *d, const struct draft_target *t, struct pawl_error *err) {
    if (open_mtp(d, t->checkpoint, t, err)) return true;
    if (!t->checkpoint->gguf || err->status == PAWL_NO_MEMORY) return false;
    struct buf path = {0};
    const bool is_found = find_sibling(&path, t->checkpoint->path);
    if (buf_check(&path, err) && is_found) d->checkpoint = checkpoint_open(buf_text(&path), err);
    buf_free(&path);
    return d->checkpoint && open_mtp(d, d->checkpoint, t, err);
}

/* ---- Draft models ---- */

static bool check_vocabulary(const struct tokenizer *theirs, const char *path,
                             const struct draft_target *t, struct pawl_error *err) {
    const int n_ids = max_int(tokenizer_size(theirs), tokenizer_size(t->tokenizer));
    for (int32_t id = 0; id < n_ids; id++) {
        size_t n_ours, n_theirs;
        const char *a = tokenizer_bytes(t->tokenizer, id, &n_ours);
        const char *b = tokenizer_bytes(theirs, id, &n_theirs);
        if (n_ours == n_theirs && (!n_ours || memcmp(a, b, n_ours) == 0)) continue;
        /* Members of a family differ in the added tokens at the end, and in their padding. */
        if (!n_ours && tokenizer_is_added(theirs, id)) continue;
        if (!n_theirs && tokenizer_is_added(t->tokenizer, id)) continue;
        return error_set(err, PAWL_BAD_MODEL,
                         "%s cannot draft for %s: it has another vocabulary, from token %d on",
                         path, t->checkpoint->path, id);
    }
    return true;
}

static bool open_model(struct draft_source *d, const struct draft_target *t,
                       struct pawl_error *err) {
    struct tokenizer *theirs = tokenizer_create(d->checkpoint, err);
    const bool fits = theirs && check_vocabulary(theirs, d->checkpoint->path, t, err);
    tokenizer_destroy(theirs);
    return fits && (d->model = model_create(t->be, d->checkpoint, t->quant, err));
}

static bool open_file(struct draft_source *d, const char *path, const struct draft_target *t,
                      struct pawl_error *err) {
    if (!file_exists(path))
        return error_field(err, "draft",
                           "draft must be auto, none, mtp, suffix or a model, but there is no %s",
                           path);
    d->checkpoint = checkpoint_open(path, err);
    if (!d->checkpoint) return false;
    return mtp_stands_alone(d->checkpoint) ? open_mtp(d, d->checkpoint, t, err)
                                           : open_model(d, t, err);
}

/* ---- The choice ---- */

static bool choose(struct draft_source *d, const char *draft, const struct draft_target *t,
                   struct pawl_error *err) {
    if (draft_names_model(draft)) return open_file(d, draft, t, err);
    if (is(draft, "mtp")) return find_mtp(d, t, err) || error_context(err, "cannot draft with mtp");
    d->matches_suffixes = !is(draft, "none");
    if (!is(draft, "auto") || !t->model->build_mtp || find_mtp(d, t, err)) return true;
    if (err->status == PAWL_NO_MEMORY) return false;
    if (!t->model->may_lack_mtp || d->checkpoint)
        log_warning("drafting from suffixes alone, since the MTP head cannot be used: %s",
                    err->message);
    *err = (struct pawl_error){0};
    return true;
}

static const char *name_of(const struct draft_source *d) {
    if (d->custom.propose) return "custom";
    if (d->model) return "model";
    if (d->mtp) return d->matches_suffixes ? "mtp+suffix" : "mtp";
    return d->matches_suffixes ? "suffix" : "none";
}

bool draft_source_open(struct draft_source *d, const struct pawl_options *opt,
                       const struct draft_target *t, struct pawl_error *err) {
    if (!d->custom.propose && !choose(d, opt->draft, t, err)) return false;
    d->name = name_of(d);
    struct model *network = draft_source_network(d);
    if (!network) return true;
    const int n_shards = d->mtp ? t->be->options.n_shards : 1;
    d->head = head_create(t->be, network, t->tokenizer, opt->draft_vocab, n_shards, err);
    return d->head != NULL;
}

void draft_source_close(struct draft_source *d) {
    head_destroy(d->head);
    mtp_destroy(d->mtp);
    model_destroy(d->model);
    checkpoint_close(d->checkpoint);
}
