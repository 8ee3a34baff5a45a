#include "ops/engine/region/stage.h"

namespace convxla {
namespace {

// With fewer channels, a pass does better to see the whole result as one long row.
constexpr int64_t kLeastChannels = 8;

class PassAsSequel final : public Sequel {
 public:
  PassAsSequel(const cpu::Pass& pass, const cpu::Pass::Data& data, int64_t first_pixel)
      : pass_(pass), data_(data), first_pixel_(first_pixel) {
    needs_whole_pixels = pass.needs_whole_rows();
  }
  void Apply(int64_t pixel, int64_t pixels, int64_t channel, int64_t channels) const override {
    pass_.Run(data_, {first_pixel_ + pixel, pixels}, {channel, channels});
  }

 private:
  const cpu::Pass& pass_;
  const cpu::Pass::Data& data_;
  const int64_t first_pixel_;
};

}  // namespace

Stage::Stage(const ShapedProgram& program, int root, Timing timing, bool by_pixels)
    : program_(program), root_(root), is_empty_(program.elements(root) == 0) {
  const Shape& shape = program.shape(root);
  const std::vector<int> uses = program.Uses({root});
  for (int step = root; step >= 0 && !head_; --step) {
    if (uses[step] == 0 || !program[step].is_head()) continue;
    head_ = MakeHead(program, step, root, timing);
    source_ = program[step].arguments[0];
  }
  const int given = head_ ? head_->last() : -1;
  const Problem* const problem = head_ ? head_->problem() : nullptr;
  if (head_) in_place_ = program.shape(given) == shape && program[given].type == program[root].type;
  channels_ = shape.empty() ? 1 : shape.back();
  const bool has_pixels = given == root || channels_ >= kLeastChannels;
  follows_ = problem && problem->is_forward() && problem->layout == Layout::kChannelsLast &&
             in_place_ && has_pixels;
  has_parts_ = head_ ? follows_ : by_pixels && has_pixels;
  if (given != root && !is_empty_)
    pass_.emplace(program, cpu::Pass::Goal{shape, {root}}, given, has_parts_);
}

bool Stage::RunHead(const Head& head, const RegionCall& call, const void* source,
                    const cpu::Pass::Data& data) const {
  std::optional<PassAsSequel> sequel;
  if (pass_ && follows_) sequel.emplace(*pass_, data, data.first_element / channels_);
  head.Run(call, source, const_cast<void*>(data.given), sequel ? &*sequel : nullptr,
           data.first_element);
  return !pass_ || (sequel && sequel->applied);
}

void Stage::Run(const RegionCall& call, const void* source, void* result) const {
  if (is_empty_) return;
  const Memory apart =
      in_place_ ? nullptr : cpu::AllocateOrThrow(call.device, program_.bytes(head_->last()));
  const cpu::Pass::Data data{call.inputs, in_place_ ? result : apart.get(), &result};
  if (head_ && RunHead(*head_, call, source, data)) return;
  if (!head_) cpu::AdviseHugePages(result, program_.bytes(root_));
  pass_->RunAll(data, static_cast<cpu::CpuDevice&>(call.device));
}

void Stage::RunPart(const RegionCall& call, const Head* part, const void* source, void* result,
                    cpu::Range pixels) const {
  const cpu::Pass::Data data{call.inputs, result, &result, pixels.begin * channels_};
  if (!part || !RunHead(*part, call, source, data)) pass_->Run(data, pixels, {0, channels_});
}

}  // namespace convxla
