// softmax(query @ key.T * scale + mask) @ value in float32, for each batch and
// head. A query that may see no key gives zeros.
//
// Tensors: the result, which aliases no other, then query, key, value and
// perhaps an additive mask, with any strides. Several heads of the query may
// share one of the key and value.
//
// Options: the lengths of the four lists, then causal and the bits of the
// scale.
#ifndef INDUCTOR_CPU_ATTENTION
#define INDUCTOR_CPU_ATTENTION
#include "product.h"
namespace {
namespace inductor_cpu {
// Each column of `scores` is a query, so no sum runs across a vector. The mask
// has a row for each query.
INDUCTOR_APART static void softmax_of_columns(
    const Matrix<float>& scores,
    const Matrix<float>& mask,
    float scale,
    int64_t causal_from) {
  const Vec lowest(-INFINITY), zero(0.f),
      queries = Vec::arange(float(causal_from), 1.f);
  Vec top = lowest, sum = zero;
  alignas(64) float added[MAX_KEYS_ACROSS_QUERIES * W];
  if (mask.data && mask.row_step) {
    copy_matrix(mask.t(), {added, W}, true);
  }
  for (int64_t key = 0; key < scores.rows; key++) {
    Vec score = load(scores.at(key, 0), scores.cols) * Vec(scale);
    if (mask.data) {
      score = score +
          (mask.row_step ? Vec::loadu(added + key * W) : Vec(*mask.at(0, key)));
    }
    score = Vec::blendv(score, lowest, queries < Vec(float(key)));
    score.store(scores.at(key, 0));
    top = at::vec::maximum(top, score);
  }
  // As in ATen, a query that may see no key gives zeros.
  const Vec sees_none = top == lowest;
  top = Vec::blendv(top, zero, sees_none);
  for (int64_t key = 0; key < scores.rows; key++) {
    const Vec weight = exponential(Vec::loadu(scores.at(key, 0)) - top);
    weight.store(scores.at(key, 0));
    sum = sum + weight;
  }
  const Vec share = Vec::blendv(Vec(1.f) / sum, zero, sees_none);
  for (int64_t key = 0; key < scores.rows; key++) {
    (Vec::loadu(scores.at(key, 0)) * share).store(scores.at(key, 0));
  }
}

// One query, which sees the first `seen` of `keys`. The row is filled up to
// whole vectors. The mask has a row for that query.
INDUCTOR_APART static void softmax_of_row(
    float* scores,
    int64_t keys,
    int64_t seen,
    const Matrix<float>& mask,
    float scale) {
  const Vec lowest(-INFINITY);
  Vec tops = lowest, sums(0.f);
  for (int64_t key = 0; key < seen; key += W) {
    const int64_t count = std::min(W, seen - key);
    Vec score = Vec::loadu(scores + key) * Vec(scale);
    if (mask.data && mask.col_step == 1) {
      score = score + load(mask.at(0, key), count);
    } else if (mask.data) {
      float dense[W];
      copy_strided(mask.at(0, key), mask.col_step, dense, 1, count);
      score = score + load(dense, count);
    }
    if (count < W) {
      score =
          Vec::blendv(lowest, score, Vec::arange(0.f, 1.f) < Vec(float(count)));
    }
    score.store(scores + key);
    tops = at::vec::clamp_min(tops, score); // a NaN shows in the sum
  }
  const float top = at::vec::vec_reduce_all<float>(
      [](Vec a, Vec b) { return at::vec::clamp_min(a, b); }, tops);
  const Vec offset(top == -INFINITY ? 0.f : top);
  for (int64_t key = 0; key < seen; key += W) {
    const Vec weight = exponential(Vec::loadu(scores + key) - offset);
    weight.store(scores + key);
    sums = sums + weight;
  }
  const float sum =
      at::vec::vec_reduce_all<float>([](Vec a, Vec b) { return a + b; }, sums);
  const Vec share(sum == 0 ? 0.f : 1 / sum);
  for (int64_t key = 0; key < keys; key += W) {
    (key < seen ? Vec::loadu(scores + key) * share : Vec(0.f))
        .store(scores + key);
  }
}

struct AttentionCall : Call {
  using Call::Call;
  int64_t queries_per_task, tasks_per_head;

  Matrix<float> head(int64_t index, int64_t batch, int64_t head) const {
    const int64_t heads = operands[0].sizes[1], own = operands[index].sizes[1];
    return lane<float>(
        index, 1, own == heads ? head : head * own / heads, batch);
  }
};

INDUCTOR_APART static void
attention_tasks(int64_t begin, int64_t end, void* context) {
  const auto& call = static_cast<AttentionCall&>(*(Call*)context);
  const int64_t has_mask = call.args[3], is_causal = call.args[4];
  const float scale = c10::bit_cast<float>(int32_t(call.args[5]));
  const auto [batches, heads, queries, width] = call.operands[0].sizes;
  const int64_t keys = call.operands[2].sizes[2], step = round_up(keys, W);
  const bool is_across =
      keys <= MAX_KEYS_ACROSS_QUERIES && queries > MAX_DOT_ROWS;
  const Scratch storage(step * (is_across ? W : call.queries_per_task));
  for (int64_t task = begin; task < end; task++) {
    const uint32_t index = uint32_t(task) / uint32_t(call.tasks_per_head);
    const int64_t batch = index / uint32_t(heads),
                  head = index % uint32_t(heads);
    const auto out = call.head(0, batch, head), q = call.head(1, batch, head),
               k = call.head(2, batch, head), v = call.head(3, batch, head);
    const auto mask = has_mask ? call.head(4, batch, head) : Matrix<float>{};
    const int64_t first = (task - index * call.tasks_per_head) *
        call.queries_per_task,
                  last = std::min(queries, first + call.queries_per_task);
    for (int64_t row = first, rows; row < last; row += rows) {
      rows = is_across ? std::min(W, last - row) : last - row;
      const int64_t seen = is_causal ? std::min(keys, row + rows) : keys;
      const Matrix<float> scores{
          storage.data, rows, seen, is_across ? 1 : step, is_across ? W : 1};
      const auto some = q.part(row, rows, 0, q.cols),
                 visible = k.part(0, seen, 0, k.cols);
      if (is_across) {
        multiply_blocks(visible, some.t(), {{storage.data, W}});
        softmax_of_columns(
            scores.t(),
            mask.part(row, rows, 0, seen),
            scale,
            is_causal ? row : keys);
      } else {
        multiply(some, visible.t(), scores);
        for (int64_t r = 0; r < rows; r++) {
          softmax_of_row(
              scores.at(r, 0),
              seen,
              is_causal ? std::min(seen, row + r + 1) : seen,
              mask.part(row + r, 1, 0, seen),
              scale);
        }
      }
      multiply(
          scores, v.part(0, seen, 0, width), out.part(row, rows, 0, width));
    }
  }
}
} // namespace inductor_cpu
} // namespace

extern "C" void inductor_cpu_attention(
    void* const* tensors,
    const OperandGeometry* geometries,
    const int64_t* args,
    const int64_t* dynamic) {
  using namespace inductor_cpu;
  AttentionCall call(tensors, geometries, args, dynamic, 4);
  const auto [batch, heads, queries, width] = call.operands[0].sizes;
  if (!queries || !width) {
    return;
  }
  call.queries_per_task =
      even_part(queries, args[4] ? CAUSAL_QUERIES_PER_TASK : QUERIES_PER_TASK);
  call.tasks_per_head = ceil_div(queries, call.queries_per_task);
  const int64_t work =
      (W + call.queries_per_task) * (W + width) * call.operands[2].sizes[2];
  call.run(
      attention_tasks,
      batch * heads * call.tasks_per_head,
      1 + ATTENTION_WORK_PER_THREAD / (work + 1));
}
#endif
