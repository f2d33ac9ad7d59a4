// Compiles a kernel's variants, and finds the one C struct that serves them
// all.
//
// The struct has a member for each tensor and each run-time number that the
// command line gives, for each `Const` number in which the variants differ, and
// for each result. The other parameters keep their defaults.

#include "tools/attile/Library.h"

#include "runtime/Format.h"
#include "tools/attile/TensorFiles.h"
#include "tools/attile/Toolchain.h"

#include <algorithm>
#include <filesystem>
#include <iomanip>
#include <map>
#include <sstream>

namespace attile::cli {
namespace {

using Kind = Package::Field::Kind;

/// An argument, or an item of one that is a tuple.
struct Leaf {
  std::string name;
  Value value;
  Parameter::Kind kind;
  bool isGiven;
};
using Leaves = std::vector<Leaf>;

class Packager {
public:
  Packager(const Options &options, std::string name);
  Package package;

private:
  void addField(const Leaf &leaf);
  std::uint32_t addField(Kind kind, std::string name);
  void addArguments(Package::Variant &variant, const Leaves &leaves) const;
  void addResults(Package::Variant &variant, const Plan::Value &value);
  void addCode(Package::Variant &variant, const NamedValues &values);

  const Options &options;
  Kernel kernel;
  /// Of each variant.
  std::vector<Leaves> arguments;
  /// By the names of leaves, and of results.
  std::map<std::string, std::uint32_t> argumentFields, resultFields;
};

} // namespace

static void addLeaves(Leaf leaf, Leaves &leaves) {
  if (const auto *tuple = std::get_if<Tuple>(&leaf.value))
    for (std::size_t i = 0; i < tuple->size(); ++i)
      addLeaves({text::format("{}_{}", leaf.name, i), (*tuple)[i], leaf.kind,
                 leaf.isGiven},
                leaves);
  else
    leaves.push_back(std::move(leaf));
}

static Leaves leavesOf(const Kernel &kernel, const NamedValues &values) {
  Leaves leaves;
  for (const auto &[name, kind, fallback] : kernel.parameters()) {
    auto given =
        std::ranges::find(values, name, &NamedValues::value_type::first);
    bool isGiven = given != values.end();
    addLeaves({name, isGiven ? given->second : Value(fallback), kind, isGiven},
              leaves);
  }
  return leaves;
}

static Value valueOf(const Leaves &leaves, const std::string &name) {
  auto found = std::ranges::find(leaves, name, &Leaf::name);
  return found == leaves.end() ? Value() : found->value;
}

static std::optional<double> numberOf(const Value &value) {
  return std::visit(
      []<typename T>(const T &held) -> std::optional<double> {
        if constexpr (std::is_arithmetic_v<T>)
          return static_cast<double>(held);
        return std::nullopt;
      },
      value);
}

std::uint32_t Packager::addField(Kind kind, std::string name) {
  while (!isIdentifier(name) ||
         std::ranges::contains(package.fields, name, &Package::Field::name))
    name += '_';
  package.fields.push_back({kind, std::move(name)});
  return package.fields.size() - 1;
}

/// Gives `leaf` a field, if it needs one.
void Packager::addField(const Leaf &leaf) {
  bool same = true, tensors = true, numbers = true, floats = false;
  for (const Leaves &leaves : arguments) {
    Value value = valueOf(leaves, leaf.name);
    same &= wordFor(value) == wordFor(leaf.value);
    tensors &= std::holds_alternative<Tensor>(value) ||
               std::holds_alternative<None>(value);
    numbers &= numberOf(value).has_value();
    floats |= std::holds_alternative<double>(value);
    // `Any` compiles in which kind of number it has.
    numbers &= leaf.kind != Parameter::Kind::Any ||
               value.index() == leaf.value.index();
  }
  bool isConstant = leaf.kind == Parameter::Kind::Const;
  if (same && (isConstant || std::holds_alternative<None>(leaf.value)))
    return;
  if (!tensors && !numbers)
    kernel.reject(
        leaf.name, ErrorKind::Value,
        text::format(
            "the variants differ in '{}', which is neither a tensor nor one "
            "kind of number in all; give them a library each",
            leaf.name));
  floats |= leaf.kind == Parameter::Kind::Float;
  argumentFields[leaf.name] = addField(tensors  ? Kind::Tensor
                                       : floats ? Kind::Float
                                                : Kind::Int,
                                       leaf.name);
}

void Packager::addArguments(Package::Variant &variant,
                            const Leaves &leaves) const {
  std::vector<std::string> words;
  for (const auto &[name, field] : argumentFields)
    if (package.fields[field].kind == Kind::Tensor &&
        std::holds_alternative<None>(valueOf(leaves, name)))
      variant.demands.push_back({field});
  for (const auto &[name, value, kind, isGiven] : leaves) {
    std::optional<std::uint32_t> field;
    if (auto found = argumentFields.find(name); found != argumentFields.end()) {
      field = found->second;
      words.push_back(
          text::format("{}={}", package.fields[*field].name, wordFor(value)));
    }
    std::optional<double> number = numberOf(value);
    if (const auto *tensor = std::get_if<Tensor>(&value); tensor && field) {
      variant.demands.push_back({*field, tensor->dtype, tensor->rank});
      variant.inputs.push_back({field});
    } else if (number && kind != Parameter::Kind::Const) {
      Package::Input &input =
          variant.inputs.emplace_back(Package::Input{field, {}, *number});
      if (const auto *integer = std::get_if<std::int64_t>(&value))
        input.integer = *integer;
      else if (const auto *flag = std::get_if<bool>(&value))
        input.integer = *flag;
    } else if (number && field) {
      variant.demands.push_back({.field = *field, .value = *number});
    }
  }
  variant.description = text::join(words, " ");
}

void Packager::addResults(Package::Variant &variant, const Plan::Value &value) {
  for (const Plan::Value &item : value.items)
    addResults(variant, item);
  if (value.kind == Plan::Value::Kind::Scalar)
    kernel.reject({}, ErrorKind::Type,
                  "a library's kernel cannot return a number");
  auto &placed = variant.fieldOfAllocation;
  using Pair = std::pair<std::uint32_t, std::uint32_t>;
  if (value.kind != Plan::Value::Kind::Allocation ||
      std::ranges::contains(placed, value.index, &Pair::first))
    return;
  std::string name = value.name;
  auto known = resultFields.find(name);
  if (name.empty() ||
      (known != resultFields.end() &&
       std::ranges::contains(placed, known->second, &Pair::second)))
    name = text::format("result{}", placed.size());
  if (!resultFields.contains(name))
    resultFields[name] = addField(Kind::Result, name);
  placed.emplace_back(value.index, resultFields[name]);
}

void Packager::addCode(Package::Variant &variant, const NamedValues &values) {
  Arguments named{.named = {values.begin(), values.end()}};
  for (const std::string &arch : package.archs) {
    Compiled compiled = kernel.compile(named, arch, Stage::Library);
    variant.plan = *compiled.plan;
    variant.launches.resize(compiled.launches.size());
    for (std::size_t i = 0; i < compiled.launches.size(); ++i) {
      const CompiledLaunch &launch = compiled.launches[i];
      std::vector<CompiledLaunch> ways = launch.fallbacks;
      ways.insert(ways.begin(), launch);
      for (std::size_t n = 0; n < ways.size(); ++n) {
        // The next may be the same code, with fewer demands.
        if (n + 1 < ways.size() && ways[n].ptx == ways[n + 1].ptx)
          continue;
        Package::Code code{arch, ways[n].aligned, *ways[n].image};
        if (options.assemble)
          code.image.ptx = assemble(code.image.ptx, arch);
        variant.launches[i].push_back(std::move(code));
      }
      if (options.explain)
        explain(launch);
    }
  }
}

/// The command's arguments, with those of `variant` in place of their
/// namesakes.
static Words wordsOf(const Options &options, const std::string &variant) {
  Words words = options.arguments;
  words.needData = false;
  std::istringstream stream(variant);
  for (std::string word; stream >> std::quoted(word);) {
    std::string start = word.substr(0, word.find('=')) + "=";
    std::erase_if(words.words, [&](const std::string &old) {
      return old.starts_with(start);
    });
    words.words.push_back(word);
  }
  return words;
}

Packager::Packager(const Options &options, std::string name)
    : package{std::move(name)}, options(options),
      kernel(loadKernel(options.kernel)) {
  std::istringstream archs(options.arch.empty() ? "sm_90a" : options.arch);
  for (std::string arch; std::getline(archs, arch, ',');)
    if (!arch.contains(':'))
      package.archs.push_back(arch);
    else
      throw Error(ErrorKind::Value,
                  "a library takes no options for its schedule, as in " + arch);
  for (const std::string &text : options.variants.empty()
                                     ? std::vector<std::string>(1)
                                     : options.variants) {
    NamedValues values = parseArguments(kernel, wordsOf(options, text));
    addCode(package.variants.emplace_back(), values);
    arguments.push_back(leavesOf(kernel, values));
  }
  for (const Leaves &leaves : arguments)
    for (const Leaf &leaf : leaves)
      if (leaf.isGiven && !argumentFields.contains(leaf.name))
        addField(leaf);
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    addArguments(package.variants[i], arguments[i]);
    addResults(package.variants[i], package.variants[i].plan.result);
  }
}

void writeLibrary(const Options &options) {
  std::filesystem::path path = options.output;
  bool shared = path.extension() == ".so";
  std::string name = path.stem();
  if (shared && name.starts_with("lib"))
    name.erase(0, 3);
  if (!(shared || path.extension() == ".c") || !isIdentifier(name + "_call") ||
      name == "attile")
    throw Error(ErrorKind::Value,
                "a library needs -o NAME.c or -o libNAME.so, "
                "where NAME starts the names of its C functions");
  if (options.launch)
    throw Error(ErrorKind::Value,
                "a library has every launch, so it takes no --launch");
  Package package = Packager(options, name).package;
  std::string source = sourceOf(package);
  writeFile(path, {shared ? linkShared(source) : source});
  writeFile(path.replace_filename(name + ".h"), {headerOf(package)});
}

} // namespace attile::cli
