// A window over each channel alone, in float32, with a stride of 1 or 2 along a
// row. With a weight, it is activation(steps(convolution) + addend).
// With none it is the maximum, which is NaN if an element is.
//
// Tensors and options: see window.h.
#ifndef INDUCTOR_CPU_DEPTHWISE
#define INDUCTOR_CPU_DEPTHWISE
#include "window.h"
namespace {
namespace inductor_cpu {
// N channels, for the vectors whose reads end at each of `ends`. One alone
// may lie at an end of the images. Meanwhile it fetches the channels `ahead`.
template <int N, int STRIDE, bool POOLS>
INDUCTOR_APART static void slide(
    const Rows planes,
    const Rows ahead,
    const Rows filters,
    const Read* read,
    const Read* const* ends,
    int64_t pixels,
    const Sink& sink) {
  const Vec start(POOLS ? -INFINITY : 0.f);
  for (int64_t col = 0; col < pixels; col += W) {
    INDUCTOR_UNROLLED (i, N * STRIDE * STRIDE) {
      const int64_t offset = col * STRIDE * STRIDE + i / N * W;
      __builtin_prefetch(ahead.at(i % N, offset), 0, 2);
    }
    Register sums[N * STRIDE];
    INDUCTOR_UNROLLED (i, N * STRIDE) {
      sums[i] = start;
    }
    for (const Read* end = *ends++; read < end; read++) {
      INDUCTOR_UNROLLED (half, STRIDE) {
        const Lanes lanes(read->lanes >> half * W);
        INDUCTOR_UNROLLED (n, N) {
          const float* from = planes.at(n, read->offset + half * W);
          Register& sum = sums[half * N + n];
          sum = POOLS
              ? at::vec::maximum<float>(sum, lanes.load<(N > 1)>(from, start))
              : at::vec::fmadd<float>(
                    lanes.load<(N > 1)>(from),
                    Vec(*filters.at(n, read->tap)),
                    sum);
        }
      }
    }
    if constexpr (STRIDE == 2) {
      INDUCTOR_UNROLLED (n, N) {
        sums[n] = every_other(sums[n], sums[N + n]);
      }
    }
    sink.put<N, 1>(sums, 0, col, std::min(W, pixels - col));
  }
  sink.finish(0, N, 0, pixels);
}

template <int N>
inline auto slide_for(const WindowCall& call) {
  const bool skips = call.window.stride.x == 2;
  return call.weight ? (skips ? slide<N, 2, false> : slide<N, 1, false>)
                     : (skips ? slide<N, 2, true> : slide<N, 1, true>);
}

INDUCTOR_APART static void
depthwise_tasks(int64_t begin, int64_t end, void* context) {
  const auto& call = static_cast<WindowCall&>(*(Call*)context);
  const int64_t vectors =
      std::min(ceil_div(call.pixels, W), ceil_div(DEPTHWISE_READS, call.taps));
  const int64_t rows_per_vector = std::min(W, W / call.out.sizes[3] + 2);
  const std::unique_ptr<Read[]> reads(
      new Read[vectors * call.taps * rows_per_vector]);
  const std::unique_ptr<Read*[]> ends(new Read*[vectors]);
  const Rows filters = call.weight
      ? Rows{(float*)call.weight->data, call.weight->strides[0]}
      : Rows{};
  for (int64_t task = begin; task < end; task++) {
    const int64_t image = task / call.shares;
    const auto [first, channels] = share_of(
        call.out.sizes[1], task % call.shares, call.shares, DEPTHWISE_CHANNELS);
    const Rows planes = call.planes(&call.images, image);
    for (int64_t pixel = 0; pixel < call.pixels; pixel += vectors * W) {
      const int64_t pixels = std::min(vectors * W, call.pixels - pixel);
      Read* next = reads.get();
      for (int64_t col = 0; col < pixels; col += W) {
        ends[col / W] = next =
            call.plan(pixel + col, std::min(W, pixels - col), next);
      }
      int64_t lowest = 0, highest = 0;
      if (next > reads.get()) {
        const auto [low, high] =
            std::minmax_element(reads.get(), next, [](Read a, Read b) {
              return a.offset < b.offset;
            });
        lowest = low->offset, highest = high->offset;
      }
      const Sink sink = call.sink(image);
      for (int64_t c = first, taken; c < first + channels; c += taken) {
        taken = first + channels - c >= DEPTHWISE_CHANNELS &&
                call.may_touch(
                    planes.at(c, lowest),
                    planes.at(c + DEPTHWISE_CHANNELS - 1, highest))
            ? DEPTHWISE_CHANNELS
            : 1;
        (taken == 1 ? slide_for<1>(call) : slide_for<DEPTHWISE_CHANNELS>(call))(
            planes.from(c),
            planes.from(c + taken, lowest),
            filters.from(c),
            reads.get(),
            ends.get(),
            pixels,
            sink.from(c, pixel));
      }
    }
  }
}
} // namespace inductor_cpu
} // namespace

extern "C" void inductor_cpu_depthwise(
    void* const* tensors,
    const OperandGeometry* geometries,
    const int64_t* args,
    const int64_t* dynamic) {
  using namespace inductor_cpu;
  WindowCall call(tensors, geometries, args, dynamic);
  const auto [images, channels, height, width] = call.out.sizes;
  if (!images || !channels || !call.pixels) {
    return;
  }
  if (call.weight && !has_dense_planes(*call.weight)) {
    make_dense(*call.weight, call.copies[2]);
  }
  const int64_t work = channels * call.pixels * call.taps;
  call.shares = shares_for_threads(
      images,
      std::min(
          channels / DEPTHWISE_CHANNELS, work / DEPTHWISE_WORK_PER_THREAD));
  call.run(
      depthwise_tasks,
      images * call.shares,
      call.shares > 1 ? 1 : 1 + DEPTHWISE_WORK_PER_THREAD / (work + 1));
}
#endif
