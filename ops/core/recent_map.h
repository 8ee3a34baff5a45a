#ifndef OPS_CORE_RECENT_MAP_H_
#define OPS_CORE_RECENT_MAP_H_

#include <cstddef>
#include <functional>
#include <map>
#include <utility>

namespace convxla {

// A map that forgets an entry which goes unused while between `count` and twice as many others
// come. Only an insertion forgets.
template <class Key, class Value>
class RecentMap {
 public:
  explicit RecentMap(size_t count) : count_(count) {}

  template <class Comparable>
  Value* Find(const Comparable& key) {
    if (const auto found = recent_.find(key); found != recent_.end()) return &found->second;
    const auto found = older_.find(key);
    return found == older_.end() ? nullptr
                                 : &recent_.insert(older_.extract(found)).position->second;
  }

  // Gives the value that is there already, if there is one.
  template <class... Arguments>
  Value& Insert(Key key, Arguments&&... arguments) {
    if (Value* known = Find(key)) return *known;
    if (recent_.size() >= count_) older_ = std::exchange(recent_, {});
    return recent_.try_emplace(std::move(key), std::forward<Arguments>(arguments)...).first->second;
  }

 private:
  size_t count_;
  std::map<Key, Value, std::less<>> recent_, older_;
};

}  // namespace convxla

#endif  // OPS_CORE_RECENT_MAP_H_
