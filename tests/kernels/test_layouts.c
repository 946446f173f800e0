/* What the layouts' numbers mean, and how much memory they take. */
#include "base/util.h"
#include "tests/support/rig.h"

#include <math.h>

Test(layouts, fp8_has_the_values_of_e4m3) {
    for (int bits = 0; bits < 0x7f; bits++) {
        const int exponent = bits / 8, fraction = bits % 8;
        const float wanted =
            exponent ? ldexpf((float)(8 + fraction), exponent - 10) : ldexpf((float)fraction, -9);

        cr_expect_eq(float_from_fp8((uint8_t)bits), wanted, "%#x", bits);
        cr_expect_eq(float_from_fp8((uint8_t)(bits | 0x80)), -wanted, "%#x", bits);
    }
}

Test(layouts, the_kernel_tests_take_every_layout) {
    uint32_t seen = 0;
    for (int i = 0; i < RIG_N_LAYOUTS; i++) seen |= 1U << layout_number(rig_layouts[i]);

    cr_expect_eq(seen, (1U << LAYOUT_COUNT) - 1);
}

/* Scales that a file squeezes into 6 bits take 8, and on cuda at least 8 for each 16 weights. */
TEST_ON_KERNELS(layouts, quantised_weights_take_about_the_room_that_they_have_in_a_file) {
    enum { N_ROWS = 64, N_COLS = 4096 };
    static const struct {
        const char *name;
        double stored_bytes; /* for 256 weights */
    } types[] = {{"fp8", 256},  {"q8_0", 272},   {"q6_k", 210},   {"q5_k", 176}, {"q5_1", 192},
                 {"q5_0", 176}, {"q4_k", 144},   {"q4_1", 160},   {"q4_0", 144}, {"nvfp4", 144},
                 {"q2_k", 84},  {"iq4_nl", 144}, {"iq4_xs", 136}, {"q3_k", 110}, {"iq3_s", 110}};
    size_t n_checked = 0;
    for (const struct layout *l = rig_layouts; l < rig_layouts + RIG_N_LAYOUTS; l++) {
        for (size_t i = 0; i < COUNT_OF(types); i++) {
            if (strcmp(types[i].name, layout_name(*l)) != 0) continue;
            struct rig rig = rig_open(device, 1, 1);
            const struct weight_source *source = rig_source(&rig, *l, N_ROWS, N_COLS, 1);
            rig_matrix(&rig, &source, 1);

            const double held =
                (double)backend_measure(rig.be).weight_bytes * 256 / N_ROWS / N_COLS;

            const bool has_3_bits = types[i].stored_bytes == 110; /* which take a fourth */
            const double wanted = types[i].stored_bytes + (has_3_bits ? 32 : 0);
            cr_expect_leq(held, 1.09 * wanted, "%s takes %g bytes", types[i].name, held);
            n_checked++;
            rig_close(&rig);
        }
    }
    cr_expect_eq(n_checked, COUNT_OF(types));
}
