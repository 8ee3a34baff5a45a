#!/usr/bin/env bash
# Installs the committed tree the way a user would, and uses it from outside the checkout.
# Usage: install_test.sh PYTHON, where that Python has the project's requirements.
set -euo pipefail
python=$(realpath --no-symlinks "$1")
root=$(git rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# Reusing this Python's TensorFlow saves installing it twice more.
"$python" -m pip wheel --quiet --no-build-isolation --no-deps --wheel-dir wheels "git+file://$root"
"$python" -m pip install --quiet --no-deps --target site wheels/*.whl
if grep -rq writes_past_scratch site; then
  echo "The wheel has the test-only algorithms." >&2
  exit 1
fi
export PYTHONPATH=$work/site
"$python" site/bin/tf-convxla info
cat > script.py <<'PYTHON'
import tensorflow as tf

x, w = tf.ones([1, 5, 5, 2]), tf.ones([3, 3, 2, 4])
y = tf.function(lambda x: tf.nn.conv2d(x, w, 1, "VALID"), jit_compile=True)(x)
import tf_convxla

assert "/site/" in tf_convxla.__file__
assert (y.numpy() == 18).all() and (tf_convxla.conv2d(x, w, 1, "VALID").numpy() == 18).all()
assert (tf_convxla.autotune.stats().runs, tf_convxla.autotune.stats().misses) == (2, 1)
print("The installed wheel works.")
PYTHON
"$python" site/bin/tf-convxla run script.py
