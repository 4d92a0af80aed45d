#!/usr/bin/env bash
# Install the committed tree into clean environments outside the checkout, and run the README's commands in each:
# from a wheel, from a git URL, and with the oldest dependencies that pyproject.toml allows.
# Usage: benchmarks/installs.sh [wheel] [git] [oldest]
# With DEPENDENCIES set to a site-packages folder, `wheel` and `git` borrow their dependencies from it, which is quicker.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
git clone --quiet "$checkout" clone

sed -n -e '/^CHAIN=/p' -e '/^\$ /{:more;/\\$/{N;b more' -e '};s/^\$ //p;}' clone/README.md > readme.sh
sed -n '/^```python/,/^```$/{/^```/!p;}' clone/README.md > readme.py
grep -q '^evidencesens ' readme.sh

for way in ${*:-wheel git oldest}; do
  echo "== $way"
  python3 -m venv "$way"
  install=("$way/bin/pip" install --quiet --disable-pip-version-check)
  case $way in
    wheel)
      "$way/bin/pip" wheel --quiet --no-deps --wheel-dir dist ./clone
      "${install[@]}" ${DEPENDENCIES:+--no-deps} --constraint clone/constraints.txt dist/*.whl ;;
    git)
      "${install[@]}" ${DEPENDENCIES:+--no-deps} --constraint clone/constraints.txt "git+file://$scratch/clone" ;;
    oldest)
      sed -n '/^dependencies/,/^]/s/ *"\(.*\)>=\(.*\)",.*/\1==\2/p' clone/pyproject.toml > oldest.txt
      "${install[@]}" --constraint oldest.txt "./clone[test]"
      (cd clone && OMP_NUM_THREADS=1 "../$way/bin/python" -m pytest --quiet --numprocesses 2) ;;
  esac
  if [[ -n ${DEPENDENCIES:-} && $way != oldest ]]; then
    echo "$DEPENDENCIES" > "$(echo "$way"/lib/python*/site-packages)/borrowed.pth"
  fi
  mkdir "$way/work"
  (
    cd "$way/work"
    export PATH="$scratch/$way/bin:$PATH"
    python -c 'import sys, evidencesens as es; print(es.__file__); sys.exit(not es.__file__.startswith(sys.prefix))'
    evidencesens example
    bash -ex "$scratch/readme.sh"
    python "$scratch/readme.py"
    ls
  )
  rm -rf "$way"
done
