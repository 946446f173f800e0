#include "base/checksum.h"
#include "base/digest.h"

#include <criterion/criterion.h>

Test(checksum, every_bit_the_length_and_the_seed_count) {
    uint8_t data[200] = {0};
    const uint64_t sum = checksum(1, data, sizeof data);
    cr_expect_neq(checksum(2, data, sizeof data), sum);
    for (size_t i = 0; i < sizeof data; i++) {
        cr_expect_neq(checksum(1, data, i), sum);
        for (int bit = 0; bit < 8; bit++) {
            data[i] = (uint8_t)(1 << bit);
            cr_expect_neq(checksum(1, data, sizeof data), sum);
        }
        data[i] = 0;
    }
}

Test(digest, the_words_are_the_start_of_the_standard_s_example) {
    struct digest d = digest_start(DIGEST_SHA256);
    digest_add(&d, "abc", 3);
    uint64_t words[2];
    digest_words(words, d);
    cr_expect(words[0] == 0xba7816bf8f01cfea && words[1] == 0x414140de5dae2223);
}
