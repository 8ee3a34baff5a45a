// The engine for callers in any language. Problems are in their text form (problem_text.h).
//
// A function that can fail returns null, and convxla_last_error() says why. Otherwise it returns
// JSON, which stays valid until the thread's next call.
#ifndef OPS_ENGINE_C_API_H_
#define OPS_ENGINE_C_API_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// On GPU, tensors must be aligned to 16 bytes, and a problem must have run once before its call
// is captured in a CUDA graph.
typedef struct {
  void *input, *filter, *output, *channel_scale, *bias, *side_input;
  double scale, side_scale, slope;
} ConvxlaOperands;

typedef struct {
  const char* algorithm;  // Null or empty for the picker's choice.
  int32_t gpu;
  int32_t deterministic;
  int32_t tensor_cores;
  // On CPU, `schedule` should have another thread call task(argument), once, sooner or later.
  // Without it, everything runs on the calling thread. Calls with the same `schedule` may share
  // the threads that it has given.
  int32_t threads;
  void (*schedule)(void (*task)(void*), void* argument);
  void* stream;  // On GPU: a CUstream or a hipStream_t.
  // The device memory that algorithms may use, aligned to 64 bytes. If null, the engine allocates.
  void* scratch;
  int64_t scratch_bytes;
} ConvxlaOptions;

const char* convxla_last_error(void);

// The canonical text, and the shapes and types of the tensors.
const char* convxla_describe(const char* problem);
const char* convxla_run(const char* problem, const ConvxlaOperands* operands,
                        const ConvxlaOptions* options);
// Each algorithm's scratch or reason for refusal.
const char* convxla_candidates(const char* problem, const ConvxlaOptions* options);
// The names of all algorithms, on any device, but for those that begin "cudnn_" and "miopen_".
const char* convxla_algorithm_names(void);
const char* convxla_cpu_info(void);
// The GPU back end, and its libraries and GPU that were found, or why not.
const char* convxla_gpu_info(void);
// "CUDA" or "ROCm". By default it is the first of those whose libraries are found.
const char* convxla_use_gpu_back_end(const char* name);
// Where to look for a GPU's libraries, before the loader's own path.
const char* convxla_add_library_folder(const char* folder);
const char* convxla_set_instruction_set(const char* name);

const char* convxla_stats(void);
const char* convxla_records(void);
// From now on `listener` is given each new record, on the thread that tuned it and before its
// problem runs. Several threads may be in it at once. Null ends that.
const char* convxla_set_tuning_listener(void (*listener)(const char* record));
const char* convxla_clear(void);
// Frees the kept filters whose weights are gone. Only TensorFlow's kernels keep any.
void convxla_free_unused_filters(void);
// Adds a timed record, with `count` candidates. A negative time stands for none.
const char* convxla_add_record(const char* problem, const char* device, const char* versions,
                               const char* context, const char* algorithm, int32_t level,
                               int32_t count, const char* const* names, const double* seconds,
                               const int64_t* scratch, const char* const* failures);

// A negative argument leaves that setting as it is.
const char* convxla_configure(int32_t level, int64_t workspace_limit, int32_t allow_transforms,
                              int32_t strict);
// The most memory for kept filters; 0 keeps none.
const char* convxla_set_kept_filter_limit(int64_t bytes);
// Replaces the denylist. Each of the `count` entries is four strings: problem, device, versions
// and algorithm.
const char* convxla_set_denylist(int32_t count, const char* const* entries);

#ifdef __cplusplus
}
#endif

#endif  // OPS_ENGINE_C_API_H_
