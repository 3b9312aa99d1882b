"""Counter-based random streams: the n-th draw depends only on the stream's key and n."""

import hashlib
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agents.learners.arithmetic import LN2, SQRT_HALF, log1p
from agents.learners.marks import (
    Unsigned,
    inline,
    make_readonly,
    no_inline,
    to_signed,
    to_unsigned,
    unlikely,
)
from agents.learners.vectors import (
    Vector,
    convert_to_float,
    load_vector,
    reinterpret_bits,
    select_where,
    store_vector,
)

ACTION_BLOCK_SIZE = 4  # The number of actions scored in one vector.
# Draws are generated in bulk: this many 64-bit words, or twice as many Gumbel values.
WORD_BUFFER_SIZE = 128
GUMBEL_BUFFER_SIZE = 2 * WORD_BUFFER_SIZE
WORDS_PER_VECTOR = 8
FLOATS_PER_VECTOR = 2 * WORDS_PER_VECTOR

# The two highest bits of a word's counter select its substream.
GUMBEL_BATCH_OFFSET = (1 << 62) // WORD_BUFFER_SIZE
EVALUATION_COUNTER_OFFSET = 1 << 63
GOLDEN_GAMMA = 0x9E3779B97F4A7C15
LANE_INCREMENTS = make_readonly(
    np.arange(WORDS_PER_VECTOR, dtype=np.uint64) * np.uint64(GOLDEN_GAMMA)
)
VECTOR_INCREMENT = WORDS_PER_VECTOR * GOLDEN_GAMMA % 2**64
SQRT_HALF_BITS = int(np.float32(SQRT_HALF).view(np.int32))
FLOAT32_LOG_SERIES = (0.41294911, 0.66652267, 2.00000024)  # LOG_SERIES, refitted to three terms.


class BufferCursor:
    """The current batch of draws, and the next position in it. A batch starts as exhausted."""

    def __init__(self, size: int) -> None:
        self.batch, self.position = -1, Unsigned(size)
        self.saved_batch = EVALUATION_COUNTER_OFFSET // size - 1
        self.saved_position = Unsigned(size)

    def advance_batch(self) -> None:
        self.batch, self.position = self.batch + 1, 0

    def switch_substream(self) -> None:
        self.batch, self.saved_batch = self.saved_batch, self.batch
        self.position, self.saved_position = self.saved_position, self.position


class RandomStream:
    """One trial's stream. Evaluation draws from a substream that training never reaches."""

    def __init__(self) -> None:
        self.key, self.second_key = Unsigned(0), Unsigned(0)
        self.word_cursor = BufferCursor(WORD_BUFFER_SIZE)
        self.gumbel_cursor = BufferCursor(GUMBEL_BUFFER_SIZE)
        self.words = np.zeros(WORD_BUFFER_SIZE, np.uint64)
        self.gumbels = np.zeros(GUMBEL_BUFFER_SIZE, np.float32)

    def set_seed(self, seed: int, trial: int, purpose: str) -> None:
        """Hashing makes the streams of any two seeds, trials or purposes unrelated."""
        digest = hashlib.blake2b(f"{seed}/{trial}/{purpose}".encode(), digest_size=16).digest()
        self.key, self.second_key = struct.unpack("<QQ", digest)

    def draw_word(self) -> int:
        """64 random bits."""
        if unlikely(self.word_cursor.position == WORD_BUFFER_SIZE):
            self.word_cursor.advance_batch()
            self.fill_words()
        position = self.word_cursor.position
        self.word_cursor.position += 1
        return self.words[position]

    def uniform(self) -> float:
        """A multiple of 2⁻⁵³ in [0, 1)."""
        return to_signed(self.draw_word() >> 11) * 2.0**-53

    def below(self, count: int) -> int:
        """An integer from 0 to `count` − 1."""
        return int(self.uniform() * count)

    def draw_gumbel(self) -> Vector:
        """A block of standard Gumbel values. argmax(x + T·gumbel) is a Boltzmann sample over x."""
        if unlikely(self.gumbel_cursor.position == GUMBEL_BUFFER_SIZE):
            self.gumbel_cursor.advance_batch()
            self.fill_gumbels()
        position = self.gumbel_cursor.position
        self.gumbel_cursor.position += ACTION_BLOCK_SIZE
        return convert_to_float(load_vector(self.gumbels, position, ACTION_BLOCK_SIZE), np.float64)

    def switch_substream(self) -> None:
        """Switch between the training and evaluation substreams."""
        self.word_cursor.switch_substream()
        self.gumbel_cursor.switch_substream()
        self.fill_words()
        self.fill_gumbels()

    def fill_words(self) -> None:
        no_inline()
        self.generate_words(self.words, self.word_cursor.batch)

    def fill_gumbels(self) -> None:
        """In three short passes, which the CPU overlaps better than one long one."""
        no_inline()
        values = self.gumbels
        self.generate_words(values, self.gumbel_cursor.batch + GUMBEL_BATCH_OFFSET)
        for first in range(0, GUMBEL_BUFFER_SIZE, FLOATS_PER_VECTOR):
            bits = reinterpret_bits(load_vector(values, first, FLOATS_PER_VECTOR), np.uint32)
            store_vector(values, first, convert_bits_to_exponential(bits))
        for first in range(0, GUMBEL_BUFFER_SIZE, FLOATS_PER_VECTOR):
            store_vector(
                values,
                first,
                convert_exponential_to_gumbel(load_vector(values, first, FLOATS_PER_VECTOR)),
            )

    def generate_words(self, output: NDArray[Any], batch: int) -> None:
        """Fill `output` from SplitMix64. The second key keeps any two streams from overlapping."""
        second_key = to_unsigned(self.second_key)
        start = to_unsigned(
            to_unsigned(batch * WORD_BUFFER_SIZE) * to_unsigned(GOLDEN_GAMMA)
            + to_unsigned(self.key)
        )
        states = load_vector(LANE_INCREMENTS, 0, WORDS_PER_VECTOR) + start
        for first in range(0, len(output), WORDS_PER_VECTOR * 8 // output.itemsize):
            z = (states ^ states >> 30) * 0xBF58476D1CE4E5B9
            z = (z ^ z >> 27 ^ second_key) * 0x94D049BB133111EB
            store_vector(output, first, reinterpret_bits(z ^ z >> 31, output.dtype.type))
            states = states + VECTOR_INCREMENT


@inline
def convert_bits_to_exponential(bits: Vector) -> Vector:
    """−log u in single precision, for u = (bits | 1) / 2³².

    A rare action is chosen when its u is close to 1, where a single holds only 24 of the bits.
    There the logarithm is taken from u − 1, which keeps them all.
    """
    odd = bits | 1
    exponent, fraction = split_exponent(convert_to_float(odd, np.float32), 32)
    u_minus_one = convert_to_float(reinterpret_bits(odd, np.int32), np.float32) * 2.0**-32
    return compute_negative_log(exponent, select_where(exponent == 0.0, u_minus_one, fraction))


@inline
def convert_exponential_to_gumbel(exponential: Vector) -> Vector:
    exponent, fraction = split_exponent(exponential, 0)
    return compute_negative_log(exponent, fraction)


@inline
def compute_negative_log(exponent: Vector, fraction: Vector) -> Vector:
    return exponent * -LN2 - log1p(fraction, FLOAT32_LOG_SERIES)


@inline
def split_exponent(x: Vector, halvings: int) -> tuple[Vector, Vector]:
    """e and f such that x / 2^halvings = 2ᵉ·(1 + f), with 1 + f between √½ and √2."""
    shifted = reinterpret_bits(x, np.int32) - (SQRT_HALF_BITS + (halvings << 23))
    mantissa = reinterpret_bits((shifted & 0x7FFFFF) + SQRT_HALF_BITS, np.float32)
    return convert_to_float(shifted >> 23, np.float32), mantissa - 1.0
