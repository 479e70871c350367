"""Point clouds on the host: files, prepared data, geometry and crops. No TensorFlow."""
