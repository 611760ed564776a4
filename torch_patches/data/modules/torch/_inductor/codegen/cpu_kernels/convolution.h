// activation(steps(convolution) + addend) in float32, in two
// dimensions.
//
// It is a product with the weight on the left, so that stays where it lies. The
// windows are gathered into panels, a block at a time.
//
// Tensors and options: see window.h.
#ifndef INDUCTOR_CPU_CONVOLUTION
#define INDUCTOR_CPU_CONVOLUTION
#include "product.h"
#include "window.h"
namespace {
namespace inductor_cpu {
struct ConvolutionCall : WindowCall {
  using WindowCall::WindowCall;
  bool is_channels_last; // the weight
  bool shares_pixels;

  // The terms of one tap in a block from `k`: their channels, and their rows.
  struct Terms {
    Rows planes, rows;
    int64_t count;
  };

  Terms terms(int64_t tap, Rows planes, int64_t k, int64_t depth, Rows panel)
      const {
    if (is_channels_last) {
      const int64_t start = tap * weight->sizes[1], first = std::max(k, start);
      return {
          planes.from(first - start),
          panel.from(first - k),
          std::min(k + depth, start + weight->sizes[1]) - first};
    }
    // Such a block holds whole channels.
    return {
        planes.from(uint32_t(k) / uint32_t(taps)),
        {panel.at(tap), panel.step * taps},
        uint32_t(depth) / uint32_t(taps)};
  }

  template <int STRIDE, bool MAY_TOUCH>
  static void gather(const Terms terms, const Read read, bool adds) {
    const Lanes first(read.lanes), second(read.lanes >> W);
    const float* from = terms.planes.data + read.offset;
    float* to = terms.rows.data;
    for (int64_t i = 0; i < terms.count;
         i++, from += terms.planes.step, to += terms.rows.step) {
      Vec value = first.load<MAY_TOUCH>(from);
      if (STRIDE == 2) {
        value = every_other(value, second.load<MAY_TOUCH>(from + W));
      }
      (adds ? value | Vec::loadu(to) : value).store(to);
    }
  }

  static void clear(const Terms terms) {
    for (int64_t i = 0; i < terms.count; i++) {
      Vec(0.f).store(terms.rows.at(i));
    }
  }

  // For larger strides, at which a vector would hold few wanted elements.
  INDUCTOR_APART void gather_singly(
      Rows planes,
      int64_t k,
      int64_t pixel,
      int64_t count,
      int64_t depth,
      Rows panel) const {
    int64_t ys[W], xs[W];
    for (int64_t i = 0; i < count; i++) {
      ys[i] = (pixel + i) / out.sizes[3] * window.stride.y - window.padding.y;
      xs[i] = (pixel + i) % out.sizes[3] * window.stride.x - window.padding.x;
    }
    for (int64_t ty = 0, tap = 0; ty < window.size.y; ty++) {
      for (int64_t tx = 0; tx < window.size.x; tx++, tap++) {
        const Terms some = terms(tap, planes, k, depth, panel);
        clear(some);
        for (int64_t i = 0; i < count; i++) {
          const uint64_t y = ys[i] + ty * window.dilation.y,
                         x = xs[i] + tx * window.dilation.x;
          if (y < uint64_t(images.sizes[2]) && x < uint64_t(images.sizes[3])) {
            for (int64_t c = 0; c < some.count; c++) {
              *some.rows.at(c, i) = *some.planes.at(c, y * images.sizes[3] + x);
            }
          }
        }
      }
    }
  }

  INDUCTOR_APART void gather_windows(
      Rows planes,
      int64_t k,
      int64_t pixel,
      const Panels& panels,
      Read* reads) const {
    for (int64_t col = 0; col < panels.cols; col += W) {
      const int64_t count = std::min(W, panels.cols - col);
      const Rows panel = panels.at(col);
      if (window.stride.x > 2) {
        gather_singly(planes, k, pixel + col, count, panels.depth, panel);
        continue;
      }
      const Read *read = reads, *end = plan(pixel + col, count, reads);
      Terms some = terms(0, planes, k, panels.depth, panel);
      for (int64_t tap = 0; tap < taps; tap++, some.rows.data += panel.step) {
        if (is_channels_last) {
          some = terms(tap, planes, k, panels.depth, panel);
        }
        bool adds = false;
        for (; read < end && read->tap == tap; read++, adds = true) {
          const bool is_inside = may_touch(
              some.planes.at(0, read->offset),
              some.planes.at(some.count - 1, read->offset));
          if (window.stride.x == 1) {
            is_inside ? gather<1, true>(some, *read, adds)
                      : gather<1, false>(some, *read, adds);
          } else {
            is_inside ? gather<2, true>(some, *read, adds)
                      : gather<2, false>(some, *read, adds);
          }
        }
        if (!adds) {
          clear(some);
        }
      }
    }
  }

  void convolve(
      const Matrix<float>& filters,
      Rows planes,
      Share some,
      const Sink& sink) const {
    const int64_t depth = filters.cols;
    if (taps == 1 && !window.padding.y && !window.padding.x &&
        pixels == images.sizes[2] * images.sizes[3]) {
      const Matrix<float> dense{
          planes.at(0, some.first), depth, some.count, planes.step, 1};
      if (pixels > 1) {
        return multiply_blocks(filters, dense, sink.from(0, some.first));
      }
      // Vectors run along the channels, as in a Linear.
      multiply(dense.t(), filters.t(), {sink.out.data, 1, filters.rows, 0, 1});
      Sink rest = sink;
      rest.continues = true;
      for (int64_t row = 0; row < filters.rows; row++) {
        Register nothing = Vec(0.f);
        rest.put<1, 1>(&nothing, row, 0, 1);
      }
      return rest.finish(0, filters.rows, 0, 1);
    }
    Block block = Block::of(depth, some.count);
    if (!is_channels_last) {
      block.depth = round_up(block.depth, taps);
    }
    const Scratch storage(block.cols * block.depth);
    const std::unique_ptr<Read[]> reads(new Read[taps * W]);
    for (int64_t col = 0; col < some.count; col += block.cols) {
      for (int64_t k = 0; k < depth; k += block.depth) {
        const Panels panels{
            storage.data,
            std::min(block.depth, depth - k),
            std::min(block.cols, some.count - col)};
        gather_windows(planes, k, some.first + col, panels, reads.get());
        multiply_panels(
            filters.part(0, filters.rows, k, panels.depth),
            panels,
            sink.from(0, some.first + col)
                .for_terms(k, k + panels.depth, depth));
      }
    }
  }
};

INDUCTOR_APART static void
convolution_tasks(int64_t begin, int64_t end, void* context) {
  const auto& call = static_cast<ConvolutionCall&>(*(Call*)context);
  const Operand& weight = *call.weight;
  const int64_t groups = call.window.groups, outputs = weight.sizes[0] / groups,
                inputs = weight.sizes[1];
  for (int64_t task = begin; task < end; task++) {
    const int64_t index = task % call.shares,
                  group = task / call.shares % groups,
                  image = task / call.shares / groups;
    const Share pixels = call.shares_pixels
        ? share_of(call.pixels, index, call.shares, W)
        : Share{0, call.pixels};
    const Share rows = call.shares_pixels
        ? Share{0, outputs}
        : share_of(outputs, index, call.shares, 4);
    const int64_t first = group * outputs + rows.first;
    const Matrix<float> filters{
        (float*)weight.data + first * weight.strides[0],
        rows.count,
        inputs * call.taps,
        weight.strides[0],
        1};
    call.convolve(
        filters,
        call.planes(&call.images, image).from(group * inputs),
        pixels,
        call.sink(image).from(first, 0));
  }
}
} // namespace inductor_cpu
} // namespace

extern "C" void inductor_cpu_convolution(
    void* const* tensors,
    const OperandGeometry* geometries,
    const int64_t* args,
    const int64_t* dynamic) {
  using namespace inductor_cpu;
  ConvolutionCall call(tensors, geometries, args, dynamic);
  Operand& weight = *call.weight;
  const auto [all_outputs, inputs, height, width] = weight.sizes;
  const int64_t jobs = call.out.sizes[0] * call.window.groups,
                outputs = all_outputs / call.window.groups;
  if (!jobs || !call.pixels) {
    return;
  }
  call.is_channels_last = has_stride(weight, 1, 1) &&
      has_stride(weight, 3, inputs) && has_stride(weight, 2, width * inputs);
  if (!call.is_channels_last &&
      !(has_dense_planes(weight) && has_stride(weight, 1, call.taps))) {
    make_dense(weight, call.copies[2]);
  }
  // Threads that share the channels each gather all windows; those that share
  // the pixels each read the whole weight.
  call.shares_pixels = 2 * call.pixels >= outputs;
  const int64_t work =
      outputs * inputs * call.taps * (ROWS_PER_WEIGHT_READ + call.pixels);
  const int64_t most =
      (call.shares_pixels ? call.pixels : outputs) / MIN_ROWS_PER_TASK;
  call.shares = shares_for_threads(
      jobs, std::min(most, work / CONVOLUTION_WORK_PER_THREAD));
  call.run(
      convolution_tasks,
      jobs * call.shares,
      call.shares > 1 ? 1 : 1 + CONVOLUTION_WORK_PER_THREAD / (work + 1));
}
#endif
