#include "base/half.h"

#include <criterion/criterion.h>
#include <math.h>

Test(half, every_f16_converts_exactly_and_what_lies_between_rounds_to_nearest_even) {
    int n_wrong = 0;
    for (uint16_t h = 0; h < 0x7c00; h++) {
        const float value = h < 0x400 ? ldexpf(h, -24) : ldexpf(0x400 + h % 0x400, h / 0x400 - 25);
        n_wrong += float_from_f16(h) != value || float_from_f16(h | 0x8000) != -value;
        n_wrong += f16_from_float(value) != h || f16_from_float(-value) != (h | 0x8000);

        const float middle = (value + (h == 0x7bff ? 65536 : float_from_f16(h + 1))) / 2;
        n_wrong += f16_from_float(nextafterf(middle, 0)) != h;
        n_wrong += f16_from_float(middle) != h + h % 2;
        n_wrong += f16_from_float(nextafterf(middle, INFINITY)) != h + 1;
    }
    cr_expect_eq(n_wrong, 0);
    cr_expect(isnan(float_from_f16(f16_from_float(NAN))) && isinf(float_from_f16(0x7c00)));
}

Test(half, bf16_rounds_to_nearest_even_and_keeps_nan) {
    cr_expect_eq(bf16_from_float(1 + 0x1p-8f), 0x3f80);
    cr_expect_eq(bf16_from_float(1 + 0x3p-8f), 0x3f82);
    cr_expect(isnan(float_from_bf16(bf16_from_float(float_from_bits(0x7f800001)))));
}
