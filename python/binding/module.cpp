// gridstride._native: the module, its errors and its runtime.
#include <nanobind/stl/string.h>

#include "gil.hpp"
#include "operators.hpp"
#include "ops/reduce/arithmetic.hpp"
#include "runtime/cuda.hpp"
#include "runtime/faults.hpp"
#include "torch/kernel.hpp"
#include "values.hpp"
#include "xla.hpp"

namespace gridstride::python {
namespace {

using ReleasesGil = nb::call_guard<WithoutGil>;

/// The least CUDA version that a driver must have to unpack the kernels. A wheel's are packed
/// tightly, which takes 12.4.
#ifdef GRIDSTRIDE_MANYLINUX
constexpr int unpacking_version = 12040;
#else
constexpr int unpacking_version = 0;
#endif

/// Raises the error as `type`, with its cause as `_cause` and its operator as `_where`.
void set_error(nb::handle type, const Error& error) {
  const nb::object raised = type(error.what());
  raised.attr("_cause") = error.cause();
  raised.attr("_where") = nb::str(error.where().data(), error.where().size());
  PyErr_SetObject(type.ptr(), raised.ptr());
}

void translate_errors(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const ValueError& error) {
    set_error(PyExc_ValueError, error);
  } catch (const TypeError& error) {
    set_error(PyExc_TypeError, error);
  } catch (const IndexError& error) {
    if (error.cause() != Cause::axis) return set_error(PyExc_IndexError, error);
    set_error(nb::module_::import_("numpy.exceptions").attr("AxisError"), error);
  } catch (const MemoryError& error) {
    set_error(PyExc_MemoryError, error);
  } catch (const Error& error) {
    set_error(PyExc_RuntimeError, error);
  }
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
  nb::enum_<Cause>(module, "Cause")
      .value("arguments", Cause::arguments)
      .value("axis", Cause::axis)
      .value("data", Cause::data)
      .value("system", Cause::system);
  nb::register_exception_translator(translate_errors);
  define_operators(module);
  define_buffer(module);
  torch::define_kernels(module);
  module.attr("partial_sum_words") = partial_sum_words;
  module.attr("count_word") = offsetof(detail::Partial, count) / sizeof(std::int64_t);
  module.attr("version") = GRIDSTRIDE_VERSION;
  module.attr("cuda_version") = detail::cuda::runtime_version();
  module.attr("cuda_architectures") = nb::cast(detail::cuda::architectures()).attr("split")();
  module.attr("unpacking_version") = unpacking_version;
  module.def("info", describe_build);
  module.def("print_faults", detail::print_faults);
  module.def("has_recorded_fault", detail::has_recorded_fault);
  module.def("raise_any_fault", detail::raise_any_fault);
  module.def("set_num_threads", set_num_threads);
  module.def(
      "synchronize", [] { synchronize(); }, ReleasesGil());
  module.attr("xla_cpu_handler") = nb::capsule(detail::xla_handler(Device::cpu()));
  module.attr("xla_cuda_handler") = nb::capsule(detail::xla_handler(Device::cuda()));
}

}  // namespace
}  // namespace gridstride::python

NB_MODULE(_native, module) { gridstride::python::define_module(module); }
