/* What the public functions need beside their programs. */

/* Hand an output to the caller. After a bad index it is NaN, which has all bits set. */
INLINE void deliver(void *output, const char *result, size_t bytes, double fault) {
    memmove(output, result, bytes);
    if (fault != 0) memset(output, 0xff, bytes);
}

INLINE float not_a_number(void) { return from_bits(0x7fc00000u); }

/* Whether they are below 2^64, so that their squares are finite too. */
INLINE int are_moderate(const float *values, size_t count) {
    while (count--) {
        if ((bits_of(*values++) & 0x7fffffffu) >= 0x5f800000u) return 0;
    }
    return 1;
}

/* The CRC-32 of zlib, without a table. */
KERNEL uint32_t checksum_of(const uint8_t *bytes, size_t count) {
    uint32_t sum = 0xffffffffu;
    int bit;
    while (count--) {
        sum ^= *bytes++;
        for (bit = 0; bit < 8; bit++) sum = sum >> 1 ^ (sum & 1u ? 0xedb88320u : 0u);
    }
    return ~sum;
}

/* In an array of shape (outer, units, inner), the unit `count` becomes the mean of those before. */
KERNEL void start_unit(float *weights, intptr_t outer, intptr_t units, intptr_t inner, intptr_t count) {
    intptr_t n, unit;
    for (; outer--; weights += units * inner) {
        for (n = 0; n < inner; n++) {
            float total = 0.0f;
            for (unit = 0; unit < count; unit++) total += weights[unit * inner + n];
            weights[count * inner + n] = total / (float)count;
        }
    }
}
