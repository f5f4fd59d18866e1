/* NumPy's PCG64, so that both back ends draw the same dropout masks. */

typedef struct {
    uint64_t low, high;
} u128;

INLINE uint64_t high_product(uint64_t a, uint64_t b) {
#ifdef __SIZEOF_INT128__
    return (uint64_t)(__extension__(unsigned __int128)a * b >> 64);
#else
    const uint64_t a0 = (uint32_t)a, a1 = a >> 32, b0 = (uint32_t)b, b1 = b >> 32;
    const uint64_t middle = a1 * b0 + (a0 * b0 >> 32);
    return a1 * b1 + (middle >> 32) + ((a0 * b1 + (uint32_t)middle) >> 32);
#endif
}

INLINE u128 multiply_add(u128 a, u128 b, u128 c) {
    u128 y;
    y.low = a.low * b.low + c.low;
    y.high = high_product(a.low, b.low) + a.low * b.high + a.high * b.low + c.high + (y.low < c.low);
    return y;
}

/* Two floats in [0, 1) from each of `count` steps, after `skipped` ones. The seed is the state and
 * the increment, each with its low half first. */
INLINE void draw_uniform(float *out, intptr_t count, const int64_t *seed, int64_t skipped) {
    const u128 zero = {0, 0}, multiplier = {0x4385df649fccf645u, 0x2360ed051fc65da4u};
    const u128 increment = {(uint64_t)seed[2], (uint64_t)seed[3]};
    u128 state = {(uint64_t)seed[0], (uint64_t)seed[1]}, factor = multiplier, term = increment;
    for (; skipped; skipped >>= 1) { /* factor and term make 1, 2, 4, ... steps at once. */
        if (skipped & 1) state = multiply_add(state, factor, term);
        term = multiply_add(term, factor, term);
        factor = multiply_add(factor, factor, zero);
    }
    for (; count; count--) {
        uint64_t bits;
        unsigned turn;
        state = multiply_add(state, multiplier, increment);
        bits = state.low ^ state.high;
        turn = (unsigned)(state.high >> 58);
        bits = bits >> turn | bits << (-turn & 63);
        *out++ = (float)(int32_t)((uint32_t)bits >> 8) * 0x1p-24f;
        *out++ = (float)(int32_t)(bits >> 40) * 0x1p-24f;
    }
}
