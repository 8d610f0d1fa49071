// Element types and their arithmetic. No header is included, so NVRTC needs no toolkit.

typedef long long i64;
typedef unsigned long long u64;

struct Half { unsigned short bits; };
struct BFloat16 { unsigned short bits; };
template <class Real> struct alignas(2 * sizeof(Real)) Complex { Real re, im; };

// The same bytes in whole registers, which is how the compiler best moves several narrow elements.
template <int BYTES> struct alignas(BYTES) Bits { unsigned words[BYTES / 4]; };
template <> struct Bits<2> { unsigned short word; };
template <> struct Bits<1> { unsigned char word; };

template <class To, class From> __device__ To recast(From from) {
    static_assert(sizeof(To) == sizeof(From), "the same bytes");
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

template <bool IS_FIRST, class First, class Second> struct Choose { typedef First Type; };
template <class First, class Second> struct Choose<false, First, Second> { typedef Second Type; };
__device__ constexpr int least(int x, int y) { return x < y ? x : y; }

#ifdef __CUDACC__
__device__ inline float widen(Half x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
}
__device__ inline Half to_half(float x) {
    Half narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
    return narrow;
}
__device__ inline Half to_half(double x) {
    Half narrow;
    asm("cvt.rn.f16.f64 %0, %1;" : "=h"(narrow.bits) : "d"(x));
    return narrow;
}
#else // built for a CPU, by the tests
inline float widen(Half x) { return __builtin_bit_cast(_Float16, x); }
inline Half to_half(float x) { return __builtin_bit_cast(Half, (_Float16)x); }
inline Half to_half(double x) { return __builtin_bit_cast(Half, (_Float16)x); }
#endif

__device__ inline float widen(BFloat16 x) { return __uint_as_float((unsigned)x.bits << 16); }
template <class T> __device__ T widen(T x) { return x; }

template <class To> struct Cast {
    template <class T> __device__ static To from(T x) { return (To)x; }
};
template <> struct Cast<Half> {
    __device__ static Half from(double x) { return to_half(x); }
    template <class T> __device__ static Half from(T x) { return to_half((float)x); }
};
template <> struct Cast<BFloat16> {
    __device__ static BFloat16 from(float x) {
        unsigned bits = __float_as_uint(x), to_even = 0x7fff + (bits >> 16 & 1);
        return {(unsigned short)(x != x ? 0x7fc0 : (bits + to_even) >> 16)};
    }
};
template <class R> struct Cast<Complex<R>> {
    template <class T> __device__ static Complex<R> from(T x) { return {(R)x, 0}; }
    template <class T> __device__ static Complex<R> from(Complex<T> x) { return {(R)x.re, (R)x.im}; }
};

template <class To, class From> struct Conversion {
    __device__ static To of(From x) { return Cast<To>::from(widen(x)); }
};
template <class T> struct Conversion<T, T> {
    __device__ static T of(T x) { return x; }
};
template <class To, class From> __device__ To convert(From x) { return Conversion<To, From>::of(x); }

// For bool these are "or" and "and". Integers are unsigned here, so they wrap.
template <class T> __device__ T plus(T x, T y) { return x + y; }
template <class T> __device__ T times(T x, T y) { return x * y; }
template <class T> __device__ T add_product(T sum, T x, T y) { return sum + x * y; }
template <class T> __device__ T conjugate(T x) { return x; }
template <class T> __device__ T weighted(T x, T weight) { return x * weight; }

template <class R> __device__ Complex<R> plus(Complex<R> x, Complex<R> y) {
    return {x.re + y.re, x.im + y.im};
}
template <class R> __device__ Complex<R> times(Complex<R> x, Complex<R> y) {
    return {x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re};
}
template <class R> __device__ Complex<R> add_product(Complex<R> sum, Complex<R> x, Complex<R> y) {
    return {sum.re + x.re * y.re - x.im * y.im, sum.im + x.re * y.im + x.im * y.re};
}
template <class R> __device__ Complex<R> conjugate(Complex<R> x) { return {x.re, -x.im}; }
template <class R> __device__ Complex<R> weighted(Complex<R> x, Complex<R> weight) {
    return {x.re * weight.re, x.im * weight.re};
}

__device__ inline float exponential(float x) { return expf(x); }
__device__ inline double exponential(double x) { return exp(x); }
__device__ inline float complementary_error(float x) { return erfcf(x); }
__device__ inline double complementary_error(double x) { return erfc(x); }
__device__ inline float hyperbolic_tangent(float x) { return tanhf(x); }
__device__ inline double hyperbolic_tangent(double x) { return tanh(x); }

template <class R> __device__ R activated_real(R x, int activation) {
    if (activation == RELU) return x < 0 ? 0 : x; // NaN passes
    if (activation == NONE) return x;
    if (activation == TANH) return hyperbolic_tangent(x);
    if (activation == SIGMOID) return 1 / (1 + exponential(-x));
    const R bounded = x < -1000 ? -1000 : x; // so that minus infinity gives zero
    if (activation == SILU) return bounded / (1 + exponential(-x));
    if (activation == GELU_ERF) return bounded / 2 * complementary_error(x * (R)-0.7071067811865476);
    // The tanh form as a logistic function, which does not cancel for negative x.
    R twice_argument = (R)1.5957691216057308 * (x + (R)0.044715 * x * x * x);
    return x / (1 + exponential(-twice_argument));
}
template <class T> __device__ T activated(T x, int) { return x; }
__device__ inline float activated(float x, int how) { return activated_real(x, how); }
__device__ inline double activated(double x, int how) { return activated_real(x, how); }
