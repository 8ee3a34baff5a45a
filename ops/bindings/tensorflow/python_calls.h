#ifndef OPS_BINDINGS_TENSORFLOW_PYTHON_CALLS_H_
#define OPS_BINDINGS_TENSORFLOW_PYTHON_CALLS_H_

#include <functional>

namespace convxla {

// Runs code that calls back into Python, and waits for it. Python raises KeyboardInterrupt in
// whatever its main thread runs next, and a callback would swallow it, so another thread does it.
void CallPython(const std::function<void()>& call);

}  // namespace convxla

#endif  // OPS_BINDINGS_TENSORFLOW_PYTHON_CALLS_H_
