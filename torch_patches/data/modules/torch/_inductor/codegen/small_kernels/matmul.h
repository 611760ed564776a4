// For each lane, left @ right + bias in float32, and then relu if asked.
//
// Tensors: the result, which aliases no other, then lists of left factors,
// right factors and biases, with any strides. A list has a tensor for each
// lane, or one for all.
//
// Options: the lengths of the three lists, then relu.
#ifndef INDUCTOR_SMALL_MATMUL
#define INDUCTOR_SMALL_MATMUL
#include "common.h"
#define INDUCTOR_UNROLLED(i, n) \
  _Pragma("GCC unroll 16") for (int i = 0; i < (n); i++)
namespace {
namespace inductor_small {
constexpr int64_t PANEL = 2 * W, PANEL_DEPTH = PANEL_NUMEL / PANEL;
constexpr int TILE_ROWS = W == 16 ? TILE_ROWS_AVX512 : TILE_ROWS_AVX2;

// Where sums go: out = sum + addend, then relu.
struct Sink {
  Matrix<float> out, addend;
  bool relu;

  INDUCTOR_APART void put(
      const float* sums,
      int64_t step,
      int64_t row,
      int64_t rows,
      int64_t col,
      int64_t cols) const {
    const Vec floor(relu ? 0.f : -INFINITY);
    const int64_t to_step = out.row_step, from_step = addend.row_step;
    if (out.has_dense_rows() && (!addend.data || addend.has_dense_rows())) {
      for (int64_t c = 0; c < cols; c += W) {
        const int64_t count = std::min(W, cols - c);
        const float* from = addend.data ? addend.at(row, col + c) : nullptr;
        float* to = out.at(row, col + c);
        for (int64_t r = 0; r < rows; r++) {
          const Vec sum = Vec::loadu(sums + r * step + c);
          store(
              at::vec::clamp_min(
                  from ? sum + load(from + r * from_step, count) : sum, floor),
              to + r * to_step,
              count);
        }
      }
      return;
    }
    for (int64_t r = 0; r < rows; r++) {
      for (int64_t c = 0; c < cols; c++) {
        const float sum = sums[r * step + c] +
            (addend.data ? *addend.at(row + r, col + c) : 0.f);
        *out.at(row + r, col + c) = relu && sum < 0 ? 0.f : sum;
      }
    }
  }
};

// A row times N dense columns, which is how a Linear keeps its weight.
template <int N>
INDUCTOR_APART static void dots(
    const float* a,
    const float* b,
    int64_t step,
    int64_t depth,
    float* totals) {
  Vec sums[N];
  INDUCTOR_UNROLLED (j, N) {
    sums[j] = Vec(0.f);
  }
  const auto add = [&](int64_t k, auto read) {
    const Vec x = read(a + k);
    const float* column = b + k;
    INDUCTOR_UNROLLED (j, N) {
      sums[j] = at::vec::fmadd(x, read(column), sums[j]);
      column += step;
    }
  };
  const int64_t rest = depth % W;
  for (int64_t k = 0; k < depth - rest; k += W) {
    add(k, [](const float* from) { return Vec::loadu(from); });
  }
  if (rest) {
    add(depth - rest, [&](const float* from) { return load(from, rest); });
  }
  // Each round adds neighbours, until one total is left for each column.
#pragma GCC unroll 4
  for (int n = W / 2; n; n /= 2) {
    INDUCTOR_UNROLLED (j, N == 1 ? 1 : n) {
      const auto pair =
          at::vec::deinterleave2(sums[2 * j % N], sums[(2 * j + 1) % N]);
      sums[j] = pair.first + pair.second;
    }
  }
  store(sums[0], totals, N);
}

// Copies `b` into rows of `width`. What lies past its columns is computed and
// dropped.
INDUCTOR_APART static void
pack(const Matrix<float> b, float* panel, int64_t width) {
  for (int64_t col = 0; col < b.cols; col += W) {
    const int64_t count = std::min(W, b.cols - col);
    if (count > 1 && b.row_step == 1) {
      for (int64_t k = 0; k < b.rows; k += W) {
        const int64_t depth = std::min(W, b.rows - k);
        at::vec::VectorizedN<float, W> block;
        const float* column = b.at(k, col);
        INDUCTOR_UNROLLED (j, W) {
          block[j] = load(column, depth);
          column += j + 1 < count ? b.col_step : 0;
        }
        at::vec::transpose_block(block);
        INDUCTOR_UNROLLED (j, W) {
          block[j].store(panel + (k + j) * width + col);
        }
      }
      continue;
    }
    for (int64_t k = 0; k < b.rows; k++) {
      float* to = panel + k * width + col;
      (b.has_dense_rows() ? load(b.at(k, col), count) : Vec(0.f)).store(to);
      if (!b.has_dense_rows()) {
        copy_strided(b.at(k, col), b.col_step, to, 1, count);
      }
    }
  }
}

// Up to R rows of `a` times a panel of C vectors.
template <int R, int C>
INDUCTOR_APART static void tile(
    const Matrix<float>& a,
    int64_t row,
    const float* panel,
    int64_t step,
    float* totals) {
  const float* lines[R];
  Vec sums[R * C];
  INDUCTOR_UNROLLED (r, R) {
    lines[r] = a.at(std::min(row + r, a.rows - 1), 0);
  }
  INDUCTOR_UNROLLED (i, R * C) {
    sums[i] = Vec(0.f);
  }
  for (int64_t k = a.cols, at = 0; k; k--, at += a.col_step, panel += step) {
    Vec b[C];
    INDUCTOR_UNROLLED (c, C) {
      b[c] = Vec::loadu(panel + c * W);
    }
    INDUCTOR_UNROLLED (r, R) {
      const Vec x(lines[r][at]);
      INDUCTOR_UNROLLED (c, C) {
        sums[r * C + c] = at::vec::fmadd(x, b[c], sums[r * C + c]);
      }
    }
  }
  INDUCTOR_UNROLLED (i, R * C) {
    sums[i].store(totals + i * W);
  }
}

inline Matrix<float> part(
    const Matrix<float>& m,
    int64_t row,
    int64_t rows,
    int64_t col,
    int64_t cols) {
  return {
      m.data ? m.at(row, col) : nullptr, rows, cols, m.row_step, m.col_step};
}

INDUCTOR_APART static void
multiply(const Matrix<float>& a, const Matrix<float>& b, const Sink& sink) {
  const int64_t rows = a.rows, depth = a.cols, cols = b.cols;
  alignas(64) float totals[std::max(MAX_ROWS_PER_TASK, TILE_ROWS * PANEL)];
  alignas(64) float panel[PANEL_DEPTH * PANEL];
  if (rows <= MAX_DOT_ROWS && a.col_step == 1 && b.row_step == 1) {
    for (int64_t row = 0; row < rows; row++) {
      const int64_t count = cols < W ? 1 : W;
      for (int64_t next = 0; next < cols; next += count) {
        const int64_t col =
            std::min(next, cols - count); // the last block overlaps
        (count == W ? dots<W> : dots<1>)(a.at(row, 0),
                                         b.at(0, col),
                                         b.col_step,
                                         depth,
                                         totals + col);
      }
      sink.put(totals, 0, row, 1, 0, cols);
    }
    return;
  }
  for (int64_t col = 0; col < cols; col += PANEL) {
    const int64_t count = std::min(PANEL, cols - col),
                  width = count > W ? PANEL : W;
    for (int64_t k = 0; k == 0 || k < depth; k += PANEL_DEPTH) {
      const int64_t some = std::min(PANEL_DEPTH, depth - k);
      const auto left = part(a, 0, rows, k, some),
                 right = part(b, k, some, col, count);
      const Sink into{
          sink.out, k ? sink.out : sink.addend, sink.relu && k + some == depth};
      const bool in_place =
          right.col_step == 1 && count == width && rows <= MAX_UNPACKED_ROWS;
      if (!in_place) {
        pack(right, panel, width);
      }
      for (int64_t row = 0, taken; row < rows; row += taken) {
        taken = rows - row < MIN_TILE_ROWS
            ? 1
            : std::min<int64_t>(TILE_ROWS, rows - row);
        const auto kernel = width == W
            ? (taken == 1 ? tile<1, 1> : tile<TILE_ROWS, 1>)
            : (taken == 1 ? tile<1, 2> : tile<TILE_ROWS, 2>);
        kernel(
            left,
            row,
            in_place ? right.data : panel,
            in_place ? right.row_step : width,
            totals);
        into.put(totals, width, row, taken, col, count);
      }
    }
  }
}

struct MatmulCall : Call {
  using Call::Call;
  int64_t rows_per_task;
};

// Threads that get no lane share the rows, as they do in Inductor's loops
// around the call.
static int64_t rows_per_task(int64_t lanes, int64_t rows) {
  uint32_t threads = 1;
  if (rows >= 2 * MIN_ROWS_PER_TASK) {
    require(!torch_get_num_threads(&threads), "cannot count the threads");
  }
  if (threads <= lanes) {
    return std::min(rows, MAX_ROWS_PER_TASK);
  }
  const int64_t shares =
      std::min(ceil_div(threads, lanes), rows / MIN_ROWS_PER_TASK);
  return ceil_div(rows, shares * ceil_div(rows, shares * MAX_ROWS_PER_TASK));
}

INDUCTOR_APART static void
matmul_tasks(int64_t begin, int64_t end, void* context) {
  auto& call = static_cast<MatmulCall&>(*(Call*)context);
  const int64_t* counts = call.args;
  const int64_t rows = call.operands[0].sizes[2],
                cols = call.operands[0].sizes[3];
  const int64_t across = ceil_div(cols, COLS_PER_TASK),
                per_lane = across * ceil_div(rows, call.rows_per_task);
  for (int64_t task = begin, lane = begin ? begin / per_lane : 0; task < end;
       lane++) {
    const auto out = call.lane<float>(0, 1, lane),
               a = call.lane<float>(1, counts[0], lane);
    const auto b = call.lane<float>(1 + counts[0], counts[1], lane);
    const auto bias = counts[2]
        ? call.lane<float>(1 + counts[0] + counts[1], counts[2], lane)
        : Matrix<float>{};
    for (; task < std::min(end, (lane + 1) * per_lane); task++) {
      const uint32_t block = task - lane * per_lane;
      const int64_t row = block / uint32_t(across) * call.rows_per_task,
                    col = block % uint32_t(across) * COLS_PER_TASK;
      const int64_t m = std::min(call.rows_per_task, rows - row),
                    n = std::min(COLS_PER_TASK, cols - col);
      const Sink sink{
          part(out, row, m, col, n),
          part(bias, row, m, col, n),
          counts[3] != 0};
      const auto left = part(a, row, m, 0, a.cols),
                 right = part(b, 0, a.cols, col, n);
      // Vectors run along the columns, so there should be enough of them, and
      // dense.
      const bool has_dots =
          a.cols >= MIN_DOT_DEPTH && a.col_step == 1 && b.row_step == 1;
      const bool is_narrow = n <= MAX_DOT_ROWS && m > MAX_DOT_ROWS &&
          (has_dots || a.row_step == 1);
      if (is_narrow || (out.row_step == 1 && out.col_step > 1)) {
        multiply(
            right.t(), left.t(), {sink.out.t(), sink.addend.t(), sink.relu});
      } else {
        multiply(left, right, sink);
      }
    }
  }
}
} // namespace inductor_small
} // namespace

extern "C" void inductor_small_matmul(
    void* const* tensors,
    const SmallGeometry* geometries,
    const int64_t* args) {
  using namespace inductor_small;
  const auto [one, lanes, rows, cols] = geometries[0].sizes;
  MatmulCall call(tensors, geometries, args, 3);
  if (!lanes || !rows || !cols) {
    return;
  }
  call.rows_per_task = rows_per_task(lanes, rows);
  const int64_t across = ceil_div(cols, COLS_PER_TASK);
  const int64_t tasks = lanes * ceil_div(rows, call.rows_per_task) * across;
  const int64_t work = (ROWS_PER_WEIGHT_READ + call.rows_per_task) *
      std::clamp(cols, W, COLS_PER_TASK) * geometries[1].sizes[3];
  const int64_t work_per_thread =
      call.rows_per_task < rows ? ROW_WORK_PER_THREAD : MATMUL_WORK_PER_THREAD;
  call.run(matmul_tasks, tasks, 1 + work_per_thread / (work + 1));
}
#endif
