/* Integer kernels. An activation is a uint8_t level, 128 more than TFLite's int8, and images have
 * their channels last. The rounding is that of LiteRT's reference kernels, bit for bit. Casts to a
 * signed type must wrap, and >> must keep the sign, as they do with every compiler for a device. */

/* A table has a row for each output: the bias, a multiplier in Q31, and a shift to the right. */
#define BIAS 0
#define MULTIPLIER 1
#define SHIFT 2
#define TABLE_ROW 3

typedef struct {
    int32_t height, width, channels, rows, columns, filters, groups;
    int32_t size_y, size_x, stride_y, stride_x, dilation_y, dilation_x, top, left;
    int32_t zero, result_zero, low, high;
    int32_t packed; /* Whether a weight has four bits. */
    int32_t slots;  /* If the output may overwrite the input: the pixels that wait in a ring. */
} layer;

/* Firmware is often built freestanding, where even a memcpy of one word is a call. */
#ifdef __GNUC__
#define COPY __builtin_memcpy
#define ALWAYS __attribute__((always_inline))
#else
#define COPY memcpy
#define ALWAYS
#endif

/* The DSP instructions of a Cortex-M, which take a word as two 16-bit numbers. */
#if defined(__ARM_FEATURE_DSP) && defined(__ARM_FEATURE_UNALIGNED) && defined(__thumb2__) \
    && defined(__GNUC__) && !defined(__ARM_BIG_ENDIAN)
#define HAS_DSP 1
#define DSP(function, instruction, ...) \
    __attribute__((unused)) INLINE ALWAYS int32_t function(int32_t y, int32_t a, int32_t b) { \
        __asm__(instruction : __VA_ARGS__); \
        return (void)b, y; \
    }
DSP(extend, "sxtb16 %0, %1", "=r"(y) : "r"(a))
DSP(extend_rotated, "sxtb16 %0, %1, ror #8", "=r"(y) : "r"(a))
DSP(extend_add, "uxtab16 %0, %1, %2", "=r"(y) : "r"(a), "r"(b))
DSP(extend_add_rotated, "uxtab16 %0, %1, %2, ror #8", "=r"(y) : "r"(a), "r"(b))
DSP(add_both, "smlad %0, %1, %2, %0", "+r"(y) : "r"(a), "r"(b))
DSP(add_lower, "smlabb %0, %1, %2, %0", "+r"(y) : "r"(a), "r"(b))
DSP(add_upper, "smlatt %0, %1, %2, %0", "+r"(y) : "r"(a), "r"(b))
#define even_bytes(x) extend(0, x, 0)
#define odd_bytes(x) extend_rotated(0, x, 0)
#define plus_even_levels(pair, x) extend_add(0, pair, x)
#define plus_odd_levels(pair, x) extend_add_rotated(0, pair, x)
#define twice(x) ((int32_t)((uint32_t)(uint16_t)(x) * 0x10001u))
__attribute__((unused)) INLINE ALWAYS int32_t word_at(const uint8_t *p) { int32_t x; COPY(&x, p, 4); return x; }
#else
#define HAS_DSP 0
#endif

INLINE layer layer_of(const int32_t *numbers) {
    layer l;
    memcpy(&l, numbers, sizeof l);
    return l;
}

/* x * multiplier / 2^shift, rounded once. Beyond the limit, every result saturates anyway. */
KERNEL int32_t rescale_once(int32_t x, int32_t multiplier, int32_t shift) {
    const int64_t limit = 1 << 29, wide = ((int64_t)x * multiplier + ((int64_t)1 << (shift - 1))) >> shift;
    return (int32_t)(wide > limit ? limit : wide < -limit ? -limit : wide);
}

/* zero + x * multiplier / 2^(31 + shift), rounded after the product and after the shift.
 * A negative shift is that of `rescale_once`. */
INLINE ALWAYS int32_t rescale(int32_t x, int32_t multiplier, int32_t shift, int32_t zero) {
    if (shift < 0) return rescale_once(x, multiplier, -shift) + zero;
    x = (int32_t)(((int64_t)x * multiplier + (1 << 30)) >> 31);
    return (((x + (x >> 31)) >> (shift - 1)) + (2 * zero + 1)) >> 1;
}

INLINE uint8_t clamped(int32_t x, int32_t low, int32_t high) {
    x = x > high ? high : x;
    return (uint8_t)(x < low ? low : x);
}

/* An activation seldom clamps more than the type does, so it has a pass of its own. */
INLINE void clamp_levels(uint8_t *y, int32_t count, int32_t low, int32_t high) {
    if (low == 0 && high == 255) return;
    for (; count--; y++) *y = clamped(*y, low, high);
}

/* Where a pixel's results go. In place they wait in the ring, until no window needs that input. */
INLINE uint8_t *place_of(const layer *l, int32_t pixel, uint8_t *y, uint8_t *ring) {
    uint8_t *slot;
    if (!l->slots) return y + pixel * l->filters;
    slot = ring + pixel % l->slots * l->filters;
    if (pixel >= l->slots) memcpy(y + (pixel - l->slots) * l->filters, slot, (size_t)l->filters);
    return slot;
}

INLINE void finish_layer(const layer *l, uint8_t *y, uint8_t *ring) {
    int32_t n;
    for (n = 0; n < l->slots; n++) place_of(l, l->rows * l->columns + n, y, ring);
    clamp_levels(y, l->rows * l->columns * l->filters, l->low, l->high);
}

/* The channels of one cell of a pixel's window. In the padding there are none. */
INLINE const uint8_t *cell_of(const layer *l, const uint8_t *x, int32_t pixel, int32_t i, int32_t j) {
    const int32_t row = pixel / l->columns * l->stride_y - l->top + i * l->dilation_y;
    const int32_t column = pixel % l->columns * l->stride_x - l->left + j * l->dilation_x;
    const int is_inside = (uint32_t)row < (uint32_t)l->height && (uint32_t)column < (uint32_t)l->width;
    return is_inside ? x + (row * l->width + column) * l->channels : NULL;
}

/* The columns of two pixels alternate, two 16-bit numbers at a time. This is the byte of the nth. */
#define IN_COLUMN(n) (4 * (n) - 2 * ((n) & 1))

/* A pixel's window in one group, less the zero point, as a column (im2col). */
KERNEL void take_column(const layer *shared, const uint8_t *x, int32_t pixel, uint8_t *column) {
    const layer l = *shared;
    const int32_t channels = l.channels / l.groups;
    const int32_t left = pixel % l.columns * l.stride_x - l.left;
    /* A row of cells is one run of levels, unless it has gaps or reaches into the padding. */
    const int is_run = l.groups == 1 && l.dilation_x == 1 && left >= 0 && left + l.size_x <= l.width;
    const int32_t cells = is_run ? l.size_x : 1, run = cells * channels;
    int32_t i, j, n = 0;
    for (i = 0; i < l.size_y; i++) {
        for (j = 0; j < l.size_x; j += cells) {
            const uint8_t *cell = cell_of(&l, x, pixel, i, j);
            const int32_t end = n + run;
#if HAS_DSP
            if (run % 4 == 0) {
                for (; cell && n != end; n += 4, cell += 4) {
                    const uint32_t even = (uint32_t)plus_even_levels(twice(-l.zero), word_at(cell));
                    const uint32_t odd = (uint32_t)plus_odd_levels(twice(-l.zero), word_at(cell));
                    const uint32_t first = (even & 0xffffu) | odd << 16, second = even >> 16 | (odd & 0xffff0000u);
                    COPY(column + 4 * n, &first, 4);
                    COPY(column + 4 * n + 8, &second, 4);
                }
            }
#endif
            for (; n != end; n++) {
                const int16_t value = (int16_t)(cell ? *cell++ - l.zero : 0);
                COPY(column + IN_COLUMN(n), &value, 2);
            }
        }
    }
}

/* The inner loop for two pixels. It needs twelve registers, and compilers spill some of them. */
#define TWO_BY_TWO(load_weights) __asm__( \
    "1:" load_weights \
    "ldrd %[x0], %[x1], [%[x]], #8\n" \
    "sxtb16 %[f], %[w0]\n smlad %[a0], %[f], %[x0], %[a0]\n smlad %[b0], %[f], %[x1], %[b0]\n" \
    "sxtb16 %[f], %[w1]\n smlad %[a1], %[f], %[x0], %[a1]\n smlad %[b1], %[f], %[x1], %[b1]\n" \
    "ldrd %[x0], %[x1], [%[x]], #8\n" \
    "sxtb16 %[f], %[w0], ror #8\n smlad %[a0], %[f], %[x0], %[a0]\n smlad %[b0], %[f], %[x1], %[b0]\n" \
    "sxtb16 %[f], %[w1], ror #8\n smlad %[a1], %[f], %[x0], %[a1]\n smlad %[b1], %[f], %[x1], %[b1]\n" \
    "cmp %[x], %[end]\n bne 1b" \
    : [a0] "+&r"(a0), [a1] "+&r"(a1), [b0] "+&r"(b0), [b1] "+&r"(b1), [w] "+&r"(w), [x] "+&r"(x), \
      [w0] "=&r"(w0), [w1] "=&r"(w1), [x0] "=&r"(x0), [x1] "=&r"(x1), [f] "=&r"(f) \
    : [end] "r"(end) : "cc", "memory")

/* What `apply_filters` goes through: the weights, the table, and the results of two pixels. */
typedef struct { const uint8_t *weights; const int32_t *row; uint8_t *first, *second; } cursor;

/* Some filters times the columns of two pixels, whose length is a multiple of four.
 * Each two filters alternate, four weights at a time, in the order 0, 2, 1, 3. Packed, a byte has a
 * weight of either, which counts 16 times. */
INLINE ALWAYS void apply_filters(cursor *c, const uint8_t *columns, int32_t length, int32_t filters, int32_t zero, int packed) {
    const uint8_t *w = c->weights, *const end = columns + 4 * length;
    const int32_t *row = c->row;
    uint8_t *first = c->first, *second = c->second;
    for (; filters > 0; filters -= 2) {
        const uint8_t *x = columns;
        int32_t a0 = 0, a1 = 0, b0 = 0, b1 = 0, multiplier, shift, bias, n;
#if HAS_DSP
        int32_t w0, w1, x0, x1, f;
        if (packed) {
            TWO_BY_TWO("ldr %[w0], [%[w]], #4\n lsl %[w1], %[w0], #4\n"
                       "and %[w0], %[w0], #0xf0f0f0f0\n and %[w1], %[w1], #0xf0f0f0f0\n");
        } else {
            TWO_BY_TWO("ldr %[w0], [%[w]], #4\n ldr %[w1], [%[w]], #4\n");
        }
#else
        for (; x != end; x += 16, w += packed ? 4 : 8) {
            for (n = 0; n < 4; n++) {
                const int32_t at = n >> 1 | (n & 1) << 1;
                const int32_t f0 = (int8_t)(packed ? w[at] & 0xf0 : w[at]);
                const int32_t f1 = (int8_t)(packed ? w[at] << 4 : w[at + 4]);
                int16_t level;
                COPY(&level, x + IN_COLUMN(n), 2), a0 += f0 * level, a1 += f1 * level;
                COPY(&level, x + IN_COLUMN(n) + 4, 2), b0 += f0 * level, b1 += f1 * level;
            }
        }
#endif
        for (n = 0; n < 2 && n < filters; n++, row += TABLE_ROW, a0 = a1, b0 = b1) {
            bias = row[BIAS], multiplier = row[MULTIPLIER], shift = row[SHIFT];
            *second++ = clamped(rescale((b0 >> 4 * packed) + bias, multiplier, shift, zero), 0, 255);
            *first++ = clamped(rescale((a0 >> 4 * packed) + bias, multiplier, shift, zero), 0, 255);
        }
    }
    c->weights = w, c->row = row, c->first = first, c->second = second;
}

KERNEL void apply_to_pixels(cursor *c, const uint8_t *columns, int32_t length, int32_t filters, int32_t zero, int packed) {
    if (packed) apply_filters(c, columns, length, filters, zero, 1);
    else apply_filters(c, columns, length, filters, zero, 0);
}

/* Scratch holds two columns, and then the ring. */
KERNEL void convolve_levels(const uint8_t *x, const int32_t *numbers, const uint8_t *weights, const int32_t *table, uint8_t *y, uint8_t *scratch) {
    const layer l = layer_of(numbers);
    const int32_t pixels = l.rows * l.columns, channels = l.channels / l.groups;
    const int32_t length = (l.size_y * l.size_x * channels + 3) / 4 * 4;
    uint8_t *const ring = scratch + 4 * length;
    int32_t pixel, group;
    memset(scratch, 0, 4 * (size_t)length);
    for (pixel = 0; pixel < pixels; pixel += 2) {
        const int is_pair = pixel + 1 < pixels;
        cursor c;
        c.weights = weights, c.row = table, c.first = place_of(&l, pixel, y, ring);
        /* A last pixel without a partner overwrites the results of the stale second column. */
        c.second = is_pair ? place_of(&l, pixel + 1, y, ring) : c.first;
        for (group = 0; group < l.groups; group++) {
            take_column(&l, x + group * channels, pixel, scratch);
            if (is_pair) take_column(&l, x + group * channels, pixel + 1, scratch + 4);
            apply_to_pixels(&c, scratch, length, l.filters / l.groups, l.result_zero, l.packed);
        }
    }
    finish_layer(&l, y, ring);
}

/* Two units of a dense layer. The weights lie as for `apply_filters`, but in their own order. */
INLINE ALWAYS const uint8_t *add_products(int32_t *sums, const uint8_t *x, int32_t length, const uint8_t *w, int32_t zero, int packed) {
    int32_t a0 = 0, a1 = 0, n;
#if HAS_DSP
    const uint8_t *const end = x + length / 4 * 4;
    for (; x != end; x += 4, w += packed ? 4 : 8) {
        const int32_t even = plus_even_levels(twice(-zero), word_at(x)), odd = plus_odd_levels(twice(-zero), word_at(x));
        const int32_t w0 = packed ? word_at(w) & ~0x0f0f0f0f : word_at(w);
        const int32_t w1 = packed ? (int32_t)((uint32_t)word_at(w) << 4) & ~0x0f0f0f0f : word_at(w + 4);
        a0 = add_both(add_both(a0, even_bytes(w0), even), odd_bytes(w0), odd);
        a1 = add_both(add_both(a1, even_bytes(w1), even), odd_bytes(w1), odd);
    }
    length %= 4;
#endif
    for (; length > 0; length -= 4, x += 4, w += packed ? 4 : 8) {
        for (n = 0; n < 4 && n < length; n++) {
            a0 += (int8_t)(packed ? w[n] & 0xf0 : w[n]) * (x[n] - zero);
            a1 += (int8_t)(packed ? w[n] << 4 : w[n + 4]) * (x[n] - zero);
        }
    }
    sums[0] = a0 >> 4 * packed, sums[1] = a1 >> 4 * packed;
    return w;
}

/* A window that is the whole image is its own column, so it needs no scratch. */
KERNEL void dense_levels(const uint8_t *x, const int32_t *numbers, const uint8_t *w, const int32_t *row, uint8_t *y) {
    const layer l = layer_of(numbers);
    const int32_t length = l.height * l.width * l.channels;
    int32_t unit, sums[2] = {0, 0};
    for (unit = 0; unit < l.filters; unit++, row += TABLE_ROW) {
        if (unit % 2 == 0) w = l.packed ? add_products(sums, x, length, w, l.zero, 1) : add_products(sums, x, length, w, l.zero, 0);
        y[unit] = clamped(rescale(sums[unit % 2] + row[BIAS], row[MULTIPLIER], row[SHIFT], l.result_zero), l.low, l.high);
    }
}

/* One pixel of a depthwise convolution. `cells` holds a pointer to each cell's channels.
 * Each four filters alternate. Packed, four weights take two bytes, and count 16 times. */
INLINE ALWAYS void apply_by_channel(const layer *l, const uint8_t *cells, const uint8_t *w, const int32_t *row, uint8_t *y, int packed) {
    const uint8_t *const end = cells + sizeof cells * (size_t)(l->size_y * l->size_x);
    const int32_t channels = l->channels, zero = l->zero, result_zero = l->result_zero;
    int32_t channel;
    for (channel = 0; channel < channels; channel += 4) {
        const uint8_t *next = cells, *x;
        int32_t s0 = 0, s1 = 0, s2 = 0, s3 = 0;
        do {
            const uint32_t two = (uint32_t)w[0] | (uint32_t)w[1] << 8, nibbles = (two | two << 20) & 0xf0f0f0f0u;
#if HAS_DSP
            const int32_t four = packed ? (int32_t)nibbles : word_at(w);
            int32_t a, b;
            COPY(&x, next, sizeof x);
            a = plus_even_levels(twice(-zero), word_at(x + channel)), b = even_bytes(four);
            s0 = add_lower(s0, a, b), s2 = add_upper(s2, a, b);
            a = plus_odd_levels(twice(-zero), word_at(x + channel)), b = odd_bytes(four);
            s1 = add_lower(s1, a, b), s3 = add_upper(s3, a, b);
#else
            COPY(&x, next, sizeof x), x += channel;
            s0 += (x[0] - zero) * (int8_t)(packed ? nibbles : w[0]);
            s1 += (x[1] - zero) * (int8_t)(packed ? nibbles >> 8 : w[1]);
            s2 += (x[2] - zero) * (int8_t)(packed ? nibbles >> 16 : w[2]);
            s3 += (x[3] - zero) * (int8_t)(packed ? nibbles >> 24 : w[3]);
#endif
            w += packed ? 2 : 4, next += sizeof x;
        } while (next != end);
#define PUT_LEVEL(sum) \
        *y++ = clamped(rescale((sum >> 4 * packed) + row[BIAS], row[MULTIPLIER], row[SHIFT], result_zero), 0, 255), row += TABLE_ROW
        PUT_LEVEL(s0), PUT_LEVEL(s1), PUT_LEVEL(s2), PUT_LEVEL(s3);
    }
}

KERNEL void apply_to_pixel(const layer *l, const uint8_t *cells, const uint8_t *w, const int32_t *table, uint8_t *y) {
    if (l->packed) apply_by_channel(l, cells, w, table, y, 1);
    else apply_by_channel(l, cells, w, table, y, 0);
}

/* A filter for each of a multiple of four channels.
 * Scratch holds a pixel of padding, 8 bytes for each cell, and then the ring. */
KERNEL void depthwise_levels(const uint8_t *x, const int32_t *numbers, const uint8_t *weights, const int32_t *table, uint8_t *y, uint8_t *scratch) {
    const layer l = layer_of(numbers);
    uint8_t *const cells = scratch + l.channels, *const ring = cells + 8 * l.size_y * l.size_x;
    int32_t pixel, i, j;
    memset(scratch, l.zero, (size_t)l.channels);
    for (pixel = 0; pixel < l.rows * l.columns; pixel++) {
        uint8_t *next = cells;
        for (i = 0; i < l.size_y; i++) {
            for (j = 0; j < l.size_x; j++, next += sizeof x) {
                const uint8_t *cell = cell_of(&l, x, pixel, i, j);
                cell = cell ? cell : scratch;
                COPY(next, &cell, sizeof cell);
            }
        }
        apply_to_pixel(&l, cells, weights, table, place_of(&l, pixel, y, ring));
    }
    finish_layer(&l, y, ring);
}

/* The maximum of each window, or its mean, in which a half goes away from int8's zero. */
KERNEL void pool_levels(const uint8_t *x, const int32_t *numbers, uint8_t *y, int32_t takes_maximum) {
    const layer l = layer_of(numbers);
    int32_t pixel, channel, i, j;
    for (pixel = 0; pixel < l.rows * l.columns; pixel++) {
        const int32_t top = pixel / l.columns * l.stride_y - l.top;
        const int32_t left = pixel % l.columns * l.stride_x - l.left;
        const int32_t first_row = top > 0 ? top : 0, first_column = left > 0 ? left : 0;
        const int32_t rows = (top + l.size_y < l.height ? top + l.size_y : l.height) - first_row;
        const int32_t columns = (left + l.size_x < l.width ? left + l.size_x : l.width) - first_column;
        const int32_t count = rows * columns;
        const uint8_t *const corner = x + (first_row * l.width + first_column) * l.channels;
        for (channel = 0; channel < l.channels; channel++) {
            int32_t sum = -128 * count, most = 0;
            for (i = 0; i < rows; i++) {
                for (j = 0; j < columns; j++) {
                    const int32_t level = corner[(i * l.width + j) * l.channels + channel];
                    sum += level, most = level > most ? level : most;
                }
            }
            *y++ = (uint8_t)(takes_maximum ? most : (sum + (sum > 0 ? count : -count) / 2) / count + 128);
        }
    }
}

/* The table's rows are for the two operands and the sum. Their biases are the zero points. */
KERNEL void add_levels(const uint8_t *a, const uint8_t *b, const int32_t *table, uint8_t *y, int32_t count, int32_t low, int32_t high) {
    const int32_t *const second = table + TABLE_ROW, *const last = second + TABLE_ROW;
    int32_t n;
    for (n = 0; n < count; n++) {
        const int32_t sum = rescale((a[n] - table[BIAS]) * (1 << 20), table[MULTIPLIER], table[SHIFT], 0)
            + rescale((b[n] - second[BIAS]) * (1 << 20), second[MULTIPLIER], second[SHIFT], 0);
        y[n] = clamped(rescale(sum, last[MULTIPLIER], last[SHIFT], last[BIAS]), low, high);
    }
}

/* The means of the columns of a matrix. */
KERNEL void mean_levels(const uint8_t *x, const int32_t *row, uint8_t *y, int32_t rows, int32_t columns, int32_t zero) {
    int32_t i, j;
    for (j = 0; j < columns; j++) {
        int32_t sum = row[BIAS];
        for (i = 0; i < rows; i++) sum += x[i * columns + j];
        y[j] = clamped(rescale(sum, row[MULTIPLIER], row[SHIFT], zero), 0, 255);
    }
}
