// A few ops have their state in their kernels, such as a seeded random op its place in the
// sequence. enable() and disable() have functions instantiated again, and the new instance takes
// those kernels over from the old one.
#ifndef OPS_BINDINGS_TENSORFLOW_KERNEL_STATE_H_
#define OPS_BINDINGS_TENSORFLOW_KERNEL_STATE_H_

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "tensorflow/core/framework/function.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace convxla {

bool HasStateInKernel(const tensorflow::NodeDef& node);

// Whether the node's kernel must be made by MakeLastingKernel().
bool NeedsLastingKernel(const tensorflow::NodeDef& node);
// Throws Error.
std::unique_ptr<tensorflow::OpKernel> MakeLastingKernel(
    tensorflow::FunctionLibraryRuntime& runtime,
    const std::shared_ptr<const tensorflow::NodeProperties>& node);

// Whether any kernel of that function was made in that way, and still exists.
bool HasLastingKernels(const std::string& function);
// Holds those of these functions on these devices for their next instances. A session has devices
// of its own. It lets go of any that were being held for a function that has left the library.
void HoldLastingKernels(const std::set<std::string>& functions,
                        const tensorflow::FunctionLibraryDefinition& library,
                        const std::vector<tensorflow::Device*>& devices);

}  // namespace convxla

#endif  // OPS_BINDINGS_TENSORFLOW_KERNEL_STATE_H_
