// A convolution for which each window is copied into a row, across the images
// of a batch. It serves where a vector along the pixels of one image would be
// mostly empty: with few pixels, or with large strides.
#ifndef INDUCTOR_CPU_WINDOW_ROWS
#define INDUCTOR_CPU_WINDOW_ROWS
#include "product.h"
#include "window.h"
namespace {
namespace inductor_cpu {
struct FilterCall : WindowCall {
  using WindowCall::WindowCall;
  bool is_channels_last; // the weight

  // How many taps lie side by side, in the image and in the weight.
  int64_t taps_per_copy() const {
    const bool are_apart =
        window.dilation.x > 1 || (is_channels_last && weight->sizes[1] > 1);
    return are_apart ? 1 : std::min(W, window.size.x);
  }

  // A bit for each of `count` columns from `x` that lies inside the image.
  uint32_t lanes_in_row(int64_t x, int64_t count = W) const {
    const int64_t first = std::clamp<int64_t>(-x, 0, count);
    return (1 << std::clamp(images.sizes[3] - x, first, count)) - (1 << first);
  }

  // In the order of the weight. It may write up to a vector more.
  INDUCTOR_APART void copy_window(const Rows planes, int64_t pixel, float* row)
      const {
    const Options w = window;
    const int64_t inputs = weight->sizes[1], height = images.sizes[2],
                  width = images.sizes[3], run = taps_per_copy();
    const int64_t top = pixel / out.sizes[3] * w.stride.y - w.padding.y,
                  left = pixel % out.sizes[3] * w.stride.x - w.padding.x;
    if (run > 1 && run == w.size.x) {
      const Lanes lanes(lanes_in_row(left, run));
      for (int64_t c = 0; c < inputs; c++) {
        for (int64_t ty = 0, y = top; ty < w.size.y;
             ty++, y += w.dilation.y, row += run) {
          (y < 0 || y >= height
               ? Vec(0.f)
               : lanes.load<false>(planes.at(c, y * width + left)))
              .store(row);
        }
      }
      return;
    }
    const int64_t tap_step = is_channels_last ? inputs : 1,
                  channel_step = is_channels_last ? 1 : taps;
    for (int64_t ty = 0, y = top; ty < w.size.y; ty++, y += w.dilation.y) {
      for (int64_t tx = 0; tx < w.size.x; tx += run) {
        const int64_t count = std::min(run, w.size.x - tx),
                      x = left + tx * w.dilation.x;
        const uint32_t bits = y < 0 || y >= height ? 0 : lanes_in_row(x, count);
        const float* from = planes.at(0, y * width + x);
        float* to = row + (ty * w.size.x + tx) * tap_step;
        for (int64_t c = inputs; c;
             c--, from += planes.step, to += channel_step) {
          if (count == 1) {
            *to = bits ? *from : 0.f;
          } else {
            store(Lanes(bits).load<false>(from), to, count);
          }
        }
      }
    }
  }

  // Between `channels` of `x` and a block with a column for each of `windows`.
  INDUCTOR_APART void copy_pixels(
      const Operand* x,
      Share channels,
      Share windows,
      const Rows block,
      bool into_block) const {
    for (int64_t col = 0, count; col < windows.count; col += count) {
      const int64_t index = windows.first + col, pixel = index % pixels;
      count = std::min(windows.count - col, pixels - pixel);
      Rows from = block.from(0, col),
           to = planes(x, index / pixels).from(channels.first, pixel);
      if (into_block) {
        std::swap(from, to);
      }
      for (int64_t c = 0; c < channels.count; c++) {
        copy(from.at(c), 1, to.at(c), count);
      }
    }
  }

  // `filters` has a row for each of `outputs`. Windows are counted through all
  // images.
  INDUCTOR_APART void convolve_rows(
      const Matrix<float>& filters,
      int64_t first_input,
      Share outputs,
      Share windows) const {
    const int64_t depth = filters.cols, count = windows.count;
    const Scratch storage(count * (depth + 2 * outputs.count) + W);
    for (int64_t i = 0; i < count; i++) {
      const int64_t index = windows.first + i;
      copy_window(
          planes(&images, index / pixels).from(first_input),
          index % pixels,
          storage.data + i * depth);
    }
    Sink block = sink(0).from(outputs.first, 0);
    block.out = {storage.data + count * depth, count};
    block.continues = true;
    if (addend) {
      block.addend = block.out.from(outputs.count);
      copy_pixels(addend, outputs, windows, block.addend, true);
    }
    multiply(
        filters,
        {storage.data, depth, count, 1, depth},
        {block.out.data, outputs.count, count, count, 1});
    for (int64_t row = 0; row < outputs.count; row++) {
      for (int64_t col = 0; col < count; col += W) {
        Register nothing = Vec(0.f);
        block.put<1, 1>(&nothing, row, col, std::min(W, count - col));
      }
    }
    block.finish(0, outputs.count, 0, count);
    copy_pixels(&out, outputs, windows, block.out, false);
  }

  // Whether this costs less than vectors along the pixels. The costs are for
  // one term of the sums, in multiplications of vectors.
  bool suits_rows() const {
    const int64_t batch = out.sizes[0], across = out.sizes[3],
                  inputs = weight->sizes[1],
                  outputs = weight->sizes[0] / window.groups;
    if (window.stride.x > 2 || pixels == 1) {
      return true;
    }
    const bool rows_join = across == images.sizes[3] && window.stride.y == 1;
    const int64_t vectors = ceil_div(pixels, W),
                  reads = rows_join ? 1 : ceil_div(std::min(W, pixels), across);
    const double along_pixels = batch * vectors *
        (outputs * (vectors == 1 ? LONE_VECTOR_COST : 1) +
         reads * (READ_COST * window.stride.x + PLAN_COST / inputs));
    const double as_rows = ceil_div(batch * pixels, W) * outputs +
        batch * pixels *
            (TRANSPOSE_COST + COPY_COST / taps_per_copy() +
             COPY_COST * outputs / (std::min(W, pixels) * inputs * taps));
    return as_rows < along_pixels;
  }
};
} // namespace inductor_cpu
} // namespace
#endif
