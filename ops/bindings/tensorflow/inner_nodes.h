// Nodes that another node has taken in, and has serialized in an attribute. The outer node's inputs
// and then their results are numbered, and their own inputs are such numbers.
#ifndef OPS_BINDINGS_TENSORFLOW_INNER_NODES_H_
#define OPS_BINDINGS_TENSORFLOW_INNER_NODES_H_

#include "absl/strings/numbers.h"
#include "ops/bindings/attributes.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace convxla {

struct InnerNode {
  InnerNode(tf::OpKernelConstruction* context, const std::string& serialized) {
    tf::NodeDef node;
    Require(node.ParseFromString(serialized), "a node cannot be read");
    absl::Status status;
    kernel = tf::CreateOpKernel(context->device_type(), context->device(),
                                context->device()->GetAllocator({}), node,
                                context->graph_def_version(), &status);
    Check(status);
    for (int i = 0; i < kernel->num_inputs(); ++i) {
      Require(absl::SimpleAtoi(node.input(i), &inputs.emplace_back()), node.name(), " cannot take ",
              node.input(i));
    }
  }

  std::unique_ptr<tf::OpKernel> kernel;
  std::vector<int> inputs;
};

}  // namespace convxla

#endif  // OPS_BINDINGS_TENSORFLOW_INNER_NODES_H_
