/* Elementary functions in float32, for any vector width. Each passes NaN on. */

INLINE intptr_t least(intptr_t a, intptr_t b) { return a < b ? a : b; }

INLINE f32v fabs_f32(f32v x) { return from_bits(bits_of(x) & 0x7fffffffu); }

INLINE f32v with_sign_of(f32v magnitude, f32v x) {
    return from_bits(bits_of(magnitude) | (bits_of(x) & 0x80000000u));
}

INLINE f32v at_most(f32v x, float limit) {
    return select_f32(MASK(x > limit), SPLAT(f32v, limit), x);
}

INLINE f32v at_least(f32v x, float limit) {
    return select_f32(MASK(x < limit), SPLAT(f32v, limit), x);
}

/* Adding 2^23 leaves no bits for a fraction. Larger numbers are whole already. */
INLINE f32v rint_f32(f32v x) {
    const f32v size = fabs_f32(x);
    return select_f32(MASK(size < 0x1p23f), with_sign_of(size + 0x1p23f - 0x1p23f, x), x);
}

INLINE f32v floor_f32(f32v x) {
    const f32v nearest = rint_f32(x);
    return select_f32(MASK(nearest > x), nearest - 1.0f, nearest);
}

INLINE f32v ceil_f32(f32v x) { return -floor_f32(-x); }

/* With x = n ln 2 + r, this is exp(r) - 1. n is left in the lowest bits of `shifted`. */
INLINE f32v reduced_expm1(f32v x, f32v *shifted) {
    const f32v sum = x * 1.44269502f + 0x1.8p23f, n = sum - 0x1.8p23f;
    const f32v r = x - n * 0.693359375f + n * 2.12194440e-4f;
    const f32v tail = 0.0416664649f + r * (0.00836318012f + r * 0.00139336504f);
    *shifted = sum;
    return r + r * r * (0.5f + r * (0.16666577f + r * tail));
}

/* 2^n is applied in two halves, so that overflow and underflow happen in the last product. */
INLINE f32v exp_f32(f32v x) {
    f32v shifted;
    const f32v power = reduced_expm1(at_least(at_most(x, 89.0f), -104.0f), &shifted) + 1.0f;
    const u32v twice_biased = bits_of(shifted) - (0x4b400000u - 254u), half = twice_biased >> 1;
    return power * from_bits(half << 23) * from_bits((twice_biased - half) << 23);
}

/* For x from -87 to 87. */
INLINE f32v small_expm1(f32v x) {
    f32v shifted;
    const f32v rest = reduced_expm1(x, &shifted), scale = from_bits((bits_of(shifted) + 127u) << 23);
    return scale * rest + (scale - 1.0f);
}

INLINE f32v expm1_f32(f32v x) {
    return select_f32(MASK(x > 20.0f), exp_f32(x), small_expm1(at_least(at_most(x, 20.0f), -20.0f)));
}

INLINE f32v tanh_f32(f32v x) {
    const f32v e = small_expm1(at_most(fabs_f32(x), 10.0f) * 2.0f);
    return with_sign_of(e / (e + 2.0f), x);
}

/* With x = 2^n (1 + f) and s = f / (2 + f), ln(1 + f) is 2 atanh s. */
INLINE f32v log_f32(f32v x) {
    const i32v tiny = MASK(x < 0x1p-126f);
    const u32v bits = bits_of(select_f32(tiny, x * 0x1p24f, x)) + (0x3f800000u - 0x3f3504f3u);
    const f32v bias = select_f32(tiny, SPLAT(f32v, 151.0f), SPLAT(f32v, 127.0f));
    const f32v n = CONVERT(f32v, CONVERT(i32v, bits >> 23)) - bias;
    const f32v f = from_bits((bits & 0x007fffffu) + 0x3f3504f3u) - 1.0f;
    const f32v s = f / (f + 2.0f), z = s * s;
    const f32v series = z * (0.666666853f + z * (0.399886995f + z * 0.295832467f));
    const f32v y = n * 0.693359375f + (f - (s * (f - series) + n * 2.12194440e-4f));
    const f32v infinity = from_bits(SPLAT(u32v, 0x7f800000u));
    const f32v special = select_f32(MASK(x < 0.0f), infinity * 0.0f, x);
    const f32v otherwise = select_f32(MASK(x == 0.0f), -infinity, special);
    return select_f32(MASK(x > 0.0f) & MASK(x < infinity), y, otherwise);
}

/* The second term gives back what rounding took from 1 + x. */
INLINE f32v log1p_f32(f32v x) {
    const f32v sum = x + 1.0f, lost = (x - (sum - 1.0f)) / sum;
    return log_f32(sum) + select_f32(MASK(lost == lost), lost, SPLAT(f32v, 0.0f));
}

INLINE f32v pow_f32(f32v x, f32v y) {
    const f32v size = exp_f32(y * log_f32(fabs_f32(x))), half = y * 0.5f;
    const f32v with_sign = select_f32(MASK(rint_f32(half) == half), size, with_sign_of(size, x));
    const i32v is_complex = MASK(x < 0.0f) & MASK(x >= -3.402823466e38f);
    const f32v of_fraction = select_f32(is_complex, from_bits(SPLAT(u32v, 0x7fc00000u)), size);
    const f32v power = select_f32(MASK(rint_f32(y) == y), with_sign, of_fraction);
    return select_f32(MASK(y == 0.0f) | MASK(x == 1.0f), SPLAT(f32v, 1.0f), power);
}

/* sin(x + quarter_turns pi / 2). The angle is reduced in float64, which holds up to about 1e9. */
INLINE f32v shifted_sin(f32v x, double quarter_turns) {
    const f64v angle = CONVERT(f64v, x);
    const f64v n = angle * 0.3183098861837907 + quarter_turns / 2 + 0x1.8p52 - 0x1.8p52;
    const f64v turns = n - quarter_turns / 2, parity = n - 2.0 * (n * 0.5 - 0.25 + 0x1.8p52 - 0x1.8p52);
    const f64v rest = angle - turns * 3.1415927410125732 + turns * 8.742278000372485e-8;
    const f32v r = CONVERT(f32v, rest * (1.0 - 2.0 * parity)), z = r * r;
    const f32v tail = 2.75573192e-6f + z * (-2.50521084e-8f + z * 1.60590438e-10f);
    return r + r * z * (-0.166666667f + z * (0.00833333333f + z * (-1.98412698e-4f + z * tail)));
}

INLINE f32v sin_f32(f32v x) { return shifted_sin(x, 0); }

INLINE f32v cos_f32(f32v x) { return shifted_sin(x, 1); }

/* The bits of the nearest float16. Adding 0.5 rounds to the unit of its subnormal numbers. */
INLINE i32v to_half(f32v x) {
    const f32v size = at_most(fabs_f32(x), 65536.0f);
    const u32v bits = bits_of(size), subnormal = bits_of(size + 0.5f) - 0x3f000000u;
    const u32v normal = (bits - (112u << 23) + 0xfffu + ((bits >> 13) & 1u)) >> 13;
    const u32v number = select_u32(MASK(size < 0x1p-14f), subnormal, normal);
    const u32v half = select_u32(MASK(x == x), number, SPLAT(u32v, 0x7e00u));
    return CONVERT(i32v, half | ((bits_of(x) >> 16) & 0x8000u));
}

INLINE f32v from_half(i32v half) {
    const u32v bits = CONVERT(u32v, half), size = bits & 0x7fffu;
    const u32v subnormal = bits_of(CONVERT(f32v, half & 0x3ff) * 0x1p-24f);
    const u32v finite = select_u32(MASK(size < 0x400u), subnormal, (size << 13) + (112u << 23));
    const u32v wide = select_u32(MASK(size < 0x7c00u), finite, (size << 13) | 0x7f800000u);
    return from_bits(wide | ((bits & 0x8000u) << 16));
}
