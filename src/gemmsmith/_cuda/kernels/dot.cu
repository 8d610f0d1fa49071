// Partial sums of a @ (weights * b), for a small result and a long inner dimension.
//
// A block owns one panel of the result and one slice of the depth: every `slices`-th chunk of CHUNK
// steps. A group of GROUP_ROWS by GROUP_COLS threads covers the panel, each thread with a register
// tile of TILE_ROWS by TILE_COLS, and the block's groups take turns along the chunk.

constexpr int ROWS = GROUP_ROWS * TILE_ROWS, COLS = GROUP_COLS * TILE_COLS;
constexpr int GROUP = GROUP_ROWS * GROUP_COLS, GROUPS = THREADS / GROUP;
static_assert(GROUP * GROUPS == THREADS && CHUNK % GROUPS == 0, "every group gets an equal share");

// Carries one factor's chunks from memory, through registers, to shared memory. Neighbouring
// threads read neighbouring elements, whether those run along the depth or across it.
template <class Stored, int WIDTH, bool RUNS_DEEP> struct Reader {
    static constexpr int ELEMENTS = CHUNK * WIDTH, EACH = (ELEMENTS + THREADS - 1) / THREADS;
    static constexpr int PITCH = WIDTH | 1; // an odd pitch avoids bank conflicts
    const char *data;
    i64 deep_step, wide_step;
    int width;
    Stored held[EACH];

    __device__ static int deep(int element) { return RUNS_DEEP ? element % CHUNK : element / WIDTH; }
    __device__ static int wide(int element) { return RUNS_DEEP ? element / CHUNK : element % WIDTH; }

    // Past either edge it reads nothing and holds zeros.
    __device__ void fetch(i64 start, i64 depth) {
        const char *chunk = data + start * deep_step;
        const int length = depth - start < CHUNK ? depth - start : CHUNK;
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            const int element = threadIdx.x + i * THREADS, p = deep(element), j = wide(element);
            const Stored *source = (const Stored *)(chunk + p * deep_step + j * wide_step);
            held[i] = p < length && j < width ? *source : Stored();
        }
    }

    __device__ void share(Sum *chunk, bool is_conjugated) const {
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            const int element = threadIdx.x + i * THREADS;
            if (ELEMENTS % THREADS == 0 || element < ELEMENTS)
                chunk[deep(element) * PITCH + wide(element)] = as_sum(held[i], is_conjugated);
        }
    }
};

typedef Reader<TypeA, ROWS, A_RUNS_DEEP> ReaderA;
typedef Reader<TypeB, COLS, B_RUNS_DEEP> ReaderB;
typedef Reader<TypeWeights, 1, true> ReaderWeights;

constexpr int FOR_CHUNKS = CHUNK * (ReaderA::PITCH + ReaderB::PITCH + IS_WEIGHTED);
constexpr int FOR_GROUPS = THREADS * TILE_COLS;

// Adds all groups' rows of sums as a tree, and leaves the total with the first group.
__device__ inline void add_groups(Sum (&sums)[TILE_COLS], Sum *shared) {
    const int thread = threadIdx.x;
    for (int half = THREADS / 2; half >= GROUP; half /= 2) {
        if (thread >= half && thread < 2 * half) {
#pragma unroll
            for (int j = 0; j < TILE_COLS; j++) shared[j * THREADS + thread] = sums[j];
        }
        __syncthreads(); // the upper half has published
        if (thread < half) {
#pragma unroll
            for (int j = 0; j < TILE_COLS; j++) sums[j] = plus(sums[j], shared[j * THREADS + thread + half]);
        }
    }
}

// `out` is scratch of type Sum, which holds one result for each slice.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) dot(Frame frame, Geometry geometry) {
    __shared__ Sum shared[FOR_CHUNKS > FOR_GROUPS ? FOR_CHUNKS : FOR_GROUPS];
    Sum *const chunk_a = shared, *const chunk_b = chunk_a + CHUNK * ReaderA::PITCH;
    Sum *const chunk_weights = chunk_b + CHUNK * ReaderB::PITCH;

    const unsigned slices = geometry.slices, slice = blockIdx.x % slices;
    const Index corner = corner_of(blockIdx.x / slices, geometry.sizes, ROWS, COLS);
    Index in_a = corner, in_b = corner, in_weights = corner;
    in_a.at[0] = in_b.at[1] = in_weights.at[0] = in_weights.at[1] = 0;
    const i64 rows = geometry.sizes.at[1] - corner.at[1], cols = geometry.sizes.at[0] - corner.at[0];
    ReaderA a = {address(frame.a, geometry.a, in_a), geometry.a.steps[0], geometry.a.steps[1],
                 (int)(rows < ROWS ? rows : ROWS)};
    ReaderB b = {address(frame.b, geometry.b, in_b), geometry.b.steps[1], geometry.b.steps[0],
                 (int)(cols < COLS ? cols : COLS)};
    ReaderWeights weights = {address(frame.weights, geometry.weights, in_weights),
                             geometry.weights.steps[1], 0, 1};

    // A thread's rows and columns interleave with its neighbours'.
    const int group = threadIdx.x / GROUP, member = threadIdx.x % GROUP;
    const int row = member / GROUP_COLS, col = member % GROUP_COLS;
    Sum sums[TILE_ROWS][TILE_COLS] = {};

    // Each turn fetches the next chunk while it multiplies this one; the first only fetches.
    const i64 depth = geometry.depth, stride = (i64)slices * CHUNK;
    for (i64 start = (i64)slice * CHUNK - stride; start < depth; start += stride) {
        if (start >= 0) {
            a.share(chunk_a, geometry.a.is_conjugated);
            b.share(chunk_b, geometry.b.is_conjugated);
            if (IS_WEIGHTED) weights.share(chunk_weights, false);
        }
        if (start + stride < depth) {
            a.fetch(start + stride, depth);
            b.fetch(start + stride, depth);
            if (IS_WEIGHTED) weights.fetch(start + stride, depth);
        }
        if (start < 0) continue;
        __syncthreads(); // the chunk is whole
#pragma unroll 1
        for (int p = group; p < CHUNK; p += GROUPS) {
            Sum right[TILE_COLS];
#pragma unroll
            for (int j = 0; j < TILE_COLS; j++) {
                right[j] = chunk_b[p * ReaderB::PITCH + col + j * GROUP_COLS];
                if (IS_WEIGHTED) right[j] = weighted(right[j], chunk_weights[p]);
            }
#pragma unroll
            for (int i = 0; i < TILE_ROWS; i++) {
                const Sum left = chunk_a[p * ReaderA::PITCH + row + i * GROUP_ROWS];
#pragma unroll
                for (int j = 0; j < TILE_COLS; j++) sums[i][j] = add_product(sums[i][j], left, right[j]);
            }
        }
        __syncthreads(); // nobody still needs the chunk
    }

    char *const partial = frame.out + slice * geometry.slice_bytes;
#pragma unroll
    for (int i = 0; i < TILE_ROWS; i++) {
        add_groups(sums[i], shared);
#pragma unroll
        for (int j = 0; j < TILE_COLS; j++) {
            const Index index = moved(corner, row + i * GROUP_ROWS, col + j * GROUP_COLS);
            if (group == 0 && is_inside(index, geometry.sizes))
                *(Sum *)address(partial, geometry.out, index) = sums[i][j];
        }
        __syncthreads(); // nobody still needs this row
    }
}
