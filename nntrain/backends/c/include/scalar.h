/* What vector.h gives, for vectors of one lane: plain C99. A mask is 0 or 1. */

#define INLINE static inline

#define KERNEL static

typedef float f32v;

typedef double f64v;

typedef int32_t i32v;

typedef uint32_t u32v;

typedef int64_t i64v;

#define SPLAT(type, x) ((type)(x))

#define CONVERT(type, x) ((type)(x))

#define MASK(comparison) (comparison)

INLINE float select_f32(int32_t mask, float a, float b) { return mask ? a : b; }

INLINE double select_f64(int32_t mask, double a, double b) { return mask ? a : b; }

INLINE uint32_t select_u32(int32_t mask, uint32_t a, uint32_t b) { return mask ? a : b; }

INLINE uint32_t bits_of(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

INLINE float from_bits(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* Newton's method on the reciprocal root, as a device may have no maths library. */
INLINE float sqrt_f32(float x) {
    const float scale = x < 1e-30f ? 16777216.0f : 1.0f, y = x * scale;
    float r = from_bits(0x5f3759dfu - (bits_of(y) >> 1)), root;
    if (!(x > 0.0f && x <= 3.402823466e38f)) return x < 0.0f ? from_bits(0x7fc00000u) : x;
    r *= 1.5f - 0.5f * y * r * r;
    r *= 1.5f - 0.5f * y * r * r;
    root = y * r;
    root += 0.5f * r * (y - root * root);
    return x < 1e-30f ? root * (1.0f / 4096) : root;
}

INLINE double sqrt_f64(double x) {
    double scale = 1, root;
    if (!(x > 0 && x - x == 0)) return (double)sqrt_f32(x < 0 ? -1.0f : (float)x);
    for (; x > 1e30; x *= 0x1p-64) scale *= 0x1p32;
    for (; x < 1e-30; x *= 0x1p64) scale *= 0x1p-32;
    root = (double)sqrt_f32((float)x);
    root = 0.5 * (root + x / root);
    return 0.5 * (root + x / root) * scale;
}

#define LIBM_1(name) INLINE double name##_f64(double x) { return __builtin_##name(x); }

#define LIBM_2(name) INLINE double name##_f64(double x, double y) { return __builtin_##name(x, y); }
