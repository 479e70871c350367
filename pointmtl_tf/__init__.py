"""PointMTL and MFNet for point clouds, in TensorFlow 2 and Keras."""
