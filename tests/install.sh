#!/usr/bin/env bash
# Installs attile from $1, a wheel or a git URL, in a new environment outside the checkout, and uses it there.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
source=$1
[[ ! -f $source ]] || source=$(realpath "$source")
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
unset PYTHONPATH

"${PYTHON:-$root/.venv/bin/python}" -m venv env
env/bin/pip install --quiet --disable-pip-version-check --no-compile "$source"
package=$(env/bin/python -c 'import attile; print(*attile.__path__)')

sed -n '/^```python/,/^```$/{/^```$/q;/^```/!p}' "$root/README.md" >first.py
env/bin/python first.py
env/bin/attile compile library:attention:forward {q,k,v}=zeros:1x256x2x64:bf16 --emit library -o attention.c
ls "$package"/{py.typed,_core.pyi,lib/cmake/attile/attile-config.cmake} attention.h >/dev/null

if [[ $source == *.whl ]]; then
  ls "$package"-*.dist-info/licenses/{LICENSE,bundled/{llvm-22-dev.txt,libzip4.txt,nanobind.txt,GPL-3}} >/dev/null
  # Of the system's libraries, a wheel may need only those that every Linux has.
  outside=$(ldd "$package"/{_core*.so,bin/attile,lib/*.so} | grep '=>' | grep -v "=> $folder" |
    grep -Ev 'lib(c|dl|m|pthread|z|gcc_s|stdc\+\+)\.so' || true)
  [[ -z $outside ]] || { echo "The wheel lacks:"$'\n'"$outside" >&2 && exit 1; }
fi
echo "$1 works in a new environment."
