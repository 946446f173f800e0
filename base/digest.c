#include "base/digest.h"

#include "base/util.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* The fractions of the cube roots of the first 64 primes. */
static const uint32_t sha256_constants[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
};

static inline uint32_t rotate_right(uint32_t x, int n) { return x >> n | x << (32 - n); }

static void load_words(uint32_t w[16], const uint8_t *block) {
    for (int i = 0; i < 16; i++, block += 4)
        w[i] = (uint32_t)block[0] << 24 | (uint32_t)block[1] << 16 | (uint32_t)block[2] << 8 |
               block[3];
}

static void sha256_block(uint32_t state[8], const uint8_t *block) {
    uint32_t w[64];
    load_words(w, block);
    uint32_t a = state[0], b = state[1], c = state[2], d = state[3];
    uint32_t e = state[4], f = state[5], g = state[6], h = state[7];
#pragma GCC unroll 64
    for (int i = 0; i < 64; i++) {
        if (i >= 16) {
            const uint32_t x = w[i - 15], y = w[i - 2];
            w[i] = w[i - 16] + (rotate_right(x, 7) ^ rotate_right(x, 18) ^ x >> 3) + w[i - 7] +
                   (rotate_right(y, 17) ^ rotate_right(y, 19) ^ y >> 10);
        }
        const uint32_t t1 = h + (rotate_right(e, 6) ^ rotate_right(e, 11) ^ rotate_right(e, 25)) +
                            (g ^ (e & (f ^ g))) + sha256_constants[i] + w[i];
        const uint32_t t2 = (rotate_right(a, 2) ^ rotate_right(a, 13) ^ rotate_right(a, 22)) +
                            (b ^ ((a ^ b) & (b ^ c)));
        h = g, g = f, f = e, e = d + t1, d = c, c = b, b = a, a = t1 + t2;
    }
    const uint32_t result[] = {a, b, c, d, e, f, g, h};
    for (size_t i = 0; i < COUNT_OF(result); i++) state[i] += result[i];
}

static void sha1_block(uint32_t state[5], const uint8_t *block) {
    uint32_t w[80];
    load_words(w, block);
    uint32_t a = state[0], b = state[1], c = state[2], d = state[3], e = state[4];
    for (int i = 0; i < 80; i++) {
        if (i >= 16) w[i] = rotate_right(w[i - 3] ^ w[i - 8] ^ w[i - 14] ^ w[i - 16], 31);
        const uint32_t mix = i < 20   ? (d ^ (b & (c ^ d))) + 0x5a827999
                             : i < 40 ? (b ^ c ^ d) + 0x6ed9eba1
                             : i < 60 ? (c ^ ((b ^ c) & (c ^ d))) + 0x8f1bbcdc
                                      : (b ^ c ^ d) + 0xca62c1d6;
        const uint32_t t = rotate_right(a, 27) + mix + e + w[i];
        e = d, d = c, c = rotate_right(b, 2), b = a, a = t;
    }
    const uint32_t result[] = {a, b, c, d, e};
    for (size_t i = 0; i < COUNT_OF(result); i++) state[i] += result[i];
}

struct digest digest_start(enum digest_kind kind) {
    if (kind == DIGEST_SHA1)
        return (struct digest){
            kind, .state = {0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476, 0xc3d2e1f0}};
    return (struct digest){kind, .state = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
                                           0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19}};
}

void digest_add(struct digest *d, const void *data, size_t n_bytes) {
    for (const uint8_t *next = data; n_bytes > 0;) {
        const size_t n_held = d->n_bytes % sizeof d->block;
        const size_t n = min_size(n_bytes, sizeof d->block - n_held);
        memcpy(d->block + n_held, next, n);
        if (n_held + n == sizeof d->block)
            (d->kind == DIGEST_SHA1 ? sha1_block : sha256_block)(d->state, d->block);
        d->n_bytes += n;
        next += n;
        n_bytes -= n;
    }
}

/* A one bit, zeros, and the length in bits fill up the last block. */
static void finish(struct digest *d) {
    static const uint8_t padding[sizeof d->block] = {0x80};
    uint8_t length[8];
    for (int i = 0; i < 8; i++) length[i] = (uint8_t)(d->n_bytes * 8 >> (56 - 8 * i));
    digest_add(d, padding, sizeof padding - (d->n_bytes + sizeof length) % sizeof padding);
    digest_add(d, length, sizeof length);
}

void digest_words(uint64_t words[2], struct digest d) {
    finish(&d);
    for (size_t i = 0; i < 2; i++) words[i] = (uint64_t)d.state[2 * i] << 32 | d.state[2 * i + 1];
}

struct digest_text digest_result(struct digest d) {
    finish(&d);
    struct digest_text out = {0};
    for (size_t i = 0; i < d.kind / 8; i++) snprintf(out.text + 8 * i, 9, "%08" PRIx32, d.state[i]);
    return out;
}
