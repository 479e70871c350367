"""Reports, made from run folders alone. No TensorFlow."""
