// out = activation(alpha * (the sum of a's slices) + beta * c + bias), where `a` holds Sums.
// The order of the additions depends on the plan alone, so the bits repeat.

extern "C" __global__ void __launch_bounds__(THREADS) finish(Frame frame, Geometry geometry) {
    __shared__ Sum totals[THREADS];
    // `slice_lanes` threads share each element, so that a small result still fills the block.
    const int lanes = geometry.slice_lanes, elements = THREADS / lanes, lane = threadIdx.x / elements;
    const i64 number = (i64)blockIdx.x * elements + threadIdx.x % elements;
    const bool exists = number < elements_in(geometry.sizes);
    const Index index = index_of(exists ? number : 0, geometry.sizes);

    const char *partial = address(frame.a, geometry.a, index);
    Sum total = Sum();
#pragma unroll 4
    for (i64 slice = lane; slice < geometry.slices; slice += lanes)
        total = plus(total, *(const Sum *)(partial + slice * geometry.slice_bytes));
    totals[threadIdx.x] = total;
    __syncthreads(); // every lane has published

    if (lane > 0 || !exists) return;
    for (int other = 1; other < lanes; other++) total = plus(total, totals[other * elements + threadIdx.x]);
    const Sum c = load<TypeC>(frame.c, geometry.c, index);
    store(frame, geometry, index, combine(frame, geometry, index, total, c));
}
