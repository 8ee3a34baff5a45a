"""quantize(): from a float Keras model to one that is int8 inside."""
