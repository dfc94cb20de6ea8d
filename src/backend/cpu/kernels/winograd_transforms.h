/* A tile of the output is A' [(G g G') * (B' d B)] A, where g is the filter, d a tile of the input,
 * * the elementwise product and ' the transpose. The gradients use the transposes of the same three
 * matrices. Each lane of a vector is one channel. */
#ifndef COHORT_CPU_WINOGRAD_TRANSFORMS_H
#define COHORT_CPU_WINOGRAD_TRANSFORMS_H

#include "backend/cpu/kernels/winograd.h"

/* A and G evaluate a polynomial at 0, at pairs of opposite points and, in some schemes, at
 * infinity. The rows of B' are Lagrange's numerators, and G takes on their denominators. */
typedef struct scheme {
    int pairs;
    bool has_infinity;
    float point[3];
    /* The product of z - point^2 over all pairs, and over all but one, from the constant term up.
     */
    float all[4], others[3][3];
    float denominator[3];
} scheme;

/* These points lose the least to rounding, among those whose powers are exact floats. */
#define P 0.625F
#define Q 1.5F
#define R 1.125F
#define S 3.25F
#define P2 (P * P)
#define Q2 (Q * Q)
#define R2 (R * R)
#define S2 (S * S)
static const scheme SIX_POINTS = {2,
                                  true,
                                  {P, Q},
                                  {P2 * Q2, -(P2 + Q2), 1},
                                  {{-Q2, 1}, {-P2, 1}},
                                  {2 * P2 * (P2 - Q2), 2 * Q2 *(Q2 - P2)}};
static const scheme SEVEN_POINTS = {
    3,
    false,
    {P, R, S},
    {-(P2 * R2 * S2), (P2 * R2) + (P2 * S2) + (R2 * S2), -(P2 + R2 + S2), 1},
    {{R2 * S2, -(R2 + S2), 1}, {P2 * S2, -(P2 + S2), 1}, {P2 * R2, -(P2 + R2), 1}},
    {2 * P2 * (P2 - R2) * (P2 - S2), 2 * R2 *(R2 - P2) * (R2 - S2), 2 * S2 *(S2 - P2) * (S2 - R2)}};
static const scheme EIGHT_POINTS = {3,
                                    true,
                                    {0.5F, 1, 2},
                                    {-1, 5.25F, -5.25F, 1},
                                    {{4, -5, 1}, {1, -4.25F, 1}, {0.25F, -1.25F, 1}},
                                    {1.40625F, -4.5F, 90}};
#undef P
#undef Q
#undef R
#undef S
#undef P2
#undef Q2
#undef R2
#undef S2

SPECIALIZED const scheme *scheme_of(line_tiling form) {
    return form == TILING_4 ? &SIX_POINTS : form == TILING_5 ? &SEVEN_POINTS : &EIGHT_POINTS;
}

SPECIALIZED vec scaled_add(float factor, vec scaled, vec addend) {
    return factor == 1 ? scaled + addend : vec_fma(vec_splat(factor), scaled, addend);
}

/* The sum of x[2 * i] * factors[i], where the last factor is 1. */
SPECIALIZED vec weigh_every_other(const vec *x, const float *factors, int64_t count) {
    vec sum = x[2 * (count - 1)];
    UNROLLED
    for (int64_t i = count - 2; i >= 0; i--)
        sum = scaled_add(factors[i], x[2 * i], sum);
    return sum;
}

/* The polynomial whose coefficients are every other one of the `count` at x. */
SPECIALIZED vec evaluate_every_other(const vec *x, int count, float z) {
    const int last = (count - 1) / 2 * 2;
    vec sum = x[last];
    UNROLLED
    for (int i = last - 2; i >= 0; i -= 2)
        sum = scaled_add(z, sum, x[i]);
    return sum;
}

/* Multiplies by B', G or A. */
SPECIALIZED void evaluate(tile_kind kind, const scheme *s, int side, const vec *x, vec *m) {
    const int infinity = 2 * s->pairs + 1;
    m[0] = kind == TILE_OF_INPUT    ? weigh_every_other(x, s->all, s->pairs + 1)
           : kind == TILE_OF_FILTER ? 1 / s->all[0] * x[0]
                                    : x[0];
    UNROLLED
    for (int j = 0; j < s->pairs; j++) {
        const float p = s->point[j], scale = kind == TILE_OF_FILTER ? 1 / s->denominator[j] : 1;
        const vec even = kind == TILE_OF_INPUT ? weigh_every_other(x + 2, s->others[j], s->pairs)
                                               : scale * evaluate_every_other(x, side, p * p);
        const vec odd = kind == TILE_OF_INPUT ? weigh_every_other(x + 1, s->others[j], s->pairs)
                                              : evaluate_every_other(x + 1, side - 1, p * p);
        m[2 * j + 1] = scaled_add(scale * p, odd, even);
        m[2 * j + 2] = scaled_add(-scale * p, odd, even);
    }
    if (s->has_infinity)
        m[infinity] =
            kind == TILE_OF_INPUT ? weigh_every_other(x + 1, s->all, s->pairs + 1) : x[side - 1];
}

/* Multiplies by B, G' or A'. */
SPECIALIZED void evaluate_transposed(tile_kind kind, const scheme *s, int side, const vec *m,
                                     vec *x) {
    const int infinity = 2 * s->pairs + 1;
    UNROLLED
    for (int i = 0; i < side; i++) {
        if (kind == TILE_OF_INPUT)
            x[i] = i % 2 == 0         ? s->all[i / 2] * m[0]
                   : !s->has_infinity ? (vec){0}
                                      : s->all[i / 2] * m[infinity];
        else if (i == 0)
            x[i] = kind == TILE_OF_FILTER ? 1 / s->all[0] * m[0] : m[0];
        else
            x[i] = i == side - 1 && s->has_infinity ? m[infinity] : (vec){0};
    }
    UNROLLED
    for (int j = 0; j < s->pairs; j++) {
        const vec even = m[2 * j + 1] + m[2 * j + 2], odd = m[2 * j + 1] - m[2 * j + 2];
        const float p = s->point[j];
        if (kind == TILE_OF_INPUT) {
            UNROLLED
            for (int i = 0; i < s->pairs; i++) {
                x[2 * i + 1] = scaled_add(p * s->others[j][i], odd, x[2 * i + 1]);
                x[2 * i + 2] = scaled_add(s->others[j][i], even, x[2 * i + 2]);
            }
            continue;
        }
        float power = kind == TILE_OF_FILTER ? 1 / s->denominator[j] : 1;
        UNROLLED
        for (int i = 0; i < side; i++) {
            x[i] = scaled_add(power, i % 2 ? odd : even, x[i]);
            power *= p;
        }
    }
}

/* A strided line is one for the six points, and the rest as it is. These say where the two parts
 * lie among its elements. An output is the sum of both. */
SPECIALIZED int six_points_side(tile_kind kind) {
    return kind == TILE_OF_OUTPUT ? 5 : kind == TILE_OF_INPUT ? 6 : 2;
}

SPECIALIZED int place_of(tile_kind kind, int index, bool is_plain) {
    return kind == TILE_OF_OUTPUT ? index : 2 * index + is_plain;
}

SPECIALIZED void line_to_points(tile_kind kind, line_tiling form, const vec *x, vec *m) {
    if (form != TILING_STRIDED) {
        evaluate(kind, scheme_of(form), side_of(kind, form), x, m);
        return;
    }
    vec part[6];
    UNROLLED
    for (int i = 0; i < six_points_side(kind); i++)
        part[i] = x[place_of(kind, i, false)];
    evaluate(kind, &SIX_POINTS, six_points_side(kind), part, m);
    UNROLLED
    for (int i = 6; i < line_points(kind, form); i++)
        m[i] = x[place_of(kind, i - 6, true)];
}

SPECIALIZED void line_from_points(tile_kind kind, line_tiling form, const vec *m, vec *x) {
    if (form != TILING_STRIDED) {
        evaluate_transposed(kind, scheme_of(form), side_of(kind, form), m, x);
        return;
    }
    vec part[6];
    evaluate_transposed(kind, &SIX_POINTS, six_points_side(kind), m, part);
    UNROLLED
    for (int i = 0; i < six_points_side(kind); i++)
        x[place_of(kind, i, false)] = part[i];
    UNROLLED
    for (int i = 6; i < line_points(kind, form); i++)
        x[place_of(kind, i - 6, true)] = kind == TILE_OF_OUTPUT ? part[i - 6] + m[i] : m[i];
}

#endif
