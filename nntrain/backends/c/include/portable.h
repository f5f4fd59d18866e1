/* What stand-alone source has beside scalar.h, or in its place. */

/* Inlined kernels would add their stack frames up. */
#ifdef __GNUC__
#define KERNEL static __attribute__((noinline))
#else
#define KERNEL static
#endif

/* Any type may lie in the arena, and only memcpy may read one type's memory as another's. */
#define READ(type) type x; memcpy(&x, p, sizeof x); return x

INLINE double read_f64(const double *p) { READ(double); }

INLINE void write_f64(double *p, double x) { memcpy(p, &x, sizeof x); }

INLINE int32_t read_i32(const int32_t *p) { READ(int32_t); }

INLINE void write_i32(int32_t *p, int32_t x) { memcpy(p, &x, sizeof x); }

INLINE uint32_t read_u32(const uint32_t *p) { READ(uint32_t); }

INLINE void write_u32(uint32_t *p, uint32_t x) { memcpy(p, &x, sizeof x); }

INLINE int64_t read_i64(const int64_t *p) { READ(int64_t); }

INLINE void write_i64(int64_t *p, int64_t x) { memcpy(p, &x, sizeof x); }

INLINE uint16_t read_u16(const uint16_t *p) { READ(uint16_t); }

INLINE void write_u16(uint16_t *p, uint16_t x) { memcpy(p, &x, sizeof x); }

/* For a Cortex-M, clang would not fuse the two, and would make __builtin_fmaf a library call. */
INLINE float add_product(float total, float a, float b) {
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FEATURE_FMA) && defined(__ARM_FP)
    __asm__("vfma.f32 %0, %1, %2" : "+t"(total) : "t"(a), "t"(b));
    return total;
#else
    return total + a * b;
#endif
}
