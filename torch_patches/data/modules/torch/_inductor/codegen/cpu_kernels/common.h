// Operands, masked loads and threads for the CPU kernels.
//
// Compile as Inductor does a CPU kernel, with CPU_CAPABILITY_AVX2 or
// CPU_CAPABILITY_AVX512 and that instruction set. A kernel throws before any
// work if a handle has another dtype, device, layout or size than its geometry.
#ifndef INDUCTOR_CPU_KERNELS_COMMON
#define INDUCTOR_CPU_KERNELS_COMMON
#include <torch/csrc/inductor/cpp_prefix.h>
#include "interface.h"
#include "tuning.h"
#include <torch/csrc/stable/c/shim.h>
#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <utility>
// One copy of each function keeps the time to compile them short.
#define INDUCTOR_APART __attribute__((noinline, flatten))
#define INDUCTOR_UNROLLED(i, n) \
  _Pragma("GCC unroll 32") for (int i = 0; i < (n); i++)
namespace {
namespace inductor_cpu {
using Vec = at::vec::Vectorized<float>;
constexpr int64_t W = Vec::size();

// Lanes::load takes the lanes whose bits are set, and gives `others` or zeros
// in the rest. It leaves their memory alone unless MAY_TOUCH, which is faster
// without AVX-512. `load` and `store` take the first `count`, from 1 to W.
#if defined(CPU_CAPABILITY_AVX512)
using Register = __m512; // an array of Vec would be kept in memory
struct Lanes {
  __mmask16 chosen;
  explicit Lanes(uint32_t bits) : chosen(bits) {}
  template <bool MAY_TOUCH>
  Vec load(const float* from) const {
    return _mm512_maskz_loadu_ps(chosen, from);
  }
  template <bool MAY_TOUCH>
  Vec load(const float* from, Vec others) const {
    return _mm512_mask_loadu_ps(others, chosen, from);
  }
};
inline Vec load(const float* from, int64_t count) {
  return _mm512_maskz_loadu_ps((1 << count) - 1, from);
}
inline void store(Vec value, float* to, int64_t count) {
  _mm512_mask_storeu_ps(to, (1 << count) - 1, value);
}
inline Vec permute(Vec value, const int32_t* lanes) {
  return _mm512_permutexvar_ps(_mm512_loadu_si512(lanes), value);
}
#else
using Register = __m256;
struct Lanes {
  __m256i chosen;
  explicit Lanes(uint32_t bits) {
    const __m256i each = _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128);
    chosen = _mm256_cmpeq_epi32(_mm256_set1_epi32(bits) & each, each);
  }
  template <bool MAY_TOUCH>
  Vec load(const float* from) const {
    return MAY_TOUCH
        ? _mm256_and_ps(_mm256_loadu_ps(from), _mm256_castsi256_ps(chosen))
        : _mm256_maskload_ps(from, chosen);
  }
  template <bool MAY_TOUCH>
  Vec load(const float* from, Vec others) const {
    return _mm256_blendv_ps(
        others, load<MAY_TOUCH>(from), _mm256_castsi256_ps(chosen));
  }
};
inline Vec load(const float* from, int64_t count) {
  return count == W ? Vec::loadu(from)
                    : Lanes((1 << count) - 1).load<false>(from);
}
inline void store(Vec value, float* to, int64_t count) {
  if (count == W) {
    return value.store(to);
  }
  // AMD's masked store is several times slower than these.
  __m128 rest = _mm256_castps256_ps128(value);
  if (count & 4) {
    _mm_storeu_ps(to, rest);
    rest = _mm256_extractf128_ps(value, 1);
  }
  if (count & 2) {
    _mm_storeu_si64(to + (count & 4), _mm_castps_si128(rest));
    rest = _mm_movehl_ps(rest, rest);
  }
  if (count & 1) {
    _mm_store_ss(to + (count & 6), rest);
  }
}
inline Vec permute(Vec value, const int32_t* lanes) {
  return _mm256_permutevar8x32_ps(value, _mm256_loadu_si256((__m256i*)lanes));
}
#endif

INDUCTOR_APART static void copy_strided(
    const float* from,
    int64_t from_step,
    float* to,
    int64_t to_step,
    int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    to[i * to_step] = from[i * from_step];
  }
}

inline void copy(const float* from, int64_t step, float* to, int64_t count) {
  if (count == 1) {
    *to = *from;
  } else if (step != 1) {
    copy_strided(from, step, to, 1, count);
  } else {
    for (int64_t i = 0; i < count; i += W) {
      const int64_t part = std::min(W, count - i);
      store(load(from + i, part), to + i, part);
    }
  }
}

template <typename T>
struct Matrix {
  T* data;
  int64_t rows, cols, row_step, col_step;
  T* at(int64_t row, int64_t col) const {
    return data + row * row_step + col * col_step;
  }
  Matrix t() const {
    return {data, cols, rows, col_step, row_step};
  }
  Matrix part(int64_t row, int64_t height, int64_t col, int64_t width) const {
    return {data ? at(row, col) : nullptr, height, width, row_step, col_step};
  }
  bool has_dense_rows() const {
    return col_step == 1 || cols == 1;
  }
};

inline void require(bool condition, const char* message) {
  if (!condition) {
    throw std::runtime_error(message);
  }
}

// Floats on the stack if they are few, and otherwise on the heap.
class Scratch {
  alignas(64) float few[MAX_STACK_FLOATS];
  std::unique_ptr<float[]> many;

 public:
  float* data = few;

  explicit Scratch(int64_t count) {
    if (count > MAX_STACK_FLOATS) {
      many.reset(new float[count + 16]);
      data = many.get() + -uintptr_t(many.get()) % 64 / sizeof(float);
    }
  }
};

struct Operand {
  void* data;
  int64_t sizes[4], strides[4];
};

// As ATen does, follows the strides of what the caller hands in, and checks the
// rest.
INDUCTOR_APART static void read_handle(
    AtenTensorHandle tensor,
    const OperandGeometry& expected,
    Operand& operand) {
  int32_t dtype, device;
  require(
      !aoti_torch_get_dtype(tensor, &dtype) &&
          dtype ==
              (expected.is_index ? aoti_torch_dtype_int64()
                                 : aoti_torch_dtype_float32()),
      "an input or a constant has another dtype than it was compiled for");
  require(
      !aoti_torch_get_device_type(tensor, &device) &&
          device == aoti_torch_device_type_cpu() &&
          !aoti_torch_get_data_ptr(tensor, &operand.data),
      "an input or a constant is not a dense tensor on the CPU");
  if (!expected.given_rank) {
    return;
  }
  int64_t rank, *sizes, *strides;
  bool fits = !aoti_torch_get_dim(tensor, &rank) &&
      rank == expected.given_rank && !aoti_torch_get_sizes(tensor, &sizes) &&
      !aoti_torch_get_strides(tensor, &strides);
  for (int64_t i = 0, dim = 4 - expected.given_rank; fits && i < rank;
       i++, dim++) {
    fits = sizes[i] == operand.sizes[dim] || (expected.any_length && i == 0);
    operand.sizes[dim] = sizes[i];
    operand.strides[dim] = sizes[i] == 1 ? 0 : strides[i];
  }
  require(
      fits, "an input or a constant has another size than it was compiled for");
}

// The tensors of a call: its result, then each of its lists. All are checked
// here, before any work, so also where the result is empty.
class Call {
  Operand few[MAX_STACK_OPERANDS];
  std::unique_ptr<Operand[]> many;

 public:
  Operand* operands = few;
  const int64_t* args;
  std::atomic<const char*> error{
      nullptr}; // an exception may not leave a thread

  __attribute__((noinline)) Call(
      void* const* tensors,
      const OperandGeometry* geometries,
      const int64_t* args,
      const int64_t* dynamic,
      int lists)
      : args(args) {
    const int64_t count = std::accumulate(args, args + lists, int64_t(1));
    if (count > MAX_STACK_OPERANDS) {
      many.reset(operands = new Operand[count]);
    }
    for (int64_t i = 0; i < count; i++) {
      const OperandGeometry& g = geometries[i];
      Operand& operand = operands[i];
      operand.data = tensors[i];
      std::memcpy(operand.sizes, g.sizes, sizeof(g.sizes));
      std::memcpy(operand.strides, g.strides, sizeof(g.strides));
      int64_t offset = g.offset;
      if (dynamic) {
        const auto look_up = [&](int64_t& n) {
          n = n < 0 ? dynamic[-1 - n] : n;
        };
        std::for_each(operand.sizes, operand.sizes + 4, look_up);
        std::for_each(operand.strides, operand.strides + 4, look_up);
        look_up(offset);
      }
      if (g.is_handle) {
        read_handle(AtenTensorHandle(tensors[i]), g, operand);
      }
      operand.data = (char*)operand.data + offset * (g.is_index ? 8 : 4);
    }
  }

  // One lane of the list of `count` tensors that starts at `first`.
  template <typename T>
  Matrix<T> lane(int64_t first, int64_t count, int64_t lane, int64_t batch = 0)
      const {
    const Operand& x = operands[first + (count > 1 ? lane : 0)];
    T* data = (T*)x.data + batch * x.strides[0] + lane * x.strides[1];
    return {data, x.sizes[2], x.sizes[3], x.strides[2], x.strides[3]};
  }

  // Uses threads only where each gets `grain` tasks.
  void run(ParallelFunc work, int64_t tasks, int64_t grain) {
    if (tasks >= 2 * grain) {
      require(
          !torch_parallel_for(0, tasks, grain, work, this),
          "a parallel loop failed");
    } else if (tasks) {
      work(0, tasks, this);
    }
    require(!error, error);
  }
};

inline int64_t ceil_div(int64_t a, int64_t b) {
  return (a + b - 1) / b;
}

inline int64_t round_up(int64_t a, int64_t b) {
  return ceil_div(a, b) * b;
}

// The size of the fewest alike parts of `total`, none larger than `most`.
inline int64_t even_part(int64_t total, int64_t most) {
  return total <= most ? total : ceil_div(total, ceil_div(total, most));
}

struct Share {
  int64_t first, count;
};

// It starts at a multiple of `unit`, and is not empty if each can have a unit.
inline Share
share_of(int64_t total, int64_t index, int64_t shares, int64_t unit) {
  const int64_t units = ceil_div(total, unit),
                first = units * index / shares * unit;
  return {first, std::min(total, units * (index + 1) / shares * unit) - first};
}

// Into how many shares to cut each job, so that every thread has enough work.
inline int64_t shares_for_threads(int64_t jobs, int64_t most) {
  if (most < 2) {
    return 1;
  }
  uint32_t threads;
  require(!torch_get_num_threads(&threads), "cannot count the threads");
  const int64_t even = threads / std::gcd<int64_t>(threads, jobs);
  return jobs >= EVEN_JOBS_PER_THREAD * threads ? 1 : std::min(even, most);
}
} // namespace inductor_cpu
} // namespace
#endif
