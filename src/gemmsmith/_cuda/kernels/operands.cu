// How every kernel finds its work, and reads and writes elements.
//
// launches.py defines, before this text: THREADS, AXES, ACTIVATION and FILL; HAS_A and the stored type
// TypeA, and likewise for each other operand; the result's type Value; the accumulator's type Sum;
// and Count, which holds the number of any piece. parameters.py declares Frame and Geometry.

// Neighbours in memory that one instruction loads or stores.
template <class T, int N> struct alignas(N * sizeof(T)) Pack { T at[N]; };

// Axis 0 counts columns, axis 1 rows, and the rest the stack, fastest first.
struct Index { Count at[AXES]; };

// A GPU has no instruction for division.
__device__ inline Count divided(Count number, const Grid &grid, int axis) {
    if (sizeof(Count) > 4) return number / grid.counts[axis];
    return (number + __umulhi(number, grid.multipliers[axis])) >> (int)grid.shifts[axis];
}

// Where the piece with this number lies among the others.
__device__ inline Index index_of(Count number, const Grid &grid) {
    Index index;
#pragma unroll
    for (int axis = 0; axis < AXES; axis++) {
        const Count rest = axis == AXES - 1 ? 0 : divided(number, grid, axis);
        index.at[axis] = number - rest * (Count)grid.counts[axis];
        number = rest;
    }
    return index;
}

// Of the first element of a piece of `rows` by `cols`.
__device__ inline char *address(char *data, const OperandLayout &layout, const Index &index,
                                int rows = 1, int cols = 1) {
#pragma unroll
    for (int axis = 0; axis < AXES; axis++)
        data += (i64)index.at[axis] * (layout.steps[axis] * (axis == 0 ? cols : axis == 1 ? rows : 1));
    return data;
}

// How many of a piece's `most` rows or columns lie within a result that has `size` of them.
__device__ inline int inside(i64 size, Count piece, int most) {
    const i64 left = size - (i64)piece * most;
    return left < most ? left : most;
}

template <class Stored> __device__ Sum as_sum(Stored stored, bool is_conjugated) {
    Sum x = convert<Sum>(convert<Value>(stored));
    return is_conjugated ? conjugate(x) : x;
}

template <class T> __device__ T scaled(T x, Scalar by) { return x * (T)by.whole; }
__device__ inline float scaled(float x, Scalar by) { return x * (float)by.real; }
__device__ inline double scaled(double x, Scalar by) { return x * by.real; }
// A real scalar must not turn an infinite part into a NaN in the other.
template <class R> __device__ Complex<R> scaled(Complex<R> x, Scalar by) {
    Complex<R> factor = {(R)by.real, (R)by.imag};
    return by.imag == 0 ? weighted(x, factor) : times(x, factor);
}

// activation(alpha * a + beta * c + bias). An absent term is left out, since 0 + -0 is not -0.
// With no `a` and no `c`, the sum starts as FILL.
__device__ inline TypeOut combine(const Frame &frame, const Geometry &geometry, Sum a, TypeC c, TypeBias bias) {
    Sum total = HAS_A ? scaled(a, frame.alpha) : convert<Sum>(FILL);
    if (HAS_C) {
        const Sum term = scaled(as_sum(c, geometry.c.is_conjugated), frame.beta);
        total = HAS_A ? plus(total, term) : term;
    }
    if (HAS_BIAS) total = plus(total, as_sum(bias, geometry.bias.is_conjugated));
    return convert<TypeOut>(convert<Value>(activated(total, ACTIVATION)));
}

// A real weight must not turn an infinite part into a NaN in the other.
template <class Stored> __device__ Sum times_weight(Sum x, Stored weight, bool) {
    return weighted(x, as_sum(weight, false));
}
template <class R> __device__ Sum times_weight(Sum x, Complex<R> weight, bool is_conjugated) {
    return times(x, as_sum(weight, is_conjugated));
}

// The first term of a sum, as `combine` takes it.
__device__ inline Sum first_term(const Geometry &geometry, TypeA a, TypeWeights weight) {
    const Sum term = as_sum(a, geometry.a.is_conjugated);
    return HAS_WEIGHTS ? times_weight(term, weight, geometry.weights.is_conjugated) : term;
}
