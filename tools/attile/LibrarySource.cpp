// A package as C. The only text of the user's that reaches it is identifiers.

#include "tools/attile/Library.h"

#include <fmt/format.h>

#include <algorithm>

namespace attile::cli {

constexpr std::string_view RuntimeHeader =
#include "tools/attile/Entry.inc"
    ;

bool isIdentifier(std::string_view name) {
  // Those of C and of C++ that are not Python's too.
  constexpr std::string_view Keywords =
      " alignas alignof and_eq asm auto bitand bitor bool case catch char "
      "char8_t char16_t char32_t co_await co_return co_yield compl concept "
      "const const_cast consteval constexpr constinit decltype default delete "
      "do double dynamic_cast enum explicit export extern false float friend "
      "goto inline int long mutable namespace new noexcept not_eq nullptr "
      "operator or_eq private protected public register reinterpret_cast "
      "requires restrict short signed sizeof static static_assert static_cast "
      "struct switch template this thread_local throw true typedef typeid "
      "typename typeof union unsigned using virtual void volatile wchar_t xor "
      "xor_eq ";
  auto isAllowed = [](unsigned char c) {
    return std::isalnum(c) || c == '_' || c >= 0x80;
  };
  return !name.empty() && (name[0] < '0' || name[0] > '9') &&
         std::ranges::all_of(name, isAllowed) &&
         Keywords.find(fmt::format(" {} ", name)) == std::string_view::npos;
}

std::string headerOf(const Package &package) {
  constexpr std::array Types{"attile_tensor", "attile_tensor", "int64_t",
                             "double"};
  std::string variants, members;
  for (const Package::Variant &variant : package.variants)
    variants += fmt::format("//   {}\n", variant.description);
  for (const auto &[kind, name] : package.fields)
    members += fmt::format(
        "  {} {};{}\n", Types[static_cast<int>(kind)], name,
        kind == Package::Field::Kind::Result ? " // A result." : "");
  return fmt::format(
      R"({runtime}
// Written by attile {version} for {archs}, with these variants:
//
{variants}
#ifndef ATTILE_LIBRARY_{name}
#define ATTILE_LIBRARY_{name}

#ifdef __cplusplus
extern "C" {{
#endif

typedef struct {name}_call {{
{members}}} {name}_call;

// Checks the arguments, which need no data yet. Gives each result its type, its
// shape and row-major strides, and tells the size of the workspace.
const char *{name}_prepare({name}_call *call, int gpu, size_t *workspace_bytes);

// Puts the call on a CUstream or cudaStream_t of the GPU's primary context, and
// does not wait. The workspace is aligned to 256 bytes, and serves one call at a
// time.
const char *{name}_launch(const {name}_call *call, int gpu, void *workspace, void *stream);

#ifdef __cplusplus
}}
#endif

#endif
)",
      fmt::arg("runtime", RuntimeHeader), fmt::arg("version", version()),
      fmt::arg("archs", fmt::join(package.archs, " and ")),
      fmt::arg("variants", variants), fmt::arg("name", package.name),
      fmt::arg("members", members));
}

std::string sourceOf(const Package &package) {
  std::string bytes;
  std::size_t count = 0;
  for (unsigned char byte : package.encode())
    fmt::format_to(std::back_inserter(bytes), "{},{}", byte,
                   ++count % 32 ? "" : "\n");
  return fmt::format(R"({header}
static const unsigned char bytes[] = {{
{bytes}}};
static attile_library library = {{bytes, sizeof bytes, NULL}};

const char *{name}_prepare({name}_call *call, int gpu, size_t *workspace_bytes) {{
  return attile_prepare(&library, call, gpu, workspace_bytes);
}}

const char *{name}_launch(const {name}_call *call, int gpu, void *workspace, void *stream) {{
  return attile_launch(&library, call, gpu, workspace, stream);
}}
)",
                     fmt::arg("header", headerOf(package)),
                     fmt::arg("bytes", bytes), fmt::arg("name", package.name));
}

} // namespace attile::cli
