// What a graph tells about whether its filters can be kept.
#ifndef OPS_BINDINGS_TENSORFLOW_FILTER_SOURCES_H_
#define OPS_BINDINGS_TENSORFLOW_FILTER_SOURCES_H_

namespace convxla {

// A boolean attribute that a graph pass gives our nodes just before they run: the graph takes a
// filter gradient, so its filters are about to change.
constexpr char kTrainsAttribute[] = "_convxla_trains";
// Another: the filter is a constant or a resource variable's value, at most reshaped.
constexpr char kKnownSourceAttribute[] = "_convxla_known_filter_source";

// Whether a filter may be changed behind the back of those that hold a reference to it. Reference
// variables and the Inplace ops are the parts of TensorFlow that write so.
bool MayBeWrittenInPlace(bool known_source);

}  // namespace convxla

#endif  // OPS_BINDINGS_TENSORFLOW_FILTER_SOURCES_H_
