/* From logits to a token and its logprobs, as batch.h describes.
 *
 * Shapes   logits: f32 [samples, V], edited in place. Any V >= 20.
 * Threads  A block for each sample, whose size follows from V. One pass finds each thread's best
 *          logit. The k-th largest of those bounds the k best tokens, so a second pass can gather a
 *          short list of candidates, in which top_k's edge is found by bisection.
 * Bytes    4 V for each pass: two in all for top_k, two more for top_n_sigma, three more for
 *          logprobs, and up to two more for a mask. They hit L2.
 * Order    The softmax's total and the logits' moments are summed by each thread in turn, then in a
 *          fixed tree. The list's order varies, so all that is taken over it is a maximum or a sum
 *          of integers. */
#include "kernels/cuda/device/keys.cuh"
#include "kernels/noise.h"

/* Larger is better: by score, and then by the lower id. */
DEVICE uint64_t rank_of(float score, int token) {
    return (uint64_t)key_of(score) << 32 | ~(uint32_t)token;
}
DEVICE int token_of(uint64_t rank) { return ~(uint32_t)rank; }
DEVICE float score_of(uint64_t rank) { return float_of(rank >> 32); }

/* Every thread gets the result. `none` is what leaves a value as it is. */
template <class T, class Join> DEVICE T block_join(T x, T none, Join join) {
    __shared__ T of_warps[WARP];
    const auto in_warp = [&] {
        UNROLL
        for (int reach = WARP / 2; reach; reach /= 2)
            x = join(x, __shfl_xor_sync(ALL_LANES, x, reach));
    };
    in_warp();
    if (blockDim.x == WARP) return x;
    __syncthreads();
    if (lane_id() == 0) of_warps[warp_id()] = x;
    __syncthreads();
    x = lane_id() < blockDim.x / WARP ? of_warps[lane_id()] : none;
    in_warp();
    return x;
}

template <class T> DEVICE T block_sum(T x) {
    return block_join<T>(x, 0, [](T a, T b) { return a + b; });
}

DEVICE uint64_t block_max(uint64_t x) {
    return block_join<uint64_t>(x, 0, [](uint64_t a, uint64_t b) { return a > b ? a : b; });
}

/* The largest key from low to high that `is_enough` holds for, or else `low`. */
template <class Test> DEVICE uint32_t bisect(uint32_t low, uint32_t high, Test is_enough) {
    while (low < high) {
        const uint32_t middle = high - (high - low) / 2;
        if (is_enough(middle))
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

struct sampler {
    const step_view *step;
    const batch_sample &how;
    int n_tokens;
    float *logits, *unedited;
    candidate *candidates;

    uint64_t best;    /* of all logits */
    uint32_t my_best; /* the key of this thread's */
    int n_candidates;

    /* Each of these calls body(token, logit) for this thread's share. */
    template <int AHEAD = 4, class Body> DEVICE void for_all(Body body) {
        for_quads<AHEAD>(
            n_tokens / 4, blockDim.x, [&](int i) { return quad_at(logits, i); },
            [&](int i, float4 x) {
                body(4 * i, x.x), body(4 * i + 1, x.y), body(4 * i + 2, x.z), body(4 * i + 3, x.w);
            });
        const int last = n_tokens / 4 * 4 + threadIdx.x;
        if (last < n_tokens) body(last, logits[last]);
    }

    template <class Body> DEVICE void for_candidates(Body body) {
        UNROLL_BY(2)
        for (int i = threadIdx.x; i < n_candidates; i += blockDim.x)
            body(candidates[i].token, candidates[i].logit);
    }

    /* Finds the best logits. Returns whether all are finite. */
    DEVICE bool survey() {
        float most = -INFINITY, doubt = 0;
        int first = 0;
        for_all([&](int token, float x) {
            if (x > most) most = x, first = token;
            doubt = fmaf(x, 0, doubt); /* NaN, once one is not finite */
        });
        my_best = key_of(most);
        best = block_max(rank_of(most, first));
        return !__syncthreads_or(doubt != 0);
    }

    DEVICE uint32_t best_key() { return best >> 32; }

    /* A logit that at least k tokens reach, and not many more. */
    DEVICE float bound_for(int k) {
        return float_of(bisect(key_of(-INFINITY), best_key(), [&](uint32_t key) {
            return __syncthreads_count(my_best >= key) >= k;
        }));
    }

    DEVICE void gather(float bound) {
        __shared__ int n_gathered;
        __syncthreads();
        if (threadIdx.x == 0) n_gathered = 0;
        __syncthreads();
        if (float_of(my_best) >= bound) {
            for_all([&](int token, float x) {
                if (x >= bound) candidates[atomicAdd(&n_gathered, 1)] = {token, x};
            });
        }
        __syncthreads();
        n_candidates = n_gathered;
    }

    /* Reports the alternatives, and returns the logarithm of the softmax's total, less the best. */
    DEVICE float score(batch_result &result) {
        float total = 0;
        for_all([&](int, float x) { total += expf(x - score_of(best)); });
        const float log_total = logf(block_sum(total));
        if (how.n_top) gather(bound_for(how.n_top));
        uint64_t last = UINT64_MAX;
        for (int i = 0; i < how.n_top; i++) {
            uint64_t next = 0;
            for_candidates([&](int token, float x) {
                if (rank_of(x, token) < last && rank_of(x, token) > next) next = rank_of(x, token);
            });
            last = block_max(next);
            if (threadIdx.x) continue;
            result.top_tokens[i] = token_of(last);
            result.top_logprobs[i] = score_of(last) - score_of(best) - log_total;
        }
        return log_total;
    }

    DEVICE void edit(const batch_edit *edits) {
        __syncthreads();
        for (int i = threadIdx.x; i < how.n_edits; i += blockDim.x) {
            const batch_edit e = edits[i];
            const float x = unedited[i] = logits[e.token];
            logits[e.token] = (x > 0 ? x / e.penalty : x * e.penalty) + e.add;
        }
        __syncthreads();
    }

    /* A token that it bans is never picked, so its logit need not be kept. */
    DEVICE void apply_mask(const uint32_t *mask) {
        /* A warp loads 32 words at once, and then takes each in turn. */
        for (int first = warp_id() * WARP; first * 32 < n_tokens; first += blockDim.x) {
            const uint32_t mine = (first + lane_id()) * 32 < n_tokens ? mask[first + lane_id()] : 0;
            for (int i = 0; i < WARP && (first + i) * 32 < n_tokens; i++) {
                const int token = (first + i) * 32 + lane_id();
                const bool is_allowed = __shfl_sync(ALL_LANES, mine, i) >> lane_id() & 1;
                if (!is_allowed && token < n_tokens) logits[token] = -INFINITY;
            }
        }
        __syncthreads();
    }

    /* The logarithm of a token's probability as a share of the best token's. */
    DEVICE float scaled(float x) { return (x - score_of(best)) / how.temperature; }

    /* That share in fixed point. 2^24 of them fit in 64 bits. */
    DEVICE uint64_t mass(float x) { return (uint64_t)(expf(scaled(x)) * 0x1p38f); }

    /* The sum of measure(logit) over the candidates that reach `key`. */
    template <class Measure> DEVICE uint64_t reaching(uint32_t key, Measure measure) {
        uint64_t sum = 0;
        for_candidates([&](int, float x) { sum += key_of(x) >= key ? measure(x) : 0; });
        return block_sum(sum);
    }

    /* The least logit that survives top_n_sigma. Two passes, so that nothing cancels. */
    DEVICE float sigma_floor() {
        float count = 0, sum = 0, squares = 0;
        for_all([&](int, float x) {
            if (x > -INFINITY) count += 1, sum += x - score_of(best);
        });
        count = block_sum(count);
        const float mean = score_of(best) + block_sum(sum) / count;
        for_all([&](int, float x) {
            if (x > -INFINITY) squares = fmaf(x - mean, x - mean, squares);
        });
        const float sigma = sqrtf(block_sum(squares) / count);
        return fmaxf(-INFINITY, score_of(best) - how.top_n_sigma * sigma); /* never NaN */
    }

    /* Below this, no noise can lift a token above the best one, and its mass is 0. */
    DEVICE float noise_floor() { return score_of(best) - (NOISE_MAX + 5) * how.temperature; }

    /* Gathers the tokens, of those that reach `floor`, that could be picked. Returns the key of the
     * last that top_k keeps. */
    DEVICE uint32_t cut(float floor, bool by_count) {
        const float bound = by_count ? fmaxf(floor, bound_for(how.top_k)) : floor;
        gather(bound);
        if (!by_count || n_candidates <= how.top_k) return key_of(bound);
        return bisect(key_of(bound), best_key(), [&](uint32_t key) {
            return reaching(key, [](float) { return 1; }) >= how.top_k;
        });
    }

    DEVICE uint32_t bits_of(int token) {
        return noise_bits(how.noise_key,
                          noise_token(token, n_tokens, step->aliases, step->n_aliases));
    }

    /* The winner among the tokens that reach `edge`. */
    DEVICE int draw(uint32_t edge, bool among_candidates) {
        /* No cut takes the best token, so it sets a mark that rules most others out cheaply. */
        uint64_t mine = rank_of(noise_gumbel(bits_of(token_of(best))), token_of(best));
        const auto consider = [&](int token, float x) {
            if (key_of(x) < edge) return;
            const uint32_t bits = bits_of(token);
            const float share = scaled(x);
            if (share + noise_bound(bits) < score_of(mine) || expf(share) < how.min_p) return;
            const uint64_t rank = rank_of(share + noise_gumbel(bits), token);
            if (rank > mine) mine = rank;
        };
        if (among_candidates)
            for_candidates(consider);
        else
            for_all<1>(consider);
        return token_of(block_max(mine));
    }

    DEVICE int pick() {
        if (!isfinite(score_of(best))) return -1;
        if (how.temperature == 0) return token_of(best);
        const bool by_count = how.top_k > 0 && how.top_k < n_tokens, by_mass = how.top_p < 1;
        const float floor = fmaxf(how.top_n_sigma > 0 ? sigma_floor() : -INFINITY, noise_floor());
        uint32_t edge = by_count || by_mass ? cut(floor, by_count) : key_of(floor);

        /* top_p's edge is never looked for. A winner that it would cut shows that the edge lies
         * higher, and the draw is made again from there, which is seldom needed twice. */
        const auto mass_of = [&](float x) { return mass(x); };
        const double wanted = by_mass ? (double)reaching(edge, mass_of) * how.top_p : 0;
        for (;;) {
            const int token = draw(edge, by_count || by_mass);
            edge = key_of(logits[token]) + 1;
            if (!by_mass || edge > best_key() || (double)reaching(edge, mass_of) < wanted)
                return token;
        }
    }

    /* The token's logit as it was before the edits. */
    DEVICE float original(int token, const batch_edit *edits, int n_edits) {
        uint64_t found = 0;
        for (int i = threadIdx.x; i < n_edits; i += blockDim.x)
            if (edits[i].token == token) found = i + 1;
        found = block_max(found);
        return found ? unedited[found - 1] : logits[token];
    }

    DEVICE int run(batch_result &result, const batch_edit *edits) {
        if (!survey()) return -1;
        const float largest = score_of(best), log_total = how.n_top >= 0 ? score(result) : 0;
        const int n_edits = how.given < 0 ? how.n_edits : 0;
        const bool is_masked = how.given < 0 && how.n_mask_words;
        if (n_edits || is_masked) {
            edit(edits);
            if (is_masked) apply_mask(step->masks + how.first_mask_word);
            survey();
        }
        const int token = how.given < 0 ? pick() : how.given;
        if (how.n_top >= 0 && token >= 0) {
            const float logit = original(token, edits, n_edits);
            if (threadIdx.x == 0) result.logprob = logit - largest - log_total;
        }
        return token;
    }
};

KERNEL(SAMPLE_MAX_THREADS) sample(const sample_args a) {
    const int index = a.first_sample + blockIdx.x;
    if (!starts(index < a.step->n_samples)) return;
    await_earlier_kernels();
    const uint64_t started_ns = now_ns();
    const batch_sample how = a.step->samples[index];
    const size_t at = (size_t)blockIdx.x * a.logits.stride;
    sample_result &out = a.results[index];
    const int token =
        sampler{a.step, how, a.n_tokens, a.logits.at + at, a.unedited + at, a.candidates + at}.run(
            out.result, a.step->edits + how.first_edit);
    if (threadIdx.x == 0) out.result.token = token, out.elapsed_ns = now_ns() - started_ns;
}
