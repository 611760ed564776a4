// Where a sliding window reads, for convolutions and pooling.
//
// Images have dense rows, and a vector runs along the pixels of the result, on
// into the next row. Padding is never stored: its lanes are left out of a load.
//
// Tensors: the result, which is dense and aliases no other, then four lists,
// with any strides: the images, and for a convolution its weight, perhaps an
// addend, and vectors with an element for each channel.
//
// Options: the lengths of the lists, the fields of `Options`, and a Step for
// each vector.
#ifndef INDUCTOR_CPU_WINDOW
#define INDUCTOR_CPU_WINDOW
#include "tiles.h"
namespace {
namespace inductor_cpu {
struct Options {
  struct {
    int64_t y, x;
  } size, stride, padding, dilation;
  int64_t sides, groups; // an image with one side is one row
  Activation activation;
  int64_t epsilon_bits;
};

// What is done to the sums with a vector. NORMALIZE multiplies them by
// rsqrt(vector + epsilon).
enum Step : int64_t { ADD, SUB, MUL, NORMALIZE };

// Points `x` to a dense copy of itself, which `storage` then owns.
INDUCTOR_APART static void make_dense(
    Operand& x,
    std::unique_ptr<float[]>& storage) {
  const auto [a, b, c, d] = x.sizes;
  storage.reset(new float[a * b * c * d]);
  for (int64_t row = 0; row < a * b * c; row++) {
    const float* from = (float*)x.data + row / c / b * x.strides[0] +
        row / c % b * x.strides[1] + row % c * x.strides[2];
    copy_strided(from, x.strides[3], &storage[row * d], 1, d);
  }
  x = {storage.get(), {a, b, c, d}, {b * c * d, c * d, d, 1}};
}

inline bool has_stride(const Operand& x, int dim, int64_t stride) {
  return x.sizes[dim] == 1 || x.strides[dim] == stride;
}

inline bool has_dense_planes(const Operand& x) {
  return has_stride(x, 3, 1) && has_stride(x, 2, x.sizes[3]);
}

// A load for one tap and one vector of the result. With a stride of 2, `lanes`
// covers two vectors, of which every other lane is wanted.
struct Read {
  int64_t offset;
  uint32_t lanes;
  int32_t tap;
};

struct WindowCall : Call {
  std::unique_ptr<float[]> copies[3];
  Options window;
  Operand &out, &images;
  Operand *weight, *addend;
  std::unique_ptr<float[]> folded;
  Rows scale, shift;
  const float* images_end;
  int64_t pixels, taps, shares = 1;

  __attribute__((noinline)) WindowCall(
      void* const* tensors,
      const OperandGeometry* geometries,
      const int64_t* args,
      const int64_t* dynamic)
      : Call(tensors, geometries, args, dynamic, 4),
        out(operands[0]),
        images(operands[1]) {
    std::memcpy(&window, args + 4, sizeof(window));
    weight = args[1] ? operands + 2 : nullptr;
    addend = args[2] ? operands + 3 : nullptr;
    if (args[3]) {
      fold(
          operands + 3 + args[2],
          args + 4 + sizeof(window) / sizeof(int64_t),
          args[3]);
    }
    for (Operand* x : {&out, &images, weight, addend}) {
      if (x && window.sides == 1) {
        *x = {
            x->data,
            {x->sizes[1], x->sizes[2], 1, x->sizes[3]},
            {x->strides[1], x->strides[2], 0, x->strides[3]}};
      }
    }
    pixels = out.sizes[2] * out.sizes[3], taps = window.size.y * window.size.x;
    if (!has_dense_planes(images)) {
      make_dense(images, copies[0]);
    }
    images_end =
        planes(&images, images.sizes[0] - 1)
            .at(images.sizes[1] - 1, images.sizes[2] * images.sizes[3]);
    if (addend && !has_dense_planes(*addend)) {
      make_dense(*addend, copies[1]);
    }
  }

  // As ATen's BatchNorm does, makes one scale and one shift of all steps.
  INDUCTOR_APART void
  fold(const Operand* vectors, const int64_t* steps, int64_t count) {
    const int64_t channels = vectors[0].sizes[3],
                  length = round_up(channels, W);
    const Vec epsilon(c10::bit_cast<float>(int32_t(window.epsilon_bits)));
    folded.reset(new float[3 * length]());
    float *scales = folded.get(), *shifts = scales + length,
          *values = shifts + length;
    for (int64_t i = 0; i < count; i++) {
      copy((float*)vectors[i].data, vectors[i].strides[3], values, channels);
      for (int64_t c = 0; c < length; c += W) {
        Vec value = Vec::loadu(values + c);
        const Vec old = Vec::loadu(shifts + c);
        if (steps[i] < MUL) {
          (steps[i] == ADD ? old + value : old - value).store(shifts + c);
          continue;
        }
        value = steps[i] == NORMALIZE ? (value + epsilon).rsqrt() : value;
        (scale.data ? value * Vec::loadu(scales + c) : value).store(scales + c);
        (shift.data ? old * value : old).store(shifts + c);
      }
      (steps[i] < MUL ? shift : scale) = {steps[i] < MUL ? shifts : scales, 1};
    }
  }

  // Whether all from `first` to two vectors after `last` is among the images.
  bool may_touch(const float* first, const float* last) const {
    return first >= images.data && last + 2 * W <= images_end;
  }

  // A row for each channel of an image.
  static Rows planes(const Operand* x, int64_t image) {
    return x ? Rows{(float*)x->data + image * x->strides[0], x->strides[1]}
             : Rows{};
  }

  Sink sink(int64_t image) const {
    return {
        planes(&out, image),
        scale,
        shift,
        planes(addend, image),
        window.activation};
  }

  // Appends the reads for `count` pixels from `pixel`, in the order of the
  // taps. The stride along a row is 1 or 2. There are at most taps * count of
  // them.
  INDUCTOR_APART Read* plan(int64_t pixel, int64_t count, Read* reads) const {
    const int64_t height = images.sizes[2], width = images.sizes[3],
                  across = out.sizes[3];
    const int64_t first_y = pixel / across, first_x = pixel % across,
                  step = window.stride.x;
    int32_t tap = 0;
    for (int64_t ty = 0; ty < window.size.y; ty++) {
      for (int64_t tx = 0; tx < window.size.x; tx++, tap++) {
        const Read* start = reads;
        int64_t y = first_y * window.stride.y + ty * window.dilation.y -
            window.padding.y;
        // `lane` is where this row of the result starts, perhaps before the
        // vector.
        for (int64_t lane = -first_x; lane < count;
             lane += across, y += window.stride.y) {
          const int64_t x =
              tx * window.dilation.x - window.padding.x - lane * step;
          const int64_t from = std::max({lane * step, -x, int64_t(0)}),
                        to = std::min(
                            std::min(lane + across, count) * step, width - x);
          if (y < 0 || y >= height || from >= to) {
            continue;
          }
          const uint32_t lanes = (uint64_t(1) << to) - (uint64_t(1) << from);
          if (reads > start && reads[-1].offset == y * width + x) {
            reads[-1].lanes |= lanes;
          } else {
            *reads++ = {y * width + x, lanes, tap};
          }
        }
      }
    }
    return reads;
  }
};

inline Vec every_other(Vec first, Vec second) {
  return at::vec::deinterleave2(first, second).first;
}
} // namespace inductor_cpu
} // namespace
#endif
