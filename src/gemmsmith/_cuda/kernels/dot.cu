// Partial sums of a @ (weights * b), for a small result and a long inner dimension.
//
// A block owns one panel of the result and one slice of the depth: every `slices`-th chunk of CHUNK
// steps. A group of GROUP_ROWS by GROUP_COLS threads covers the panel, each thread with a register
// tile of TILE_ROWS by TILE_COLS, and the block's groups take turns of TURN steps along the chunk.
// A *line* is a row of a or a column of b. algorithms/dot.py chooses every constant.

constexpr int ROWS = GROUP_ROWS * TILE_ROWS, COLS = GROUP_COLS * TILE_COLS;
constexpr int GROUP = GROUP_ROWS * GROUP_COLS, GROUPS = THREADS / GROUP;
static_assert(GROUP * GROUPS == THREADS && CHUNK % (GROUPS * TURN) == 0, "every group gets an equal share");

enum ChunkOrder { DEEP, WIDE, FLAT };

// One factor's chunk in shared memory, in the type and the order in which it is stored.
// Lines past the factor's edge hold anything at all, which reaches only sums that are dropped.
template <class Stored, int ORDER, int WIDTH, int LINES, int READERS> struct alignas(16) Chunk {
    typedef Stored Element;
    static constexpr bool IS_DEEP = ORDER == DEEP || WIDTH == 1;
    static constexpr int WIDEST_LOAD = 16 / sizeof(Stored);
    // The padding spreads the lines that READERS threads read at once over all the banks.
    static constexpr int PITCH = IS_DEEP ? CHUNK + WIDEST_LOAD * (READERS < 8 ? 8 / READERS : 1) : WIDTH;
    static constexpr int ALIGNED_LINES = WIDTH & -WIDTH;
    Stored at[IS_DEEP ? LINES * PITCH : CHUNK * PITCH + LINES];

    __device__ static int place(int step, int line) { return IS_DEEP ? line * PITCH + step : step * PITCH + line; }
};

// One thread's TILE lines of a chunk. They interleave with those of the other threads in its group,
// in packs that one load brings.
template <class Source, int TILE, int MEMBERS> struct Lines {
    static constexpr int PACK = Source::IS_DEEP ? 1 : least(TILE & -TILE, least(Source::ALIGNED_LINES, Source::WIDEST_LOAD));
    static constexpr int STEPS = Source::IS_DEEP ? TURN : 1;
    Sum at[TURN][TILE];

    __device__ static int line(int member, int i) { return (i / PACK * MEMBERS + member) * PACK + i % PACK; }

    __device__ Lines(const Source &chunk, int first_step, int member, bool is_conjugated) {
        typedef Pack<typename Source::Element, PACK * STEPS> Elements;
#pragma unroll
        for (int p = 0; p < TURN; p += STEPS)
#pragma unroll
            for (int i = 0; i < TILE; i += PACK) {
                const auto *source = &chunk.at[Source::place(first_step + p, line(member, i))];
                const Elements elements = recast<Elements>(*(const Bits<sizeof(Elements)> *)source);
#pragma unroll
                for (int e = 0; e < PACK * STEPS; e++)
                    at[p + e % STEPS][i + e / STEPS] = as_sum(elements.at[e], is_conjugated);
            }
    }
};

// Carries one factor's chunks from memory, through registers, to shared memory. LANES neighbouring
// threads read along a run, VECTOR elements each. A thread's loads lie at fixed distances from one
// address, so that finding them takes next to no instructions.
template <class Target, int ORDER, int WIDTH, int VECTOR, int LANES, bool IS_USED> struct Reader {
    typedef typename Target::Element Stored;
    typedef Bits<VECTOR * sizeof(Stored)> Load;
    static constexpr int RUNS = ORDER == DEEP ? WIDTH : ORDER == WIDE ? CHUNK : 1;
    static constexpr int LENGTH = CHUNK * WIDTH / RUNS, SIDE = THREADS / LANES, SPAN = LANES * VECTOR;
    static constexpr int DOWN = (RUNS + SIDE - 1) / SIDE, ALONG = (LENGTH + SPAN - 1) / SPAN;

    const char *data; // the panel's first element
    i64 deep_step, wide_step;
    int lines;        // those of the panel that the factor has
    Load held[DOWN][ALONG];

    __device__ static int run() { return SIDE == 1 ? 0 : threadIdx.x / LANES; }
    __device__ static int start() { return threadIdx.x % LANES * VECTOR; }

    __device__ bool has(int i, int j) const {
        const int run_here = run() + i * SIDE, start_here = start() + j * SPAN;
        const bool is_in_chunk = ((i + 1) * SIDE <= RUNS || run_here < RUNS) && ((j + 1) * SPAN <= LENGTH || start_here < LENGTH);
        return IS_USED && is_in_chunk && (IS_ONE_PANEL || ORDER == FLAT || (ORDER == DEEP ? run_here : start_here) < lines);
    }

    __device__ void fetch(i64 first_step) {
        const i64 run_step = ORDER == DEEP ? wide_step : deep_step;
        const i64 step = VECTOR > 1 || ORDER == FLAT ? (i64)sizeof(Stored) : ORDER == DEEP ? deep_step : wide_step;
        const char *source = data + (run() * run_step + start() * step) + first_step * deep_step;
#pragma unroll
        for (int i = 0; i < DOWN; i++, source += SIDE * run_step) {
            const char *next = source;
#pragma unroll
            for (int j = 0; j < ALONG; j++, next += SPAN * step)
                if (has(i, j)) held[i][j] = *(const Load *)next;
        }
    }

    __device__ void share(Target &chunk) const {
        constexpr int PITCH = ORDER == DEEP ? Target::PITCH : WIDTH;
#pragma unroll
        for (int i = 0; i < DOWN; i++)
#pragma unroll
            for (int j = 0; j < ALONG; j++)
                if (has(i, j)) *(Load *)&chunk.at[(run() + i * SIDE) * PITCH + start() + j * SPAN] = held[i][j];
    }

    // For the last chunk, if it is short. Zeros complete its last turn.
    __device__ void share_ragged(Target &chunk, i64 first_step, int steps) const {
        const int padded = (steps + TURN - 1) / TURN * TURN;
#pragma unroll 4
        for (int element = threadIdx.x; IS_USED && element < padded * WIDTH; element += THREADS) {
            const int p = element / WIDTH, line = element % WIDTH;
            const char *source = data + (first_step + p) * deep_step + line * wide_step;
            chunk.at[Target::place(p, line)] = p < steps && line < lines ? *(const Stored *)source : Stored();
        }
    }
};

typedef Chunk<TypeB, B_ORDER, B_WIDTH, (A_IS_B && ROWS > COLS ? ROWS : COLS), GROUP_COLS> ChunkB;
typedef Choose<A_IS_B, ChunkB, Chunk<TypeA, A_ORDER, A_WIDTH, ROWS, GROUP_ROWS>>::Type ChunkA;
typedef Chunk<TypeWeights, WEIGHTS_ORDER, 1, 1, 1> ChunkWeights;
typedef Lines<ChunkA, TILE_ROWS, GROUP_ROWS> LinesA;
typedef Lines<ChunkB, TILE_COLS, GROUP_COLS> LinesB;
typedef Sum Tile[TILE_ROWS][TILE_COLS];

// Shared memory holds the chunks, and at the end one row of every thread's sums.
constexpr int START_OF_A = A_IS_B ? 0 : sizeof(ChunkB), START_OF_WEIGHTS = START_OF_A + sizeof(ChunkA);
constexpr int FOR_CHUNKS = START_OF_WEIGHTS + HAS_WEIGHTS * sizeof(ChunkWeights);
constexpr int FOR_SUMS = THREADS * TILE_COLS * sizeof(Sum);

struct Chunks {
    ChunkA &a;
    ChunkB &b;
    ChunkWeights &weights;
};

// A thread's place in its block.
__device__ inline int own_group() { return threadIdx.x / GROUP; }
__device__ inline int own_row() { return threadIdx.x % GROUP / GROUP_COLS; }
__device__ inline int own_col() { return threadIdx.x % GROUP_COLS; }

__device__ inline void take_turn(Tile &sums, const Chunks &chunks, int first_step) {
    const LinesA left(chunks.a, first_step, own_row(), A_IS_CONJUGATED);
    LinesB right(chunks.b, first_step, own_col(), B_IS_CONJUGATED);
    if (HAS_WEIGHTS) {
        const Lines<ChunkWeights, 1, 1> weights(chunks.weights, first_step, 0, false);
#pragma unroll
        for (int p = 0; p < TURN; p++)
#pragma unroll
            for (int j = 0; j < TILE_COLS; j++) right.at[p][j] = weighted(right.at[p][j], weights.at[p][0]);
    }
#pragma unroll
    for (int i = 0; i < TILE_ROWS; i++)
#pragma unroll
        for (int p = 0; p < TURN; p++)
#pragma unroll
            for (int j = 0; j < TILE_COLS; j++) {
                const Sum x = left.at[p][i], y = right.at[p][j];
                // A real factor must not turn an infinite part into a NaN in the other.
                sums[i][j] = B_IS_REAL ? plus(sums[i][j], weighted(x, y)) : add_product(sums[i][j], x, y);
            }
}

// Adds all groups' rows of sums as a tree, and leaves the total with the first group.
__device__ inline void add_groups(Sum (&sums)[TILE_COLS], Sum *shared) {
    const int thread = threadIdx.x;
#pragma unroll 1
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
extern "C" __global__ void __launch_bounds__(THREADS, MIN_RESIDENT_BLOCKS) dot(Frame frame, Geometry geometry) {
    __shared__ Bits<16> memory[(FOR_CHUNKS > FOR_SUMS ? FOR_CHUNKS : FOR_SUMS) / 16];
    char *const shared = (char *)memory;
    const Chunks chunks = {*(ChunkA *)(shared + START_OF_A), *(ChunkB *)shared, *(ChunkWeights *)(shared + START_OF_WEIGHTS)};

    const unsigned slices = geometry.split.slices, slice = blockIdx.x % slices;
    const Index panel = index_of(blockIdx.x / slices, geometry.grid);
    const int rows = inside(geometry.grid.sizes[1], panel.at[1], ROWS), cols = inside(geometry.grid.sizes[0], panel.at[0], COLS);
    Reader<ChunkA, A_ORDER, A_WIDTH, A_VECTOR, A_LANES, !A_IS_B> a = {
        address(frame.a, geometry.a, panel, ROWS, 0), geometry.a.steps[0], geometry.a.steps[1], rows};
    Reader<ChunkB, B_ORDER, B_WIDTH, B_VECTOR, B_LANES, true> b = {
        address(frame.b, geometry.b, panel, 0, COLS), geometry.b.steps[1], geometry.b.steps[0], cols};
    Reader<ChunkWeights, WEIGHTS_ORDER, 1, WEIGHTS_VECTOR, WEIGHTS_LANES, HAS_WEIGHTS> weights = {
        address(frame.weights, geometry.weights, panel, 0, 0), geometry.weights.steps[1], 0, 1};
    Tile sums = {};

    // The next chunk is in flight while this one is multiplied.
    const i64 stride = (i64)slices * CHUNK, last_whole = geometry.depth - CHUNK;
    i64 start = (i64)slice * CHUNK;
    if (start <= last_whole) a.fetch(start), b.fetch(start), weights.fetch(start);
#pragma unroll 1
    while (start <= last_whole) {
        a.share(chunks.a), b.share(chunks.b), weights.share(chunks.weights);
        start += stride;
        if (start <= last_whole) a.fetch(start), b.fetch(start), weights.fetch(start);
        __syncthreads(); // the chunk is whole
#pragma unroll (IS_UNROLLED ? CHUNK : 1)
        for (int p = 0; p < CHUNK; p += GROUPS * TURN) take_turn(sums, chunks, p + own_group() * TURN);
        __syncthreads(); // nobody still needs the chunk
    }
    if (start < geometry.depth) {
        const int steps = geometry.depth - start;
        a.share_ragged(chunks.a, start, steps), b.share_ragged(chunks.b, start, steps);
        weights.share_ragged(chunks.weights, start, steps);
        __syncthreads(); // the short chunk is whole
#pragma unroll 1
        for (int p = own_group() * TURN; p < steps; p += GROUPS * TURN) take_turn(sums, chunks, p);
        __syncthreads(); // nobody still needs the short chunk
    }

    char *const corner = address(frame.out + slice * geometry.split.step, geometry.out, panel, ROWS, COLS);
#pragma unroll
    for (int i = 0; i < TILE_ROWS; i++) {
        add_groups(sums[i], (Sum *)shared);
#pragma unroll
        for (int j = 0; j < TILE_COLS; j++) {
            const int row = LinesA::line(own_row(), i), col = LinesB::line(own_col(), j);
            if (own_group() == 0 && row < rows && col < cols)
                *(Sum *)(corner + row * geometry.out.steps[1] + col * geometry.out.steps[0]) = sums[i][j];
        }
        __syncthreads(); // nobody still needs this row
    }
}
