#include "python/Converter.h"

#include "python/Libraries.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <ranges>

namespace attile::python {

/// Of tuples. A list may even hold itself.
constexpr int MaxDepth = 64;

static nb::object checked(PyObject *result) {
  if (!result)
    throw nb::python_error();
  return nb::steal(result);
}

static nb::object callMethod(nb::handle object, nb::handle name) {
  return checked(PyObject_CallMethodNoArgs(object.ptr(), name.ptr()));
}

static int checkedRank(std::size_t rank) {
  if (rank > MaxRank)
    throw Error(ErrorKind::Value, "has " + std::to_string(rank) +
                                      " axes; the limit is " +
                                      std::to_string(MaxRank));
  return static_cast<int>(rank);
}

static Tensor fromNumPy(nb::handle object) {
  Tensor tensor;
  tensor.dtype = library<NumPy>().dtypeOf(object);
  tensor.handle = object.ptr();
  // Without a request for its format, an array of any type gives its buffer.
  Py_buffer buffer;
  if (PyObject_GetBuffer(object.ptr(), &buffer, PyBUF_STRIDES) != 0)
    throw nb::python_error();
  std::unique_ptr<Py_buffer, void (*)(Py_buffer *)> release(&buffer,
                                                            PyBuffer_Release);
  tensor.data = buffer.buf;
  tensor.readOnly = buffer.readonly;
  tensor.rank = checkedRank(buffer.ndim);
  for (int axis = 0; axis < tensor.rank; ++axis) {
    tensor.shape[axis] = buffer.shape[axis];
    tensor.strides[axis] = buffer.strides[axis] / buffer.itemsize;
    if (buffer.shape[axis] > 1 && buffer.strides[axis] % buffer.itemsize != 0)
      throw Error(ErrorKind::Value,
                  "has a stride that is not a whole number of elements");
  }
  return tensor;
}

Tensor Converter::fromTorch(nb::handle object) {
  Torch &torch = library<Torch>();
  auto is = [&](nb::handle name) {
    return nb::getattr(object, name).is(Py_True);
  };
  sawTorch = true;
  if (callMethod(object, torch.isNegated).is(Py_True))
    throw Error(ErrorKind::Value,
                "is a lazily negated view; pass its resolve_neg()");
  Tensor tensor;
  tensor.dtype = torch.dtypeOf(object);
  // DLPack does without Python's calls. What it refuses is told apart below.
  if (DLTensor view{.device = {kDLCPU}};
      torch.exchange && torch.isOrdinary(object)) {
    if (torch.exchange->view(object.ptr(), &view) != 0) {
      PyErr_Clear();
    } else if (view.device.device_type <= kDLCUDAHost) {
      checkedRank(view.ndim);
      tensor = view;
      tensor.handle = object.ptr();
      device = tensor.device.isGpu() ? tensor.device : device;
      return tensor;
    }
  }
  tensor.handle = object.ptr();
  nb::object shape = nb::getattr(object, torch.shape);
  nb::object strides = callMethod(object, torch.stride);
  tensor.rank = checkedRank(nb::len(shape));
  for (int axis = 0; axis < tensor.rank; ++axis) {
    tensor.shape[axis] =
        nb::cast<std::int64_t>(nb::handle(PyTuple_GetItem(shape.ptr(), axis)));
    tensor.strides[axis] = nb::cast<std::int64_t>(
        nb::handle(PyTuple_GetItem(strides.ptr(), axis)));
  }

  if (is(torch.isCuda))
    device =
        tensor.device = {nb::cast<int>(callMethod(object, torch.getDevice))};
  else if (!is(torch.isCpu) && is(nb::str("is_meta")))
    return tensor;
  else if (!is(torch.isCpu))
    throw Error(ErrorKind::Type, "is on neither the CPU nor a CUDA device");
  tensor.data = PyLong_AsVoidPtr(callMethod(object, torch.dataPointer).ptr());
  return tensor;
}

Value Converter::toValue(nb::handle object, int depth) {
  PyObject *raw = object.ptr();
  if (object.is_none())
    return {};
  if (PyBool_Check(raw))
    return raw == Py_True;
  if (PyLong_Check(raw)) {
    int overflow = 0;
    std::int64_t integer = PyLong_AsLongLongAndOverflow(raw, &overflow);
    if (overflow)
      throw Error(ErrorKind::Value, "does not fit in 64 bits");
    return integer;
  }
  if (PyFloat_Check(raw))
    return PyFloat_AsDouble(raw);
  if (PyUnicode_Check(raw))
    return nb::cast<std::string>(object);
  if (depth > MaxDepth)
    throw Error(ErrorKind::Value, "is nested too deeply");
  if (PyTuple_Check(raw)) {
    Tuple items;
    for (nb::handle item : nb::borrow<nb::tuple>(object))
      items.push_back(toValue(item, depth + 1));
    return items;
  }
  if (isTensorOf<Torch>(object))
    return fromTorch(object);
  if (isTensorOf<NumPy>(object))
    return fromNumPy(object);
  if (nb::isinstance<Function>(object))
    return nb::cast<Function>(object);
  if (nb::isinstance<TensorSpec>(object)) {
    Tensor tensor = nb::cast<TensorSpec>(object).tensor;
    tensor.handle = raw;
    return tensor;
  }
  if (nb::isinstance<Builtin>(object)) {
    const auto &builtin = nb::cast<const Builtin &>(object);
    std::optional<DType> dtype = findDType(builtin.name);
    return dtype ? Value(*dtype) : Value(builtin);
  }

  nb::object simpler =
      nb::module_::import_("attile._values").attr("simplify")(object);
  if (simpler.is(object))
    throw Error(ErrorKind::Type, std::string("is of type ") +
                                     nb::inst_name(object).c_str() +
                                     ", which a kernel cannot take");
  alive.push_back(simpler);
  return toValue(simpler, depth + 1);
}

Arguments Converter::toArguments(const Kernel &kernel,
                                 const nb::tuple &positional,
                                 const nb::dict &named) {
  Arguments arguments;
  arguments.positional.reserve(positional.size());
  arguments.named.reserve(named.size());
  auto convert = [&](std::string_view name, nb::handle object) {
    try {
      return toValue(object);
    } catch (const Error &error) {
      if (!error.where().empty())
        throw;
      kernel.reject(name, error.kind(),
                    "'" + std::string(name) + "' " + error.message());
    }
  };
  const std::vector<Parameter> &parameters = kernel.parameters();
  // The kernel refuses surplus arguments, whatever they are.
  for (std::size_t i = 0; i < positional.size(); ++i)
    arguments.positional.push_back(
        i < parameters.size() ? convert(parameters[i].name, positional[i])
                              : Value());
  for (auto [key, object] : named) {
    auto name = nb::cast<std::string_view>(key);
    arguments.named.emplace_back(name, convert(name, object));
  }
  return arguments;
}

nb::object Converter::toObject(const Value &value) {
  return std::visit(
      []<typename T>(const T &held) -> nb::object {
        if constexpr (std::is_same_v<T, None>) {
          return nb::none();
        } else if constexpr (std::is_same_v<T, DType>) {
          return nb::cast(Builtin{std::string(nameOf(held))});
        } else if constexpr (std::is_same_v<T, Tensor>) {
          return held.handle ? nb::borrow(static_cast<PyObject *>(held.handle))
                             : nb::cast(TensorSpec{held});
        } else if constexpr (std::is_same_v<T, Tuple>) {
          nb::list items;
          for (const Value &item : held)
            items.append(toObject(item));
          return nb::tuple(items);
        } else {
          return nb::cast(held, nb::rv_policy::copy);
        }
      },
      value);
}

static nb::object tupleOf(std::span<const std::int64_t> integers) {
  nb::object tuple = checked(PyTuple_New(integers.size()));
  for (std::size_t i = 0; i < integers.size(); ++i)
    PyTuple_SetItem(tuple.ptr(), i, nb::int_(integers[i]).release().ptr());
  return tuple;
}

Tensor Converter::allocate(Tensor layout) {
  nb::object shape = tupleOf(layout.extents());
  auto dtype = static_cast<std::size_t>(layout.dtype);
  if (!sawTorch) {
    NumPy &numpy = library<NumPy>();
    nb::object array =
        numpy.empty(shape, numpy.objectOf(static_cast<DType>(dtype)));
    alive.push_back(array);
    return fromNumPy(array);
  }
  Torch &torch = library<Torch>();
  nb::handle quick =
      layout.device.isGpu() ? torch.emptyOnGpu : torch.emptyOnCpu;
  nb::object tensor;
  if (!quick.is_none() &&
      (!layout.device.isGpu() ||
       nb::cast<int>(torch.currentGpu()) == layout.device.gpu)) {
    tensor = quick(shape, tupleOf(std::span(layout.strides).first(layout.rank)),
                   torch.dtypes[dtype]);
  } else {
    std::array arguments{shape.ptr(), nb::handle(torch.dtypes[dtype]).ptr(),
                         torch.deviceOf(layout.device).ptr()};
    tensor = checked(PyObject_Vectorcall(torch.empty.ptr(), arguments.data(), 1,
                                         torch.keywords.ptr()));
  }
  alive.push_back(tensor);
  layout.handle = tensor.ptr();
  layout.data = PyLong_AsVoidPtr(callMethod(tensor, torch.dataPointer).ptr());
  return layout;
}

void *Converter::stream() const {
  if (!device.isGpu())
    return nullptr;
  return PyLong_AsVoidPtr(library<Torch>().currentStream(device.gpu).ptr());
}

/// Adds the PyTorch tensors in `object` to `tensors`.
static bool isPlain(nb::handle object, std::vector<nb::handle> &tensors) {
  PyObject *raw = object.ptr();
  if (PyTuple_CheckExact(raw))
    return std::ranges::all_of(
        std::views::iota(Py_ssize_t{0}, PyTuple_Size(raw)), [&](Py_ssize_t i) {
          return isPlain(PyTuple_GetItem(raw, i), tensors);
        });
  if (object.is_none() || PyLong_Check(raw) || PyFloat_Check(raw) ||
      PyUnicode_Check(raw))
    return true;
  if (!isTensorOf<Torch>(object))
    return isTensorOf<NumPy>(object);
  tensors.push_back(object);
  return library<Torch>().isOrdinary(object);
}

CallKind kindOf(const nb::tuple &positional, const nb::dict &named,
                bool differentiable) {
  std::vector<nb::handle> first, others;
  first.reserve(positional.size());
  if (!isPlain(positional, first))
    return CallKind::Other;
  for (auto [name, object] : named)
    if (!isPlain(object, others))
      return CallKind::Other;
  if (first.empty() && others.empty())
    return CallKind::Plain;

  Torch &torch = library<Torch>();
  auto requiresGrad = [&](nb::handle tensor) {
    return nb::getattr(tensor, torch.requiresGrad).is(Py_True);
  };
  if (torch.hasMode())
    return CallKind::Other;
  if (!differentiable || torch.isGradEnabled().is(Py_False))
    return CallKind::Plain;
  return std::ranges::any_of(others, requiresGrad)  ? CallKind::Other
         : std::ranges::any_of(first, requiresGrad) ? CallKind::Recorded
                                                    : CallKind::Plain;
}

static void addTensors(Value &value, std::vector<Tensor *> &tensors) {
  if (auto *tensor = std::get_if<Tensor>(&value))
    tensors.push_back(tensor);
  if (auto *tuple = std::get_if<Tuple>(&value))
    for (Value &item : *tuple)
      addTensors(item, tensors);
}

std::vector<Tensor *> tensorsOf(Arguments &arguments) {
  std::vector<Tensor *> tensors;
  for (auto &[name, value] : arguments.named)
    addTensors(value, tensors);
  return tensors;
}

} // namespace attile::python
