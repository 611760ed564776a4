// activation(steps(convolution) + addend) in float32, in two
// dimensions.
//
// It is a product with the weight on the left, so that stays where it lies. The
// windows are gathered into panels, a block at a time, or else into the rows
// of window_rows.h. Most 3x3 filters go to winograd.h.
//
// Tensors and options: see window.h.
#ifndef INDUCTOR_CPU_CONVOLUTION
#define INDUCTOR_CPU_CONVOLUTION
#include "winograd.h"
namespace {
namespace inductor_cpu {
struct ConvolutionCall : WinogradCall {
  using WinogradCall::WinogradCall;
  bool shares_pixels;
  int64_t windows_per_job = 0; // if they are copied into rows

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

  // The reads of one tap fill different lanes. They are joined in registers,
  // since the rows of a tap may all fall into one set of the cache.
  template <int STRIDE, bool MAY_TOUCH>
  static void gather(const Terms terms, const Read* reads, const Read* end) {
    if (end - reads == 1) {
      const Lanes first(reads->lanes), second(reads->lanes >> W);
      const float* from = terms.planes.data + reads->offset;
      float* to = terms.rows.data;
      for (int64_t i = 0; i < terms.count;
           i++, from += terms.planes.step, to += terms.rows.step) {
        const Vec value = first.load<MAY_TOUCH>(from);
        (STRIDE == 2 ? every_other(value, second.load<MAY_TOUCH>(from + W))
                     : value)
            .store(to);
      }
      return;
    }
    for (int64_t i = 0; i < terms.count; i += GATHERED_CHANNELS) {
      const auto channel = [&](int n) {
        return std::min(i + n, terms.count - 1);
      };
      Register low[GATHERED_CHANNELS] = {}, high[GATHERED_CHANNELS] = {};
      for (const Read* read = reads; read < end; read++) {
        const Lanes first(read->lanes), second(read->lanes >> W);
        INDUCTOR_UNROLLED (n, GATHERED_CHANNELS) {
          const float* from = terms.planes.at(channel(n), read->offset);
          low[n] = Vec(low[n]) | first.load<MAY_TOUCH>(from);
          if (STRIDE == 2) {
            high[n] = Vec(high[n]) | second.load<MAY_TOUCH>(from + W);
          }
        }
      }
      INDUCTOR_UNROLLED (n, GATHERED_CHANNELS) {
        (STRIDE == 2 ? every_other(low[n], high[n]) : Vec(low[n]))
            .store(terms.rows.at(channel(n)));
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
      const Read *read = reads, *end = plan(pixel + col, count, reads);
      Terms some = terms(0, planes, k, panels.depth, panel);
      for (int64_t tap = 0; tap < taps; tap++, some.rows.data += panel.step) {
        if (is_channels_last) {
          some = terms(tap, planes, k, panels.depth, panel);
        }
        const Read* first = read;
        bool is_inside = true;
        for (; read < end && read->tap == tap; read++) {
          is_inside &= may_touch(
              some.planes.at(0, read->offset),
              some.planes.at(some.count - 1, read->offset));
        }
        if (window.stride.x == 1) {
          is_inside ? gather<1, true>(some, first, read)
                    : gather<1, false>(some, first, read);
        } else {
          is_inside ? gather<2, true>(some, first, read)
                    : gather<2, false>(some, first, read);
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
      return multiply_blocks(filters, dense, sink.from(0, some.first));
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
                  job = task / call.shares / groups;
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
    if (const int64_t most = call.windows_per_job) {
      const int64_t left = call.out.sizes[0] * call.pixels - job * most;
      call.convolve_rows(
          filters,
          group * inputs,
          {first, rows.count},
          {job * most, std::min(most, left)});
      continue;
    }
    call.convolve(
        filters,
        call.planes(&call.images, job).from(group * inputs),
        call.shares_pixels ? share_of(call.pixels, index, call.shares, W)
                           : Share{0, call.pixels},
        call.sink(job).from(first, 0));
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
  const int64_t batch = call.out.sizes[0],
                outputs = all_outputs / call.window.groups;
  if (!batch || !call.pixels) {
    return;
  }
  call.is_channels_last = has_stride(weight, 1, 1) &&
      has_stride(weight, 3, inputs) && has_stride(weight, 2, width * inputs);
  if (!call.is_channels_last &&
      !(has_dense_planes(weight) && has_stride(weight, 1, call.taps))) {
    make_dense(weight, call.copies[2]);
  }
  if (call.suits_winograd() && call.try_winograd()) {
    return;
  }
  int64_t jobs = batch * call.window.groups, windows = call.pixels;
  if (call.suits_rows()) {
    windows = call.windows_per_job =
        std::min(batch * call.pixels, WINDOWS_PER_JOB);
    jobs = ceil_div(batch * call.pixels, windows) * call.window.groups;
  }
  // Threads that share the channels each gather all windows; those that share
  // the pixels each read the whole weight.
  call.shares_pixels = !call.windows_per_job && 2 * call.pixels >= outputs;
  const int64_t work =
      outputs * inputs * call.taps * (ROWS_PER_WEIGHT_READ + windows);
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
