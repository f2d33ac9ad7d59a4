#include "api/debug/Tensors.h"

#include "runtime/Format.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace attile::debug {

static void forEachTensor(Value &value,
                          const std::function<void(Tensor &)> &visit) {
  if (auto *tensor = std::get_if<Tensor>(&value))
    visit(*tensor);
  if (auto *tuple = std::get_if<Tuple>(&value))
    for (Value &item : *tuple)
      forEachTensor(item, visit);
}

std::vector<Bounds> blocksOf(SavedCall call) {
  std::vector<TensorView> views;
  for (auto &[name, value] : call.arguments)
    forEachTensor(value, [&](Tensor &tensor) { views.push_back(tensor); });
  return mergedBoundsOf(views);
}

Tensor blockOf(std::string_view bytes, std::uintptr_t address) {
  Tensor block = orRaise(allocateLike(address, bytes.size(), {}, nullptr));
  block.shape[0] = std::ssize(bytes);
  std::ranges::copy(bytes, static_cast<char *>(block.data));
  return block;
}

std::string_view bytesIn(Bounds bounds) {
  return {reinterpret_cast<const char *>(bounds.begin),
          bounds.end - bounds.begin};
}

void placeIn(Tensor &tensor, const Tensor &block, std::int64_t offset) {
  tensor.data = static_cast<std::byte *>(block.data) + offset;
  tensor.owner = block.owner;
  tensor.handle = nullptr;
}

SavedCall snapshot(SavedCall call, Device device, void *stream) {
  std::vector<Tensor *> tensors, written;
  for (auto &[name, value] : call.arguments) {
    auto parameter = std::ranges::find(call.kernel.parameters(), name,
                                       &attile::Parameter::name);
    forEachTensor(value, [&](Tensor &tensor) {
      tensors.push_back(&tensor);
      if (parameter != call.kernel.parameters().end() &&
          parameter->kind == attile::Parameter::Kind::InOut)
        written.push_back(&tensor);
    });
  }
  Device source = tensors.empty() ? device : tensors[0]->device;
  // All are chosen before any moves, since a copy may take an old address.
  std::vector<std::tuple<Tensor *, Tensor, std::uintptr_t>> moves;
  for (Bounds bounds : blocksOf(call)) {
    auto isInside = [&](const Tensor *tensor) { return bounds.holds(*tensor); };
    if (source == device && std::ranges::none_of(written, isInside))
      continue;
    std::string_view bytes = bytesIn(bounds);
    Tensor block = source == device
                       ? blockOf(bytes, bounds.begin)
                       : Tensor(const_cast<char *>(bytes.data()), DType::I8,
                                {std::ssize(bytes)}, source)
                             .to(device, stream);
    for (Tensor *tensor : tensors)
      if (isInside(tensor))
        moves.emplace_back(tensor, block, bounds.begin);
  }
  for (auto &[tensor, block, begin] : moves)
    placeIn(*tensor, block,
            reinterpret_cast<std::uintptr_t>(tensor->data) - begin);
  for (Tensor *tensor : tensors)
    tensor->device = device;
  return call;
}

static void addNames(const Value &value, const std::string &name,
                     std::map<const Tensor *, std::string> &names) {
  if (const auto *tensor = std::get_if<Tensor>(&value))
    names[tensor] = name;
  if (const auto *tuple = std::get_if<Tuple>(&value))
    for (const Value &item : *tuple)
      addNames(item, text::format("{}[{}]", name, &item - tuple->data()),
               names);
}

/// Callers know a result by the variable that returns it.
static void nameResults(const Plan::Value &value,
                        std::span<Named> allocations) {
  if (value.kind == Plan::Value::Kind::Allocation && !value.name.empty())
    allocations[value.index].name = value.name;
  for (const Plan::Value &item : value.items)
    nameResults(item, allocations);
}

std::vector<Named> tensorsOf(const Kernel &kernel, const Binding &binding,
                             const Plan &plan,
                             std::span<const TensorView> buffers) {
  std::map<const Tensor *, std::string> names;
  for (std::size_t i = 0; i < binding.values.size(); ++i)
    addNames(*binding.values[i], kernel.parameters()[i].name, names);
  std::vector<Named> tensors;
  auto add = [&](Named named, const TensorView &view) {
    static_cast<TensorView &>(named.tensor) = view;
    tensors.push_back(std::move(named));
  };
  for (std::size_t i = 0; i < binding.inputs.size(); ++i)
    if (auto [tensor, written] = binding.origins[i]; tensor)
      add({names[tensor], {}, true, written, true},
          std::get<TensorView>(binding.inputs[i]));
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const Plan::Allocation &made = plan.allocations[i];
    add({made.name.empty() ? "the tensor" : made.name,
         {},
         false,
         made.isResult,
         made.fill.has_value()},
        buffers[i]);
  }
  nameResults(plan.result, std::span(tensors).last(buffers.size()));
  return tensors;
}

std::vector<interpreter::Extent> extentsOf(std::span<const Named> tensors) {
  std::vector<TensorView> views;
  for (const Named &named : tensors)
    views.push_back(named.tensor);
  std::vector<interpreter::Extent> extents;
  for (Bounds bounds : mergedBoundsOf(views)) {
    interpreter::Extent &extent = extents.emplace_back(interpreter::Extent{
        reinterpret_cast<const std::byte *>(bounds.begin),
        reinterpret_cast<const std::byte *>(bounds.end), 8});
    for (const Named &named : tensors) {
      if (!bounds.holds(named.tensor))
        continue;
      extent.granule = std::min(extent.granule, sizeOf(named.tensor.dtype));
      extent.isArgument |= named.isArgument;
      extent.isOutput |= named.isOutput;
      extent.isFilled |= named.isFilled;
    }
  }
  return extents;
}

Tensor denseCopyOf(const Tensor &tensor) {
  Tensor copy = Tensor::empty(
      tensor.dtype, {tensor.extents().begin(), tensor.extents().end()});
  if (copy.elements() > 0)
    interpreter::copy(copy, tensor.to({}));
  return copy;
}

Tensor tensorOf(const interpreter::Elements &value) {
  Tensor tensor = Tensor::empty(value.type().dtype, value.type().shape);
  int size = sizeOf(tensor.dtype);
  for (std::int64_t i = 0; i < value.size(); ++i)
    std::memcpy(static_cast<std::byte *>(tensor.data) + i * size, value.at(i),
                size);
  return tensor;
}

std::vector<std::int64_t> unravel(std::span<const std::int64_t> shape,
                                  std::int64_t position) {
  std::vector<std::int64_t> index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; position /= shape[axis])
    index[axis] = position % shape[axis];
  return index;
}

std::string indexText(std::span<const std::int64_t> shape,
                      std::int64_t position) {
  return text::format("[{}]", text::join(unravel(shape, position), ", "));
}

} // namespace attile::debug
