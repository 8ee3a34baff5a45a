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

  void ComputeOrThrow(tf::OpKernelContext* context) const override {
    const Geometry& geometry = attributes_.geometry;
    const Shape input = ToShape(context->input(0).shape()),
                filter = ToShape(context->input(1).shape());
    const Shape output = OutputShape(geometry, input, filter);
    const Problem problem = MakeProblem(Kind::kFused, attributes_.type, geometry, input, filter,
                                        nullptr, attributes_.epilogue);
    std::vector<Term> terms;
    int side_inputs = 0;
    bool fits = true;
    for (int i = 0; i < terms_.count(); ++i) {
      const tf::Tensor& tensor = context->input(2 + i);
      const bool factor = i < terms_.factors;
      terms.push_back({tensor.data(), ToDType(tensor.dtype()), ToShape(tensor.shape()), factor,
                       factor ? 1 : terms_.weights[i - terms_.factors]});
      const Extent extent = ExtentOf(geometry, terms.back().shape, output);
      fits &= extent == Extent::kPerChannel ||
              (extent == Extent::kWhole && !factor && ++side_inputs == 1);
    }
    fits ? RunFused(context, problem, terms, output)
         : RunApart(context, problem, std::move(terms), output);
  }

 private:
  void RunFused(tf::OpKernelContext* context, Problem problem, const std::vector<Term>& terms,
                const Shape& output) const {
    Operands operands{context->input(0).data(), context->input(1).data(),
                      AllocateOutput(context, output)};
    operands.slope = attributes_.slope;
    Epilogue& epilogue = problem.epilogue;
    std::vector<Term> factors = {{&kOne, DType::kF32, {}, false, 1}}, biases;
    for (const Term& term : terms) {
      if (ExtentOf(attributes_.geometry, term.shape, output) == Extent::kPerChannel) {
        const bool scalar = std::all_of(term.shape.begin(), term.shape.end(),
                                        [](int64_t size) { return size == 1; });
        (term.multiplies ? factors : biases).push_back(term);
        (term.multiplies ? factors : biases).back().shape = {scalar ? 1 : problem.out_channels};
      } else {
        epilogue.side_input = true;
        epilogue.side_type = term.type;
        operands.side_input = const_cast<void*>(term.data);
        operands.side_scale = term.weight;
      }
    }
    // Doubles have room for either type of vector.
    std::vector<double> scale(problem.out_channels), bias(problem.out_channels);
    Problem combine = problem;
    combine.epilogue = {};
    combine.epilogue.out_type = problem.vector_type();
    if ((epilogue.channel_scale = factors.size() > 1)) {
      ApplyTerms(combine, 0, factors, {problem.out_channels}, operands.channel_scale = scale.data(),
                 0, !scale.empty());
    }
    if ((epilogue.bias = !biases.empty())) {
      ApplyTerms(combine, 0, biases, {problem.out_channels}, operands.bias = bias.data(), 0,
                 !bias.empty());
    }
    problem.Validate();
    Launch(context, problem, operands);
  }

  void RunApart(tf::OpKernelContext* context, const Problem& problem, std::vector<Term> terms,
                const Shape& output) const {
    Shape shape = output;
    for (const Term& term : terms) shape = Broadcast(shape, term.shape);
    Problem bare = problem;
    bare.epilogue = {};
    bare.epilogue.out_type = DType::kF32;
    if (problem.type != DType::kI8) bare.kind = Kind::kForward;
    tf::Tensor sums;
    Check(context->allocate_temp(tf::DT_UINT8, {bare.output().bytes()}, &sums));
    Launch(context, bare, {context->input(0).data(), context->input(1).data(), sums.data()});

    terms.insert(terms.begin(), {sums.data(), bare.output().type, output, false, 1});
    void* const result = AllocateOutput(context, shape);
    const int64_t elements = context->mutable_output(0)->NumElements();
    if (elements == 0) return;
    context->device()->tensorflow_cpu_worker_threads()->workers->ParallelFor(
        elements / shape.back(), shape.back() * terms.size(), [&](int64_t begin, int64_t end) {
          ApplyTerms(problem, attributes_.slope, terms, shape, result, begin, end);
        });
  }

  static constexpr float kOne = 1;
  Terms terms_;
};

REGISTER_KERNEL_BUILDER(Name("ConvxlaRewrittenConv").Device(tf::DEVICE_CPU), RewrittenKernel);

}  // namespace
}  // namespace convxla
