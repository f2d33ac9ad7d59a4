"""Tests whose `RUN:` lines call attile, attile-opt, FileCheck, not and ptxas. `%root` is the project's root."""

import os
import sysconfig
from pathlib import Path

import lit.formats

here = Path(__file__).parent
config.name = "attile"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".tile", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = str(here)
config.test_exec_root = f"{config.build_dir}/tests/lit"
config.substitutions.append(("%root", str(here.parent.parent)))

ptxas_dir = f"{sysconfig.get_path('purelib')}/nvidia/cu13/bin"
tool_dirs = [f"{config.build_dir}/bin", config.llvm_tools_dir, ptxas_dir, os.environ["PATH"]]
config.environment["PATH"] = os.pathsep.join(tool_dirs)
config.environment["ATTILE_VERIFY"] = "1"
config.environment["ATTILE_CACHE_DIR"] = f"{config.test_exec_root}/cache"
config.environment["ATTILE_TUNING"] = ""
