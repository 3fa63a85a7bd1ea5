"""A depthwise convolution whose gradients stay on oneDNN's fast kernels."""

from typing import Any

from soundstudy.models.networks.backend import tf
from soundstudy.models.networks.padding import pad

# Of a kernel; for a wider one, its gradient is up to 40 times slower.
_FAST_WIDTH = 3


def depthwise(x: Any, kernel: Any, stride: int, padding: str) -> Any:
    strides = (1, stride, stride, 1)

    @tf.custom_gradient
    def convolve(x: Any, kernel: Any) -> Any:
        def gradients(upstream: Any) -> tuple[Any, Any]:
            # There is no fast bfloat16 kernel for this one.
            of_input = tf.nn.depthwise_conv2d_backprop_input(
                tf.shape(x),
                tf.cast(kernel, "float32"),
                tf.cast(upstream, "float32"),
                strides,
                padding,
            )
            of_kernel = _kernel_gradient(x, upstream, tuple(kernel.shape), stride, padding)
            return tf.cast(of_input, x.dtype), of_kernel

        return tf.nn.depthwise_conv2d(x, kernel, strides, padding), gradients

    return convolve(x, kernel)


def _kernel_gradient(
    x: Any, upstream: Any, shape: tuple[int, ...], stride: int, padding: str
) -> Any:
    height, width, channels, _ = shape
    strides = (1, stride, stride, 1)
    if width != 2 * _FAST_WIDTH - 1 or stride > 2:
        return tf.nn.depthwise_conv2d_backprop_filter(x, shape, upstream, strides, padding)
    if padding == "SAME":
        for axis, size in ((2, width), (1, height)):
            missing = max(0, (upstream.shape[axis] - 1) * stride + size - x.shape[axis])
            x = pad(x, axis, missing // 2, missing - missing // 2)
    # Columns 0 to 2 of the kernel, then 2 to 4: moving the gradient along stands for moving them.
    shift, narrow = (_FAST_WIDTH - 1) // stride, (height, _FAST_WIDTH, channels, 1)
    left, right = (
        tf.nn.depthwise_conv2d_backprop_filter(
            x, narrow, pad(upstream, 2, *sides), strides, "VALID"
        )
        for sides in ((0, shift), (shift, 0))
    )
    return tf.concat([left, right[:, 1:]], 1)
