/* LU factors of LANES square matrices at once: each entry is a vector, with a matrix in each lane.
 *
 * A lane exchanges rows only when its pivot is small, so the lanes nearly always stay together and
 * the matrix keeps its zeros, which a large one skips. A singular lane gives values that are not
 * finite.
 */
#ifndef LANES_LU_H
#define LANES_LU_H

#include "vector.h"

#ifdef __GNUC__
#define RARE static __attribute__((cold, noinline, unused))
#else
#define RARE static inline
#endif

#define PIVOT_THRESHOLD ((real)0.01)

/* With TINY_LU the matrices are so small that it is quickest to unroll them, zeros and all. */
#if TINY_LU
#define UNROLL_LU UNROLL
/* A compiler unrolls only a loop whose own bounds are constant. */
#define FOR_RANGE(f, i, from, to)                                                                  \
    UNROLL                                                                                         \
    for (int i = 0; i < (f).size; ++i)                                                             \
        if (i >= (from) && i < (to))
#else
#define UNROLL_LU
#define FOR_RANGE(f, i, from, to) for (int i = (from); i < (to); ++i)
#endif

typedef struct {
    vec *entries;   /* by rows; the diagonal is left inverted */
    int *exchanges; /* how many there were, and then for each its lane and its two rows */
    int size;
    /* Unless TINY_LU. These start as zeros, as the entries do. */
    bool *filled;   /* whether an entry may be other than zero */
    short *columns; /* for each row of the factors, the counts of such entries left of the diagonal
                       and in all, and then their columns */
} lanes_lu;

#define LU_EXCHANGES(size) (1 + 3 * LANES * (size))
#define LU_PATTERN(size) (TINY_LU ? 1 : (size) * ((size) + 1))

INLINE bool is_filled(lanes_lu f, int i, int j) {
    return TINY_LU || f.filled[i * f.size + j];
}

/* Each column j on one side of the diagonal where row i of the factors may have an entry. */
#if TINY_LU
#define FOR_SIDE(f, i, left, j) FOR_RANGE(f, j, (left) ? 0 : (i) + 1, (left) ? (i) : (f).size)
#else
#define FOR_SIDE(f, i, left, j)                                                                    \
    for (const short *list = &(f).columns[(i) * ((f).size + 1)],                                   \
                     *at = list + 2 + ((left) ? 0 : list[0]), *end = list + 2 + list[!(left)];     \
         at < end; ++at)                                                                           \
        for (int j = *at, once = 1; once; once = 0)
#endif

/* Make the matrix zero, from the factors of the last one. */
INLINE void lu_clear(lanes_lu f) {
    UNROLL_LU
    for (int i = 0; i < f.size; ++i) {
        f.entries[i * f.size + i] = splat(0);
        UNROLL
        for (int left = 0; left < 2; ++left) {
            FOR_SIDE(f, i, left, j) {
                f.entries[i * f.size + j] = splat(0);
                if (!TINY_LU) {
                    f.filled[i * f.size + j] = false;
                }
                FORGET_MEMORY();
            }
        }
    }
}

INLINE void lu_add(lanes_lu f, int i, int j, vec value) {
    f.entries[i * f.size + j] += value;
    if (!TINY_LU) {
        f.filled[i * f.size + j] = true;
    }
}

INLINE void exchange_rows(vec *rows, int width, const int *exchange) {
    vec *a = &rows[exchange[1] * width], *b = &rows[exchange[2] * width];
    for (int j = 0; j < width; ++j) {
        const real held = LANE(a[j], exchange[0]);
        LANE(a[j], exchange[0]) = LANE(b[j], exchange[0]);
        LANE(b[j], exchange[0]) = held;
    }
}

/* Out of line, or Clang would not unroll the factorisation. */
RARE void exchange_pivots(vec *entries, int *exchanges, bool *filled, int size, int k,
                          const vec *excess, const vec *most) {
    for (int lane = 0; lane < LANES; ++lane) {
        for (int i = k + 1; LANE(*excess, lane) > 0 && i < size; ++i) {
            if (absolute(LANE(entries[i * size + k], lane)) == LANE(*most, lane)) {
                int *exchange = &exchanges[1 + 3 * exchanges[0]++];
                exchange[0] = lane, exchange[1] = k, exchange[2] = i;
                exchange_rows(entries, size, exchange);
                for (int j = 0; !TINY_LU && j < size; ++j) {
                    const bool either =
                        j == k || j == i || filled[k * size + j] || filled[i * size + j];
                    filled[k * size + j] = filled[i * size + j] = either;
                }
                break;
            }
        }
    }
}

INLINE void choose_pivots(lanes_lu f, int k) {
    const vec *column = &f.entries[k];
    vec most = {0};
    FOR_RANGE(f, i, k + 1, f.size) {
        if (is_filled(f, i, k)) {
            most = larger(vabs(column[i * f.size]), most);
        }
    }
    const vec excess = PIVOT_THRESHOLD * most - vabs(column[k * f.size]);
    if (lane_sum(WHERE(excess > 0, excess)) != 0) {
        exchange_pivots(f.entries, f.exchanges, f.filled, f.size, k, &excess, &most);
    }
}

INLINE void list_columns(lanes_lu f, int k) {
    short *list = &f.columns[k * (f.size + 1)], count = 0;
    for (short j = 0; j < f.size; ++j) {
        if (j == k) {
            list[0] = count;
        } else if (f.filled[k * f.size + j]) {
            list[2 + count++] = j;
        }
    }
    list[1] = count;
}

/* Take multiples of row k from those below it. */
INLINE void clear_column(lanes_lu f, int k) {
    vec *pivot = &f.entries[k * f.size];
    const vec inverse = pivot[k] = 1 / pivot[k];
    FOR_RANGE(f, i, k + 1, f.size) {
        if (is_filled(f, i, k)) {
            const vec multiple = f.entries[i * f.size + k] *= inverse;
            FOR_SIDE(f, k, false, j) {
                lu_add(f, i, j, -multiple * pivot[j]);
            }
        }
    }
}

INLINE void lu_factor(lanes_lu f) {
    f.exchanges[0] = 0;
    UNROLL_LU
    for (int k = 0; k < f.size; ++k) {
        choose_pivots(f, k);
        if (!TINY_LU) {
            list_columns(f, k);
        }
        clear_column(f, k);
    }
}

/* So many columns are solved for at once, with their sums in registers. */
#define LU_COLUMNS 12

/* From row i of X, take the multiples of its earlier or its later rows that the factors give. */
INLINE void eliminate(lanes_lu f, vec *X, int width, int count, int i, bool left) {
    vec row[LU_COLUMNS];
    UNROLL
    for (int j = 0; j < count; ++j) {
        row[j] = X[i * width + j];
    }
    FOR_SIDE(f, i, left, k) {
        UNROLL
        for (int j = 0; j < count; ++j) {
            row[j] -= f.entries[i * f.size + k] * X[k * width + j];
        }
    }
    UNROLL
    for (int j = 0; j < count; ++j) {
        X[i * width + j] = left ? row[j] : row[j] * f.entries[i * f.size + i];
    }
}

INLINE void lu_substitute(lanes_lu f, vec *X, int width, int count) {
    UNROLL_LU
    for (int i = 1; i < f.size; ++i) {
        eliminate(f, X, width, count, i, true);
    }
    UNROLL_LU
    for (int i = f.size - 1; i >= 0; --i) {
        eliminate(f, X, width, count, i, false);
    }
}

/* Solve A X = B in place, for `width` columns. */
INLINE void lu_solve(lanes_lu f, vec *X, int width) {
    for (int n = 0; n < f.exchanges[0]; ++n) {
        exchange_rows(X, width, &f.exchanges[1 + 3 * n]);
    }
    const int count = EVEN_PART(width, LU_COLUMNS);
    for (int first = 0; first + count <= width; first += count) {
        lu_substitute(f, &X[first], width, count);
    }
    if (width % count) {
        lu_substitute(f, &X[width - width % count], width, width % count);
    }
}

/* Solve A' x = b in place. */
INLINE void lu_solve_transposed(lanes_lu f, vec *x) {
    UNROLL_LU
    for (int k = 0; k < f.size; ++k) {
        const vec solved = x[k] *= f.entries[k * f.size + k];
        FOR_SIDE(f, k, false, j) {
            x[j] -= f.entries[k * f.size + j] * solved;
        }
    }
    UNROLL_LU
    for (int k = f.size - 1; k > 0; --k) {
        FOR_SIDE(f, k, true, j) {
            x[j] -= f.entries[k * f.size + j] * x[k];
        }
    }
    for (int n = f.exchanges[0] - 1; n >= 0; --n) {
        exchange_rows(x, 1, &f.exchanges[1 + 3 * n]);
    }
}

#endif
