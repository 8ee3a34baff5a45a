// What enable() needs of the eager context, which holds the process's functions and their kernels.
#ifndef OPS_BINDINGS_TENSORFLOW_EAGER_FUNCTIONS_H_
#define OPS_BINDINGS_TENSORFLOW_EAGER_FUNCTIONS_H_

#include <functional>
#include <string>

#include "tensorflow/core/framework/function.h"

namespace convxla {

using NodeTest = std::function<bool(const tensorflow::NodeDef&)>;

// Whether the function, or one that it calls, has such a node.
bool Reaches(const tensorflow::FunctionLibraryDefinition& library,
             const tensorflow::FunctionDef& function, const NodeTest& test);

// Has the functions and eager ops that reach such a node instantiated again by their next call. All
// other kernels stay, and no op loses its state. So a function stays as it is too, if it has state
// in kernels that were made before this library was loaded. The result has their names.
std::vector<std::string> ForgetInstances(const NodeTest& test);

// If the library is the eager context's, the copy leaves it when the original does. Any other
// library goes as a whole.
void RemoveWithOriginal(tensorflow::FunctionLibraryDefinition& library, const std::string& original,
                        const std::string& copy);

}  // namespace convxla

#endif  // OPS_BINDINGS_TENSORFLOW_EAGER_FUNCTIONS_H_
