// A kernel in PyTorch's dispatcher that stands before one of the drop-in's Python kernels.
//
// Entering Python costs a small call more than all the rest, most of all on the autograd thread,
// whose caches are cold. So once a call has come a few times with the same *key*, which is all of
// its arguments but the tensors' addresses and contents, the Python kernel is recorded. From then
// on the recording serves that key, without the GIL.
#include "torch/kernel.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <string>

#include "gil.hpp"
#include "torch/recording.hpp"

namespace gridstride::python::torch {
namespace {

/// The call of a key that is recorded. Recording costs about as much as this many replays save, so
/// a model whose shapes keep changing loses little.
constexpr int recorded_call = 4;
/// The keys that a kernel remembers. One more makes it forget them all.
constexpr std::size_t most_keys = 1024;
constexpr std::size_t most_arguments = 16;

std::atomic<bool> is_paused{false};
std::atomic<std::uint64_t> replay_count{0};

using Types = std::vector<std::string>;

/// The arguments on a kernel's stack, which the kernel must free.
class Stack {
 public:
  Stack(const Types& types, const Value* values) : types_(types) {
    std::copy_n(values, types.size(), values_.begin());
  }
  ~Stack() {  // NOLINT(bugprone-exception-escape): reading a list cannot fail
    for_each<true>([](std::size_t) {},
                   [](char type, Value value) {
                     if (type == 'T') TensorDeleter()(pointer_in<TensorHandle>(value));
                   });
  }
  Stack(const Stack&) = delete;
  Stack& operator=(const Stack&) = delete;

  /// As `for_each_leaf`, for every argument.
  template <bool Frees = false, class OnCount, class OnLeaf>
  void for_each(OnCount on_count, OnLeaf on_leaf) const {
    for (std::size_t k = 0; k < types_.size(); ++k)
      for_each_leaf<Frees>(types_[k], values_[k], on_count, on_leaf);
  }

  nb::object to_python(std::size_t k) const { return abi().to_python(types_[k], values_[k]); }

 private:
  const Types& types_;
  std::array<Value, most_arguments> values_;
};

/// A call's key, and its tensors.
class Key {
 public:
  explicit Key(const Stack& stack) {
    stack.for_each([&](std::size_t count) { add(count); },
                   [&](char type, Value value) {
                     type == 'T' ? add_tensor(pointer_in<TensorHandle>(value)) : add(value);
                   });
  }

  /// Whether the call was small enough to have a key.
  bool fits() const { return word_count_ <= words_.size() && tensor_count_ <= tensors_.size(); }
  std::string_view bytes() const {
    return {reinterpret_cast<const char*>(words_.data()), word_count_ * sizeof(Value)};
  }
  std::span<const TensorHandle> tensors() const { return std::span(tensors_).first(tensor_count_); }

 private:
  void add(Value word) {
    if (word_count_++ < words_.size()) words_[word_count_ - 1] = word;
  }

  void add_tensor(TensorHandle tensor) {
    bool is_defined = false;
    abi().is_defined(tensor, &is_defined);
    add(is_defined ? 1 : 0);
    if (!is_defined) return;
    if (tensor_count_++ < tensors_.size()) tensors_[tensor_count_ - 1] = tensor;
    for (const auto* get : {&abi().get_dtype, &abi().get_device_type, &abi().get_device_index}) {
      std::int32_t number = 0;
      (*get)(tensor, &number);
      add(number);
    }
    std::int64_t rank = 0;
    abi().get_rank(tensor, &rank);
    add(rank);
    for (const auto* get : {&abi().get_sizes, &abi().get_strides}) {
      std::int64_t* numbers = nullptr;
      (*get)(tensor, &numbers);
      for (std::int64_t axis = 0; axis < rank; ++axis) add(numbers[axis]);
    }
  }

  std::array<Value, 128> words_;
  std::array<TensorHandle, most_tensors> tensors_;
  std::size_t word_count_ = 0;
  std::size_t tensor_count_ = 0;
};

/// The `Kernel` of gridstride/torch/_replay.py, with the recordings of its keys.
class Kernel {
 public:
  explicit Kernel(nb::handle python)
      : python_(python), types_(nb::cast<Types>(python.attr("types"))) {
    if (types_.size() > most_arguments) throw std::length_error("a kernel has too many arguments");
  }

  nb::handle python() const { return python_; }

  void run(Value* values, std::size_t result_count) {
    const Stack stack(types_, values);
    const Key key(stack);
    const Entry entry = key.fits() && !is_paused ? count_call(key) : Entry();
    if (entry.recording != nullptr && entry.recording->replay(key.tensors(), values)) {
      replay_count.fetch_add(1, std::memory_order_relaxed);
      return;
    }
    with_gil([&] {
      const nb::object python = nb::borrow(python_);
      const bool records = entry.recording == nullptr && entry.calls == recorded_call;
      const nb::object function = records ? python.attr("new_recorder")() : python.attr("function");
      const nb::object returned = call(python, function, stack);
      if (records) remember(key, function.attr("steps"));
      for (std::size_t k = 0; k < result_count; ++k)
        values[k] = value_of(abi().from_python(result_count == 1 ? returned : returned[k]));
    });
  }

 private:
  struct Entry {
    /// It stops one past `recorded_call`.
    int calls = 0;
    std::shared_ptr<const Recording> recording;
  };

  // Neither of these waits for the lock, which a forked child may have inherited from a thread that
  // it does not have. The call then goes to Python.

  Entry count_call(const Key& key) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return {};
    auto found = entries_.find(key.bytes());
    if (found == entries_.end()) {
      if (entries_.size() >= most_keys) entries_.clear();
      found = entries_.emplace(key.bytes(), Entry()).first;
    }
    if (found->second.calls <= recorded_call) ++found->second.calls;
    return found->second;
  }

  void remember(const Key& key, nb::handle steps) {
    if (steps.is_none()) return;
    auto recording = std::make_shared<const Recording>(steps);
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (lock) entries_[std::string(key.bytes())] = {recorded_call, std::move(recording)};
  }

  /// `python.call(function, python.keys, *arguments)`, with the last ones as keywords.
  nb::object call(nb::handle python, nb::handle function, const Stack& stack) const {
    std::array<nb::object, 2 + most_arguments> held{nb::borrow(function), python.attr("keys")};
    std::array<PyObject*, held.size()> arguments{};
    for (std::size_t k = 0; k < types_.size(); ++k) held[2 + k] = stack.to_python(k);
    std::ranges::transform(held, arguments.begin(), &nb::object::ptr);
    const nb::object callee = python.attr("call");
    const nb::object keywords = python.attr("keywords");
    PyObject* const returned = PyObject_Vectorcall(
        callee.ptr(), arguments.data(), 2 + types_.size() - nb::len(keywords), keywords.ptr());
    if (returned == nullptr) throw nb::python_error();
    return nb::steal(returned);
  }

  /// Its `Place` owns a reference, so that a kernel can be destroyed without the GIL.
  nb::handle python_;
  Types types_;
  std::mutex mutex_;
  std::map<std::string, Entry, std::less<>> entries_;
};

/// The ABI tells a kernel nothing but its arguments, so each kernel needs a function of its own.
struct Place {
  std::shared_ptr<Kernel> kernel;
  LibraryHandle library = nullptr;
};

constexpr std::size_t place_count = 256;

/// They are never destroyed, since another thread may still run a kernel while the process ends.
std::array<Place, place_count>& places = *new std::array<Place, place_count>;

[[gnu::noinline]] void enter(std::size_t place, Value* stack, std::size_t result_count) {
  std::exception_ptr error;
  try {
    std::shared_ptr(places[place].kernel)->run(stack, result_count);
    return;
  } catch (const std::exception&) {
    error = std::current_exception();
  }
  abi().rethrow(error);
}

constexpr auto entry_points = []<std::size_t... K>(std::index_sequence<K...>) {
  return std::array<BoxedKernel, place_count>{
      [](Value* stack, std::uint64_t, std::uint64_t results) { enter(K, stack, results); }...};
}
(std::make_index_sequence<place_count>());

/// Returns the kernel's place.
std::size_t add_kernel(const char* space, const char* name, const char* key, nb::handle python) {
  const std::size_t place = std::ranges::find(places, nullptr, &Place::library) - places.begin();
  Place& chosen = places.at(place);
  chosen.kernel = std::make_shared<Kernel>(python);
  python.inc_ref();
  abi().new_library(space, key, "gridstride", 0, &chosen.library);
  abi().add_kernel(chosen.library, name, entry_points[place], Abi::version);
  return place;
}

void remove_kernel(std::size_t place) {
  const Place removed = std::exchange(places.at(place), {});
  abi().delete_library(removed.library);
  removed.kernel->python().dec_ref();
}

}  // namespace

void define_kernels(nb::module_& module) {
  module.attr("most_recorded_tensors") = most_tensors;
  module.attr("recorded_call") = recorded_call;
  module.def("load_torch_abi", load_abi);
  module.def("add_torch_kernel", add_kernel);
  module.def("remove_torch_kernel", remove_kernel);
  module.def("pause_replays", [](bool paused) { is_paused = paused; });
  module.def("replay_count", [] { return replay_count.load(); });
}

}  // namespace gridstride::python::torch
