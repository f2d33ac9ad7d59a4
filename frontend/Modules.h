// The modules that are not the user's files.

#ifndef ATTILE_FRONTEND_MODULES_H
#define ATTILE_FRONTEND_MODULES_H

#include "frontend/Ast.h"

#include "llvm/ADT/StringRef.h"

namespace attile::frontend {

/// Whether importing `name` gives the language's own names, and reads no file.
bool isLanguageModule(llvm::StringRef name);

/// The part of the language that is written in the language: prelude.tile.
const Module &prelude();

} // namespace attile::frontend

#endif // ATTILE_FRONTEND_MODULES_H
