// out = activation(alpha * a * weights + beta * c + bias), for any strides and types.
// Each element is read before it is written, so an input may be `out` itself.
//
// A thread takes EACH packs of VECTOR neighbours in a row. An input whose own A_VECTOR or the like
// is 1 has one element for the whole pack.

// One input's part of a pack, as it is stored. It stays in whole registers until it is needed,
// because even unpacking it would wait for the load.
template <class Stored, int N, bool IS_PRESENT> struct Input {
    typedef Pack<Stored, N> Elements;
    Bits<sizeof(Elements)> bits = {};

    __device__ void load(char *data, const OperandLayout &layout, const Index &index) {
        if (IS_PRESENT) bits = *(const decltype(bits) *)address(data, layout, index, 1, VECTOR);
    }
    __device__ Stored operator[](int i) const { return recast<Elements>(bits).at[i % N]; }
};

__device__ inline Index place_of(Count number, const Grid &grid) {
    return IS_ONE_ROW ? Index{{number}} : index_of(number, grid);
}

extern "C" __global__ void __launch_bounds__(THREADS) in_order(Frame frame, Geometry geometry) {
    const Count first = (Count)blockIdx.x * (THREADS * EACH) + threadIdx.x, last = geometry.grid.total - 1;
    Input<TypeA, A_VECTOR, HAS_A> a[EACH];
    Input<TypeC, C_VECTOR, HAS_C> c[EACH];
    Input<TypeBias, BIAS_VECTOR, HAS_BIAS> bias[EACH];
    Input<TypeWeights, WEIGHTS_VECTOR, HAS_WEIGHTS> weights[EACH];
    Index indices[EACH];
    // All the loads come first, with no branch among them, so that they are in flight together.
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        const Count number = first + i * THREADS;
        indices[i] = place_of(number < last ? number : last, geometry.grid);
        a[i].load(frame.a, geometry.a, indices[i]);
        c[i].load(frame.c, geometry.c, indices[i]);
        bias[i].load(frame.bias, geometry.bias, indices[i]);
        weights[i].load(frame.weights, geometry.weights, indices[i]);
    }
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        Pack<TypeOut, VECTOR> result;
#pragma unroll
        for (int j = 0; j < VECTOR; j++)
            result.at[j] = combine(frame, geometry, first_term(geometry, a[i][j], weights[i][j]), c[i][j], bias[i][j]);
        typedef Bits<sizeof result> Stored;
        if (first + i * THREADS <= last)
            *(Stored *)address(frame.out, geometry.out, indices[i], 1, VECTOR) = recast<Stored>(result);
    }
}
