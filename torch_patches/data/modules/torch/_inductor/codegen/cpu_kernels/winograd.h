// A dense 3x3 convolution of stride 1 by Winograd's F(2x2, 3x3), which takes 16
// multiplications for a patch of 2x2 results, in place of 36.
//
// Each filter and each 4x4 piece of an image is turned into 16 points. Each
// point has one product over the channels, and their 16 results give a patch.
// Filters are turned a few at a time on each call, so no second weight is kept.
//
// A result depends only on its own window. But the points are differences, so
// an infinity may become NaN: the caller starts over if `is_finite` is false.
#ifndef INDUCTOR_CPU_WINOGRAD
#define INDUCTOR_CPU_WINOGRAD
#include "window_rows.h"
#include "winograd_filters.h"
namespace {
namespace inductor_cpu {
struct WinogradCall : FilterCall {
  using FilterCall::FilterCall;
  std::atomic<bool> is_finite{true};
  int64_t patches_per_job;

  int64_t patches_down() const {
    return ceil_div(out.sizes[2], 2);
  }
  int64_t patches_across() const {
    return ceil_div(out.sizes[3], 2);
  }
  int64_t all_patches() const {
    return out.sizes[0] * patches_down() * patches_across();
  }

  int64_t most_patches() const {
    return std::clamp(
        PIECES_PER_JOB / images.sizes[1] / W * W,
        MIN_PATCHES_PER_JOB,
        MAX_PATCHES_PER_JOB);
  }

  // Up to a vector of patches side by side, from the result's pixel (y, x).
  struct Run {
    int64_t image, y, x, count;
  };

  // Patches are counted through all images.
  Run run_at(Share patches, int64_t col) const {
    const int64_t across = patches_across(),
                  row = (patches.first + col) / across,
                  x = (patches.first + col) % across;
    return {
        row / patches_down(),
        row % patches_down() * 2,
        x * 2,
        std::min({W, across - x, patches.count - col})};
  }

  // It writes a whole vector from `col`, which the next run overwrites in part.
  INDUCTOR_APART void
  turn_pixels(const Run run, const PointMatrices& points, int64_t col) const {
    const int64_t height = images.sizes[2], width = images.sizes[3],
                  top = run.y - window.padding.y,
                  left = run.x - window.padding.x, size = points.size;
    const Lanes lanes[] = {
        Lanes(lanes_in_row(left)),
        Lanes(lanes_in_row(left + W)),
        Lanes(lanes_in_row(left + 2)),
        Lanes(lanes_in_row(left + 2 + W))};
    const Rows from = planes(&images, run.image).from(0, top * width + left),
               to = points.at(0).from(0, col);
    for (int64_t c = 0, channels = images.sizes[1]; c < channels; c++) {
      Register rows[4][4];
      INDUCTOR_UNROLLED (i, 4) {
        const bool is_inside = top + i >= 0 && top + i < height;
        Register x[4];
        INDUCTOR_UNROLLED (j, 4) {
          x[j] = is_inside ? lanes[j].load<false>(
                                 from.at(c, i * width + j / 2 * 2 + j % 2 * W))
                           : Vec(0.f);
        }
        const auto [x0, x1] = at::vec::deinterleave2<float>(x[0], x[1]);
        const auto [x2, x3] = at::vec::deinterleave2<float>(x[2], x[3]);
        rows[i][0] = x0 - x2, rows[i][1] = x1 + x2;
        rows[i][2] = x2 - x1, rows[i][3] = x1 - x3;
      }
      INDUCTOR_UNROLLED (j, 4) {
        const Vec x0 = rows[0][j], x1 = rows[1][j], x2 = rows[2][j],
                  x3 = rows[3][j];
        const Register column[] = {x0 - x2, x1 + x2, x2 - x1, x1 - x3};
        INDUCTOR_UNROLLED (i, 4) {
          Vec(column[i]).store(to.at(c, (4 * i + j) * size));
        }
      }
    }
  }

  INDUCTOR_APART void put_patches(
      const Run run,
      Share outputs,
      const PointMatrices& points,
      int64_t col) {
    const int64_t across = out.sizes[3], size = points.size,
                  height = std::min<int64_t>(2, out.sizes[2] - run.y),
                  width = std::min(2 * run.count, across - run.x);
    const Sink to = sink(run.image).from(outputs.first, run.y * across + run.x);
    const Rows from = points.at(0).from(0, col);
    Vec total(0.f);
    for (int64_t row = 0; row < outputs.count; row++) {
      Register sums[2][4];
      INDUCTOR_UNROLLED (j, 4) {
        const auto point = [&](int i) {
          return Vec::loadu(from.at(row, (4 * i + j) * size));
        };
        sums[0][j] = point(0) + point(1) + point(2);
        sums[1][j] = point(1) - point(2) - point(3);
      }
      INDUCTOR_UNROLLED (i, 2) {
        const Vec x0 = sums[i][0], x1 = sums[i][1], x2 = sums[i][2],
                  x3 = sums[i][3], even = x0 + x1 + x2, odd = x1 - x2 - x3;
        total += even + odd;
        const auto [first, second] = at::vec::interleave2<float>(even, odd);
        Register results[] = {first, second};
        if (i < height) {
          width > W ? to.put<1, 2>(results, row, i * across, width - W)
                    : to.put<1, 1>(results, row, i * across, width);
        }
      }
    }
    for (int64_t i = 0; i < height; i++) {
      to.finish(0, outputs.count, i * across, width);
    }
    // Only a finite number gives 0 when it is taken from itself.
    if (~(total - total).zero_mask() & ((1 << run.count) - 1)) {
      is_finite = false;
    }
  }

  INDUCTOR_APART void convolve_patches(Share patches, Share outputs) {
    const int64_t inputs = weight->sizes[1], step = weight->strides[0],
                  most = std::min(outputs.count, WINOGRAD_FILTERS);
    // A run's vector may reach beyond the last patch.
    const PointMatrices pieces(inputs, patches.count + W),
        filters(most, inputs), sums(most, patches.count + W);
    for (int64_t col = 0; col < patches.count;) {
      const Run run = run_at(patches, col);
      turn_pixels(run, pieces, col);
      col += run.count;
    }
    for (int64_t row = 0; row < outputs.count; row += most) {
      const Share some{
          outputs.first + row, std::min(most, outputs.count - row)};
      float* first = (float*)weight->data + some.first * step;
      turn_filters(
          {first, step}, some.count, inputs, is_channels_last, filters);
      for (int point = 0; point < POINTS; point++) {
        // Each of the first products fetches a ninth of the next filters.
        const Matrix<float> next{
            first + most * step + point * inputs, most, inputs, step, 1};
        const Rows right = pieces.at(point);
        multiply_panels(
            {filters.at(point).data, some.count, inputs, filters.step, 1},
            {right.data, inputs, round_up(patches.count, W), right.step},
            {sums.at(point)},
            point < taps && row + most < outputs.count ? next
                                                       : Matrix<float>{});
      }
      for (int64_t col = 0; col < patches.count;) {
        const Run run = run_at(patches, col);
        put_patches(run, some, sums, col);
        col += run.count;
      }
    }
  }

  static void tasks(int64_t begin, int64_t end, void* context) {
    auto& call = static_cast<WinogradCall&>(*(Call*)context);
    for (int64_t task = begin; task < end; task++) {
      const int64_t first = task / call.shares * call.patches_per_job;
      call.convolve_patches(
          {first, std::min(call.patches_per_job, call.all_patches() - first)},
          share_of(
              call.out.sizes[1], task % call.shares, call.shares, TILE_ROWS));
    }
  }

  // The costs are in multiplications of vectors.
  bool suits_winograd() const {
    const Options w = window;
    if (w.size.y != 3 || w.size.x != 3 || w.groups > 1 ||
        weight->sizes[1] % W ||
        w.stride.y * w.stride.x * w.dilation.y * w.dilation.x > 1) {
      return false;
    }
    const int64_t inputs = weight->sizes[1], outputs = weight->sizes[0],
                  runs = out.sizes[0] * patches_down() *
        ceil_div(patches_across(), W);
    const int64_t direct = ceil_div(out.sizes[0] * pixels, W) * taps,
                  products = ceil_div(all_patches(), W) * POINTS,
                  jobs = ceil_div(all_patches(), most_patches());
    return (products + jobs * TURN_FILTER_COST) * inputs * outputs +
        runs * TURN_RUN_COST * (inputs + outputs) <
        direct * inputs * (outputs + COPY_COST);
  }

  // Whether the result is complete.
  bool try_winograd() {
    const int64_t outputs = out.sizes[1];
    patches_per_job = round_up(even_part(all_patches(), most_patches()), W);
    const int64_t jobs = ceil_div(all_patches(), patches_per_job),
                  work = patches_per_job * POINTS * outputs * images.sizes[1];
    shares = shares_for_threads(
        jobs,
        std::min(
            outputs / MIN_ROWS_PER_TASK, work / CONVOLUTION_WORK_PER_THREAD));
    run(tasks,
        jobs * shares,
        shares > 1 ? 1 : 1 + CONVOLUTION_WORK_PER_THREAD / (work + 1));
    return is_finite;
  }
};
} // namespace inductor_cpu
} // namespace
#endif
