#include "ops/cpu/onednn/primitives.h"

#include <vector>

#include "oneapi/dnnl/dnnl_threadpool_iface.hpp"

namespace convxla::cpu::onednn {
namespace {

// oneDNN divides work for as many threads as the calling thread last told it.
class ScopedConcurrency {
 public:
  explicit ScopedConcurrency(int threads) {
    GetLibrary()->dnnl_threadpool_interop_get_max_concurrency(&before_);
    GetLibrary()->dnnl_threadpool_interop_set_max_concurrency(threads);
  }
  ScopedConcurrency(const ScopedConcurrency&) = delete;
  ~ScopedConcurrency() { GetLibrary()->dnnl_threadpool_interop_set_max_concurrency(before_); }

 private:
  int before_ = 1;
};

class Pool : public dnnl::threadpool_interop::threadpool_iface {
 public:
  Pool(const Call& call, int threads) : call_(call), threads_(threads) {}

  int get_num_threads() const override { return threads_; }
  bool get_in_parallel() const override { return in_task_; }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}
  void parallel_for(int tasks, const std::function<void(int, int)>& body) override {
    call_.ParallelFor(tasks, in_task_ ? 1 : threads_, [&](int64_t task, int) {
      const bool nested = std::exchange(in_task_, true);
      body(static_cast<int>(task), tasks);
      in_task_ = nested;
    });
  }

 private:
  static inline thread_local bool in_task_ = false;
  const Call& call_;
  int threads_;
};

dnnl_data_type_t TypeOf(DType type) {
  return type == DType::kF32 ? dnnl_f32 : type == DType::kF16 ? dnnl_f16 : dnnl_bf16;
}

// Sizes and strides in oneDNN's order, which has the spatial dimensions last.
struct Dimensions {
  void Add(int64_t size, int64_t stride) {
    sizes[count] = size;
    strides[count++] = stride;
  }
  int count = 0;
  dnnl_dims_t sizes{}, strides{};
};

Owned<dnnl_memory_desc> Tagged(const Dimensions& dimensions, DType type, dnnl_format_tag_t tag) {
  const Library& library = *GetLibrary();
  return Make("describing a tensor", library.dnnl_memory_desc_destroy,
              library.dnnl_memory_desc_create_with_tag, dimensions.count, dimensions.sizes,
              TypeOf(type), tag);
}

Owned<dnnl_memory_desc> Image(const TensorShape& shape, int rank, DType type) {
  constexpr dnnl_format_tag_t kChannelsLast[] = {dnnl_nwc, dnnl_nhwc, dnnl_ndhwc};
  Dimensions dimensions;
  for (const int i : {0, 4}) dimensions.Add(shape.sizes[i], shape.strides[i]);
  for (int i = 4 - rank; i < 4; ++i) dimensions.Add(shape.sizes[i], shape.strides[i]);
  return Tagged(dimensions, type, kChannelsLast[rank - 1]);
}

Dimensions FilterDimensions(const Problem& problem) {
  const TensorShape filter = problem.filter();
  Dimensions dimensions;
  if (problem.groups > 1) dimensions.Add(problem.groups, problem.group_out_channels());
  dimensions.Add(problem.group_out_channels(), 1);
  dimensions.Add(problem.group_in_channels(), filter.strides[3]);
  for (int i = 3 - problem.rank; i < 3; ++i) dimensions.Add(filter.sizes[i], filter.strides[i]);
  return dimensions;
}

}  // namespace

Operation Operation::Convolution(const Problem& problem, DType sums, int threads) {
  const Library& library = *GetLibrary();
  const ScopedConcurrency concurrency(threads);
  const auto input = Image(problem.input(), problem.rank, problem.type);
  const auto filter = Tagged(FilterDimensions(problem), problem.type, dnnl_format_tag_any);
  const auto output = Image(problem.output(), problem.rank, sums);
  dnnl_dims_t strides, gaps, low, high;
  for (int i = 0; i < problem.rank; ++i) {
    const Axis& axis = problem.axes[3 - problem.rank + i];
    strides[i] = axis.stride;
    gaps[i] = axis.dilation - 1;
    low[i] = axis.pad_low;
    high[i] = axis.pad_high;
  }
  constexpr char kDoing[] = "looking for a convolution";
  const auto destroy = library.dnnl_primitive_desc_destroy;
  auto forward =
      Make(kDoing, destroy, library.dnnl_convolution_forward_primitive_desc_create, library.engine,
           problem.is_forward() ? dnnl_forward_inference : dnnl_forward_training,
           dnnl_convolution_direct, input.get(), filter.get(), nullptr, output.get(), strides, gaps,
           low, high, library.own_scratch);
  if (problem.is_forward()) return {std::move(forward), threads};
  if (problem.kind == Kind::kBackwardInput) {
    return {Make(kDoing, destroy, library.dnnl_convolution_backward_data_primitive_desc_create,
                 library.engine, dnnl_convolution_direct, input.get(), filter.get(), output.get(),
                 strides, gaps, low, high, forward.get(), library.own_scratch),
            threads};
  }
  return {Make(kDoing, destroy, library.dnnl_convolution_backward_weights_primitive_desc_create,
               library.engine, dnnl_convolution_direct, input.get(), filter.get(), nullptr,
               output.get(), strides, gaps, low, high, forward.get(), library.own_scratch),
          threads};
}

Operation Operation::FilterCopy(const Problem& problem, const Operation& convolution) {
  const Library& library = *GetLibrary();
  const ScopedConcurrency concurrency(convolution.threads_);
  const Dimensions dimensions = FilterDimensions(problem);
  const auto callers = Make("describing a filter", library.dnnl_memory_desc_destroy,
                            library.dnnl_memory_desc_create_with_strides, dimensions.count,
                            dimensions.sizes, TypeOf(problem.type), dimensions.strides);
  const bool gradient = problem.kind == Kind::kBackwardFilter;
  const_dnnl_memory_desc_t from = callers.get();
  const_dnnl_memory_desc_t to =
      convolution.Tensor(gradient ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS);
  if (gradient) std::swap(from, to);
  return {Make("looking for a filter's copy", library.dnnl_primitive_desc_destroy,
               library.dnnl_reorder_primitive_desc_create, from, library.engine, to, library.engine,
               nullptr),
          convolution.threads_};
}

const_dnnl_memory_desc_t Operation::Tensor(int role) const {
  return GetLibrary()->dnnl_primitive_desc_query_md(description_.get(), dnnl_query_exec_arg_md,
                                                    role);
}

std::string Operation::implementation() const {
  const char* name = "";
  Check(GetLibrary()->dnnl_primitive_desc_query(description_.get(), dnnl_query_impl_info_str, 0,
                                                &name),
        "naming an implementation");
  return name;
}

int64_t Operation::bytes(int role) const {
  return GetLibrary()->dnnl_memory_desc_get_size(Tensor(role));
}

std::string Operation::layout(int role) const {
  size_t size = 0;
  const auto read = [&](void* to) {
    Check(GetLibrary()->dnnl_memory_desc_get_blob(static_cast<uint8_t*>(to), &size, Tensor(role)),
          "reading a layout");
  };
  read(nullptr);
  std::string blob(size, 0);
  read(blob.data());
  return blob;
}

void Operation::Run(const Call& call, std::initializer_list<Argument> arguments,
                    void* scratch) const {
  const Library& library = *GetLibrary();
  const ScopedConcurrency concurrency(threads_);
  std::call_once(generated_, [&] {
    primitive_ = Make("generating code", library.dnnl_primitive_destroy,
                      library.dnnl_primitive_create, description_.get());
  });
  std::vector<Owned<dnnl_memory>> tensors;
  std::vector<dnnl_exec_arg_t> bound;
  const auto bind = [&](int role, const void* data) {
    tensors.push_back(Make("wrapping a tensor", library.dnnl_memory_destroy,
                           library.dnnl_memory_create, Tensor(role), library.engine,
                           const_cast<void*>(data)));
    bound.push_back({role, tensors.back().get()});
  };
  for (const Argument& argument : arguments) bind(argument.role, argument.data);
  if (scratch) bind(DNNL_ARG_SCRATCHPAD, scratch);
  Pool pool(call, threads_);
  const auto stream = Make("making a stream", library.dnnl_stream_destroy,
                           library.dnnl_threadpool_interop_stream_create, library.engine,
                           static_cast<dnnl::threadpool_interop::threadpool_iface*>(&pool));
  Check(library.dnnl_primitive_execute(primitive_.get(), stream.get(), bound.size(), bound.data()),
        "running");
}

}  // namespace convxla::cpu::onednn
