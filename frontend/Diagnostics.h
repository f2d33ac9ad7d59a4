// How the front end stops at an error.
//
// An error ends the parse or the trace, so it is thrown as an `Error`, and
// `catching` turns it into a `Result` at the interface. The front end passes no
// callback that can throw to a compiled part of LLVM.

#ifndef ATTILE_FRONTEND_DIAGNOSTICS_H
#define ATTILE_FRONTEND_DIAGNOSTICS_H

#include "frontend/Ast.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

namespace attile::frontend {

template <typename Body>
auto catching(Body body) -> Result<decltype(body())> {
  try {
    return body();
  } catch (Error &error) {
    return std::unexpected(std::move(error));
  }
}

[[noreturn]] void failAt(const Source &source, ast::Position position,
                         std::string message,
                         Error::Kind kind = Error::Kind::Source);

/// "; did you mean 'x'?" for the candidate nearest to `name`, if one is near.
std::string suggest(llvm::StringRef name,
                    llvm::ArrayRef<llvm::StringRef> candidates);

/// "1 axis", "2 axes".
std::string counted(std::size_t count, llvm::StringRef one,
                    llvm::StringRef many);

} // namespace attile::frontend

#endif // ATTILE_FRONTEND_DIAGNOSTICS_H
