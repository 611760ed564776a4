// For each lane, activation(left @ right + bias) in float32.
//
// Tensors: the result, which aliases no other, then lists of left factors,
// right factors and biases, with any strides. A list has a tensor for each
// lane, or one for all.
//
// Options: the lengths of the three lists, then the activation.
#ifndef INDUCTOR_CPU_MATMUL
#define INDUCTOR_CPU_MATMUL
#include "product.h"
namespace {
namespace inductor_cpu {
struct MatmulCall : Call {
  using Call::Call;
  int64_t shares; // of each lane
  bool shares_rows;
};

INDUCTOR_APART static void
matmul_tasks(int64_t begin, int64_t end, void* context) {
  const auto& call = static_cast<MatmulCall&>(*(Call*)context);
  const int64_t *counts = call.args, shares = call.shares;
  for (int64_t task = begin; task < end; task++) {
    const int64_t lane = shares == 1 ? task : task / shares;
    auto out = call.lane<float>(0, 1, lane),
         a = call.lane<float>(1, counts[0], lane);
    auto b = call.lane<float>(1 + counts[0], counts[1], lane);
    auto bias = counts[2]
        ? call.lane<float>(1 + counts[0] + counts[1], counts[2], lane)
        : Matrix<float>{};
    if (shares > 1) {
      const Share all_rows{0, out.rows}, all_cols{0, out.cols};
      const auto [row, rows] = call.shares_rows
          ? share_of(out.rows, task % shares, shares, 4)
          : all_rows;
      const auto [col, cols] = call.shares_rows
          ? all_cols
          : share_of(out.cols, task % shares, shares, LINE);
      out = out.part(row, rows, col, cols),
      bias = bias.part(row, rows, col, cols);
      a = a.part(row, rows, 0, a.cols), b = b.part(0, b.rows, col, cols);
    }
    multiply(a, b, out, bias, Activation(counts[3]));
  }
}
} // namespace inductor_cpu
} // namespace

extern "C" void inductor_cpu_matmul(
    void* const* tensors,
    const OperandGeometry* geometries,
    const int64_t* args,
    const int64_t* dynamic) {
  using namespace inductor_cpu;
  MatmulCall call(tensors, geometries, args, dynamic, 3);
  const auto [one, lanes, rows, cols] = call.operands[0].sizes;
  if (!lanes || !rows || !cols) {
    return;
  }
  const int64_t weight = std::max(cols, W) * call.operands[1].sizes[3];
  const int64_t work = (ROWS_PER_WEIGHT_READ + rows) * weight;
  // Inductor's loops around the call share the rows. But each thread would then
  // read all of a large weight.
  call.shares_rows = rows >= 2 * MIN_ROWS_PER_TASK &&
      (rows >= cols || weight <= MAX_UNPACKED_NUMEL);
  const int64_t per_thread =
      call.shares_rows ? ROW_WORK_PER_THREAD : MATMUL_WORK_PER_THREAD;
  const int64_t most = call.shares_rows
      ? std::min(rows / MIN_ROWS_PER_TASK, work / ROW_WORK_PER_THREAD)
      : std::min(cols / MIN_COLS_PER_TASK, work / MATMUL_WORK_PER_THREAD);
  call.shares = shares_for_threads(lanes, most);
  call.run(
      matmul_tasks,
      lanes * call.shares,
      call.shares > 1 ? 1 : 1 + per_thread / (work + 1));
}
#endif
