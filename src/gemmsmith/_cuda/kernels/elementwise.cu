// out = activation(alpha * a * weights + beta * c + bias), for any strides and types.
// Each element is read before it is written, so an input may be `out` itself.

constexpr int EACH = TILE * TILE / THREADS;

__device__ inline Sum load_a(const Frame &frame, const Geometry &geometry, const Index &index) {
    Sum a = load<TypeA>(frame.a, geometry.a, index);
    return frame.weights ? weighted(a, load<TypeWeights>(frame.weights, geometry.weights, index)) : a;
}

// A block takes TILE * TILE consecutive elements of the result.
extern "C" __global__ void __launch_bounds__(THREADS, 3) in_order(Frame frame, Geometry geometry) {
    const i64 first = (i64)blockIdx.x * TILE * TILE + threadIdx.x;
    const i64 left = elements_in(geometry.sizes) - first;
    Index indices[EACH];
    Sum a[EACH], c[EACH];
    // All the loads come first, so that they are in flight together.
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        if (i * THREADS >= left) break;
        indices[i] = index_of(first + i * THREADS, geometry.sizes);
        a[i] = load_a(frame, geometry, indices[i]);
        c[i] = load<TypeC>(frame.c, geometry.c, indices[i]);
    }
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        if (i * THREADS >= left) break;
        store(frame, geometry, indices[i], combine(frame, geometry, indices[i], a[i], c[i]));
    }
}

struct Cell { int row, col; };

// A thread's i-th element of the tile. Neighbouring threads get neighbours in memory.
template <class Stored> __device__ Cell cell_of(const Layout &layout, int i) {
    const int along = threadIdx.x % TILE, across = threadIdx.x / TILE + i * (THREADS / TILE);
    return layout.steps[1] == sizeof(Stored) ? Cell{along, across} : Cell{across, along};
}

// A block takes a square, and reads `a` and `c` each in its own storage order.
extern "C" __global__ void __launch_bounds__(THREADS) by_tiles(Frame frame, Geometry geometry) {
    __shared__ Sum a[TILE][TILE + 1], c[TILE][TILE + 1]; // an odd pitch avoids bank conflicts
    const Index corner = corner_of(blockIdx.x, geometry.sizes, TILE, TILE);
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        const Cell x = cell_of<TypeA>(geometry.a, i), y = cell_of<TypeC>(geometry.c, i);
        const Index in_a = moved(corner, x.row, x.col), in_c = moved(corner, y.row, y.col);
        if (is_inside(in_a, geometry.sizes)) a[x.row][x.col] = load_a(frame, geometry, in_a);
        if (is_inside(in_c, geometry.sizes)) c[y.row][y.col] = load<TypeC>(frame.c, geometry.c, in_c);
    }
    __syncthreads(); // both squares are whole
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        const Cell x = cell_of<TypeOut>(geometry.out, i);
        const Index index = moved(corner, x.row, x.col);
        if (!is_inside(index, geometry.sizes)) continue;
        store(frame, geometry, index, combine(frame, geometry, index, a[x.row][x.col], c[x.row][x.col]));
    }
}
