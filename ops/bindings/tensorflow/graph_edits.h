// What goes to the rewriter in Python, and what comes back.
#ifndef OPS_BINDINGS_TENSORFLOW_GRAPH_EDITS_H_
#define OPS_BINDINGS_TENSORFLOW_GRAPH_EDITS_H_

#include "tensorflow/core/graph/graph.h"

namespace convxla {

// A node with its inputs as the graph's edges have them, and without a large constant's values.
tensorflow::NodeDef Outline(const tensorflow::Node& node);

// Outlines of all nodes, each after its inputs. They have their devices, or else `default_device`,
// and their outputs' shapes in the attribute _convxla_shapes. Its library is `small_functions`, and
// shapes are inferred through calls to those.
tensorflow::GraphDef Describe(const tensorflow::Graph& graph,
                              const tensorflow::FunctionLibraryDefinition& small_functions,
                              const std::string& default_device);

// Each of the edits' nodes is added, in place of any that has its name. With no op it only removes
// that one, and with the op "=" it only gives it other inputs. Throws, with the graph as it was, if
// that would not be a graph.
void ApplyEdits(const tensorflow::GraphDef& edits, tensorflow::Graph& graph);

}  // namespace convxla

#endif  // OPS_BINDINGS_TENSORFLOW_GRAPH_EDITS_H_
