"""
The C++ of the kernels in ../small_kernels.py.

Sizes and strides are arguments, so a package compiles each kernel once, however
often it calls it. The guards let the constant graph define them too.
"""

# The wrapper and the kernels are compiled apart, and both need this.
DECLARATIONS = r"""
#ifndef INDUCTOR_SMALL_KERNELS_DECLARED
#define INDUCTOR_SMALL_KERNELS_DECLARED
// A tensor as batches of lanes of matrices. A size of 1 has the stride 0.
struct SmallGeometry {
  int64_t is_handle;  // or else the tensor is passed as its address
  int64_t given_rank; // if not 0, the caller owns the tensor, which may differ
  int64_t offset, sizes[4], strides[4];
};
using SmallKernel = void(void* const*, const SmallGeometry*, const int64_t*);
extern "C" SmallKernel inductor_small_attention, inductor_small_cat, inductor_small_lookup,
    inductor_small_matmul;
#endif
"""

COMMON = r"""
#ifndef INDUCTOR_SMALL_KERNELS_COMMON
#define INDUCTOR_SMALL_KERNELS_COMMON
#include <torch/csrc/stable/c/shim.h>
// One copy of each function keeps the time to compile them short.
#define INDUCTOR_APART __attribute__((noinline, flatten))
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
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
inline Vec load(const float* from, int64_t count) {
  return _mm256_maskload_ps(from, mask(count));
}
inline void store(Vec value, float* to, int64_t count) {
  count == W ? value.store(to) : _mm256_maskstore_ps(to, mask(count), value);
}
#endif

INDUCTOR_APART static void
copy_strided(const float* from, int64_t from_step, float* to, int64_t to_step, int64_t count) {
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
  T* at(int64_t row, int64_t col) const { return data + row * row_step + col * col_step; }
  Matrix t() const { return {data, cols, rows, col_step, row_step}; }
  bool has_dense_rows() const { return col_step == 1 || cols == 1; }
};

// The tensors of a call: its result, then each of its lists.
struct Call {
  void* const* tensors;
  const SmallGeometry* geometries;
  const int64_t* args;
  std::atomic<const char*> error{nullptr}; // an exception may not leave a thread

  // ATen follows the strides of what the caller hands in, and checks the rest.
  INDUCTOR_APART bool
  read_given(int64_t index, int32_t dtype, bool any_length, SmallGeometry& actual) {
    int32_t found;
    int64_t rank, *sizes, *strides;
    const auto tensor = AtenTensorHandle(tensors[index]);
    aoti_torch_get_dtype(tensor, &found);
    aoti_torch_get_dim(tensor, &rank);
    aoti_torch_get_sizes(tensor, &sizes);
    aoti_torch_get_strides(tensor, &strides);
    bool fits = found == dtype && rank == actual.given_rank;
    for (int64_t i = 0, dim = 4 - rank; fits && i < rank; i++, dim++) {
      fits = sizes[i] == actual.sizes[dim] || (any_length && i == 0);
      actual.sizes[dim] = sizes[i];
      actual.strides[dim] = sizes[i] == 1 ? 0 : strides[i];
    }
    if (!fits) {
      error = "an input or a constant has another dtype or size than it was compiled for";
    }
    return fits;
  }

  // One lane of the list of `count` tensors that starts at `first`; empty on an error.
  template <typename T>
  INDUCTOR_APART Matrix<T>
  lane(int64_t first, int64_t count, int64_t lane, bool any_length = false, int64_t batch = 0) {
    const int64_t index = first + (count > 1 ? lane : 0);
    SmallGeometry g = geometries[index];
    if (g.given_rank) {
      const auto dtype =
          std::is_same_v<T, float> ? aoti_torch_dtype_float32 : aoti_torch_dtype_int64;
      if (!read_given(index, dtype(), any_length, g)) {
        return {};
      }
    }
    void* data = tensors[index];
    if (g.is_handle) {
      aoti_torch_get_data_ptr(AtenTensorHandle(data), &data);
    }
    const int64_t offset = g.offset + batch * g.strides[0] + lane * g.strides[1];
    return {(T*)data + offset, g.sizes[2], g.sizes[3], g.strides[2], g.strides[3]};
  }

  Matrix<float> head(int64_t index, int64_t head) {
    const int64_t heads = geometries[0].sizes[1];
    return lane<float>(index, 1, head % heads, false, head / heads);
  }

  // Uses threads only where each gets `grain` tasks.
  void run(ParallelFunc work, int64_t tasks, int64_t grain) {
    if (tasks < 2 * grain) {
      work(0, tasks, this);
    } else if (torch_parallel_for(0, tasks, grain, work, this)) {
      error = "a parallel loop failed";
    }
    if (error) {
      throw std::runtime_error(error);
    }
  }
};

inline int64_t ceil_div(int64_t a, int64_t b) {
  return (a + b - 1) / b;
}
} // namespace inductor_small
#endif
"""

# args: the number of inputs.
CAT = r"""
#ifndef INDUCTOR_SMALL_CAT
#define INDUCTOR_SMALL_CAT
extern "C" void
inductor_small_cat(void* const* tensors, const SmallGeometry* geometries, const int64_t* args) {
  using namespace inductor_small;
  Call{tensors, geometries, args}.run(
      [](int64_t, int64_t, void* context) {
        auto& call = *(Call*)context;
        const auto out = call.lane<float>(0, 1, 0);
        for (int64_t i = 1, col = 0; i <= call.args[0]; i++) {
          const auto in = call.lane<float>(i, 1, 0);
          for (int64_t row = 0; row < in.rows; row++) {
            copy(in.at(row, 0), in.col_step, out.at(row, col), in.cols);
          }
          col += in.cols;
        }
      },
      1, 1);
}
#endif
"""

# args: the lengths of the four lists, then mean, the padding index and the lanes.
LOOKUP = r"""
#ifndef INDUCTOR_SMALL_LOOKUP
#define INDUCTOR_SMALL_LOOKUP
namespace inductor_small {
constexpr int64_t BAGS_PER_TASK = 64;

INDUCTOR_APART static void lookup_tasks(int64_t begin, int64_t end, void* context) {
  auto& call = *(Call*)context;
  const int64_t *counts = call.args, mean = counts[4], padding = counts[5], lanes = counts[6];
  const auto out = call.lane<float>(0, 1, 0);
  for (int64_t task = begin; task < end; task++) {
    const int64_t lane = task % lanes, first = task / lanes * BAGS_PER_TASK;
    const int64_t last = std::min(out.rows, first + BAGS_PER_TASK);
    int64_t list = 1;
    const auto table = call.lane<float>(list, counts[0], lane, true);
    const auto indices = call.lane<int64_t>(list += counts[0], counts[1], lane, counts[2]);
    list += counts[1];
    const auto offsets = counts[2] ? call.lane<int64_t>(list, counts[2], lane) : Matrix<int64_t>{};
    const auto scales =
        counts[3] ? call.lane<float>(list + counts[2], counts[3], lane, true) : Matrix<float>{};
    if (counts[3] && scales.cols != indices.cols) {
      call.error = "per_sample_weights must be as long as the indices";
    }
    if (call.error) {
      return;
    }

    for (int64_t bag = first; bag < last; bag++) {
      float* to = out.at(bag, lane * table.cols);
      if (!counts[2]) {
        const int64_t index = *indices.at(0, bag);
        if (uint64_t(index) >= uint64_t(table.rows)) {
          return void(call.error = "index out of bounds");
        }
        copy(table.at(index, 0), table.col_step, to, table.cols);
        continue;
      }
      const int64_t start = *offsets.at(0, bag);
      const int64_t stop = bag + 1 < offsets.cols ? *offsets.at(0, bag + 1) : indices.cols;
      if (start < 0 || start > stop || stop > indices.cols || (bag == 0 && start != 0)) {
        return void(call.error = "offsets must rise from 0 to at most the number of indices");
      }
      for (int64_t col = 0; col < table.cols; col += W) {
        const int64_t count = std::min(W, table.cols - col);
        Vec sum(0.f);
        int64_t taken = 0;
        for (int64_t i = start; i < stop; i++) {
          const int64_t index = *indices.at(0, i);
          if (uint64_t(index) >= uint64_t(table.rows)) {
            return void(call.error = "index out of bounds");
          }
          if (index == padding) {
            continue;
          }
          const float* from = table.at(index, col);
          float dense[W];
          if (!table.has_dense_rows()) {
            copy_strided(from, table.col_step, dense, 1, count);
            from = dense;
          }
          sum = at::vec::fmadd(load(from, count), Vec(counts[3] ? *scales.at(0, i) : 1.f), sum);
          taken++;
        }
        store(mean && taken ? sum / Vec(taken) : sum, to + col, count);
      }
    }
  }
}
} // namespace inductor_small

extern "C" void
inductor_small_lookup(void* const* tensors, const SmallGeometry* geometries, const int64_t* args) {
  using namespace inductor_small;
  const int64_t lanes = args[6], tasks = lanes * ceil_div(geometries[0].sizes[2], BAGS_PER_TASK);
  const int64_t elements = geometries[1 + args[0]].sizes[3] * geometries[0].sizes[3];
  Call{tensors, geometries, args}.run(lookup_tasks, tasks, 1 + tasks * 32768 / (elements + 1));
}
#endif
"""
