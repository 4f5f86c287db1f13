#include "run/weights/pickle.h"

#include <fmt/format.h>

#include <unordered_map>

#include "run/io/bytes.h"
#include "run/weights/pickle_opcodes.h"

namespace lockstep {
namespace {

using Kind = PickleValue::Kind;
using Op = PickleOp;

constexpr std::size_t max_pickle_values = 4'000'000;

void check_count(std::size_t count) {
  if (count < max_pickle_values) return;
  throw Malformed(fmt::format("its pickle holds more than {} values", max_pickle_values));
}

/// Pickle's stack machine. It has no recursion, so depth costs nothing.
class PickleMachine {
 public:
  PickleMachine(std::string_view bytes, std::deque<PickleValue>& values)
      : input_(bytes, "its pickle"), values_(values), other_(&values.emplace_back()) {}

  const PickleValue* run() {
    const bool has_protocol = static_cast<Op>(input_.number(1)) == Op::proto;
    if (const std::uint64_t protocol = input_.number(1);
        !has_protocol || protocol < 2 || protocol > 5) {
      throw Malformed("its pickle is not of protocol 2 to 5");
    }
    for (Op op = Op::stop; (op = static_cast<Op>(input_.number(1))) != Op::stop;) {
      if (!push_scalar(op) && !fill_container(op) && !describe_object(op) && !keep_books(op)) {
        throw Malformed(
            fmt::format("its pickle has the unknown opcode {:#04x}", static_cast<unsigned>(op)));
      }
    }
    return pop();
  }

 private:
  // Each of the next four carries out `op` and returns true, if it is one of its kind.

  bool push_scalar(Op op) {
    switch (op) {
      case Op::none:
        return skip_value(0);
      case Op::binfloat:
        return skip_value(8);
      case Op::short_binbytes:
        return skip_value(input_.number(1));
      case Op::binbytes:
        return skip_value(input_.number(4));
      case Op::binbytes8:
      case Op::bytearray8:
        return skip_value(input_.number(8));
      case Op::newfalse:
        return push({.kind = Kind::integer, .integer = 0});
      case Op::newtrue:
        return push({.kind = Kind::integer, .integer = 1});
      case Op::binint1:
        return push_unsigned(1);
      case Op::binint2:
        return push_unsigned(2);
      case Op::binint:
        return push_signed(4);
      case Op::long1:
        return push_signed(input_.number(1));
      case Op::long4:
        return push_signed(input_.number(4));
      case Op::short_binunicode:
      case Op::short_binstring:
        return push_text(input_.take(input_.number(1)));
      case Op::binunicode:
      case Op::binstring:
        return push_text(input_.take(input_.number(4)));
      case Op::binunicode8:
        return push_text(input_.take(input_.number(8)));
      default:
        return false;
    }
  }

  bool fill_container(Op op) {
    switch (op) {
      case Op::empty_tuple:
        return push_tuple(0);
      case Op::tuple1:
        return push_tuple(1);
      case Op::tuple2:
        return push_tuple(2);
      case Op::tuple3:
        return push_tuple(3);
      case Op::tuple:
        return push_tuple(close_mark());
      case Op::empty_dict:
        return push({.kind = Kind::dict});
      case Op::setitem:
        return set_items(2);
      case Op::setitems:
        return set_items(close_mark());
      // No weights are kept in lists or sets, so their items are dropped.
      case Op::empty_list:
      case Op::empty_set:
        return push(other_);
      case Op::append:
        return drop(1);
      case Op::appends:
      case Op::additems:
        return drop(close_mark());
      case Op::frozenset:
        return drop(close_mark()) && push(other_);
      default:
        return false;
    }
  }

  bool describe_object(Op op) {
    switch (op) {
      case Op::global:
        push_text(input_.line());
        push_text(input_.line());
        [[fallthrough]];
      case Op::stack_global: {
        const std::string_view name = pop()->text;
        return push({.kind = Kind::global, .text = name, .subject = pop()});
      }
      case Op::ext1:
        return skip_value(1);
      case Op::ext2:
        return skip_value(2);
      case Op::ext4:
        return skip_value(4);
      case Op::newobj_ex:
        drop(1);
        [[fallthrough]];  // Its keyword arguments.
      case Op::newobj:
      case Op::reduce: {
        const PickleValue* arguments = pop();
        return push({.kind = Kind::call, .subject = pop(), .arguments = arguments});
      }
      case Op::build: {
        const PickleValue* state = pop();
        if (top()->kind == Kind::call) top()->state = state;
        return true;
      }
      case Op::binpersid:
        return push({.kind = Kind::persistent, .subject = pop()});
      default:
        return false;
    }
  }

  bool keep_books(Op op) {
    switch (op) {
      case Op::frame:
        input_.take(8);
        return true;
      case Op::mark:
        check_count(marks_.size());
        marks_.push_back(stack_.size());
        return true;
      case Op::pop:
        return drop(!marks_.empty() && marks_.back() == stack_.size() ? close_mark() : 1);
      case Op::pop_mark:
        return drop(close_mark());
      case Op::dup:
        return push(top());
      case Op::binput:
        return remember(input_.number(1));
      case Op::long_binput:
        return remember(input_.number(4));
      case Op::memoize:
        return remember(memo_.size());
      case Op::binget:
        return recall(input_.number(1));
      case Op::long_binget:
        return recall(input_.number(4));
      default:
        return false;
    }
  }

  bool push(PickleValue* value) {
    check_count(stack_.size());
    stack_.push_back(value);
    return true;
  }

  bool push(PickleValue value) {
    check_count(values_.size());
    return push(&values_.emplace_back(std::move(value)));
  }

  bool skip_value(std::uint64_t size) {
    input_.take(size);
    return push(other_);
  }

  bool push_text(std::string_view text) { return push({.kind = Kind::text, .text = text}); }

  bool push_unsigned(int width) {
    return push(
        {.kind = Kind::integer, .integer = static_cast<std::int64_t>(input_.number(width))});
  }

  bool push_signed(std::uint64_t width) {
    if (width > 8) return skip_value(width);
    const std::uint64_t bits = input_.number(static_cast<int>(width));
    const std::uint64_t sign = width == 0 ? 0 : std::uint64_t{1} << ((8 * width) - 1);
    return push(
        {.kind = Kind::integer, .integer = static_cast<std::int64_t>((bits ^ sign) - sign)});
  }

  bool push_tuple(std::size_t count) {
    PickleValue tuple{.kind = Kind::tuple};
    move_items(count, tuple);
    return push(std::move(tuple));
  }

  bool set_items(std::size_t count) {
    require(count + 1);
    PickleValue& target = *stack_[stack_.size() - count - 1];
    if (count % 2 != 0 || (target.kind != Kind::dict && target.kind != Kind::call)) {
      throw Malformed("its pickle sets items of something that is no dict");
    }
    move_items(count, target);
    return true;
  }

  void move_items(std::size_t count, PickleValue& target) {
    require(count);
    check_count((items_ += count) / 2);
    target.items.insert(target.items.end(), stack_.end() - static_cast<std::ptrdiff_t>(count),
                        stack_.end());
    drop(count);
  }

  bool remember(std::uint64_t index) {
    check_count(memo_.size());
    memo_[index] = top();
    return true;
  }

  bool recall(std::uint64_t index) {
    const auto found = memo_.find(index);
    if (found == memo_.end()) throw Malformed("its pickle refers to a value that it never gave");
    return push(found->second);
  }

  /// How many values lie above the last mark, which is removed.
  std::size_t close_mark() {
    if (marks_.empty()) throw Malformed("its pickle closes a group that it never opened");
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  void require(std::size_t count) const {
    if (stack_.size() - (marks_.empty() ? 0 : marks_.back()) >= count) return;
    throw Malformed("its pickle uses a value that it never gave");
  }

  bool drop(std::size_t count) {
    require(count);
    stack_.resize(stack_.size() - count);
    return true;
  }

  PickleValue* top() {
    require(1);
    return stack_.back();
  }

  PickleValue* pop() {
    PickleValue* value = top();
    stack_.pop_back();
    return value;
  }

  ByteReader input_;
  std::deque<PickleValue>& values_;
  PickleValue* other_;  ///< Stands for every value of Kind::other.
  std::vector<PickleValue*> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::uint64_t, PickleValue*> memo_;
  std::size_t items_ = 0;
};

}  // namespace

const PickleValue* PickleValue::find(std::string_view key) const {
  if (kind != Kind::dict && kind != Kind::call) return nullptr;
  for (std::size_t i = items.size(); i >= 2; i -= 2) {
    if (items[i - 2]->kind == Kind::text && items[i - 2]->text == key) return items[i - 1];
  }
  return nullptr;
}

Pickle::Pickle(std::string_view bytes) : root_(PickleMachine(bytes, values_).run()) {}

}  // namespace lockstep
