/* Winograd's F(4x4, 3x3): a 4x4 tile of the output is A' [(G g G') * (B' d B)] A, where g is the
 * filter, d a 6x6 tile of the input, * the elementwise product and ' the transpose. The gradients
 * use the transposes of the same three matrices. Each lane of a vector is one channel. */
#ifndef COHORT_CPU_WINOGRAD_TRANSFORMS_H
#define COHORT_CPU_WINOGRAD_TRANSFORMS_H

#include "backend/cpu/kernels/bf16.h"

enum { TAPS = 3, STEP = 4, SIDE = 6, POINTS = SIDE * SIDE };

/* The polynomials are evaluated at 0, +-P, +-Q and infinity. These lose less to rounding than the
 * usual 1 and 2, and their powers are exact floats. */
#define P 0.625F
#define Q 1.5F
#define P2 (P * P)
#define Q2 (Q * Q)
#define SCALE_0 (1 / (P2 * Q2))
#define SCALE_P (1 / (2 * P2 * (P2 - Q2)))
#define SCALE_Q (1 / (2 * Q2 * (Q2 - P2)))

SPECIALIZED vec scaled_add(float factor, vec scaled, vec addend) {
    return vec_fma(vec_splat(factor), scaled, addend);
}

SPECIALIZED void plus_and_minus(vec *out, vec even, float factor, vec odd) {
    out[0] = scaled_add(factor, odd, even);
    out[1] = scaled_add(-factor, odd, even);
}

typedef enum transform {
    FROM_INPUT,  /* B' */
    FROM_FILTER, /* G */
    FROM_OUTPUT, /* A */
    TO_INPUT,    /* B */
    TO_FILTER,   /* G' */
    TO_OUTPUT,   /* A' */
} transform;

SPECIALIZED void line_to_points(transform kind, const vec *x, vec *m) {
    if (kind == FROM_INPUT) {
        m[0] = scaled_add(P2 * Q2, x[0], scaled_add(-(P2 + Q2), x[2], x[4]));
        plus_and_minus(m + 1, scaled_add(-Q2, x[2], x[4]), P, scaled_add(-Q2, x[1], x[3]));
        plus_and_minus(m + 3, scaled_add(-P2, x[2], x[4]), Q, scaled_add(-P2, x[1], x[3]));
        m[5] = scaled_add(P2 * Q2, x[1], scaled_add(-(P2 + Q2), x[3], x[5]));
    } else if (kind == FROM_FILTER) {
        m[0] = SCALE_0 * x[0];
        plus_and_minus(m + 1, SCALE_P * scaled_add(P2, x[2], x[0]), SCALE_P * P, x[1]);
        plus_and_minus(m + 3, SCALE_Q * scaled_add(Q2, x[2], x[0]), SCALE_Q * Q, x[1]);
        m[5] = x[2];
    } else {
        m[0] = x[0];
        plus_and_minus(m + 1, scaled_add(P2, x[2], x[0]), P, scaled_add(P2, x[3], x[1]));
        plus_and_minus(m + 3, scaled_add(Q2, x[2], x[0]), Q, scaled_add(Q2, x[3], x[1]));
        m[5] = x[3];
    }
}

SPECIALIZED void line_from_points(transform kind, const vec *m, vec *x) {
    const vec even_p = m[1] + m[2], odd_p = m[1] - m[2], even_q = m[3] + m[4], odd_q = m[3] - m[4];
    if (kind == TO_INPUT) {
        x[0] = P2 * Q2 * m[0];
        x[1] = scaled_add(-P * Q2, odd_p, scaled_add(-Q * P2, odd_q, P2 * Q2 * m[5]));
        x[2] = scaled_add(-Q2, even_p, scaled_add(-P2, even_q, -(P2 + Q2) * m[0]));
        x[3] = scaled_add(P, odd_p, scaled_add(Q, odd_q, -(P2 + Q2) * m[5]));
        x[4] = m[0] + even_p + even_q;
        x[5] = m[5];
    } else if (kind == TO_FILTER) {
        x[0] = scaled_add(SCALE_P, even_p, scaled_add(SCALE_Q, even_q, SCALE_0 * m[0]));
        x[1] = scaled_add(SCALE_P * P, odd_p, SCALE_Q * Q * odd_q);
        x[2] = scaled_add(SCALE_P * P2, even_p, scaled_add(SCALE_Q * Q2, even_q, m[5]));
    } else {
        x[0] = m[0] + even_p + even_q;
        x[1] = scaled_add(P, odd_p, Q * odd_q);
        x[2] = scaled_add(P2, even_p, Q2 * even_q);
        x[3] = scaled_add(P * P2, odd_p, scaled_add(Q * Q2, odd_q, m[5]));
    }
}

#undef P
#undef Q
#undef P2
#undef Q2
#undef SCALE_0
#undef SCALE_P
#undef SCALE_Q

/* The side of a tile that is not in the form of points. */
SPECIALIZED int side_of(transform kind) {
    return kind == FROM_INPUT || kind == TO_INPUT     ? SIDE
           : kind == FROM_FILTER || kind == TO_FILTER ? TAPS
                                                      : STEP;
}

/* Transforms `lanes` channels, from `channel` on, of a tile whose pixels are listed row by row. The
 * 36 points are written as whole vectors, `stride` floats apart. */
SPECIALIZED void tile_to_points(transform kind, const void *const *pixels, bool is_bf16,
                                int64_t channel, int64_t lanes, float *points, int64_t stride) {
    const int side = side_of(kind);
    vec half[SIDE][SIDE], in[SIDE], out[SIDE];
    UNROLLED
    for (int x = 0; x < side; x++) {
        UNROLLED
        for (int y = 0; y < side; y++)
            in[y] = reals_load((reals){pixels[y * side + x], is_bf16}, channel, lanes);
        line_to_points(kind, in, out);
        UNROLLED
        for (int y = 0; y < SIDE; y++)
            half[y][x] = out[y];
    }
    UNROLLED
    for (int y = 0; y < SIDE; y++) {
        line_to_points(kind, half[y], out);
        UNROLLED
        for (int x = 0; x < SIDE; x++, points += stride)
            vec_store(points, out[x]);
    }
}

/* The reverse. Tiles of the input overlap, so those are added to what the pixels hold. */
SPECIALIZED void tile_from_points(transform kind, const float *points, int64_t stride,
                                  float *const *pixels, int64_t channel, int64_t lanes) {
    const int side = side_of(kind);
    vec half[SIDE][SIDE], in[SIDE], out[SIDE];
    UNROLLED
    for (int y = 0; y < SIDE; y++) {
        UNROLLED
        for (int x = 0; x < SIDE; x++, points += stride)
            in[x] = vec_load(points);
        line_from_points(kind, in, out);
        UNROLLED
        for (int x = 0; x < side; x++)
            half[x][y] = out[x];
    }
    UNROLLED
    for (int x = 0; x < side; x++) {
        line_from_points(kind, half[x], out);
        UNROLLED
        for (int y = 0; y < side; y++) {
            float *to = pixels[y * side + x] + channel;
            vec_store_some(to, kind == TO_INPUT ? out[y] + vec_load_some(to, lanes) : out[y],
                           lanes);
        }
    }
}

#endif
