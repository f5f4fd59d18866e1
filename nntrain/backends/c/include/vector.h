/* Vectors of WIDTH lanes, in the extension that GCC and Clang share.
 *
 * All types have the same number of lanes. A mask is an i32v of 0 and -1, and integers of fewer
 * than 32 bits are widened to an i32v as they are loaded.
 */

#define INLINE static inline __attribute__((always_inline, unused))
#define KERNEL static __attribute__((noinline))

#define LANES_4(f, first) f(first), f(first + 1), f(first + 2), f(first + 3)
#if WIDTH == 4
#define EACH_LANE(f) {LANES_4(f, 0)}
#elif WIDTH == 8
#define EACH_LANE(f) {LANES_4(f, 0), LANES_4(f, 4)}
#elif WIDTH == 16
#define EACH_LANE(f) {LANES_4(f, 0), LANES_4(f, 4), LANES_4(f, 8), LANES_4(f, 12)}
#endif

#define VECTOR(name, element) \
    typedef element name __attribute__((vector_size(WIDTH * sizeof(element))))
VECTOR(f32v, float);
VECTOR(f64v, double);
VECTOR(i32v, int32_t);
VECTOR(u32v, uint32_t);
VECTOR(i64v, int64_t);
VECTOR(u16v, uint16_t);
VECTOR(u8v, uint8_t);

#define SPLAT(type, x) ((x) - (type){0}) /* Unlike adding zeros, this keeps the sign of -0. */
#define CONVERT(type, x) __builtin_convertvector(x, type)
#define MASK(comparison) CONVERT(i32v, comparison)

#define LANE_NUMBER(lane) lane
#define STRIDED(lane) p[(lane) * stride]
#define SWAPPED(lane) x[(lane) ^ distance]

INLINE i32v first_lanes(intptr_t count) { return (i32v)EACH_LANE(LANE_NUMBER) < (int32_t)count; }

INLINE u32v bits_of(f32v x) { return (u32v)x; }

INLINE f32v from_bits(u32v bits) { return (f32v)bits; }

/* swap exchanges the lanes that lie `distance` apart: one step of a reduction across a vector. */
#define SHUFFLES(name, integers)                                                              \
    INLINE name##v select_##name(i32v mask, name##v a, name##v b) {                           \
        const integers wide = CONVERT(integers, mask);                                        \
        return (name##v)(((integers)a & wide) | ((integers)b & ~wide));                       \
    }                                                                                         \
    INLINE name##v swap_##name(name##v x, int distance) { return (name##v)EACH_LANE(SWAPPED); }
SHUFFLES(f32, i32v)
SHUFFLES(f64, i64v)
SHUFFLES(i32, i32v)
SHUFFLES(u32, i32v)
SHUFFLES(i64, i64v)

/* GCC converts between narrow integers and words in pieces unless it is shown how. */
#if defined(__AVX2__) && WIDTH == 8 && !defined(__clang__)
typedef long long two_words __attribute__((vector_size(16)));
typedef char sixteen_bytes __attribute__((vector_size(16)));
typedef char all_bytes __attribute__((vector_size(32)));
INLINE i32v widen_u8(u8v x) {
    return __builtin_ia32_pmovzxbd256((sixteen_bytes)(two_words){(long long)x, 0});
}
typedef short eight_shorts __attribute__((vector_size(16)));
INLINE i32v widen_u16(u16v x) { return __builtin_ia32_pmovzxwd256((eight_shorts)x); }
INLINE u8v narrow_u8(i32v x) {
    const int lowest_bytes = 0x0c080400;
    const i32v halves = (i32v)__builtin_ia32_pshufb256((all_bytes)x, (all_bytes)SPLAT(i32v, lowest_bytes));
    return (u8v)((uint64_t)(uint32_t)halves[0] | (uint64_t)(uint32_t)halves[4] << 32);
}
#else
INLINE i32v widen_u8(u8v x) { return CONVERT(i32v, CONVERT(u16v, x)); }
INLINE u8v narrow_u8(i32v x) { return CONVERT(u8v, CONVERT(u16v, x)); }
#define widen_u16(x) CONVERT(i32v, x)
#endif
#define narrow_u16(x) CONVERT(u16v, x)
#define UNCHANGED(x) (x)

/* Whole vectors from and to adjacent elements; gather and scatter take any stride and count. */
#define ACCESSORS(name, element, vector, widen, narrow)                                       \
    INLINE vector load_##name(const element *p) {                                             \
        name##v x;                                                                            \
        memcpy(&x, p, sizeof x);                                                              \
        return widen(x);                                                                      \
    }                                                                                         \
    INLINE void store_##name(element *p, vector x) {                                          \
        const name##v y = narrow(x);                                                          \
        memcpy(p, &y, sizeof y);                                                              \
    }                                                                                         \
    INLINE vector gather_##name(const element *p, intptr_t stride, intptr_t count) {          \
        if (count == WIDTH) return widen(((name##v)EACH_LANE(STRIDED)));                      \
        name##v x = {0};                                                                      \
        for (intptr_t lane = 0; lane < count; lane++) x[lane] = p[lane * stride];             \
        return widen(x);                                                                      \
    }                                                                                         \
    INLINE void scatter_##name(element *p, intptr_t stride, intptr_t count, vector x) {       \
        const name##v y = narrow(x);                                                          \
        if (stride == 1) memcpy(p, &y, count * sizeof *p);                                    \
        else for (intptr_t lane = 0; lane < count; lane++) p[lane * stride] = y[lane];        \
    }
ACCESSORS(f32, float, f32v, UNCHANGED, UNCHANGED)
ACCESSORS(f64, double, f64v, UNCHANGED, UNCHANGED)
ACCESSORS(i32, int32_t, i32v, UNCHANGED, UNCHANGED)
ACCESSORS(u32, uint32_t, u32v, UNCHANGED, UNCHANGED)
ACCESSORS(i64, int64_t, i64v, UNCHANGED, UNCHANGED)
ACCESSORS(u16, uint16_t, i32v, widen_u16, narrow_u16)
ACCESSORS(u8, uint8_t, i32v, widen_u8, narrow_u8)

/* The first `count` adjacent floats, and zeros. It reads no memory beyond them. */
#if defined(__AVX512F__) && WIDTH == 16
#include <immintrin.h>
INLINE f32v load_first(const float *p, intptr_t count) {
    return _mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1), p);
}
#elif defined(__AVX2__) && WIDTH == 8
INLINE f32v load_first(const float *p, intptr_t count) {
    return __builtin_ia32_maskloadps256((const f32v *)(const void *)p, first_lanes(count));
}
#else
INLINE f32v load_first(const float *p, intptr_t count) { return gather_f32(p, 1, count); }
#endif

#define ROOT_F32(lane) __builtin_sqrtf(x[lane])
INLINE f32v sqrt_f32(f32v x) { return (f32v)EACH_LANE(ROOT_F32); }

#define ROOT_F64(lane) __builtin_sqrt(x[lane])
INLINE f64v sqrt_f64(f64v x) { return (f64v)EACH_LANE(ROOT_F64); }

#define LIBM_1(name)                                                                          \
    INLINE f64v name##_f64(f64v x) {                                                          \
        for (int lane = 0; lane < WIDTH; lane++) x[lane] = __builtin_##name(x[lane]);         \
        return x;                                                                             \
    }
#define LIBM_2(name)                                                                          \
    INLINE f64v name##_f64(f64v x, f64v y) {                                                  \
        for (int lane = 0; lane < WIDTH; lane++) x[lane] = __builtin_##name(x[lane], y[lane]); \
        return x;                                                                             \
    }

typedef float four __attribute__((vector_size(16), aligned(4), may_alias));
INLINE void transpose_4x4(float *to, intptr_t to_stride, const float *from, intptr_t from_stride) {
    const four a = *(const four *)from, b = *(const four *)(from + from_stride);
    const four c = *(const four *)(from + 2 * from_stride);
    const four d = *(const four *)(from + 3 * from_stride);
    const four ab = {a[0], b[0], a[1], b[1]}, ba = {a[2], b[2], a[3], b[3]};
    const four cd = {c[0], d[0], c[1], d[1]}, dc = {c[2], d[2], c[3], d[3]};
    *(four *)to = (four){ab[0], ab[1], cd[0], cd[1]};
    *(four *)(to + to_stride) = (four){ab[2], ab[3], cd[2], cd[3]};
    *(four *)(to + 2 * to_stride) = (four){ba[0], ba[1], dc[0], dc[1]};
    *(four *)(to + 3 * to_stride) = (four){ba[2], ba[3], dc[2], dc[3]};
}

/* target[row][column] = source[column][row]. Sixteen rows use up each cache line that is read. */
static __attribute__((noinline, unused)) void transpose(
    float *target, intptr_t target_stride, const float *source, intptr_t source_stride,
    intptr_t rows, intptr_t columns) {
    const intptr_t whole_rows = rows - rows % 4, whole_columns = columns - columns % 4;
    for (intptr_t first = 0; first < whole_rows; first += 16)
        for (intptr_t column = 0; column < whole_columns; column += 4)
            for (intptr_t row = first; row < first + 16 && row < whole_rows; row += 4)
                transpose_4x4(target + row * target_stride + column, target_stride,
                              source + column * source_stride + row, source_stride);
    for (intptr_t row = whole_columns < columns ? 0 : whole_rows; row < rows; row++)
        for (intptr_t column = row < whole_rows ? whole_columns : 0; column < columns; column++)
            target[row * target_stride + column] = source[column * source_stride + row];
}

/* The same from bfloat16. Two adjacent numbers move as one word, which is then split. */
static __attribute__((noinline, unused)) void transpose_bfloat16(
    float *target, intptr_t target_stride, const uint16_t *source, intptr_t source_stride,
    intptr_t rows, intptr_t columns) {
    typedef uint32_t words __attribute__((vector_size(16), aligned(4), may_alias));
    const intptr_t whole_rows = rows - rows % 8, whole_columns = columns - columns % 4;
    for (intptr_t column = 0; column < whole_columns; column += 4)
        for (intptr_t row = 0; row < whole_rows; row += 8) {
            const uint16_t *from = source + column * source_stride + row;
            float *to = target + row * target_stride + column;
            four pairs[4], turned[4];
#pragma GCC unroll 4
            for (int n = 0; n < 4; n++)
                memcpy(pairs + n, from + n * source_stride, sizeof *pairs);
            transpose_4x4((float *)turned, 4, (const float *)(void *)pairs, 4);
#pragma GCC unroll 4
            for (int n = 0; n < 4; n++) {
                *(words *)(to + 2 * n * target_stride) = (words)turned[n] << 16;
                *(words *)(to + (2 * n + 1) * target_stride) = (words)turned[n] & 0xffff0000u;
            }
        }
    for (intptr_t row = whole_columns < columns ? 0 : whole_rows; row < rows; row++)
        for (intptr_t column = row < whole_rows ? whole_columns : 0; column < columns; column++) {
            const uint32_t bits = (uint32_t)source[column * source_stride + row] << 16;
            memcpy(target + row * target_stride + column, &bits, sizeof bits);
        }
}

/* Asks the second-level cache for some rows of a matrix. They may lie beyond its end. */
static __attribute__((noinline, unused)) void prefetch_u16(
    const uint16_t *matrix, intptr_t start, intptr_t stride, intptr_t rows, intptr_t columns) {
    for (intptr_t row = 0; row < rows; row++) {
        const uintptr_t first = (uintptr_t)matrix + (uintptr_t)(start + row * stride) * 2;
        for (uintptr_t line = first - first % 64; line < first + (uintptr_t)columns * 2; line += 64)
            __builtin_prefetch((const void *)line, 0, 2);
    }
    __asm__ volatile(""); /* GCC drops the call to a function that only prefetches. */
}
