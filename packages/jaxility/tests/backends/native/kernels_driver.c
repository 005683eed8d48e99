/* The kernels, on unpadded doubles. */
#include "kernels/elementary.h"
#include "kernels/kernels.h"
#include "kernels/lanes_lu.h"

enum { ROWS = 7, WIDTH = 16 };

static real L[WIDTH * WIDTH], D[WIDTH];
static int size;

static void in(real *to, const double *from, int count) {
    for (int i = 0; i < count; ++i) {
        to[i] = (real)from[i];
    }
}

static void out(double *to, const real *from, int count) {
    for (int i = 0; i < count; ++i) {
        to[i] = from[i];
    }
}

/* Leaves x'y twice over in `products`, and y + 3 x in y. */
int vectors(const double *x, double *y, int count, double *products) {
    real a[WIDTH] = {0}, b[WIDTH] = {0};
    in(a, x, count);
    in(b, y, count);
    out(products, (real[]){dot(a, b, count), block_dot(a, b, WIDTH)}, 2);
    axpy(b, 3, a, count);
    out(y, b, count);
    return are_finite(a, count);
}

/* y = M' x - 2 M[0], whatever y held. */
int blocks(const double *M, const double *x, double *y) {
    real matrix[ROWS * WIDTH], weights[ROWS], result[WIDTH];
    vec sum[WIDTH / LANES];
    in(matrix, M, ROWS * WIDTH);
    in(weights, x, ROWS);
    in(result, y, WIDTH);
    block_zero(result, WIDTH);
    memcpy(sum, result, sizeof sum);
    block_gemv(sum, matrix, WIDTH, ROWS, WIDTH / LANES, weights);
    block_axpy(sum, -2, matrix, WIDTH / LANES);
    memcpy(result, sum, sizeof sum);
    out(y, result, WIDTH);
    return 0;
}

int append_row(const double *row) {
    in(&L[size * WIDTH], row, size);
    ldl_append((ldl){L, D, WIDTH, size}, (real)row[size], 0);
    return ++size;
}

int remove_row(int index) {
    real scratch[2 * WIDTH];
    ldl_remove((ldl){L, D, WIDTH, size}, index, scratch);
    return --size;
}

int solve(double *b) {
    real x[WIDTH] = {0};
    in(x, b, size);
    ldl_solve((ldl){L, D, WIDTH, size}, x);
    out(b, x, size);
    return 0;
}

int sines(const double *angles, int count, double *sine, double *cosine) {
    for (int i = 0; i < count; i += LANES) {
        real lanes[LANES];
        vec s, c;
        in(lanes, &angles[i], LANES);
        sine_cosine(load(lanes), &s, &c);
        for (int lane = 0; lane < LANES; ++lane) {
            sine[i + lane] = LANE(s, lane);
            cosine[i + lane] = LANE(c, lane);
        }
    }
    return 0;
}

int elementary(int which, double *x, int count) {
    for (int i = 0; i < count; i += LANES) {
        real lanes[LANES];
        in(lanes, &x[i], LANES);
        const vec v = load(lanes);
        const vec all[] = {exponential(v), exponential_less_one(v), hyperbolic_tangent(v),
                           logarithm(v), logarithm_of_one_plus(v)};
        store(lanes, all[which]);
        out(&x[i], lanes, LANES);
    }
    return 0;
}

/* With the lanes last: X = A^-1 X, which has two columns, and y = A'^-1 y. Returns the exchanges.
 */
int solve_in_lanes(const double *A, double *X, double *y) {
    vec given[ROWS * ROWS], sides[ROWS * 2], transposed[ROWS];
    /* Kept, so that each call also tests the clearing of the last one's factors. */
    static vec entries[ROWS * ROWS];
    static bool filled[LU_PATTERN(ROWS)];
    static short columns[LU_PATTERN(ROWS)];
    int exchanges[LU_EXCHANGES(ROWS)];
    in((real *)given, A, ROWS * ROWS * LANES);
    in((real *)sides, X, ROWS * 2 * LANES);
    in((real *)transposed, y, ROWS * LANES);
    const lanes_lu f = {entries, exchanges, ROWS, filled, columns};
    lu_clear(f);
    for (int n = 0; n < ROWS * ROWS; ++n) {
        if (lane_sum(vabs(given[n])) != 0) {
            lu_add(f, n / ROWS, n % ROWS, given[n]);
        }
    }
    lu_factor(f);
    lu_solve(f, sides, 2);
    lu_solve_transposed(f, transposed);
    out(X, (real *)sides, ROWS * 2 * LANES);
    out(y, (real *)transposed, ROWS * LANES);
    return exchanges[0];
}

int lanes(void) {
    return LANES;
}
