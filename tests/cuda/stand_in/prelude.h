// What a kernel's own text needs in order to build for a CPU.
#define __global__
#define __device__
#define __launch_bounds__(...)
// One section, so that it can be poisoned before each block.
#define __shared__ static __attribute__((section("shared_memory")))

struct Coordinate { unsigned x; };
extern "C" Coordinate threadIdx, blockIdx;
extern "C" void __syncthreads();
extern "C" float expf(float), erfcf(float), tanhf(float);
extern "C" double exp(double), erfc(double), tanh(double);
inline void __syncwarp() {} // the kernels use it only to order instructions
#define memcpy __builtin_memcpy
inline unsigned __umulhi(unsigned x, unsigned y) { return (unsigned long long)x * y >> 32; }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }

__shared__ __attribute__((used)) char for_kernels_with_no_shared_memory;
extern "C" __attribute__((visibility("hidden"))) char __start_shared_memory[], __stop_shared_memory[];
extern "C" void poison_shared_memory() {
    __builtin_memset(__start_shared_memory, 0xFF, __stop_shared_memory - __start_shared_memory);
}
