// gridstride._native: the module, its runtime, and the elementwise operators.
#include <nanobind/stl/string.h>

#include "operators.hpp"
#include "runtime/cuda.hpp"

namespace gridstride::python {
namespace {

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

void translate_errors(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const ValueError& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const TypeError& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  } catch (const IndexError& error) {
    PyErr_SetString(PyExc_IndexError, error.what());
  } catch (const MemoryError& error) {
    PyErr_SetString(PyExc_MemoryError, error.what());
  }
}

template <auto Function>
void binary(Arguments& in, Object a, Object b, Object out) {
  in.call(Function, std::tuple{in.operand("a", a), in.operand("b", b), in.view("out", out)});
}

void define_operators(nb::module_& module) {
  define(
      module, "fill", +[](Arguments& in, Object out, Object value) {
        in.call(fill, std::tuple{in.view("out", out), in.scalar("value", value)});
      });
  define(
      module, "copy", +[](Arguments& in, Object x, Object out) {
        in.call(copy, std::tuple{in.view("x", x), in.view("out", out)});
      });
  define(module, "add", binary<add>);
  define(module, "subtract", binary<subtract>);
  define(module, "multiply", binary<multiply>);
  define(
      module, "axpy", +[](Arguments& in, Object x, Object y, Object out, Object alpha) {
        in.call(axpy, std::tuple{in.scalar("alpha", alpha), in.view("x", x), in.view("y", y),
                                 in.view("out", out)});
      });
}

nb::dict describe_build() {
  const Info found = info();
  nb::list gpus;
  for (const GpuInfo& gpu : found.gpus) {
    nb::dict entry;
    entry["name"] = gpu.name;
    entry["compute_capability"] = gpu.compute_capability;
    entry["multiprocessors"] = gpu.multiprocessors;
    entry["memory_bytes"] = gpu.memory_bytes;
    gpus.append(entry);
  }
  nb::dict result;
  result["version"] = found.version;
  result["cuda_architectures"] = nb::cast(found.cuda_architectures).attr("split")();
  result["gpus"] = gpus;
  result["cpu_instruction_set"] = found.cpu_instruction_set;
  result["num_threads"] = found.num_threads;
  return result;
}

/// Makes a GPU current. Unlike an operator's `Call`, it leaves a kernel's fault for later.
class CurrentGpu {
 public:
  explicit CurrentGpu(int gpu)
      : gpu_(gpu), previous_(detail::cuda::exchange_device(gpu, "event")) {}
  ~CurrentGpu() {
    if (previous_ != gpu_) detail::cuda::restore_device(previous_);
  }
  CurrentGpu(const CurrentGpu&) = delete;
  CurrentGpu& operator=(const CurrentGpu&) = delete;

 private:
  int gpu_;
  int previous_;
};

/// The point that a GPU's default stream has been queued to, for frameworks with other streams.
class Event {
 public:
  explicit Event(int gpu) : gpu_(gpu) {
    const CurrentGpu current(gpu_);
    event_ = detail::cuda::record_event(nullptr);
  }
  ~Event() { detail::cuda::destroy_event(event_); }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  void hold_back(Object stream) const {
    const CurrentGpu current(gpu_);
    detail::cuda::make_stream_wait(pointer_from<CUstream_st>(stream), event_);
  }

  void wait() const { detail::cuda::synchronize_event(event_); }

 private:
  int gpu_;
  CUevent_st* event_ = nullptr;
};

/// GPU memory without a framework, for the self-check. It moves whole 32-bit words.
void define_buffer(nb::module_& module) {
  nb::class_<Tensor>(module, "Buffer")
      .def("__init__",
           [](Tensor* self, const nb::bytes& content, int gpu) {
             const auto words = static_cast<std::int64_t>(content.size() / 4);
             const ConstView source(content.c_str(), DType::int32, {words}, {1});
             new (self) Tensor(Tensor::from(source, Device::cuda(gpu)));
           })
      .def_prop_ro(
          "address",
          [](Tensor& self) { return reinterpret_cast<std::uintptr_t>(self.view().data()); })
      .def("read", [](const Tensor& self) {
        const std::vector<std::int32_t> words = self.to_vector<std::int32_t>();
        return nb::bytes(words.data(), 4 * words.size());
      });
}

void define_module(nb::module_& module) {
  nb::set_leak_warnings(false);  // PyTorch does not free a graph that is alive at exit
  nb::register_exception_translator(translate_errors);
  define_operators(module);
  define_sums(module);
  define_index(module);
  define_pooling(module);
  define_buffer(module);
  module.attr("version") = GRIDSTRIDE_VERSION;
  module.def("info", describe_build);
  module.def("set_num_threads", set_num_threads);
  module.def(
      "synchronize", [] { synchronize(); }, WithoutGil());
  nb::class_<Event>(module, "Event")
      .def(nb::init<int>())
      .def("hold_back", &Event::hold_back)
      .def("wait", &Event::wait, WithoutGil());
}

}  // namespace
}  // namespace gridstride::python

NB_MODULE(_native, module) { gridstride::python::define_module(module); }
