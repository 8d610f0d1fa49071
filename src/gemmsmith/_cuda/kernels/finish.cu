// out = activation(alpha * (the sum of a's slices) + beta * c + bias), where `a` holds Sums.
// The order of the additions depends on the plan alone, so the bits repeat.

extern "C" __global__ void __launch_bounds__(THREADS) finish(Frame frame, Geometry geometry) {
    __shared__ Sum totals[THREADS];
    // Several threads share each element, so that a small result still fills the block.
    const DepthSplit &split = geometry.split;
    const int lanes = split.lanes, elements = THREADS / lanes, lane = threadIdx.x / elements;
    const Count number = (Count)blockIdx.x * elements + threadIdx.x % elements;
    const bool exists = number < (Count)geometry.grid.total;
    const Index index = index_of(exists ? number : 0, geometry.grid);

    const char *partial = address(frame.a, geometry.a, index);
    Sum total = Sum();
#pragma unroll 4
    for (int slice = lane; slice < (int)split.slices; slice += lanes)
        total = plus(total, *(const Sum *)(partial + slice * split.step));
    totals[threadIdx.x] = total;
    __syncthreads(); // every lane has published

    if (lane > 0 || !exists) return;
    for (int other = 1; other < lanes; other++) total = plus(total, totals[other * elements + threadIdx.x]);
    const TypeC c = HAS_C ? *(const TypeC *)address(frame.c, geometry.c, index) : TypeC();
    const TypeBias bias = HAS_BIAS ? *(const TypeBias *)address(frame.bias, geometry.bias, index) : TypeBias();
    *(TypeOut *)address(frame.out, geometry.out, index) = combine(frame, geometry, total, c, bias);
}
