#ifndef OPS_ENGINE_REGION_EPILOGUE_MATCH_H_
#define OPS_ENGINE_REGION_EPILOGUE_MATCH_H_

#include "ops/core/program.h"

namespace convxla {

// A constant, or an input with one value or with one for each channel.
struct ChannelTerm {
  int step = -1;
  bool negated = false;

  explicit operator bool() const { return step >= 0; }
};

// The steps after a convolution that its algorithm can do in registers, in the same order.
struct EpilogueMatch {
  Problem problem;
  int last;  // The step whose value that gives.
  ChannelTerm offset, scale, bias;
  int side_input = -1;  // A step that is an input.
  Operands scalars;
};

// For as many of the steps from a convolution or dense `head` to `root` as fit. With
// `floats_give_int8`, a float32 problem may round its result to int8, as only the CPU's algorithms
// do.
EpilogueMatch MatchEpilogue(const ShapedProgram& program, int head, int root,
                            bool floats_give_int8 = false);

}  // namespace convxla

#endif  // OPS_ENGINE_REGION_EPILOGUE_MATCH_H_
