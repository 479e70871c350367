"""C++ and CUDA sources of the ops; `pointmtl_tf.ops.build` compiles them."""
