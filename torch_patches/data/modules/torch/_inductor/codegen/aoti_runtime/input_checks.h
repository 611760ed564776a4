// Checks the inputs of one call of a compiled model. cpp_input_checks.py writes
// this file into the wrapper, inside torch::aot_inductor, and the calls that
// use it. So it can include nothing: <torch/csrc/inductor/aoti_include/cpu.h>,
// or that of another device, comes before it.
//
// A failed check throws, and frees the inputs, which the call owns. An input
// with other strides than the model was compiled for is replaced by a copy. If
// the model writes to that copy, it is copied back when the call returns.
namespace {

// Only if the variable is set does the wrapper also assert the strides of its
// buffers.
[[maybe_unused]] bool _check_aoti_runtime_check_inputs_env() {
  static const char* const setting = std::getenv("AOTI_RUNTIME_CHECK_INPUTS");
  return setting && setting[0] != '0';
}

struct CheckedInput {
  const char* name;
  const int64_t* sizes;
  const int64_t* strides;
};

class InputChecks {
 public:
  using Sizes = std::initializer_list<int64_t>;
  using Run = void(InputChecks&, CheckedInput*);

  InputChecks(AtenTensorHandle* handles, size_t count, Run* run)
      : handles_(handles) {
    static const char* const setting = std::getenv("AOTI_RUNTIME_CHECK_INPUTS");
    if (setting && setting[0] == '0') {
      return;
    }
    try {
      CheckedInput few[kFewInputs];
      std::vector<CheckedInput> many(count > kFewInputs ? count : 0);
      inputs_ = count > kFewInputs ? many.data() : few;
      run(*this, inputs_);
    } catch (...) {
      for (size_t i = 0; i < count; i++) {
        aoti_torch_delete_tensor_object(std::exchange(handles[i], nullptr));
      }
      throw;
    }
  }

  ~InputChecks() noexcept(false) {
    for (auto& [original, copy] : written_) {
      if (std::uncaught_exceptions() == 0) {
        AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_copy_(original, copy, 0));
      }
    }
  }

  AOTI_NOINLINE void expect_tensor(
      size_t index,
      const char* name,
      int32_t dtype,
      int32_t device_type,
      int64_t rank,
      const char* description) {
    const AtenTensorHandle tensor = handles_[index];
    inputs_[index].name = name;
    int32_t found;
    int64_t found_rank;
    if (aoti_torch_get_layout(tensor, &found) ||
        found != aoti_torch_layout_strided()) {
      fail(index, "has another layout: expected a dense tensor");
    }
    if (aoti_torch_get_dtype(tensor, &found) || found != dtype) {
      fail(index, "has another dtype: expected ", description);
    }
    if (aoti_torch_get_device_type(tensor, &found) || found != device_type) {
      fail(index, "is on another device: expected ", description);
    }
    if (aoti_torch_get_dim(tensor, &found_rank) || found_rank != rank) {
      fail(index, "has another number of dimensions: expected ", description);
    }
    read_geometry(index);
  }

  AOTI_NOINLINE void expect_sizes(size_t index, Sizes sizes) const {
    const int64_t* found = inputs_[index].sizes;
    for (size_t dim = 0; dim < sizes.size(); dim++) {
      if (found[dim] != sizes.begin()[dim]) {
        fail_size(index, dim, sizes.begin()[dim]);
      }
    }
  }

  AOTI_NOINLINE void
  give_strides(size_t index, Sizes strides, bool is_written) {
    const CheckedInput& input = inputs_[index];
    bool differs = false;
    for (size_t dim = 0; dim < strides.size(); dim++) {
      if (input.sizes[dim] == 0) {
        return;
      }
      differs |=
          input.sizes[dim] != 1 && input.strides[dim] != strides.begin()[dim];
    }
    if (differs) {
      replace_with_copy(index, strides, is_written);
    }
  }

  int64_t storage_offset(size_t index) const {
    int64_t offset;
    AOTI_TORCH_ERROR_CODE_CHECK(
        aoti_torch_get_storage_offset(handles_[index], &offset));
    return offset;
  }

  bool are_apart(size_t first, size_t second) const {
    void *a, *b;
    AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_get_data_ptr(handles_[first], &a));
    AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_get_data_ptr(handles_[second], &b));
    return a != b || a == nullptr;
  }

  static void expect(bool guard, const char* message) {
    if (!guard) {
      throw std::runtime_error(message);
    }
  }

  // Python's % and //. Guards compute in double, which holds every size
  // exactly.
  static double modulo(double a, double b) {
    expect(
        b != 0 && std::abs(a) <= 0x1p53,
        "Guard failed: it divides by zero, or a number that is too large");
    const double rest = std::fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
  }

  static double floor_divide(double a, double b) {
    return std::nearbyint((a - modulo(a, b)) / b);
  }

 private:
  static constexpr size_t kFewInputs = 64;

  void read_geometry(size_t index) {
    int64_t *sizes, *strides;
    if (aoti_torch_get_sizes(handles_[index], &sizes) ||
        aoti_torch_get_strides(handles_[index], &strides)) {
      fail(index, "has another layout: expected a dense tensor");
    }
    inputs_[index].sizes = sizes;
    inputs_[index].strides = strides;
  }

  static bool overlaps(const int64_t* sizes, Sizes strides) {
    const int64_t* steps = strides.begin();
    for (size_t dim = 0; dim < strides.size(); dim++) {
      int64_t extent = 1;
      for (size_t inner = 0; inner < strides.size(); inner++) {
        if (inner != dim && steps[inner] <= steps[dim]) {
          extent += (sizes[inner] - 1) * steps[inner];
        }
      }
      if (sizes[dim] > 1 && steps[dim] < extent) {
        return true;
      }
    }
    return false;
  }

  void replace_with_copy(size_t index, Sizes strides, bool is_written) {
    if (overlaps(inputs_[index].sizes, strides)) {
      fail(
          index,
          "is too large for the strides that it shares with another input");
    }
    AtenTensorHandle& handle = handles_[index];
    int32_t dtype, device_type, device_index;
    AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(handle, &dtype));
    AOTI_TORCH_ERROR_CODE_CHECK(
        aoti_torch_get_device_type(handle, &device_type));
    AOTI_TORCH_ERROR_CODE_CHECK(
        aoti_torch_get_device_index(handle, &device_index));
    AtenTensorHandle made;
    AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_empty_strided(
        strides.size(),
        inputs_[index].sizes,
        strides.begin(),
        dtype,
        device_type,
        device_index,
        &made));
    RAIIAtenTensorHandle copy(made);
    AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_copy_(copy, handle, 0));
    RAIIAtenTensorHandle original(std::exchange(handle, copy.release()));
    if (is_written) {
      AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_new_tensor_handle(handle, &made));
      written_.emplace_back(std::move(original), RAIIAtenTensorHandle(made));
    }
    read_geometry(index);
  }

  [[noreturn]] AOTI_NOINLINE void
  fail(size_t index, const char* problem, const char* detail = "") const {
    throw std::runtime_error(
        std::string("Input ") + inputs_[index].name + " " + problem + detail);
  }

  [[noreturn]] AOTI_NOINLINE void
  fail_size(size_t index, size_t dim, int64_t expected) const {
    const std::string problem = "has size " +
        std::to_string(inputs_[index].sizes[dim]) + " in dimension " +
        std::to_string(dim) + ": expected " + std::to_string(expected);
    fail(index, problem.c_str());
  }

  AtenTensorHandle* handles_;
  CheckedInput* inputs_ = nullptr; // only while the checks run
  std::vector<std::pair<RAIIAtenTensorHandle, RAIIAtenTensorHandle>> written_;
};

} // namespace
