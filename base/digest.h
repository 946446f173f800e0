/* digest.h: SHA-256 and SHA-1 (FIPS 180-4), for names that stand for contents. */
#ifndef BASE_DIGEST_H
#define BASE_DIGEST_H

#include <stddef.h>
#include <stdint.h>

/* Each value is the number of hexadecimal digits in the result. */
enum digest_kind { DIGEST_SHA1 = 40, DIGEST_SHA256 = 64 };

struct digest {
    enum digest_kind kind;
    uint32_t state[8];
    uint8_t block[64];
    uint64_t n_bytes;
};

struct digest_text {
    char text[DIGEST_SHA256 + 1];
};

struct digest digest_start(enum digest_kind kind);
void digest_add(struct digest *d, const void *data, size_t n_bytes);

/* The digest of what has been added so far: its first 128 bits, or all of it in lower case. */
void digest_words(uint64_t words[2], struct digest d);
struct digest_text digest_result(struct digest d);

#endif
