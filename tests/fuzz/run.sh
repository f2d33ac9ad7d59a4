#!/usr/bin/env bash
# usage: tests/fuzz/run.sh source|tensors|commands|plans SECONDS [libFuzzer's flags]
# It needs the `sanitize` preset's build. The corpus, and any input that fails, stay in build/sanitize/fuzz.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
bin=$root/build/sanitize/bin
mkdir -p "$root/build/sanitize/fuzz/$1/corpus"
cd "$root/build/sanitize/fuzz/$1/corpus"
export ASAN_OPTIONS=allow_user_poisoning=0:allocator_may_return_null=1 ATTILE_VERIFY=1 OMP_NUM_THREADS=1

case $1 in
source)
  cp "$root"/{kernels/linear,tests/unit/frontend/everything,tests/lit/frontend/*}.tile .
  # One kernel a file.
  awk '/^@kernel/ { n++ } n { print > ("kernel" n ".tile") }' "$root"/{tests/python/programs,examples/*}.tile
  ;;
tensors)
  printf '@kernel\ndef f(x, y, g: Const = (1, "a")):\n  return x\n' >../f.tile
  for type in bool i8 i64 f16 bf16 f32; do
    for suffix in npy npz safetensors; do
      ATTILE_DUMP=. "$bin/attile" run ../f.tile x=random:2x3:$type y=None "g=(../f.tile:f,2.5)" -o $type.$suffix &>/dev/null
    done
  done
  ;;
commands)
  printf '%s\n' 'break twice if t[0, 0] > 0' continue backtrace up 'print acc + 1' down finish locals >stop
  printf '%s\n' 'watch y[1, 2]' 'c 2' rc 'info breakpoints' 'delete 1' run 'why y[0, 0]' 'rs 3' 'rn' 'list 3' >move
  printf '%s\n' 'goto 0:1,1:5' 'show x[rows] where keep' 'p softmax.sum[1:].max()' '?p   softmax.s' 'i position' >look
  printf '%s\n' 'b main.tile:12' 'b point 1:1' 'b if j == 2' 'n 4' 's' 'frame 0' 'i launches' 'start' 'help' 'q' >rest
  ;;
plans)
  "$bin/attile" compile "$root/tests/fuzz/plan.tile" x=zeros:40x16:bf16 n=5 scale=0.5 --emit library -o ../plan.c
  # Without the PTX, which only the driver reads, and which would take most of the mutations.
  python3 - <<'PYTHON'
import re
rest = bytes(map(int, re.findall(r"\d+", re.search(r"bytes\[\] = \{(.*?)\}", open("../plan.c").read(), re.S)[1])))
first, *parts = rest.split(b"cptxy")
open("plan", "wb").write(b"cptx`".join([first, *(part[2 + int.from_bytes(part[:2]) :] for part in parts)]))
PYTHON
  ;;
esac
cd ..
exec "$bin/fuzz-$1" corpus -max_total_time="$2" -timeout=120 -rss_limit_mb=4096 -close_fd_mask=3 -print_final_stats=1 "${@:3}"
