// The same sum as in_order.cu, for an `a` or a `c` that is crossed: it runs down the columns, while
// `out` runs along the rows. A block takes a square, and reads each input in its own storage order.

constexpr int SIDE = THREADS / TILE, EACH = TILE / SIDE;

// A thread's EACH elements of one operand's square, which lie SIDE runs apart.
template <class Stored, bool IS_PRESENT, bool IS_CROSSED> struct Strip {
    const int along = threadIdx.x % TILE, across = threadIdx.x / TILE;
    char *first;
    i64 step;
    int runs; // those from `across` on that lie within the result
    Stored held[EACH] = {};

    __device__ Strip(char *data, const OperandLayout &layout, const Index &square, int rows, int cols) {
        const i64 run_step = layout.steps[!IS_CROSSED];
        first = address(data, layout, square, TILE, TILE) + along * layout.steps[IS_CROSSED] + across * run_step;
        step = SIDE * run_step;
        runs = along < (IS_CROSSED ? rows : cols) ? (IS_CROSSED ? cols : rows) - across : 0;
    }

    __device__ bool has(int i) const { return IS_PRESENT && i * SIDE < runs; }

    __device__ void load() {
        const char *source = first;
#pragma unroll
        for (int i = 0; i < EACH; i++, source += step)
            if (has(i)) held[i] = *(const Stored *)source;
    }

    // Shared memory holds a crossed square with each run padded to an odd number of banks.
    static constexpr int PITCH = TILE + (sizeof(Stored) < 4 ? 4 / sizeof(Stored) : 1);
    static constexpr int SHARED = IS_CROSSED ? TILE * PITCH : 1;

    __device__ void share(Stored *square) const {
#pragma unroll
        for (int i = 0; IS_CROSSED && i < EACH; i++) square[(across + i * SIDE) * PITCH + along] = held[i];
    }

    // The element that meets the i-th of out's.
    __device__ Stored get(const Stored *square, int i) const {
        return IS_CROSSED ? square[along * PITCH + across + i * SIDE] : held[i];
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) by_tiles(Frame frame, Geometry geometry) {
    const Index square = index_of(blockIdx.x, geometry.grid);
    const int rows = inside(geometry.grid.sizes[1], square.at[1], TILE), cols = inside(geometry.grid.sizes[0], square.at[0], TILE);
    Strip<TypeA, HAS_A, A_IS_CROSSED> a(frame.a, geometry.a, square, rows, cols);
    Strip<TypeC, HAS_C, C_IS_CROSSED> c(frame.c, geometry.c, square, rows, cols);
    Strip<TypeBias, HAS_BIAS, false> bias(frame.bias, geometry.bias, square, rows, cols);
    Strip<TypeWeights, HAS_WEIGHTS, false> weights(frame.weights, geometry.weights, square, rows, cols);
    Strip<TypeOut, true, false> out(frame.out, geometry.out, square, rows, cols);
    __shared__ TypeA square_a[decltype(a)::SHARED];
    __shared__ TypeC square_c[decltype(c)::SHARED];

    a.load(), c.load(), bias.load(), weights.load();
    __syncwarp(); // or the assembler puts a store, which waits for its load, among the loads
    a.share(square_a), c.share(square_c);
    __syncthreads(); // both squares are whole
    char *target = out.first;
#pragma unroll
    for (int i = 0; i < EACH; i++, target += out.step) {
        const Sum term = first_term(geometry, a.get(square_a, i), weights.held[i]);
        const TypeOut result = combine(frame, geometry, term, c.get(square_c, i), bias.held[i]);
        if (out.has(i)) *(TypeOut *)target = result;
    }
}
