// What attile uses of NumPy and PyTorch.
//
// It links to neither NumPy nor PyTorch, so that one build serves every
// version of them. Reading and making their tensors is most of the time that a
// small call takes, so it uses the shortest way that the version has.

#ifndef ATTILE_PYTHON_LIBRARIES_H
#define ATTILE_PYTHON_LIBRARIES_H

#include "api/Attile.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <map>

namespace attile::python {

namespace nb = nanobind;

inline nb::object intern(const char *name) {
  return nb::steal(PyUnicode_InternFromString(name));
}

/// The start of DLPack's table of C functions, which came after version 0.6.
struct DLPackExchange {
  std::uint32_t major, minor;
  void *earlier, *allocate, *toManaged, *fromManaged;
  int (*view)(void *object, DLTensor *tensor);
};

/// What NumPy and PyTorch have in common.
struct Library {
  explicit Library(const char *name)
      : module(nb::module_::import_(name)), empty(module.attr("empty")),
        dtypes(dtypesOf(/*eager=*/false)) {}

  nb::tuple dtypesOf(bool eager) const {
    return nb::tuple(nb::module_::import_("attile._values")
                         .attr("dtypes_of")(module.attr("__name__"), eager));
  }

  nb::handle objectOf(DType type) {
    auto index = static_cast<std::size_t>(type);
    if (nb::handle(dtypes[index]).is_none())
      dtypes = dtypesOf(/*eager=*/true);
    return dtypes[index];
  }

  DType dtypeOf(nb::handle tensor) {
    nb::object own = nb::getattr(tensor, dtype);
    for (int pass = 0; pass < 2; ++pass)
      for (std::size_t i = dtypes.size(); i-- > 0;) {
        auto type = static_cast<DType>(i);
        if (pass == 0 ? own.is(dtypes[i]) : own.equal(objectOf(type)))
          return type;
      }
    throw Error(
        ErrorKind::Type,
        nb::cast<std::string>(
            nb::str("has elements of type {}; convert it to one of {}")
                .format(own, nb::str(", ").attr("join")(nb::builtins()["map"](
                                 nb::builtins()["str"], dtypes)))));
  }

  nb::object module, empty;
  /// In the order of DType. Those that need an import are None until then.
  nb::tuple dtypes;
  nb::object dtype = intern("dtype");
};

struct NumPy : Library {
  static constexpr const char *Name = "numpy";
  NumPy() : Library(Name) {}

  nb::object tensorType = module.attr("ndarray");
};

struct Torch : Library {
  static constexpr const char *Name = "torch";
  Torch() : Library(Name) {
    for (const char *name :
         {"_len_torch_dispatch_stack", "_is_tracing",
          "_is_any_autocast_enabled", "_get_deterministic_algorithms"})
      modes.push_back(native.attr(name));
    nb::object table =
        nb::getattr(tensorType, "__dlpack_c_exchange_api__", nb::none());
    if (nb::isinstance<nb::capsule>(table))
      exchange =
          static_cast<DLPackExchange *>(nb::borrow<nb::capsule>(table).data());
    if (exchange && (exchange->major != 1 || !exchange->view))
      exchange = nullptr;
  }

  /// Whether it is a tensor, and of no subclass that could change what it
  /// means.
  bool isOrdinary(nb::handle object) const {
    return object.type().is(tensorType) || object.type().is(parameterType);
  }

  /// Whether anything is on that a call must know of.
  bool hasMode() const {
    return nb::cast<int>(nb::getattr(forwardMode, level)) >= 0 ||
           std::ranges::any_of(modes, [](nb::handle isOn) {
             return PyObject_IsTrue(isOn().ptr());
           });
  }

  nb::handle deviceOf(Device device) {
    auto found = devices.find(device.gpu);
    if (found != devices.end())
      return found->second;
    nb::object made = device.isGpu() ? module.attr("device")("cuda", device.gpu)
                                     : module.attr("device")("cpu");
    return devices.emplace(device.gpu, made).first->second;
  }

  nb::object tensorType = module.attr("Tensor");
  nb::object parameterType = module.attr("nn").attr("Parameter");
  nb::object native = module.attr("_C");
  nb::object currentStream =
      nb::getattr(native, "_cuda_getCurrentRawStream", nb::none());
  nb::object currentGpu = nb::getattr(native, "_cuda_getDevice", nb::none());
  /// What Inductor allocates with, on the CPU and on the current GPU.
  nb::object compiler =
      nb::getattr(native.attr("_dynamo"), "guards", nb::none());
  nb::object emptyOnCpu =
      nb::getattr(compiler, "_empty_strided_cpu", nb::none());
  nb::object emptyOnGpu =
      nb::getattr(compiler, "_empty_strided_cuda", nb::none());
  nb::object isGradEnabled = module.attr("is_grad_enabled");
  const DLPackExchange *exchange = nullptr;
  std::vector<nb::object> modes;
  nb::object forwardMode = module.attr("autograd").attr("forward_ad");
  nb::object level = intern("_current_level"),
             requiresGrad = intern("requires_grad");
  nb::object keywords = nb::make_tuple(dtype, intern("device"));
  nb::object dataPointer = intern("data_ptr"), shape = intern("shape"),
             stride = intern("stride"), getDevice = intern("get_device"),
             isCuda = intern("is_cuda"), isCpu = intern("is_cpu"),
             isNegated = intern("is_neg");
  std::map<int, nb::object> devices;
};

/// Never destroyed, because Python may have gone by then. The GIL guards it; a
/// function's static would deadlock when an import let go of the GIL.
template <typename T>
T *instance = nullptr;

template <typename T>
T &library() {
  if (!instance<T>)
    instance<T> = new T;
  return *instance<T>;
}

/// It imports no library that the program has not.
template <typename T>
bool isTensorOf(nb::handle object) {
  if (!instance<T> && !PyDict_GetItemString(PyImport_GetModuleDict(), T::Name))
    return false;
  auto *type = reinterpret_cast<PyTypeObject *>(library<T>().tensorType.ptr());
  return PyObject_TypeCheck(object.ptr(), type);
}

} // namespace attile::python

#endif // ATTILE_PYTHON_LIBRARIES_H
