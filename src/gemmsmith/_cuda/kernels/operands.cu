// What every kernel is given, and how it reads and writes an element. launches.py packs the same.
//
// Defined before this text: THREADS, AXES, the stored types TypeA, TypeB, TypeC, TypeBias,
// TypeWeights and TypeOut, the result's type Value, and the accumulator's type Sum.

// What changes from call to call. An absent operand is null.
struct Frame {
    char *a, *b, *c, *bias, *weights, *out;
    Scalar alpha, beta;
};

// Axis 0 counts columns, axis 1 rows, and the rest the stack, fastest first.
struct Index { i64 at[AXES]; };
struct Layout { i64 is_conjugated, steps[AXES]; }; // in bytes

// What a plan fixes.
struct Geometry {
    Index sizes;
    Layout a, b, c, bias, weights, out;
    i64 activation, depth, slices, slice_bytes, slice_lanes;
};

// Splits `number` over axes of these sizes. Dividing is slow, and often not needed.
__device__ inline Index index_of(i64 number, const Index &sizes) {
    Index index;
#pragma unroll
    for (int axis = 0; axis < AXES; axis++) {
        i64 size = sizes.at[axis], rest = axis == AXES - 1 || number < size ? 0 : number / size;
        index.at[axis] = number - rest * size;
        number = rest;
    }
    return index;
}

__device__ inline i64 elements_in(const Index &sizes) {
    i64 count = 1;
#pragma unroll
    for (int axis = 0; axis < AXES; axis++) count *= sizes.at[axis];
    return count;
}

// The first element of the block of `rows` by `cols` that has this number.
__device__ inline Index corner_of(i64 number, Index sizes, int rows, int cols) {
    sizes.at[0] = (sizes.at[0] + cols - 1) / cols;
    sizes.at[1] = (sizes.at[1] + rows - 1) / rows;
    Index corner = index_of(number, sizes);
    corner.at[0] *= cols;
    corner.at[1] *= rows;
    return corner;
}

__device__ inline Index moved(Index index, int rows, int cols) {
    index.at[0] += cols;
    index.at[1] += rows;
    return index;
}

__device__ inline bool is_inside(const Index &index, const Index &sizes) {
    return index.at[0] < sizes.at[0] && index.at[1] < sizes.at[1];
}

__device__ inline char *address(char *data, const Layout &layout, const Index &index) {
#pragma unroll
    for (int axis = 0; axis < AXES; axis++) data += index.at[axis] * layout.steps[axis];
    return data;
}

template <class Stored> __device__ Sum as_sum(Stored stored, bool is_conjugated) {
    Sum x = convert<Sum>(convert<Value>(stored));
    return is_conjugated ? conjugate(x) : x;
}

template <class Stored> __device__ Sum load(char *data, const Layout &layout, const Index &index) {
    if (!data) return Sum();
    return as_sum(*(const Stored *)address(data, layout, index), layout.is_conjugated);
}

// activation(alpha * a + beta * c + bias). An absent term is left out, since 0 + -0 is not -0.
__device__ inline Sum combine(const Frame &frame, const Geometry &geometry, const Index &index,
                              Sum a, Sum c) {
    Sum total = frame.a ? scaled(a, frame.alpha) : Sum();
    if (frame.c) total = frame.a ? plus(total, scaled(c, frame.beta)) : scaled(c, frame.beta);
    if (frame.bias) total = plus(total, load<TypeBias>(frame.bias, geometry.bias, index));
    return activated(total, geometry.activation);
}

__device__ inline void store(const Frame &frame, const Geometry &geometry, const Index &index, Sum x) {
    *(TypeOut *)address(frame.out, geometry.out, index) = convert<TypeOut>(convert<Value>(x));
}
