"""The parts of gpu_check.py. None imports TensorFlow."""
