// Joins float32 matrices with equally many rows, side by side.
//
// Tensors: the result, which has dense rows and aliases no other, then the
// inputs, with any strides.
//
// Options: the number of inputs.
#ifndef INDUCTOR_CPU_CAT
#define INDUCTOR_CPU_CAT
#include "common.h"
extern "C" void inductor_cpu_cat(
    void* const* tensors,
    const OperandGeometry* geometries,
    const int64_t* args,
    const int64_t* dynamic) {
  using namespace inductor_cpu;
  const Call call(tensors, geometries, args, dynamic, 1);
  const auto out = call.lane<float>(0, 1, 0);
  for (int64_t i = 1, col = 0; i <= args[0]; i++) {
    const auto in = call.lane<float>(i, 1, 0);
    for (int64_t row = 0; row < in.rows; row++) {
      copy(in.at(row, 0), in.col_step, out.at(row, col), in.cols);
    }
    col += in.cols;
  }
}
#endif
