// The CPU kernel of what the graph rewriter makes of a convolution and the ops after it.
#include <algorithm>

#include "ops/bindings/tensorflow/broadcast_epilogue.h"
#include "ops/bindings/tensorflow/conv_kernel.h"
#include "xla/tsl/platform/threadpool.h"

namespace convxla {
namespace {

class RewrittenKernel : public ConvKernel {
 public:
  explicit RewrittenKernel(tf::OpKernelConstruction* context) : ConvKernel(context, Kind::kFused) {
    OP_REQUIRES_OK(context, AsStatus([&] { terms_ = Terms(context); }));
  }

 private:
  static constexpr int kFirstTerm = 2;

  struct WithTerms : Planned {
    Problem fused;            // With the activation, and none of the terms.
    Shape output;             // The convolution's, which the terms may broadcast further.
    std::vector<Term> terms;  // Without their data.
    bool fits = true;         // Whether they are all in the engine's epilogue.
    int side_input = -1;      // Which of them that is, if they fit.
  };

  std::shared_ptr<Planned> Plan(tf::OpKernelContext* context) override {
    const Geometry& geometry = attributes_.geometry;
    const Shape input = ToShape(context->input(0).shape()),
                filter = ToShape(context->input(1).shape());
    const auto planned = std::make_shared<WithTerms>();
    planned->output = OutputShape(geometry, input, filter);
    planned->fused = MakeProblem(Kind::kFused, attributes_.type, geometry, input, filter, nullptr,
                                 attributes_.epilogue);
    Problem problem = planned->fused;
    Shape result = planned->output;
    for (int i = 0; i < terms_.count(); ++i) {
      const tf::Tensor& tensor = context->input(kFirstTerm + i);
      const bool factor = i < terms_.factors;
      const Term term = {nullptr, ToDType(tensor.dtype()), ToShape(tensor.shape()), factor,
                         factor ? 1 : terms_.weights[i - terms_.factors]};
      planned->terms.push_back(term);
      result = Broadcast(result, term.shape);
      const Extent extent = ExtentOf(geometry, term.shape, planned->output);
      if (extent == Extent::kPerChannel) {
        (factor ? problem.epilogue.channel_scale : problem.epilogue.bias) = true;
      } else if (extent == Extent::kWhole && !factor && planned->side_input < 0) {
        planned->side_input = i;
        problem.epilogue.side_input = true;
        problem.epilogue.side_type = term.type;
      } else {
        planned->fits = false;
      }
    }
    if (!planned->fits) problem = problem.WithoutEpilogue(DType::kF32);
    problem.Validate();
    return Complete(planned, problem, result);
  }

  void Run(tf::OpKernelContext* context, const Planned& given, void* result) override {
    const auto& planned = static_cast<const WithTerms&>(given);
    if (planned.fits) return RunFused(context, planned, result);
    RunApart(context, planned, result);
  }

  void RunFused(tf::OpKernelContext* context, const WithTerms& planned, void* result) {
    Operands operands{context->input(0).data(), context->input(1).data(), result};
    operands.slope = attributes_.slope;
    thread_local std::vector<double> scale_room, bias_room;
    const Problem& problem = planned.fused;
    ChannelVector scale(problem.vector_type(), problem.out_channels, scale_room);
    ChannelVector bias(problem.vector_type(), problem.out_channels, bias_room);
    for (int i = 0; i < terms_.count(); ++i) {
      const Term& term = planned.terms[i];
      void* const data = context->input(kFirstTerm + i).data();
      if (i == planned.side_input) {
        operands.side_input = data;
        operands.side_scale = term.weight;
      } else {
        (term.multiplies ? scale : bias).Take(term, data);
      }
    }
    operands.channel_scale = scale.data();
    operands.bias = bias.data();
    Launch(context, planned, operands);
  }

  void RunApart(tf::OpKernelContext* context, const WithTerms& planned, void* result) {
    const TensorShape bare = planned.primitive->problem().output();
    tf::Tensor sums;
    Check(context->allocate_temp(tf::DT_UINT8, {bare.bytes()}, &sums));
    Launch(context, planned, {context->input(0).data(), context->input(1).data(), sums.data()});

    std::vector<Term> terms = planned.terms;
    for (int i = 0; i < terms_.count(); ++i) terms[i].data = context->input(kFirstTerm + i).data();
    terms.insert(terms.begin(), {sums.data(), bare.type, planned.output, false, 1});
    const Shape shape = ToShape(planned.result);
    const int64_t elements = planned.result.num_elements();
    if (elements == 0) return;
    context->device()->tensorflow_cpu_worker_threads()->workers->ParallelFor(
        elements / shape.back(), shape.back() * terms.size(), [&](int64_t begin, int64_t end) {
          ApplyTerms(planned.fused, attributes_.slope, terms, shape, result, begin, end);
        });
  }

  Terms terms_;
};

REGISTER_KERNEL_BUILDER(Name("ConvxlaRewrittenConv").Device(tf::DEVICE_CPU), RewrittenKernel);

}  // namespace
}  // namespace convxla
