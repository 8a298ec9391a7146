/* Antialiased resizing along one axis: the weights, and the loops that apply them.
 *
 * The filters are Pillow's, and the weights are rounded to 16 bits as torch rounds them. So the
 * pixels seldom differ from those of image/resize.py, the fallback for this C extension.
 */

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernel.h"

#define MAX_PRECISION 22 /* With 8 bits for the pixel, sums then fit 32 bits. */

bool reserve(Buffer *buffer, size_t size) {
    if (size > buffer->size) {
        free(buffer->data);
        buffer->data = malloc(size);
        buffer->size = buffer->data ? size : 0;
    }
    return size <= buffer->size;
}

static inline double weight_at(double distance, bool bicubic) {
    double x = fabs(distance);
    if (!bicubic) return x < 1 ? 1 - x : 0;
    if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

/* Converts the weights to fixed point, at the highest precision where the largest fits 16 bits. */
static void round_weights(Filter *filter, const double *exact, double largest) {
    int precision = 1;
    while (precision < MAX_PRECISION && 0.5 + largest * (2 << precision) < 1 << 15) precision++;
    filter->precision = precision;
    for (size_t n = 0; n < (size_t)filter->count * filter->stride; n++)
        filter->weights[n] = (int16_t)(exact[n] * (1 << precision) + copysign(0.5, exact[n]));
}

/* Folds the crop, the decoder's reduction, EXIF's reversal and the flip into one filter. */
bool build_filter(Filter *filter, Span span, Axis axis, bool bicubic) {
    int reduced = (axis.length + axis.reduction - 1) / axis.reduction;
    /* The last pixel of a reduced decode may cover fewer source pixels. On a reversed axis that
     * pixel comes first, so shift the start by the shortfall. */
    int64_t missing = axis.reversed ? (int64_t)reduced * axis.reduction - axis.length : 0;
    double start = (double)(span.start + missing) / axis.reduction;
    double length = (double)span.length / axis.reduction;
    /* Pixels outside the span get no weight, as if the image had been cropped first. */
    int origin = (int)start, covered = (int)ceil(start + length) - origin;
    double scale = length / span.resized, stretch = scale > 1 ? scale : 1, shrink = 1 / stretch;
    double support = stretch * (bicubic ? 2 : 1);

    int count = span.kept, stride = ((int)fmin(ceil(2 * support), covered) + 2) & ~1;
    size_t cells = (size_t)count * stride;
    size_t size = cells * (sizeof(double) + sizeof(int16_t)) + 2 * count * sizeof(int32_t);
    if (!reserve(&filter->memory, size)) return false;
    double *exact = memset(filter->memory.data, 0, cells * sizeof(double));
    filter->first = (int32_t *)(exact + cells);
    filter->taps = filter->first + count;
    filter->weights = (int16_t *)(filter->taps + count);
    filter->count = count;
    filter->stride = stride;

    int low = reduced, high = 0;
    double largest = 0;
    for (int n = 0; n < count; n++) {
        int64_t position = span.offset + (axis.flipped ? count - 1 - n : n);
        double centre = start - origin + scale * (position + 0.5);
        int first = (int)(centre - support + 0.5), stop = (int)(centre + support + 0.5);
        first = first < 0 ? 0 : first;
        stop = stop > covered ? covered : stop;
        int taps = stop - first;

        double *own = exact + (size_t)n * stride, total = 0;
        for (int tap = 0; tap < taps; tap++) {
            double weight = weight_at((first + tap - centre + 0.5) * shrink, bicubic);
            own[axis.reversed ? taps - 1 - tap : tap] = weight;
            total += weight;
        }
        for (int tap = 0; tap < taps; tap++) {
            own[tap] /= total;
            largest = own[tap] > largest ? own[tap] : largest;
        }
        first = axis.reversed ? reduced - origin - stop : origin + first;
        filter->first[n] = first;
        filter->taps[n] = taps;
        low = first < low ? first : low;
        high = first + taps > high ? first + taps : high;
    }
    for (int n = 0; n < count; n++) filter->first[n] -= low;
    filter->low = low;
    filter->high = high;
    round_weights(filter, exact, largest);
    return true;
}

static void blend(const Filter *filter, int index, int count, const uint8_t *rows, size_t step,
                  size_t width, uint8_t *output) {
    const int precision = filter->precision;
    for (int n = index; n < index + count; n++) {
        const int16_t *weights = filter->weights + (size_t)n * filter->stride;
        for (size_t x = 0; x < width; x += STRIP, output += STRIP) {
            const uint8_t *row = rows + filter->first[n] * step + x;
            int32_t sums[STRIP];
            for (int k = 0; k < STRIP; k++) sums[k] = 1 << (precision - 1);
            for (int tap = 0; tap < filter->taps[n]; tap++)
                for (int k = 0; k < STRIP; k++) sums[k] += weights[tap] * row[tap * step + k];
            for (int k = 0; k < STRIP; k++) {
                int32_t level = sums[k] >> precision;
                output[k] = level < 0 ? 0 : level > 255 ? 255 : level;
            }
        }
    }
}

static void transpose(const uint8_t *input, size_t rows, size_t columns, uint8_t *output) {
    for (size_t x = 0; x < columns; x++)
        for (size_t y = 0; y < rows; y++) output[x * rows + y] = input[y * columns + x];
}

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))

/* Takes two rows at a time, since one instruction multiplies and adds pairs of 16-bit values. */
AVX2 static void blend_avx2(const Filter *filter, int index, int count, const uint8_t *rows,
                            size_t step, size_t width, uint8_t *output) {
    const __m256i zero = _mm256_setzero_si256();
    const __m256i half = _mm256_set1_epi32(1 << (filter->precision - 1));
    const __m256i precision = _mm256_set1_epi32(filter->precision);
    for (int n = index; n < index + count; n++) {
        const int16_t *weights = filter->weights + (size_t)n * filter->stride;
        const uint8_t *first = rows + filter->first[n] * step;
        const int taps = filter->taps[n];
        for (size_t x = 0; x < width; x += STRIP, output += STRIP) {
            __m256i a = half, b = half, c = half, d = half;
            for (int tap = 0; tap < taps; tap += 2) {
                const uint8_t *row = first + tap * step + x;
                /* An odd last row is paired with itself, under the weight 0. */
                const uint8_t *next = tap + 1 < taps ? row + step : row;
                __m256i upper = _mm256_loadu_si256((const __m256i *)row);
                __m256i lower = _mm256_loadu_si256((const __m256i *)next);
                __m256i left = _mm256_unpacklo_epi8(upper, lower);
                __m256i right = _mm256_unpackhi_epi8(upper, lower);
                int32_t both;
                memcpy(&both, weights + tap, sizeof both);
                __m256i pair = _mm256_set1_epi32(both);
                a = _mm256_add_epi32(a, _mm256_madd_epi16(_mm256_unpacklo_epi8(left, zero), pair));
                b = _mm256_add_epi32(b, _mm256_madd_epi16(_mm256_unpackhi_epi8(left, zero), pair));
                c = _mm256_add_epi32(c, _mm256_madd_epi16(_mm256_unpacklo_epi8(right, zero), pair));
                d = _mm256_add_epi32(d, _mm256_madd_epi16(_mm256_unpackhi_epi8(right, zero), pair));
            }
            a = _mm256_packs_epi32(_mm256_srav_epi32(a, precision), _mm256_srav_epi32(b, precision));
            c = _mm256_packs_epi32(_mm256_srav_epi32(c, precision), _mm256_srav_epi32(d, precision));
            _mm256_storeu_si256((__m256i *)output, _mm256_packus_epi16(a, c));
        }
    }
}

/* Interleaves the bytes of row n with those of row n + 8. Four rounds transpose 16 x 16 bytes. */
AVX2 static inline void interleave(const __m256i *input, __m256i *output) {
    for (int n = 0; n < 8; n++) {
        output[2 * n] = _mm256_unpacklo_epi8(input[n], input[n + 8]);
        output[2 * n + 1] = _mm256_unpackhi_epi8(input[n], input[n + 8]);
    }
}

/* Works on tiles of 32 rows and 16 columns, with 16 rows in each half of the registers. */
AVX2 static void transpose_avx2(const uint8_t *input, size_t rows, size_t columns,
                                uint8_t *output) {
    for (size_t y = 0; y < rows; y += 32) {
        for (size_t x = 0; x < columns; x += 16) {
            __m256i tile[16], other[16];
            for (int n = 0; n < 16; n++) {
                const uint8_t *row = input + (y + n) * columns + x;
                __m256i upper = _mm256_castsi128_si256(_mm_loadu_si128((const __m128i *)row));
                __m128i lower = _mm_loadu_si128((const __m128i *)(row + 16 * columns));
                tile[n] = _mm256_inserti128_si256(upper, lower, 1);
            }
            interleave(tile, other);
            interleave(other, tile);
            interleave(tile, other);
            interleave(other, tile);
            for (int n = 0; n < 16; n++)
                _mm256_storeu_si256((__m256i *)(output + (x + n) * rows + y), tile[n]);
        }
    }
}
#endif

const Loops *choose_loops(bool allow_simd) {
    static const Loops portable = {blend, transpose};
#ifdef __x86_64__
    static const Loops avx2 = {blend_avx2, transpose_avx2};
    if (allow_simd && __builtin_cpu_supports("avx2")) return &avx2;
#endif
    (void)allow_simd;
    return &portable;
}
