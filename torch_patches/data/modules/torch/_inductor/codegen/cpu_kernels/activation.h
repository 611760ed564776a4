// The activations that a kernel applies to its result while that is in the
// cache. NaN stays NaN, and an infinity gives what Inductor's own loop does.
#ifndef INDUCTOR_CPU_ACTIVATION
#define INDUCTOR_CPU_ACTIVATION
#include "common.h"
namespace {
namespace inductor_cpu {
// In the order of ACTIVATIONS in ../../cpu_kernels.py.
enum Activation : int64_t {
  IDENTITY,
  RELU,
  RELU6,
  HARDSWISH,
  SILU,
  GELU,
  GELU_TANH
};

template <typename... Rest>
inline Vec polynomial(Vec x, float constant, Rest... rest) {
  if constexpr (sizeof...(rest)) {
    return at::vec::fmadd(polynomial(x, rest...), x, Vec(constant));
  } else {
    return Vec(constant);
  }
}

// Within 2 ulp, with 0 for denormals. Vec::exp is a call that saves all
// registers, and Vec::exp_u20 loses NaN and infinity.
inline Vec exponential(Vec x) {
  using Ints = at::vec::Vectorized<int32_t>;
  x = at::vec::clamp(x, Vec(-88.f), Vec(89.f));
  const Vec n = (x * Vec(1.44269504f)).round();
  x = at::vec::fmadd(n, Vec(-0.693359375f), x);
  x = at::vec::fmadd(n, Vec(2.12194440e-4f), x);
  const Ints power = at::vec::convert_to_int_of_same_size(n + Vec(127.f))
      << Ints(23);
  return at::vec::cast<float>(power) *
      polynomial(
             x, 1.f, 1.f, 0.49999231f, 0.16667114f, 0.04189011f, 0.00831253f);
}

inline Vec times_sigmoid(Vec x, Vec minus_argument) {
  return x / (Vec(1.f) + exponential(minus_argument));
}

// Formula 7.1.26 of Abramowitz and Stegun, which Vec::erf also uses.
inline Vec gelu(Vec x) {
  const Vec t = Vec(1.f) / polynomial(x.abs(), 1.f, 0.23164189f);
  const Vec tail =
      exponential(x * x * Vec(-0.5f)) * t *
      polynomial(
          t, 0.12741480f, -0.14224837f, 0.71070687f, -0.72657601f, 0.53070271f);
  return x * Vec::blendv(Vec(1.f) - tail, tail, x < Vec(0.f));
}

// In place, on dense rows.
INDUCTOR_APART static void activate(const Matrix<float>& m, Activation kind) {
  const bool is_one_row = m.row_step == m.cols;
  const int64_t rows = is_one_row ? 1 : m.rows,
                cols = is_one_row ? m.rows * m.cols : m.cols;
  const auto map = [&](auto function) {
    for (int64_t row = 0; row < rows; row++) {
      float* at = m.at(row, 0);
      for (int64_t left = cols; left > 0; left -= W, at += W) {
        store(
            function(left < W ? load(at, left) : Vec::loadu(at)),
            at,
            std::min(W, left));
      }
    }
  };
  const Vec zero(0.f), ceiling(kind == RELU ? INFINITY : 6.f);
  if (kind == RELU || kind == RELU6) {
    map([&](Vec x) { return at::vec::clamp(x, zero, ceiling); });
  } else if (kind == HARDSWISH) {
    map([&](Vec x) {
      return x * at::vec::clamp(polynomial(x, 0.5f, 1.f / 6), zero, Vec(1.f));
    });
  } else if (kind == SILU) {
    map([](Vec x) { return times_sigmoid(x, x.neg()); });
  } else if (kind == GELU) {
    map([](Vec x) { return gelu(x); });
  } else if (kind == GELU_TANH) {
    map([](Vec x) {
      return times_sigmoid(
          x, x * polynomial(x * x, -1.59576912f, -0.07135482f));
    });
  }
}
} // namespace inductor_cpu
} // namespace
#endif
