#ifndef OPS_ENGINE_REGION_HEADS_H_
#define OPS_ENGINE_REGION_HEADS_H_

#include <memory>

#include "ops/engine/region/region.h"

namespace convxla {

// A step of a program that is not element-wise, with those after it that it does itself.
class Head {
 public:
  virtual ~Head() = default;

  // The step whose value it gives.
  int last() const { return last_; }
  // Null unless it is a convolution or a matrix product.
  virtual const Problem* problem() const { return nullptr; }
  // The same for a part of its problem, whose result begins with the given element of the whole.
  virtual std::unique_ptr<Head> ForPart(const Problem&) const { return nullptr; }

  virtual void Run(const RegionCall& call, const void* source, void* result, Sequel* sequel,
                   int64_t first_element) const = 0;

 protected:
  explicit Head(int last) : last_(last) {}

 private:
  int last_;
};

// It may take in steps up to `root`, and refers to `program`.
std::unique_ptr<Head> MakeHead(const ShapedProgram& program, int head, int root, Timing timing);

}  // namespace convxla

#endif  // OPS_ENGINE_REGION_HEADS_H_
