// Lets a C++ compiler run generated CUDA C on one processor, a thread at a time and from the last to the first.
// That order makes a kernel fail that counts on its threads running in order. It also means that a shuffle down finds
// the higher lanes' values already noted. No two threads ever overlap, so this cannot show a race.
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)

struct float2 { float x, y; };
struct double2 { double x, y; };
static struct { unsigned x; } blockIdx, threadIdx;
static unsigned shuffles;  // How many the present thread has made.

#define OF_ONE(name) inline float name(float x) { return __builtin_##name##f(x); } \
                     inline double name(double x) { return __builtin_##name(x); }
#define OF_TWO(name) inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
                     inline double name(double x, double y) { return __builtin_##name(x, y); }
namespace math {
OF_ONE(sqrt) OF_ONE(cbrt) OF_ONE(floor) OF_ONE(ceil) OF_ONE(trunc) OF_ONE(rint) OF_ONE(fabs) OF_ONE(erf) OF_ONE(erfc)
OF_ONE(exp) OF_ONE(exp2) OF_ONE(expm1) OF_ONE(log) OF_ONE(log2) OF_ONE(log10) OF_ONE(log1p)
OF_ONE(sin) OF_ONE(cos) OF_ONE(tan) OF_ONE(sinh) OF_ONE(cosh) OF_ONE(tanh)
OF_ONE(asin) OF_ONE(acos) OF_ONE(atan) OF_ONE(asinh) OF_ONE(acosh) OF_ONE(atanh)
OF_TWO(atan2) OF_TWO(pow) OF_TWO(hypot) OF_TWO(fmod) OF_TWO(copysign)
}
using namespace math;

template <class To, class From> To bits_as(From x) { To y; __builtin_memcpy(&y, &x, sizeof y); return y; }
inline float __uint_as_float(unsigned x) { return bits_as<float>(x); }
inline unsigned __float_as_uint(float x) { return bits_as<unsigned>(x); }
inline float from_float16(unsigned short x) { return bits_as<_Float16>(x); }
template <class T> unsigned short to_float16(T x) { return bits_as<unsigned short>((_Float16)x); }

template <class T> T atomicAdd(T* place, T x) { T old = *place; *place = old + x; return old; }
template <class T> T atomicMax(T* place, T x) { T old = *place; *place = old > x ? old : x; return old; }
template <class T> T atomicCAS(T* place, T expected, T x) { T old = *place; if (old == expected) *place = x; return old; }

template <class T> T __shfl_down_sync(unsigned, T x, unsigned gap) {
  static T noted[1 << 14][32];
  T* lanes = noted[shuffles++];
  unsigned lane = threadIdx.x % 32;
  lanes[lane] = x;
  return lane + gap < 32 ? lanes[lane + gap] : x;
}

// Each argument comes in eight bytes of its own.
template <class... Parameters>
void launch(void (*kernel)(Parameters...), unsigned blocks, unsigned threads, const long long* arguments) {
  struct Call { Call(void (*kernel)(Parameters...), Parameters... each) { kernel(each...); } };
  for (blockIdx.x = blocks; blockIdx.x--;)
    for (threadIdx.x = threads; threadIdx.x--;) {
      const long long* next = arguments;
      shuffles = 0;
      Call{kernel, bits_as<Parameters>(*next++)...};  // Braces evaluate from left to right.
    }
}
