// Turns 3x3 filters into the 16 points of winograd.h, a vector of input
// channels at a time.
#ifndef INDUCTOR_CPU_WINOGRAD_FILTERS
#define INDUCTOR_CPU_WINOGRAD_FILTERS
#include "tiles.h"
namespace {
namespace inductor_cpu {
constexpr int POINTS = 16;

// A matrix for each point. They are an odd number of cache lines apart, which
// keeps them in different sets of the cache.
struct PointMatrices {
  const int64_t step, size;
  const Scratch storage;

  PointMatrices(int64_t rows, int64_t cols)
      : step(round_up(cols, LINE)),
        size(round_up(rows * step, 2 * LINE) + LINE),
        storage(POINTS * size) {}

  Rows at(int64_t point) const {
    return {storage.data + point * size, step};
  }
};

// Of three parts of SPAN vectors each, every (3 * SPAN)th element from FIRST is
// wanted. No two of those share a lane. These are the lanes of one part.
template <int FIRST, int SPAN>
constexpr int64_t wanted_lanes(int part) {
  int64_t bits = 0;
  for (int i = FIRST; i < 3 * SPAN * W; i += 3 * SPAN) {
    bits |= int64_t(i / (SPAN * W) == part) << i % W;
  }
  return bits;
}

template <int FIRST, int SPAN>
inline Vec merge_wanted(Vec a, Vec b, Vec c) {
  return Vec::blend<wanted_lanes<FIRST, SPAN>(2)>(
      Vec::blend<wanted_lanes<FIRST, SPAN>(1)>(a, b), c);
}

// The taps from TAP on, of W filters that follow each other.
template <int TAP = 0>
inline void load_taps(const float* filters, Register* taps) {
  const auto part = [&](int i) {
    const float* from = filters + 3 * i * W;
    return merge_wanted<TAP % 3, 1>(
        Vec::loadu(from), Vec::loadu(from + W), Vec::loadu(from + 2 * W));
  };
  int32_t lanes[W];
  INDUCTOR_UNROLLED (i, W) {
    lanes[i] = (9 * i + TAP) % W;
  }
  taps[TAP] = permute(merge_wanted<TAP, 3>(part(0), part(1), part(2)), lanes);
  if constexpr (TAP < 8) {
    load_taps<TAP + 1>(filters, taps);
  }
}

// `weight` has a row for each output. `inputs` is a multiple of W.
INDUCTOR_APART static void turn_filters(
    const Rows weight,
    int64_t outputs,
    int64_t inputs,
    bool is_channels_last,
    const PointMatrices& points) {
  const auto spread = [](Vec a, Vec b, Vec c, Register* to) {
    const Vec half(0.5f), ends = (a + c) * half, middle = b * half;
    to[0] = a, to[1] = ends + middle, to[2] = ends - middle, to[3] = c;
  };
  const Rows to = points.at(0);
  for (int64_t row = 0, size = points.size; row < outputs; row++) {
    for (int64_t c = 0; c < inputs; c += W) {
      Register taps[9], rows[3][4], column[4];
      if (is_channels_last) {
        INDUCTOR_UNROLLED (i, 9) {
          taps[i] = Vec::loadu(weight.at(row, i * inputs + c));
        }
      } else {
        load_taps(weight.at(row, 9 * c), taps);
      }
      INDUCTOR_UNROLLED (i, 3) {
        spread(taps[3 * i], taps[3 * i + 1], taps[3 * i + 2], rows[i]);
      }
      INDUCTOR_UNROLLED (j, 4) {
        spread(rows[0][j], rows[1][j], rows[2][j], column);
        INDUCTOR_UNROLLED (i, 4) {
          Vec(column[i]).store(to.at(row, c + (4 * i + j) * size));
        }
      }
    }
  }
}
} // namespace inductor_cpu
} // namespace
#endif
