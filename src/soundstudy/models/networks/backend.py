"""TensorFlow and Keras, imported without their start-up noise."""

import os
import platform

from soundstudy.agent.interpreter import without_runtime_log

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["KERAS_BACKEND"] = "tensorflow"
if platform.machine() == "x86_64":
    # TensorFlow leaves it off on AVX2 processors, where it trains up to three times as fast.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

# The first messages come before the log level is read.
with without_runtime_log():
    import keras
    import tensorflow as tf

    tf.get_logger().setLevel("ERROR")
    tf.config.list_logical_devices()

__all__ = ["keras", "start_afresh", "tf"]


def start_afresh(seed: int) -> None:
    """Makes what follows independent of whatever this process did before."""
    keras.backend.clear_session(free_memory=False)
    keras.config.set_image_data_format("channels_last")
    keras.utils.set_random_seed(seed)
    tf.config.experimental.enable_op_determinism()
