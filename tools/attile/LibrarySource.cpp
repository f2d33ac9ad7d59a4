// A package as C. The only text of the user's that reaches it is identifiers.

#include "runtime/Format.h"
#include "tools/attile/Library.h"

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
         !Keywords.contains(text::format(" {} ", name));
}

std::string headerOf(const Package &package) {
  constexpr std::array Types{"attile_tensor", "attile_tensor", "int64_t",
                             "double"};
  std::string variants, members;
  for (const Package::Variant &variant : package.variants)
    variants += text::format("//   {}\n", variant.description);
  for (const auto &[kind, name] : package.fields)
    members += text::format(
        "  {} {};{}\n", Types[static_cast<int>(kind)], name,
        kind == Package::Field::Kind::Result ? " // A result." : "");
  return text::format(
      R"({1}
// Written by attile {2} for {3}, with these variants:
//
{4}
#ifndef ATTILE_LIBRARY_{0}
#define ATTILE_LIBRARY_{0}

#ifdef __cplusplus
extern "C" {{
#endif

typedef struct {0}_call {{
{5}}} {0}_call;

// Checks the arguments, which need no data yet. Gives each result its type, its
// shape and row-major strides, and tells the size of the workspace.
const char *{0}_prepare({0}_call *call, int gpu, size_t *workspace_bytes);

// Puts the call on a CUstream or cudaStream_t of the GPU's primary context, and
// does not wait. The workspace is aligned to 256 bytes, and serves one call at a
// time.
const char *{0}_launch(const {0}_call *call, int gpu, void *workspace, void *stream);

#ifdef __cplusplus
}}
#endif

#endif
)",
      package.name, RuntimeHeader, version(),
      text::join(package.archs, " and "), variants, members);
}

std::string sourceOf(const Package &package) {
  std::string bytes;
  std::size_t count = 0;
  for (unsigned char byte : package.encode())
    bytes += std::to_string(byte) + (++count % 32 ? "," : ",\n");
  return text::format(R"({1}
static const unsigned char bytes[] = {{
{2}}};
static attile_library library = {{bytes, sizeof bytes, NULL}};

const char *{0}_prepare({0}_call *call, int gpu, size_t *workspace_bytes) {{
  return attile_prepare(&library, call, gpu, workspace_bytes);
}}

const char *{0}_launch(const {0}_call *call, int gpu, void *workspace, void *stream) {{
  return attile_launch(&library, call, gpu, workspace, stream);
}}
)",
                      package.name, headerOf(package), bytes);
}

} // namespace attile::cli
