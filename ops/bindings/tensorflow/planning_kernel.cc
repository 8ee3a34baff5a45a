#include "ops/bindings/tensorflow/planning_kernel.h"

#include "ops/bindings/tensorflow/filter_sources.h"
#include "ops/engine/engine.h"
#include "tsl/platform/cpu_info.h"
#include "tsl/platform/denormal.h"
#include "tsl/profiler/lib/traceme.h"
#include "xla/stream_executor/stream.h"
#include "xla/tsl/platform/threadpool.h"

namespace convxla {
namespace {

// In training, a convolution's two gradients are ready at once. If each has work for every core,
// they only take turns on them, and spoil each other's caches.
constexpr int kThreadsThatOneOpFills = 8;

template <class Sizes>
void AppendSizes(const tf::Tensor& tensor, const char* name, Sizes& sizes) {
  if (tensor.dims() != 1) {
    Fail(ErrorCode::kInvalidArgument, name, " must be a vector, got shape ",
         ToShape(tensor.shape()));
  }
  const auto append = [&](const auto* data) {
    sizes.insert(sizes.end(), data, data + tensor.NumElements());
  };
  if (tensor.dtype() == tf::DT_INT32) return append(static_cast<const int32_t*>(tensor.data()));
  append(static_cast<const int64_t*>(tensor.data()));
}

// On GPU, memory that is freed is reused only by later work on the same stream.
Allocator AllocatorOf(tf::OpKernelContext* context) {
  return [context](int64_t bytes) -> Memory {
    auto tensor = std::make_shared<tf::Tensor>();
    tf::AllocationAttributes attributes;
    attributes.retry_on_failure = false;
    if (!context->allocate_temp(tf::DT_UINT8, {bytes}, tensor.get(), {}, attributes).ok())
      return nullptr;
    return Memory(tensor, tensor->data());
  };
}

}  // namespace

std::unique_ptr<Device> CpuDeviceOf(tf::OpKernelContext* context) {
  const auto* workers = context->device()->tensorflow_cpu_worker_threads();
  const auto schedule = [pool = workers->workers](std::function<void()> task) {
    pool->Schedule(std::move(task));
  };
  return MakeCpuDevice({workers->num_threads, schedule, workers->workers->AsEigenThreadPool()},
                       AllocatorOf(context));
}

PlanningKernel::PlanningKernel(tf::OpKernelConstruction* context)
    : OpKernel(context), on_gpu_(context->device_type() == tf::DEVICE_GPU), watches_(num_inputs()) {
  tf::TryGetNodeAttr(def(), kTrainsAttribute, &trains_);
  tf::TryGetNodeAttr(def(), kKnownSourcesAttribute, &known_sources_);
  known_sources_.resize(num_inputs());
  if (context->device_type() == tf::DEVICE_CPU) {
    const int threads = context->device()->tensorflow_cpu_worker_threads()->num_threads;
    runs_in_turn_ =
        trains_ && threads >= tsl::port::NumSchedulableCPUs() && threads <= kThreadsThatOneOpFills;
  }
  bool in_model = false;
  if (tf::TryGetNodeAttr(def(), kInModelAttribute, &in_model) && in_model)
    timing_ = Timing::kOnBudget;
}

void PlanningKernel::Compute(tf::OpKernelContext* context) {
  // TensorFlow puts an op that runs in turn only in its most verbose profiles.
  using tsl::profiler::TraceMe;
  std::optional<TraceMe> trace;
  if (runs_in_turn_ && TraceMe::Active(tsl::profiler::kInfo) &&
      !TraceMe::Active(tsl::profiler::kVerbose))
    trace.emplace([&] { return TraceString(*context, /*verbose=*/false); }, tsl::profiler::kInfo);
  // As TensorFlow's own threads do. A session may run its ops on a thread of the user's.
  const tsl::port::ScopedFlushDenormal flush;
  const absl::Status status = AsStatus([&] { Run(context, *PlannedFor(context)); });
  if (!status.ok()) context->SetStatus(status);
}

std::unique_ptr<Device> PlanningKernel::DeviceOf(tf::OpKernelContext* context) const {
  if (!on_gpu_) return CpuDeviceOf(context);
  void* const stream = context->op_device_context()->stream()->platform_specific_handle().stream;
  return MakeGpuDevice(stream, AllocatorOf(context));
}

void* PlanningKernel::AllocateResult(tf::OpKernelContext* context, const Planned& planned) {
  tf::Tensor* result = nullptr;
  Check(context->forward_input_or_allocate_output(planned.reusable_inputs, 0, planned.result,
                                                  &result));
  return result->data();
}

std::shared_ptr<const PlanningKernel::Planned> PlanningKernel::PlannedFor(
    tf::OpKernelContext* context) {
  Key key;
  for (int i = 0; i < context->num_inputs(); ++i) {
    const tf::Tensor& input = context->input(i);
    key.push_back(input.dims());
    for (int dimension = 0; dimension < input.dims(); ++dimension)
      key.push_back(input.dim_size(dimension));
  }
  for (const auto& [input, name] : sizes_inputs_) AppendSizes(context->input(input), name, key);
  std::unique_lock<std::mutex> lock(mutex_);
  if (const auto* known = planned_.Find(key)) return *known;
  // Requests of known shapes go on meanwhile. If two plan the same shapes, the first plan stays.
  const Timing timing = timing_;
  lock.unlock();
  const std::shared_ptr<const Planned> planned = Plan(context, timing);
  lock.lock();
  timing_ = std::max(timing_, Timing::kNewLayersAtOnce);
  return planned_.Insert(key, planned);
}

Shape PlanningKernel::ShapeOrSizes(tf::OpKernelContext* context, int input) const {
  for (const auto& [index, name] : sizes_inputs_) {
    if (index != input) continue;
    Shape sizes;
    AppendSizes(context->input(input), name, sizes);
    return sizes;
  }
  return ToShape(context->input(input).shape());
}

std::optional<Primitive::Keeping> PlanningKernel::KeepingOf(tf::OpKernelContext* context,
                                                            int input) {
  if (trains_) return std::nullopt;
  const auto buffer = TrustedBuffer(context->input(input), known_sources_[input]);
  return buffer ? std::optional(Primitive::Keeping{&watches_[input], *buffer}) : std::nullopt;
}

}  // namespace convxla
