// The product of two matrices with any strides, on one thread. It chooses which
// factor to pack, and cuts the work into blocks for tiles.h.
#ifndef INDUCTOR_CPU_PRODUCT
#define INDUCTOR_CPU_PRODUCT
#include "tiles.h"
namespace {
namespace inductor_cpu {
// Copies into dense rows. If `fills`, they are written up to whole vectors.
INDUCTOR_APART static void
copy_matrix(const Matrix<float> from, const Rows to, bool fills) {
  for (int64_t col = 0; col < from.cols; col += W) {
    const int64_t count = std::min(W, from.cols - col),
                  stored = fills ? W : count;
    if (count > 1 && from.row_step == 1) {
      for (int64_t row = 0; row < from.rows; row += W) {
        const int64_t rows = std::min(W, from.rows - row);
        at::vec::VectorizedN<float, W> block;
        const float* column = from.at(row, col);
        INDUCTOR_UNROLLED (j, W) {
          block[j] = load(column, rows);
          __builtin_prefetch(
              column + W * from.col_step, 0, 2); // the next block
          column += j + 1 < count ? from.col_step : 0;
        }
        at::vec::transpose_block(block);
        if (rows == W && stored == W) {
          INDUCTOR_UNROLLED (j, W) {
            block[j].store(to.at(row + j, col));
          }
          continue;
        }
        Register edge[W];
        INDUCTOR_UNROLLED (j, W) {
          edge[j] = block[j];
        }
        store_rows(edge, rows, to.from(row, col), stored);
      }
      continue;
    }
    for (int64_t row = 0; row < from.rows; row++) {
      if (from.has_dense_rows()) {
        store(load(from.at(row, col), count), to.at(row, col), stored);
      } else {
        store(Vec(0.f), to.at(row, col), stored);
        copy_strided(
            from.at(row, col), from.col_step, to.at(row, col), 1, count);
      }
    }
  }
}

INDUCTOR_APART static Panels pack(const Matrix<float>& b, float* storage) {
  const Panels panels{storage, b.rows, b.cols};
  const int64_t whole = b.col_step == 1 ? b.cols / PANEL * PANEL : 0;
  // A few rows at a time, so that memory is read in order.
  for (int64_t first = 0; whole && first < b.rows; first += PACKED_ROWS) {
    const int64_t rows = std::min(PACKED_ROWS, b.rows - first),
                  step = b.row_step;
    for (int64_t col = 0; col < whole; col += PANEL) {
      const float* from = b.at(first, col);
      float* to = storage + col * b.rows + first * PANEL;
      for (int64_t row = 0; row < rows; row++, from += step, to += PANEL) {
        INDUCTOR_UNROLLED (c, TILE_VECTORS) {
          Vec::loadu(from + c * W).store(to + c * W);
        }
      }
    }
  }
  for (int64_t col = whole; col < b.cols; col += PANEL) {
    copy_matrix(
        b.part(0, b.rows, col, std::min(PANEL, b.cols - col)),
        panels.at(col),
        true);
  }
  return panels;
}

// A dense row times N dense columns, which is how a Linear keeps its weight.
template <int N>
INDUCTOR_APART static Vec dots(
    const float* a,
    const float* b,
    int64_t step,
    int64_t depth,
    bool fetches) {
  Register sums[N];
  INDUCTOR_UNROLLED (j, N) {
    sums[j] = Vec(0.f);
  }
  const auto add = [&](int64_t k, auto read) {
    const Vec x = read(a + k);
    const float* column = b + k;
    INDUCTOR_UNROLLED (j, N) {
      sums[j] = at::vec::fmadd<float>(x, read(column), sums[j]);
      column += step;
    }
  };
  const int64_t rest = depth % W;
  const float* ahead = b + N * step;
  for (int64_t k = 0; k < depth - rest; k += W, ahead += N * W) {
    if (fetches) {
      INDUCTOR_UNROLLED (line, N * W / LINE) {
        __builtin_prefetch(ahead + line * LINE, 0, 2);
      }
    }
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
          at::vec::deinterleave2<float>(sums[2 * j % N], sums[(2 * j + 1) % N]);
      sums[j] = pair.first + pair.second;
    }
  }
  return sums[0];
}

INDUCTOR_APART static void multiply_dots(
    const Matrix<float>& a,
    const Matrix<float>& b,
    const Sink& sink) {
  const bool fetches =
      b.rows * b.cols > MAX_UNPACKED_NUMEL && b.col_step == b.rows;
  for (int64_t col = 0, count; col < b.cols; col += count) {
    count = b.cols - col < W ? 1 : W;
    for (int64_t row = 0; row < a.rows; row++) {
      Register sums = (count == W ? dots<W> : dots<1>)(a.at(row, 0),
                                                       b.at(0, col),
                                                       b.col_step,
                                                       a.cols,
                                                       fetches && !row);
      sink.put<1, 1>(&sums, row, col, count);
    }
  }
  sink.finish(0, a.rows, 0, b.cols);
}

inline bool suits_dots(const Matrix<float>& a, const Matrix<float>& b) {
  return a.rows <= MAX_DOT_ROWS && a.col_step == 1 && b.row_step == 1;
}

// a @ b, for a few terms and whole vectors. It reads each row of `b` from end
// to end, which is what memory is fastest at.
INDUCTOR_APART static void stream(
    const Matrix<float> a,
    const Matrix<float> b,
    const Rows out,
    bool adds) {
  float factors[MAX_STREAMED_ROWS][STREAMED_DEPTH];
  for (int64_t row = 0; row < a.rows; row++) {
    copy_strided(a.at(row, 0), a.col_step, factors[row], 1, STREAMED_DEPTH);
  }
  for (int64_t col = 0; col < b.cols; col += W) {
    Register terms[STREAMED_DEPTH];
    INDUCTOR_UNROLLED (k, STREAMED_DEPTH) {
      terms[k] = Vec::loadu(b.at(k, 0) + col);
    }
#pragma GCC unroll 1
    for (int64_t row = 0; row < a.rows; row++) {
      Vec sum = adds ? Vec::loadu(out.at(row, col)) : Vec(0.f);
      INDUCTOR_UNROLLED (k, STREAMED_DEPTH) {
        sum = at::vec::fmadd<float>(Vec(factors[row][k]), terms[k], sum);
      }
      sum.store(out.at(row, col));
    }
  }
}

// For a result without dense rows: the sink's own `out` is not used.
INDUCTOR_APART static void multiply_transposed(
    const Matrix<float>& a,
    const Panels& b,
    const Sink& sink,
    const Matrix<float>& out) {
  alignas(64) float buffer[TRANSPOSED_ROWS * MAX_BLOCK_COLS];
  for (int64_t row = 0; row < a.rows; row += TRANSPOSED_ROWS) {
    const int64_t rows = std::min(TRANSPOSED_ROWS, a.rows - row);
    const auto to = out.part(row, rows, 0, b.cols);
    Sink part = sink.from(row, 0);
    part.out = {buffer, round_up(b.cols, W)};
    if (sink.continues) {
      copy_matrix(to, part.out, true);
    }
    multiply_panels(a.part(row, rows, 0, a.cols), b, part);
    if (to.row_step == 1) {
      copy_matrix(
          {buffer, b.cols, rows, 1, part.out.step},
          {to.data, to.col_step},
          false);
      continue;
    }
    for (int64_t r = 0; r < rows; r++) {
      copy_strided(part.out.at(r), 1, to.at(r, 0), to.col_step, b.cols);
    }
  }
}

// a @ b into `sink`, or through it into `strided` if that is given.
INDUCTOR_APART static void multiply_blocks(
    const Matrix<float>& a,
    const Matrix<float>& b,
    const Sink& sink,
    const Matrix<float>& strided = {}) {
  const int64_t depth = a.cols;
  const bool is_dense = b.col_step == 1 && b.row_step && !strided.data;
  const bool is_large = depth * b.cols > MAX_UNPACKED_NUMEL;
  int64_t first = 0;
  if (is_dense && b.cols >= W &&
      a.rows <= (is_large ? MAX_STREAMED_ROWS : MAX_UNPACKED_ROWS)) {
    first = b.cols / W * W;
    int64_t k = 0;
    for (; is_large && k + STREAMED_DEPTH < depth; k += STREAMED_DEPTH) {
      stream(
          a.part(0, a.rows, k, STREAMED_DEPTH),
          b.part(k, STREAMED_DEPTH, 0, first),
          sink.out,
          sink.continues || k);
    }
    multiply_panels(
        a.part(0, a.rows, k, depth - k),
        {b.at(k, 0), depth - k, first, b.row_step},
        sink.for_terms(k, depth, depth));
    if (first == b.cols) {
      return;
    }
  }
  const bool waits_for_memory =
      is_dense && is_large && !first && a.rows <= MAX_PREFETCHING_ROWS;
  const bool fetches = waits_for_memory || (is_large && b.row_step == 1);
  const Block block = waits_for_memory
      ? Block{PREFETCHED_COLS, PREFETCHED_DEPTH}
      : Block::of(depth, b.cols - first);
  const Scratch storage(block.cols * block.depth);
  const auto block_at = [&](int64_t k, int64_t col) {
    return b.part(
        k,
        std::min(block.depth, depth - k),
        col,
        std::min(block.cols, b.cols - col));
  };
  for (int64_t col = first; col < b.cols; col += block.cols) {
    int64_t k = 0;
    do {
      const Panels panels = pack(block_at(k, col), storage.data);
      const int64_t end = k + panels.depth;
      const auto left = a.part(0, a.rows, k, panels.depth);
      const Sink part = sink.from(0, col).for_terms(k, end, depth);
      if (strided.data) {
        multiply_transposed(
            left, panels, part, strided.part(0, a.rows, col, panels.cols));
      } else if (fetches && (end < depth || col + block.cols < b.cols)) {
        const auto next =
            end < depth ? block_at(end, col) : block_at(0, col + block.cols);
        multiply_panels(left, panels, part, is_dense ? next : next.t());
      } else {
        multiply_panels(left, panels, part);
      }
      k = end;
    } while (k < depth);
  }
}

// What a @ b costs beyond its arithmetic, with `b` packed, in multiplications.
inline int64_t overhead(
    const Matrix<float>& a,
    const Matrix<float>& b,
    const Matrix<float>& out) {
  const int64_t transposed = !b.has_dense_rows() * b.rows * b.cols +
      !out.has_dense_rows() * out.rows * out.cols;
  const int64_t unused = (round_up(b.cols, W) - b.cols) * a.rows * a.cols;
  // Each element of such a left factor comes from another cache line.
  const int64_t scattered = (a.col_step > LINE) * a.rows * a.cols;
  return unused + (transposed + scattered) * TRANSPOSE_COST * W;
}

// out = activation(a @ b + addend), where `addend` may be absent.
INDUCTOR_APART static void multiply(
    Matrix<float> a,
    Matrix<float> b,
    Matrix<float> out,
    Matrix<float> addend = {},
    Activation activation = IDENTITY) {
  const auto has_dots = [](const auto& a, const auto& b, const auto& out) {
    return suits_dots(a, b) && out.has_dense_rows();
  };
  if (!has_dots(a, b, out) &&
      ((a.cols >= MIN_DOT_DEPTH && has_dots(b.t(), a.t(), out.t())) ||
       overhead(b.t(), a.t(), out.t()) < overhead(a, b, out))) {
    a = std::exchange(b, a.t()).t(), out = out.t(), addend = addend.t();
  }
  Sink sink;
  sink.activation = activation;
  if (addend.col_step == 0 || addend.cols == 1) {
    sink.shift = {addend.data, addend.row_step};
  } else if (addend.col_step == 1) {
    sink.addend = {addend.data, addend.row_step};
  } else {
    for (int64_t row = 0; row < out.rows; row++) {
      copy_strided(
          addend.at(row, 0),
          addend.col_step,
          out.at(row, 0),
          out.col_step,
          out.cols);
    }
    sink.continues = true;
  }
  if (!out.has_dense_rows()) {
    return multiply_blocks(a, b, sink, out);
  }
  sink.out = {out.data, out.row_step};
  suits_dots(a, b) ? multiply_dots(a, b, sink) : multiply_blocks(a, b, sink);
}
} // namespace inductor_cpu
} // namespace
#endif
