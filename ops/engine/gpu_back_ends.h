#ifndef OPS_ENGINE_GPU_BACK_ENDS_H_
#define OPS_ENGINE_GPU_BACK_ENDS_H_

#include <string>
#include <vector>

namespace convxla {

// JSON: the back end in use, and for its GPU and each library, the version or why there is none.
std::string SurveyGpu();
// Of every back end, those whose names are known without a GPU.
std::vector<std::string> GpuAlgorithmNames();

}  // namespace convxla

#endif  // OPS_ENGINE_GPU_BACK_ENDS_H_
