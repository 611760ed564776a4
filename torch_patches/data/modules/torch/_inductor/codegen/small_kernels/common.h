// Operands, masked loads and threads for the small kernels.
//
// Compile as Inductor does a CPU kernel, with CPU_CAPABILITY_AVX2 or
// CPU_CAPABILITY_AVX512 and that instruction set. A kernel throws before any
// work if a handle has another dtype, device, layout or size than its geometry.
#ifndef INDUCTOR_SMALL_KERNELS_COMMON
#define INDUCTOR_SMALL_KERNELS_COMMON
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
// One copy of each function keeps the time to compile them short.
#define INDUCTOR_APART __attribute__((noinline, flatten))
namespace {
namespace inductor_small {
using Vec = at::vec::Vectorized<float>;
constexpr int64_t W = Vec::size();

// The first `count` elements, where 0 < count <= W.
#if defined(CPU_CAPABILITY_AVX512)
inline Vec load(const float* from, int64_t count) {
  return _mm512_maskz_loadu_ps((1 << count) - 1, from);
}
inline void store(Vec value, float* to, int64_t count) {
  _mm512_mask_storeu_ps(to, (1 << count) - 1, value);
}
#else
inline __m256i mask(int64_t count) {
  return _mm256_cmpgt_epi32(
      _mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
inline Vec load(const float* from, int64_t count) {
  return _mm256_maskload_ps(from, mask(count));
}
inline void store(Vec value, float* to, int64_t count) {
  count == W ? value.store(to) : _mm256_maskstore_ps(to, mask(count), value);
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
  bool has_dense_rows() const {
    return col_step == 1 || cols == 1;
  }
};

inline void require(bool condition, const char* message) {
  if (!condition) {
    throw std::runtime_error(message);
  }
}

struct Operand {
  void* data;
  int64_t sizes[4], strides[4];
};

// As ATen does, follows the strides of what the caller hands in, and checks the
// rest.
INDUCTOR_APART static void read_handle(
    AtenTensorHandle tensor,
    const SmallGeometry& expected,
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
      const SmallGeometry* geometries,
      const int64_t* args,
      int lists)
      : args(args) {
    const int64_t count = std::accumulate(args, args + lists, int64_t(1));
    if (count > MAX_STACK_OPERANDS) {
      many.reset(operands = new Operand[count]);
    }
    for (int64_t i = 0; i < count; i++) {
      const SmallGeometry& g = geometries[i];
      Operand& operand = operands[i];
      operand.data = tensors[i];
      std::memcpy(operand.sizes, g.sizes, sizeof(g.sizes));
      std::memcpy(operand.strides, g.strides, sizeof(g.strides));
      if (g.is_handle) {
        read_handle(AtenTensorHandle(tensors[i]), g, operand);
      }
      operand.data = (char*)operand.data + g.offset * (g.is_index ? 8 : 4);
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

  Matrix<float> head(int64_t index, int64_t head) const {
    const int64_t heads = operands[0].sizes[1];
    return lane<float>(index, 1, head % heads, head / heads);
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
} // namespace inductor_small
} // namespace
#endif
