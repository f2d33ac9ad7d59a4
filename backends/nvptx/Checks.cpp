// How a failed check reaches the host: through runtime/KernelImage.h's
// FaultRecord. Checks in a row share one branch and one report, since a kernel
// has dozens, and the assembler's time grows with its branches.

#include "backends/nvptx/Codegen.h"
#include "dialect/Locations.h"

#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace attile;
using namespace attile::nvptx;

void Codegen::check(Register holds, mlir::Location loc, ErrorKind kind,
                    StringRef format, ArrayRef<Register> shown) {
  if (shown.size() > FaultRecord::MaxValues) {
    emitError(loc) << "on a GPU, a message can show at most "
                   << FaultRecord::MaxValues << " values";
    hasFailed = true;
    return;
  }
  FaultSite site{kind, format.str(), "", tile::placesOf<SourceLocation>(loc)};
  for (Register value : shown)
    site.values += value->getType()->isFloatTy()      ? 'f'
                   : value->getType()->isIntegerTy(1) ? 'b'
                                                      : 'i';
  unreported.push_back({holds, image.sites.size(), Registers(shown)});
  image.sites.push_back(std::move(site));
}

/// A value as the record holds it.
static Register toWord(Thread &thread, Register value) {
  if (value->getType()->isFloatTy())
    return thread.CreateBitCast(thread.CreateFPExt(value, thread.getDoubleTy()),
                                thread.getInt64Ty());
  return thread.CreateIntCast(value, thread.getInt64Ty(),
                              !value->getType()->isIntegerTy(1));
}

void Codegen::reportChecks() {
  SmallVector<Check, 0> checks = std::exchange(unreported, {});
  if (checks.empty())
    return;
  Register allHold = thread.getTrue();
  for (const Check &one : checks)
    allHold = thread.CreateAnd(one.holds, allHold);

  auto report = [&](Register record) {
    // The first check that failed.
    Register site = thread.getInt32(checks.back().site);
    Registers shown = checks.back().shown;
    for (const Check &one : drop_begin(reverse(checks))) {
      site = thread.CreateSelect(one.holds, site, thread.getInt32(one.site));
      for (auto [later, value] : zip(shown, one.shown))
        later = later->getType() == value->getType()
                    ? thread.CreateSelect(one.holds, later, value)
                    : thread.CreateSelect(one.holds, toWord(thread, later),
                                          toWord(thread, value));
      append_range(shown, drop_begin(one.shown,
                                     std::min(shown.size(), one.shown.size())));
    }
    Registers inputs{record, word(Extra::KernelNumber, thread.getInt32Ty()),
                     site};
    std::string text = formatv("st.global.v2.b32 [$0+{0}], {{$1, $2};\n",
                               offsetof(FaultRecord, kernel));
    for (auto [number, value] : enumerate(shown)) {
      text += formatv("\tst.global.b64 [$0+{0}], ${1};\n",
                      offsetof(FaultRecord, values) + number * sizeof(int64_t),
                      inputs.size());
      inputs.push_back(toWord(thread, value));
    }
    text += formatv("\tst.release.sys.global.b32 [$0+{0}], 1;",
                    offsetof(FaultRecord, ready));
    thread.effect(text, inputs);
  };
  auto claim = [&] {
    Register record = word(Extra::FaultRecord, thread.getInt64Ty());
    Register claims = thread
                          .effect({"atom.gpu.global.cas.b32 $0, [$1], 0, 1;",
                                   {thread.getInt32Ty()},
                                   {record}})
                          .front();
    thread.when(thread.CreateIsNull(claims), [&] { report(record); });
  };
  thread.when(thread.CreateNot(allHold), claim, /*isRare=*/true);
}

void Codegen::emit(tile::AssertOp op) {
  Registers shown;
  for (Value value : op.getValues())
    shown.push_back(isa<mlir::FloatType>(value.getType())
                        ? thread.widen(scalar(value), value.getType())
                        : scalar(value));
  check(scalar(op.getCondition()), op.getLoc(),
        op.getBounds() ? ErrorKind::Index : ErrorKind::Value, op.getFormat(),
        shown);
}
