// For each float32 table, an embedding or, with offsets, an embedding bag; side
// by side. It throws on an index or offset out of range.
//
// Tensors: the result, which has dense rows and aliases no other, then lists of
// tables, int64 indices, int64 offsets and per-sample weights, with any
// strides.
//
// Options: the lengths of the four lists, then mean, the padding index and the
// lanes.
#ifndef INDUCTOR_CPU_LOOKUP
#define INDUCTOR_CPU_LOOKUP
#include "common.h"
namespace {
namespace inductor_cpu {
INDUCTOR_APART static void
lookup_tasks(int64_t begin, int64_t end, void* context) {
  auto& call = *(Call*)context;
  const int64_t *counts = call.args, mean = counts[4], padding = counts[5],
                lanes = counts[6];
  const auto out = call.lane<float>(0, 1, 0);
  for (int64_t task = begin; task < end; task++) {
    const int64_t lane = task % lanes, first = task / lanes * BAGS_PER_TASK;
    const int64_t last = std::min(out.rows, first + BAGS_PER_TASK);
    int64_t list = 1;
    const auto table = call.lane<float>(list, counts[0], lane);
    const auto indices = call.lane<int64_t>(list += counts[0], counts[1], lane);
    list += counts[1];
    const auto offsets = counts[2] ? call.lane<int64_t>(list, counts[2], lane)
                                   : Matrix<int64_t>{};
    const auto scales = counts[3]
        ? call.lane<float>(list + counts[2], counts[3], lane)
        : Matrix<float>{};
    if (counts[3] && scales.cols != indices.cols) {
      call.error = "per_sample_weights must be as long as the indices";
    }
    if (call.error) {
      return;
    }

    for (int64_t bag = first; bag < last; bag++) {
      float* to = out.at(bag, lane * table.cols);
      if (!counts[2]) {
        const int64_t index = *indices.at(0, bag);
        if (uint64_t(index) >= uint64_t(table.rows)) {
          return void(call.error = "index out of bounds");
        }
        copy(table.at(index, 0), table.col_step, to, table.cols);
        continue;
      }
      const int64_t start = *offsets.at(0, bag);
      const int64_t stop =
          bag + 1 < offsets.cols ? *offsets.at(0, bag + 1) : indices.cols;
      if (start < 0 || start > stop || stop > indices.cols ||
          (bag == 0 && start != 0)) {
        return void(
            call.error =
                "offsets must rise from 0 to at most the number of indices");
      }
      for (int64_t col = 0; col < table.cols; col += W) {
        const int64_t count = std::min(W, table.cols - col);
        Vec sum(0.f);
        int64_t taken = 0;
        for (int64_t i = start; i < stop; i++) {
          const int64_t index = *indices.at(0, i);
          if (uint64_t(index) >= uint64_t(table.rows)) {
            return void(call.error = "index out of bounds");
          }
          if (index == padding) {
            continue;
          }
          const float* from = table.at(index, col);
          float dense[W];
          if (!table.has_dense_rows()) {
            copy_strided(from, table.col_step, dense, 1, count);
            from = dense;
          }
          sum = at::vec::fmadd(
              load(from, count), Vec(counts[3] ? *scales.at(0, i) : 1.f), sum);
          taken++;
        }
        store(mean && taken ? sum / Vec(taken) : sum, to + col, count);
      }
    }
  }
}
} // namespace inductor_cpu
} // namespace

extern "C" void inductor_cpu_lookup(
    void* const* tensors,
    const OperandGeometry* geometries,
    const int64_t* args,
    const int64_t* dynamic) {
  using namespace inductor_cpu;
  Call call(tensors, geometries, args, dynamic, 4);
  const auto [one, also_one, bags, cols] = call.operands[0].sizes;
  const int64_t tasks = args[6] * ceil_div(bags, BAGS_PER_TASK);
  const int64_t elements = call.operands[1 + args[0]].sizes[3] * cols;
  call.run(
      lookup_tasks, tasks, 1 + tasks * LOOKUP_WORK_PER_THREAD / (elements + 1));
}
#endif
