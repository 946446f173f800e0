/* How ranks meet: over MPI, or at a meeting that one of them has called. GPUs then go on over NCCL,
 * and CPUs over MPI. */
#include "base/clock.h"
#include "base/machine.h"
#include "base/mem.h"
#include "base/text.h"
#include "kernels/cuda/cuda.h"
#include "kernels/mpi.h"
#include "runtime/ranks/options.h"
#include "runtime/ranks/ranks.h"
#include "runtime/settings.h"

#include <stdlib.h>

/* Raise it with any change to what ranks send each other. */
#define PROTOCOL "1"

_Static_assert(sizeof(struct cuda_link_id) == sizeof((struct pawl_meeting *)0)->id, "the same");

/* ---- Agreeing ---- */

bool ranks_tell(struct ranks *r, void *all, size_t item_bytes, struct pawl_error *err) {
    if (r->link)
        link_all_gather(r->link, all, (char *)all + (size_t)r->rank * item_bytes, item_bytes);
    return link_status(r->link, err);
}

bool ranks_agree(struct ranks *r, bool ok, struct pawl_error *err) {
    if (!r || !r->link) return ok;
    struct pawl_error all[PAWL_MAX_RANKS] = {0}, lost;
    if (!ok) all[r->rank] = *err;
    if (!ranks_tell(r, all, sizeof *all, ok ? err : &lost)) return false;
    for (int rank = 0; rank < r->link->n_ranks; rank++) {
        r->has_agreed_failure = all[rank].status != PAWL_OK;
        if (!r->has_agreed_failure) continue;
        *err = all[rank];
        return rank ? error_context(err, "rank %d", rank) : false;
    }
    return true;
}

/* Structs travel as they lie in memory, so builds in which one has grown cannot work together. */
static size_t travelling_bytes(void) {
    return sizeof(struct pawl_options) + sizeof(struct pawl_error) + sizeof(struct pawl_rank_time) +
           sizeof(struct rank_means) + sizeof(struct rank_share) + sizeof(struct batch_seq) +
           sizeof(struct batch_store) + sizeof(struct batch_sample);
}

/* The first message of all, whose size must never change. */
static bool compare_versions(struct ranks *r, struct pawl_error *err) {
    static const volatile char version[] = PAWL_VERSION " (protocol " PROTOCOL;
    char all[PAWL_MAX_RANKS][64] = {0};
    for (size_t i = 0; i < sizeof version; i++) all[r->rank][i] = version[i];
    snprintf(all[r->rank] + sizeof version - 1, sizeof *all - sizeof version, ".%zu)",
             travelling_bytes());
    if (!ranks_tell(r, all, sizeof *all, err)) return false;
    for (int rank = 1; rank < r->link->n_ranks; rank++) {
        r->has_agreed_failure = memcmp(all[rank], all[0], sizeof *all) != 0;
        if (r->has_agreed_failure)
            return error_set(err, PAWL_FAILED,
                             "rank %d is pawl %.63s, but rank 0 is pawl %.63s; install one version "
                             "on all hosts",
                             rank, all[rank], all[0]);
    }
    return true;
}

/* ---- The device ---- */

struct seat {
    uint64_t host;
    char device[32]; /* as it was asked for, but never "auto" */
};

static struct seat seat_of(const struct pawl_options *opt) {
    struct seat seat = {.host = machine_id()};
    const char *reason;
    const bool is_auto = !opt->device || strcmp(opt->device, "auto") == 0;
    snprintf(seat.device, sizeof seat.device, "%s",
             is_auto ? backend_auto_device(&reason) : opt->device);
    return seat;
}

static bool is_gpu(const struct seat *s) { return text_starts_with(s->device, "cuda"); }

/* Ranks that ask for the same GPU of one host take it and those after it. */
static struct link *open_gpu(struct ranks *r, const struct seat *seat, int n_before, int n_ranks,
                             const struct link_options *options, struct pawl_error *err) {
    const char *given = strchr(seat->device, ':');
    const long first = given ? strtol(given + 1, NULL, 10) : cuda_survey()->first_usable;
    if (n_before)
        snprintf(r->device, sizeof r->device, "cuda:%ld", (first > 0 ? first : 0) + n_before);
    const char *number = strchr(r->device, ':');
    return cuda_link_create(number ? number + 1 : NULL, r->rank, n_ranks, options, err);
}

static bool go_over_to_nccl(struct ranks *r, const struct seat seats[], struct pawl_error *err) {
    const struct seat *own = &seats[r->rank];
    int n_before = 0;
    for (const struct seat *s = seats; s < own; s++)
        n_before += s->host == own->host && strcmp(s->device, own->device) == 0;
    struct cuda_link_id id = {0};
    struct link *nccl = open_gpu(r, own, n_before, r->link->n_ranks, &r->link->options, err);
    if (!ranks_agree(r, nccl && (r->rank || cuda_link_new_id(&id, err)), err) || !nccl) {
        link_destroy(nccl);
        return false;
    }
    link_broadcast(r->link, &id, sizeof id);
    const bool ok = link_status(r->link, err);
    link_destroy(r->link);
    r->link = nccl;
    if (ok) cuda_link_connect(nccl, &id);
    return ok && link_status(nccl, err);
}

/* A tensor travels as it lies, which differs from one kind of device to another. */
static bool take_seats(struct ranks *r, const struct seat *own, struct pawl_error *err) {
    struct seat seats[PAWL_MAX_RANKS] = {0};
    seats[r->rank] = *own;
    if (!ranks_tell(r, seats, sizeof *seats, err)) return false;
    const size_t n_bytes = strcspn(own->device, ":");
    const bool ok =
        (n_bytes == strcspn(seats->device, ":") && !memcmp(own->device, seats->device, n_bytes)) ||
        error_field(err, "device", "device is %s here, but %s on rank 0; all must be of one kind",
                    own->device, seats->device);
    return ranks_agree(r, ok, err) && (!is_gpu(own) || go_over_to_nccl(r, seats, err));
}

/* ---- Meeting ---- */

static bool check_role(const struct ranks *r, bool assists, struct pawl_error *err) {
    return assists == (r->rank > 0) ||
           error_set(err, PAWL_BAD_INPUT, "this process must call %s",
                     assists ? "pawl_engine_create, as it is rank 0" : "pawl_assist");
}

static bool meet_by_mpi(struct ranks *r, const struct link_options *options,
                        struct pawl_error *err) {
    if (!(r->link = mpi_link_create(options, err))) return false;
    r->rank = r->link->rank;
    return compare_versions(r, err);
}

static bool meet_by_nccl(struct ranks *r, const struct seat *seat, const struct pawl_meeting *m,
                         const struct link_options *options, struct pawl_error *err) {
    if (!is_gpu(seat))
        return error_field(err, "meeting", "meeting is for GPUs; ranks on %s meet over MPI",
                           seat->device);
    if (m->n_ranks > PAWL_MAX_RANKS || !is_below(m->rank, m->n_ranks))
        return error_field(err, "meeting", "meeting has rank %d of %d, but there can be 1 to %d",
                           m->rank, m->n_ranks, PAWL_MAX_RANKS);
    r->rank = m->rank;
    if (!(r->link = open_gpu(r, seat, m->rank, m->n_ranks, options, err))) return false;
    struct cuda_link_id id;
    memcpy(id.bytes, m->id, sizeof id.bytes);
    cuda_link_connect(r->link, &id);
    return compare_versions(r, err);
}

bool pawl_meeting_call(struct pawl_meeting *meeting, int n_ranks, struct pawl_error *err) {
    struct cuda_link_id id;
    if (!cuda_link_new_id(&id, err)) return false;
    *meeting = (struct pawl_meeting){.n_ranks = n_ranks};
    memcpy(meeting->id, id.bytes, sizeof id.bytes);
    return true;
}

static struct ranks *allocate(struct pawl_error *err) {
    struct ranks *r = mem_zalloc(sizeof *r, err);
    if (!r) return NULL;
    pthread_mutex_init(&r->lock, NULL);
    clock_cond_init(&r->wake);
    return r;
}

void ranks_destroy(struct ranks *r) {
    if (!r) return;
    struct pawl_error cause;
    if (!link_status(r->link, &cause)) mpi_abandon(); /* which may have started these GPUs' ranks */
    link_destroy(r->link);
    arena_free(&r->memory);
    pthread_cond_destroy(&r->wake);
    pthread_mutex_destroy(&r->lock);
    mem_free(r);
}

static bool read_link_options(struct link_options *out, const struct pawl_options *opt,
                              struct pawl_error *err) {
    struct pawl_observer observer = {.size = sizeof observer};
    if (opt->observer && !settings_adopt(&observer, opt->observer, "pawl_observer", err))
        return false;
    *out = (struct link_options){ranks_loading_timeout_ms(opt), observer.lost, observer.user};
    return true;
}

bool ranks_decline(const struct link_options *options, const struct pawl_error *cause) {
    struct pawl_error err;
    struct ranks *r = allocate(&err);
    if (r && meet_by_mpi(r, options, &err)) {
        err = *cause;
        ranks_agree(r, false, &err); /* where the others agree on their roles */
    }
    const bool is_told = r && r->has_agreed_failure;
    ranks_destroy(r);
    return is_told;
}

bool ranks_join(struct ranks **out, struct pawl_options *opt, bool assists,
                struct pawl_error *err) {
    struct link_options options;
    struct ranks *r = *out = read_link_options(&options, opt, err) ? allocate(err) : NULL;
    if (!r) return false;
    const struct seat seat = seat_of(opt);
    memcpy(r->device, seat.device, sizeof r->device);
    if (!(opt->meeting ? meet_by_nccl(r, &seat, opt->meeting, &options, err)
                       : meet_by_mpi(r, &options, err)) ||
        !ranks_agree(r, check_role(r, assists, err), err) ||
        (!opt->meeting && !take_seats(r, &seat, err)) || !ranks_share_options(r, opt, err))
        return false;
    if (is_gpu(&seat)) cuda_link_connect_shards(r->link, r->topology.n_shards);
    if (strcmp(r->device, seat.device) != 0) opt->device = r->device;
    return link_status(r->link, err);
}

struct ranks *ranks_imagine(const struct topology *t, struct pawl_error *err) {
    struct ranks *r = allocate(err);
    if (r) r->topology = *t;
    return r;
}
