#ifndef OPS_ENGINE_REGION_BANDS_H_
#define OPS_ENGINE_REGION_BANDS_H_

#include <deque>
#include <memory>
#include <vector>

#include "ops/engine/region/stage.h"

namespace convxla {

// Runs a chain of stages on one band of rows after another, so that what passes between them never
// leaves a core's cache. A band is one thread's task. Rows that two bands need are computed by
// both.
class Bands {
 public:
  // Null unless that is expected to be faster than running the stages one by one.
  static std::unique_ptr<Bands> Plan(const ShapedProgram& program, const std::deque<Stage>& stages,
                                     int threads);

  // Whether it may serve for the call.
  bool Suit(const RegionCall& call) const;
  void Run(const RegionCall& call, const void* source, void* result) const;

 private:
  // What one stage does for one band.
  struct Part {
    cpu::Range pixels, source_pixels;  // In their image.
    Problem problem;                   // If the stage has a head.
    const Head* head = nullptr;
  };
  using Band = std::vector<Part>;

  Bands(const ShapedProgram& program, const std::deque<Stage>& stages);

  int64_t PixelsOf(int step) const;  // In one image.
  int64_t PixelBytes(int step) const;
  // Fills bands_ and buffer_bytes_. False if some band would read nothing but padding.
  bool Cut(int64_t count);
  bool Pays() const;
  void MakeHeads();

  const ShapedProgram& program_;
  const std::deque<Stage>& stages_;
  // Where no stage has a window, all pixels are one image whose rows are single pixels.
  int64_t images_ = 1, row_pixels_ = 1;
  std::vector<Band> bands_;  // Of an image.
  std::vector<std::unique_ptr<Head>> heads_;
  int64_t buffer_bytes_[2];  // The stages write to these in turn.
};

}  // namespace convxla

#endif  // OPS_ENGINE_REGION_BANDS_H_
