// gridstride._native: the module, its runtime, and the elementwise operators.
#include <nanobind/stl/string.h>

#include "operators.hpp"
#include "runtime/cuda.hpp"
#include "runtime/faults.hpp"

namespace gridstride::python {
namespace {

using ReleasesGil = nb::call_guard<WithoutGil>;

/// Raises an error about a call's arguments, with a mark by which the drop-in tells it from any
/// other error of that type.
void set_argument_error(PyObject* type, const Error& error) {
  const nb::object raised = nb::handle(type)(error.what());
  raised.attr("_refuses_arguments") = true;
  PyErr_SetObject(type, raised.ptr());
}

void translate_errors(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const detail::BadValue& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const ValueError& error) {
    set_argument_error(PyExc_ValueError, error);
  } catch (const TypeError& error) {
    set_argument_error(PyExc_TypeError, error);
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

/// The point that a GPU's default stream has been queued to, for frameworks with other streams.
class Event {
 public:
  explicit Event(int gpu) : gpu_(gpu) {
    const detail::CurrentDevice current("event", Device::cuda(gpu_));
    event_ = detail::cuda::record_event(nullptr);
  }
  ~Event() { detail::cuda::destroy_event(event_); }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  void hold_back(Object stream) const {
    const detail::CurrentDevice current("event", Device::cuda(gpu_));
    detail::cuda::make_stream_wait(pointer_from<CUstream_st>(stream), event_);
  }

  void wait() const {
    const detail::CurrentDevice current("event", Device::cuda(gpu_));
    detail::cuda::synchronize_event(event_);
  }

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
  module.attr("cuda_version") = detail::cuda::runtime_version();
  module.attr("cuda_architectures") = nb::cast(detail::cuda::architectures()).attr("split")();
  module.def("info", describe_build);
  module.def("print_faults", detail::print_faults);
  module.def("has_recorded_fault", detail::has_recorded_fault);
  module.def("raise_any_fault", detail::raise_any_fault);
  module.def("set_num_threads", set_num_threads);
  module.def(
      "synchronize", [] { synchronize(); }, ReleasesGil());
  nb::class_<Event>(module, "Event")
      .def(nb::init<int>())
      .def("hold_back", &Event::hold_back)
      .def("wait", &Event::wait, ReleasesGil());
}

}  // namespace
}  // namespace gridstride::python

NB_MODULE(_native, module) { gridstride::python::define_module(module); }
