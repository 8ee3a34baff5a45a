#ifndef OPS_CORE_EXECUTABLE_H_
#define OPS_CORE_EXECUTABLE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "ops/core/problem.h"

namespace convxla {

class Device;

// One algorithm, compiled for one problem. Any number of threads may run it at once.
class Executable {
 public:
  struct Needs {
    // The expected work, comparable among one device's algorithms. On CPU it is in cycles.
    double cost = 0;
    int64_t scratch_bytes = 0;
    // If not 0, Run() reads Operands::kept_filter, which Prepare() has filled.
    int64_t kept_bytes = 0;
  };

  virtual ~Executable() = default;

  const Needs& needs() const { return needs_; }

  // Executables with equal formats make the same bytes of one filter, and so can share them.
  virtual std::string KeptFormat() const { return ""; }
  virtual void Prepare(const void* /*filter*/, void* /*kept*/, Device&) const {}

  // Writes every element of the result, and nothing else but scratch. Throws if it can't launch.
  virtual void Run(const Operands& operands, void* scratch, Device& device) const = 0;

 protected:
  Needs needs_;
};

// An executable that prepares no filter, and calls run(operands, scratch, device).
template <class Function>
std::unique_ptr<Executable> MakeExecutable(Executable::Needs needs, Function run) {
  class FromFunction : public Executable {
   public:
    FromFunction(Needs needs, Function run) : run_(std::move(run)) { needs_ = needs; }
    void Run(const Operands& operands, void* scratch, Device& device) const override {
      run_(operands, scratch, device);
    }

   private:
    Function run_;
  };
  return std::make_unique<FromFunction>(needs, std::move(run));
}

}  // namespace convxla

#endif  // OPS_CORE_EXECUTABLE_H_
