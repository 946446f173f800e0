#include "runtime/draft/source.h"

#include "base/buf.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "runtime/settings.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>

static bool is(const char *draft, const char *word) {
    return strcmp(draft ? draft : "auto", word) == 0;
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

/* Finds mtp-NAME.gguf beside a GGUF file. The two names may differ in their last word, which says
 * how each is quantised. The same name is best, and then the first in order. */
static bool find_sibling(struct buf *path, const char *model) {
    const char *slash = strrchr(model, '/'), *name = slash ? slash + 1 : model;
    const int n_folder = (int)(name - model);
    buf_printf(path, "%.*smtp-%s", n_folder, model, name);
    if (file_exists(buf_text(path))) return true;

    const char *dash = strrchr(name, '-');
    char start[NAME_MAX + 8], best[NAME_MAX + 1] = "";
    snprintf(start, sizeof start, "mtp-%.*s", dash ? (int)(dash - name) : NAME_MAX, name);
    buf_truncate(path, 0);
    buf_printf(path, "%.*s.", n_folder, model);
    DIR *folder = opendir(buf_text(path));
    for (const struct dirent *e; folder && (e = readdir(folder));) {
        if (!text_starts_with(e->d_name, start) || !text_ends_with(e->d_name, ".gguf")) continue;
        const char *rest = e->d_name + strlen(start);
        const bool is_alike =
            strcmp(rest, ".gguf") == 0 || (*rest == '-' && !strchr(rest + 1, '-'));
        if (is_alike && (!*best || strcmp(e->d_name, best) < 0)) strcpy(best, e->d_name);
    }
    if (folder) closedir(folder);
    buf_truncate(path, 0);
    buf_printf(path, "%.*s%s", n_folder, model, best);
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
    if (find_sibling(&path, t->checkpoint->path))
        d->checkpoint = checkpoint_open(buf_text(&path), err);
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
    return !network || (d->head = head_create(t->be, network, t->tokenizer, opt->draft_vocab, err));
}

void draft_source_close(struct draft_source *d) {
    head_destroy(d->head);
    mtp_destroy(d->mtp);
    model_destroy(d->model);
    checkpoint_close(d->checkpoint);
}
