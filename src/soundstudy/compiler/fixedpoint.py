"""TFLite Micro's integer arithmetic, for the constants and tables that are made ahead of time."""

import math

import numpy as np

INT32_MAX = 2**31 - 1


def round_away(value: float) -> int:
    """Rounds halves away from zero, and saturates far outside the 32-bit range."""
    return int(math.copysign(math.floor(min(abs(value), 2.0**40) + 0.5), value))


def split_scale(scale: float) -> tuple[int, int]:
    """Returns a Q31 multiplier and a left shift whose product is `scale`."""
    fraction, shift = math.frexp(scale)
    multiplier = round_away(fraction * 2**31)
    if multiplier == 2**31:
        multiplier, shift = 2**30, shift + 1
    return (0, 0) if shift < -31 else (multiplier, shift)


def multiply(a: int, b: int) -> int:
    """Returns the Q31 product, with halves rounded up."""
    return min((a * b + 2**30) >> 31, INT32_MAX)


def shift_right(value: int, bits: int) -> int:
    """Divides by a power of two, with halves rounded away from zero."""
    if not bits:
        return value
    half = 1 << (bits - 1)
    return (value + (half - 1 if value < 0 else half)) >> bits


def rescale(value: int, multiplier: int, shift: int) -> int:
    wrapped = ((value << max(shift, 0)) + 2**31) % 2**32 - 2**31
    return shift_right(multiply(wrapped, multiplier), max(-shift, 0))


def quantize(real: float, scale: float, zero_point: int) -> int:
    with np.errstate(over="ignore"):
        steps = float(np.float32(real) / np.float32(scale))
    return min(max(zero_point + round_away(steps), -128), 127)


def _q31(real: float) -> int:
    return round_away(real * 2**31)


def _exp_of_negative(value: int, integer_bits: int) -> int:
    """exp(value) in Q31: a Taylor series on the last quarter, and a factor for each higher bit."""
    if value == 0:
        return INT32_MAX
    quarter = 1 << (29 - integer_bits)
    last_quarter = value % quarter - quarter
    x = (last_quarter << integer_bits) + 2**28
    square = multiply(x, x)
    higher = shift_right(multiply(square, square), 2) + multiply(square, x)
    series = x + shift_right(multiply(higher, _q31(1 / 3)) + square, 1)
    result = _q31(math.exp(-1 / 8)) + multiply(_q31(math.exp(-1 / 8)), series)
    for bit in range(integer_bits + 2):
        if (last_quarter - value) & (quarter << bit):
            result = multiply(result, _q31(math.exp(-(2.0 ** (bit - 2)))))
    return result


def _two_over_one_plus(value: int) -> int:
    """In Q29, by three Newton steps, as in the softmax kernel."""
    half = (value + 2**31) // 2
    estimate = _q31(12 / 17) + multiply(half, _q31(-8 / 17))
    for _ in range(3):
        estimate += 4 * multiply(estimate, 2**29 - multiply(half, estimate))
    return estimate


def softmax_exponentials(scale: float, beta: float) -> list[int]:
    """Returns exp(-distance) in Q31 for each distance, in steps, below the largest input."""
    multiplier, shift = split_scale(min(beta * scale * 2**26, INT32_MAX))
    radius = math.floor(31 * 2**26 / 2**shift)
    return [
        _exp_of_negative(rescale(-distance, multiplier, shift), 5) if distance <= radius else 0
        for distance in range(256)
    ]


def _in_q27(steps: int, scale: float) -> int | None:
    """Returns an input with four bits before the point, or None if it does not fit them."""
    multiplier, shift = split_scale(scale * 2**27)
    radius = math.floor(15 * 2**27 / 2**shift)
    return rescale(steps, multiplier, shift) if abs(steps) < radius else None


def logistic(steps: int, scale: float) -> int:
    """Returns the int8 output for an input that lies `steps` above its zero point."""
    if (value := _in_q27(steps, scale)) is None:
        return 127 if steps > 0 else -128
    inverse = _two_over_one_plus(_exp_of_negative(-abs(value), 4)) if value else 2**29
    above_half = min(2 * inverse, INT32_MAX)
    return min(shift_right(above_half if value >= 0 else INT32_MAX - above_half, 23) - 128, 127)


def tanh(steps: int, scale: float) -> int:
    """As `logistic`, from tanh x = 2 / (1 + exp(-2 x)) - 1."""
    if (value := _in_q27(steps, scale)) is None:
        return 127 if steps > 0 else -128
    inverse = _two_over_one_plus(_exp_of_negative(-abs(value), 5)) if value else 2**29
    size = shift_right(min(4 * (inverse - 2**29), INT32_MAX), 24)
    return min(size, 127) if value > 0 else -size


def hard_swish(steps: int, to_gate: tuple[int, int], to_output: tuple[int, int]) -> int:
    """Returns the output's steps, in 16-bit arithmetic throughout.

    The two scales take 128 times the input to a gate of -1 to 1 in Q15, and to the output.
    """

    def within(value: int) -> int:
        return min(max(value, -(2**15)), 2**15 - 1)

    def times(value: int, multiplier: int) -> int:
        return (value * within((multiplier + 2**15) >> 16) + 2**14) >> 15

    multiplier, shift = to_gate
    fine = 128 * steps
    if shift > 0:
        gate = within(2 * times(within(fine << (shift - 1)), multiplier))
    else:
        gate = shift_right(times(fine, multiplier), -shift)
    product = ((gate + 2**15) >> 1) * times(fine, to_output[0])
    return shift_right(math.trunc(product / 2**15), -to_output[1])
