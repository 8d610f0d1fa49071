// Carries an operand's box between global and shared memory. nests/source.py writes the kernel
// that follows this text, and describes each box by a type with these members:
//   Element, COUNT    its elements' type, and how many a whole box has
//   RUNS, run(i)      its runs, fastest first
//   VECTOR            the elements that one instruction moves
//   PERIOD, PADDING   in shared memory, so many bytes are left free after every so many

// Axes from `first` to `last` that one stride describes. All but the last are whole. Of the last,
// a box takes `extent`, and if that axis `is_cut`, the final box along it may be short.
struct AxisRun { int first, last, length, extent; bool is_cut; };

// Blocks are numbered along the axes that have a bit in CUT.
template <u64 CUT> __device__ Index box_of(Count number, const Grid &grid) {
    Index box = {};
#pragma unroll
    for (int axis = 0; axis < AXES; axis++)
        if (CUT >> axis & 1) {
            const Count rest = CUT >> axis == 1 ? 0 : divided(number, grid, axis);
            box.at[axis] = number - rest * (Count)grid.counts[axis];
            number = rest;
        }
    return box;
}

template <class T, int N> __device__ Pack<T, N> read(const char *source) {
    return recast<Pack<T, N>>(*(const Bits<N * sizeof(T)> *)source);
}
template <class T, int N> __device__ void write(char *target, Pack<T, N> pack) {
    *(Bits<sizeof pack> *)target = recast<Bits<sizeof pack>>(pack);
}

// One thread's pieces of a box. Neighbouring threads take neighbouring pieces of VECTOR elements.
template <class Box> struct Pieces {
    typedef typename Box::Element Element;
    typedef Bits<Box::VECTOR * sizeof(Element)> Piece;
    static constexpr int TOTAL = Box::COUNT / Box::VECTOR, EACH = (TOTAL + THREADS - 1) / THREADS;
    // Whether the operand can end in the middle of a piece.
    static constexpr bool MAY_BE_SHORT = Box::run(0).is_cut && Box::run(0).length / Box::run(0).extent % Box::VECTOR;

    struct Place {
        char *global;
        unsigned shared;
        int elements; // that the operand has from here on; perhaps more than a piece, or under zero
    };

    char *corner;
    const OperandLayout &layout;
    int lengths[Box::RUNS]; // of each run, in this box

    __device__ Pieces(char *data, const OperandLayout &layout, const Grid &grid, const Index &box)
        : corner(data), layout(layout) {
#pragma unroll
        for (int r = 0; r < Box::RUNS; r++) {
            const AxisRun run = Box::run(r);
            const int extent = run.is_cut ? inside(grid.sizes[run.last], box.at[run.last], run.extent) : run.extent;
            lengths[r] = run.length / run.extent * extent;
            if (run.is_cut) corner += (i64)box.at[run.last] * run.extent * layout.steps[run.last];
        }
    }

    __device__ Place place(int i) const {
        const unsigned number = threadIdx.x % THREADS + i * THREADS, offset = number * sizeof(Piece);
        Place place = {corner, offset + offset / Box::PERIOD * Box::PADDING, 0};
        bool exists = (i + 1) * THREADS <= TOTAL || number < TOTAL;
        unsigned rest = number * Box::VECTOR;
#pragma unroll
        for (int r = 0; r < Box::RUNS; r++) {
            const AxisRun run = Box::run(r);
            const int index = r == Box::RUNS - 1 ? rest : rest % run.length;
            rest /= run.length;
            place.global += index * (r == 0 && Box::VECTOR > 1 ? (i64)sizeof(Element) : layout.steps[run.first]);
            if (r == 0) place.elements = run.is_cut ? lengths[0] - index : Box::VECTOR;
            else if (run.is_cut) exists &= index < lengths[r];
        }
        if (!exists) place.elements = 0;
        return place;
    }

    // Moves what is left of the operand where it ends in the middle of a piece.
    __device__ void move_short_pieces(char *shared, bool is_load) const {
        const bool is_short = MAY_BE_SHORT && lengths[0] % Box::VECTOR;
#pragma unroll 1
        for (int i = 0; is_short && i < EACH; i++) {
            const Place at = place(i);
            Element *const here = (Element *)(shared + at.shared), *const there = (Element *)at.global;
#pragma unroll 1
            for (int j = 0; at.elements < Box::VECTOR && j < at.elements; j++)
                is_load ? here[j] = there[j] : there[j] = here[j];
        }
    }
};

// From sm_80 on, a copy to shared memory needs no register, so any number can be in flight.
#if __CUDA_ARCH__ >= 800
constexpr int MIN_ASYNCHRONOUS_BYTES = 4;
template <int BYTES> __device__ void copy_later(char *shared, const char *global) {
    const unsigned target = __cvta_generic_to_shared(shared);
    if (BYTES == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(global) : "memory");
    else asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(target), "l"(global), "n"(BYTES) : "memory");
}
__device__ inline void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
#else
constexpr int MIN_ASYNCHRONOUS_BYTES = 32;
template <int BYTES> __device__ void copy_later(char *, const char *) {}
__device__ inline void await_copies() {}
#endif

template <class Box>
__device__ void load(char *shared, char *data, const OperandLayout &layout, const Grid &grid, const Index &box) {
    typedef Pieces<Box> Own;
    typedef typename Own::Piece Piece;
    constexpr bool IS_ASYNCHRONOUS = sizeof(Piece) >= MIN_ASYNCHRONOUS_BYTES;
    // Otherwise a batch goes through registers, and all its loads come before the first store.
    constexpr int BATCH = least(Own::EACH, sizeof(Piece) > 4 && !IS_ASYNCHRONOUS ? 4 : 16);
    const Own pieces(data, layout, grid, box);
#pragma unroll 1
    for (int first = 0; first < Own::EACH; first += BATCH) {
        Piece held[BATCH] = {};
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            const auto at = pieces.place(first + i);
            if (at.elements < Box::VECTOR) continue;
            if constexpr (IS_ASYNCHRONOUS) copy_later<sizeof(Piece)>(shared + at.shared, at.global);
            else held[i] = *(const Piece *)at.global;
        }
#pragma unroll
        for (int i = 0; !IS_ASYNCHRONOUS && i < BATCH; i++) {
            const auto at = pieces.place(first + i);
            if (at.elements >= Box::VECTOR) *(Piece *)(shared + at.shared) = held[i];
        }
    }
    pieces.move_short_pieces(shared, true);
}

template <class Box>
__device__ void store(char *shared, char *data, const OperandLayout &layout, const Grid &grid, const Index &box) {
    typedef typename Pieces<Box>::Piece Piece;
    const Pieces<Box> pieces(data, layout, grid, box);
#pragma unroll 8
    for (int i = 0; i < Pieces<Box>::EACH; i++) {
        const auto at = pieces.place(i);
        if (at.elements >= Box::VECTOR) *(Piece *)at.global = *(const Piece *)(shared + at.shared);
    }
    pieces.move_short_pieces(shared, false);
}

__device__ inline void await_loads() {
    await_copies();
    __syncthreads(); // every input's box is whole
}
__device__ inline void await_readers() {
    __syncthreads(); // nobody still needs the inputs, whose place the next turn or the result takes
}
__device__ inline void await_results() {
    __syncthreads(); // every tile has been written
}
