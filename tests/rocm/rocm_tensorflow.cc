// Preloaded, this makes the ordinary TensorFlow tell our library that it is a ROCm build.
namespace tensorflow {
bool IsBuiltWithROCm() { return true; }
}  // namespace tensorflow
