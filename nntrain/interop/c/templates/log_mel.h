/* The front end for sound. Complex numbers are pairs of floats. */

/* One frame under the window, with zeros behind it, in the bit-reversed order that `fft` wants. */
KERNEL void take_frame(const uint16_t *sound, intptr_t length, const int32_t *start,
                       const float *window, intptr_t size, float *points, intptr_t count) {
    intptr_t n, bit, place = 0;
    memset(points, 0, (size_t)count * 2 * sizeof *points);
    for (n = 0; n < size && *start + n < length; n++) {
        int16_t sample;
        memcpy(&sample, sound + *start + n, sizeof sample);
        points[2 * place] = (float)sample * window[n];
        for (bit = count / 2; place & bit; bit /= 2) place ^= bit;
        place |= bit;
    }
}

/* Radix 2, in place. `turns` holds exp(-2 pi i k / count) for the first half of the circle. */
KERNEL void fft(float *points, intptr_t count, const float *turns) {
    intptr_t half, k;
    for (half = 1; half < count; half *= 2) {
        for (k = 0; k < half; k++) {
            const float *turn = turns + k * (count / half);
            const float cosine = turn[0], sine = turn[1];
            intptr_t first;
            for (first = k; first < count; first += 2 * half) {
                float *const a = points + 2 * first, *const b = a + 2 * half;
                const float real = b[0] * cosine - b[1] * sine, imaginary = b[0] * sine + b[1] * cosine;
                b[0] = a[0] - real;
                b[1] = a[1] - imaginary;
                a[0] += real;
                a[1] += imaginary;
            }
        }
    }
}

/* The filters are a sparse matrix, stored by rows. */
KERNEL void mel_bands(const float *points, const int32_t *firsts, const int32_t *bins,
                      const float *weights, intptr_t bands, float *out) {
    intptr_t band, n;
    for (band = 0; band < bands; band++) {
        float total = 0.0f;
        for (n = firsts[band]; n < firsts[band + 1]; n++) {
            const float *point = points + 2 * bins[n];
            total += weights[n] * (point[0] * point[0] + point[1] * point[1]);
        }
        out[band] = total;
    }
}
