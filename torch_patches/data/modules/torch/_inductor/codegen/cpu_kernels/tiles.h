// The inner loops of every product, from a tiny matmul to a convolution.
//
// The left factor is read where it lies, one element at a time into all lanes.
// The right factor comes in panels of a few vectors' width. So a weight on the
// left is never copied.
#ifndef INDUCTOR_CPU_TILES
#define INDUCTOR_CPU_TILES
#include "activation.h"
namespace {
namespace inductor_cpu {
constexpr int TILE_VECTORS = W == 16 ? TILE_VECTORS_AVX512 : TILE_VECTORS_AVX2;
constexpr int64_t PANEL = TILE_VECTORS * W, LINE = 64 / sizeof(float);

// Dense rows, or none if `data` is null.
struct Rows {
  float* data = nullptr;
  int64_t step = 0;
  float* at(int64_t row, int64_t col = 0) const {
    return data + row * step + col;
  }
  Rows from(int64_t row, int64_t col = 0) const {
    return {data ? at(row, col) : nullptr, step};
  }
};

INDUCTOR_APART static void
store_rows(const Register* values, int64_t rows, Rows to, int64_t count) {
  for (int64_t row = 0; row < rows; row++) {
    store(values[row], to.at(row), count);
  }
}

// out = activation(sum * scale + shift + addend). Scale and shift have one
// element in each row. If it `continues`, out holds the first part of each sum.
struct Sink {
  Rows out, scale, shift, addend;
  Activation activation = IDENTITY;
  bool continues = false;

  Sink from(int64_t row, int64_t col) const {
    return {
        out.from(row, col),
        scale.from(row),
        shift.from(row),
        addend.from(row, col),
        activation,
        continues};
  }

  // For the terms from `k` to `end` of sums with `depth` terms.
  Sink for_terms(int64_t k, int64_t end, int64_t depth) const {
    Sink sink = end < depth ? Sink{out} : *this;
    sink.continues = continues || k;
    return sink;
  }

  // R rows of C vectors, of which the last has `last` elements. It leaves all
  // activations but ReLU to `finish`.
  template <int R, int C>
  inline void put(Register* sums, int64_t row, int64_t col, int64_t last)
      const {
    const auto add = [&](const Rows rows) {
      INDUCTOR_UNROLLED (i, R * C) {
        const float* from = rows.at(row + i / C, col + i % C * W);
        sums[i] = Vec(sums[i]) +
            (i % C == C - 1 ? load(from, last) : Vec::loadu(from));
      }
    };
    if (continues) {
      add(out);
    }
    if (scale.data) {
      INDUCTOR_UNROLLED (i, R * C) {
        sums[i] = Vec(sums[i]) * Vec(*scale.at(row + i / C));
      }
    }
    if (shift.data) {
      INDUCTOR_UNROLLED (i, R * C) {
        sums[i] = Vec(sums[i]) + Vec(*shift.at(row + i / C));
      }
    }
    if (addend.data) {
      add(addend);
    }
    if (activation == RELU) {
      INDUCTOR_UNROLLED (i, R * C) {
        sums[i] = at::vec::clamp_min<float>(sums[i], Vec(0.f));
      }
    }
    const Rows to = out.from(row, col);
    if (last == W) {
      INDUCTOR_UNROLLED (i, R * C) {
        Vec(sums[i]).store(to.at(i / C, i % C * W));
      }
      return;
    }
    Register ends[R];
    INDUCTOR_UNROLLED (i, R * C) {
      i % C == C - 1 ? void(ends[i / C] = sums[i])
                     : Vec(sums[i]).store(to.at(i / C, i % C * W));
    }
    store_rows(ends, R, to.from(0, (C - 1) * W), last);
  }

  void finish(int64_t row, int64_t rows, int64_t col, int64_t cols) const {
    if (activation > RELU) {
      activate({out.at(row, col), rows, cols, out.step, 1}, activation);
    }
  }
};

// R rows of `a`, from `row`, times a panel of C vectors. Meanwhile it fetches
// as many columns of TILE_ROWS rows from `ahead` as `a` has.
template <int R, int C>
INDUCTOR_APART static void tile(
    const Matrix<float>& a,
    Rows panel,
    Rows ahead,
    const Sink& sink,
    int64_t row,
    int64_t col,
    int64_t last) {
  Register sums[R * C];
  INDUCTOR_UNROLLED (i, R * C) {
    sums[i] = Vec(0.f);
  }
  // Two pointers reach six rows, which leaves registers for the rest.
  const int64_t down = a.row_step, across = a.col_step;
  const float *upper = a.at(row, 0), *lower = upper + 3 * down;
  for (int64_t left = a.cols; left > 0; left -= LINE) {
    if (ahead.data) {
      INDUCTOR_UNROLLED (r, TILE_ROWS) {
        __builtin_prefetch(ahead.at(r), 0, 2);
      }
      ahead.data += LINE;
    }
    const int64_t count =
        ahead.data ? std::min(left, LINE) : std::exchange(left, 0);
#pragma GCC unroll 1
    for (int64_t k = count; k; k--) {
      Register b[C];
      INDUCTOR_UNROLLED (c, C) {
        b[c] = Vec::loadu(panel.data + c * W);
      }
      INDUCTOR_UNROLLED (r, R) {
        const Vec x((r < 3 ? upper : lower)[r % 3 * down]);
        INDUCTOR_UNROLLED (c, C) {
          sums[r * C + c] = at::vec::fmadd<float>(x, b[c], sums[r * C + c]);
        }
      }
      upper += across, lower += across, panel.data += panel.step;
    }
  }
  sink.put<R, C>(sums, row, col, last);
}

template <int R, int C = TILE_VECTORS>
inline auto tile_of_width(int64_t vectors) {
  if constexpr (C == 1) {
    return tile<R, 1>;
  } else {
    return vectors == C ? tile<R, C> : tile_of_width<R, C - 1>(vectors);
  }
}

// A block of the right factor: packed, or where it lies if `step` is not 0.
// Packed panels follow each other. The last is filled up to whole vectors.
struct Panels {
  float* data;
  int64_t depth, cols, step = 0;

  // The panel that has the column `col`, from that column on.
  Rows at(int64_t col) const {
    const int64_t first = col / PANEL * PANEL;
    return step ? Rows{data + col, step}
                : Rows{
                      data + first * depth + col - first,
                      std::min(PANEL, round_up(cols - first, W))};
  }
};

// a @ b. Meanwhile it fetches `next`, or else the rows of `a` that come next.
INDUCTOR_APART static void multiply_panels(
    const Matrix<float>& a,
    const Panels& b,
    const Sink& sink,
    const Matrix<float>& next = {}) {
  const bool fetches_rows =
      !next.data && a.col_step == 1 && a.cols >= MIN_PREFETCHED_DEPTH;
  int64_t next_row = 0, next_col = 0;
  for (int64_t row = 0, rows; row < a.rows; row += rows) {
    const int64_t left = a.rows - row;
    rows = left >= TILE_ROWS && left / 2 != 4 ? TILE_ROWS : left >= 4 ? 4 : 1;
    for (int64_t col = 0; col < b.cols; col += PANEL) {
      Rows ahead;
      if (next_row < next.rows) {
        ahead = {next.at(next_row, next_col), next.row_step};
        if ((next_col += a.cols) >= next.cols) {
          next_col = 0, next_row += TILE_ROWS;
        }
      } else if (fetches_rows && !col) {
        ahead = {a.at(row + rows, 0), a.row_step};
      }
      const int64_t width = std::min(PANEL, b.cols - col),
                    vectors = ceil_div(width, W);
      const auto kernel = rows == TILE_ROWS ? tile_of_width<TILE_ROWS>(vectors)
          : rows == 4                       ? tile_of_width<4>(vectors)
                                            : tile_of_width<1>(vectors);
      kernel(a, b.at(col), ahead, sink, row, col, width - (vectors - 1) * W);
    }
    sink.finish(row, rows, 0, b.cols);
  }
}

// The columns and depth of a block that stays in the L2 cache.
struct Block {
  int64_t cols, depth;

  static Block of(int64_t depth, int64_t cols) {
    if (cols <= MAX_BLOCK_COLS && depth * cols <= BLOCK_NUMEL) {
      return {round_up(cols, W), depth};
    }
    const int64_t most = std::clamp(
        BLOCK_NUMEL / (depth + 1) / PANEL * PANEL,
        MIN_BLOCK_COLS,
        MAX_BLOCK_COLS);
    cols = cols <= most ? round_up(cols, W)
                        : round_up(even_part(cols, most), PANEL);
    return {cols, even_part(depth, BLOCK_NUMEL / cols)};
  }
};
} // namespace inductor_cpu
} // namespace
#endif
