"""Ordinary PNG files, written and read at the speed of memory where a picture is mostly empty.

A lift writes thousands of them and the fit reads them all, and zlib spends nearly all of its time on the emptiness.
Here every row has the Up filter, and the data is one Huffman-coded deflate block (RFC 1951) whose only matches repeat
a zero. Any program reads that. `decode` reads nothing else. Both release the GIL.
"""

import struct
import zlib

import numba
import numpy as np
from numpy import uint8, uint32, uint64

from flex4d.settings import MAX_SIDE

_kernel = numba.njit(cache=True, nogil=True)

HEAD_BYTES = 52
_SIGNATURE, _RGBA8, _ZLIB = b"\x89PNG\r\n\x1a\n", bytes([8, 6, 0, 0, 0]), b"\x78\x01"
_UP, _END, _SYMBOLS, _LONGEST = 2, 256, 286, 12
_MASK = (1 << _LONGEST) - 1
# A final block with 286 literal and length codes and one distance code, whose lengths follow as plain 4-bit numbers.
_OPENING = (5 | 29 << 3 | 15 << 13 | sum(4 << 17 + 3 * i for i in range(3, 19))).to_bytes(10, "little")
_OPENING_BITS = 17 + 3 * 19
_HEAD = np.frombuffer(_OPENING, uint8)
# Each length code's extra bits and shortest run, then the code of each run.
_EXTRA = np.array([0] * 8 + [bits for bits in range(1, 6) for _ in range(4)] + [0])
_SHORTEST = np.r_[3, 3 + np.cumsum(1 << _EXTRA[:27]), 258]
_CODE_OF_RUN = np.searchsorted(_SHORTEST, np.arange(259), "right") - 1


def encode(picture: np.ndarray) -> bytes:
    """uint8 [height, width, 4] as a PNG file."""
    height, width, channels = picture.shape
    if channels != 4 or picture.dtype != uint8:
        raise ValueError(f"A picture has 4 channels of uint8, not {channels} of {picture.dtype}.")
    stream, checksum = _deflate(np.ascontiguousarray(picture).reshape(height, -1).view(uint32))
    header = struct.pack(">II", width, height) + _RGBA8
    data = b"".join([_ZLIB, stream.data, struct.pack(">I", checksum)])
    return b"".join([_SIGNATURE, _chunk(b"IHDR", header), _chunk(b"IDAT", data), _chunk(b"IEND", b"")])


def is_ours(head: bytes) -> bool:
    """Whether a file's first `HEAD_BYTES` are like those that `encode` writes."""
    return head[41:HEAD_BYTES] == _ZLIB + _OPENING[:9] and head[:33] == _SIGNATURE + _chunk(
        b"IHDR", head[16:24] + _RGBA8
    )


def decode(file: bytes) -> np.ndarray | None:
    """The picture, if the file is whole and of the kind that `encode` writes."""
    if len(file) < 57 or not is_ours(file):
        return None
    width, height = struct.unpack(">II", file[16:24])
    frame = struct.pack(">I4sI", len(file) - 57, b"IDAT", zlib.crc32(memoryview(file)[37:-16])) + _chunk(b"IEND", b"")
    if file[33:41] + file[-16:] != frame or not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE):
        return None
    picture = np.zeros((height, width, 4), uint8)
    return picture if _inflate(np.frombuffer(file, uint8, offset=43), picture.reshape(height, -1)) else None


def _chunk(kind: bytes, data: bytes) -> bytes:
    return b"".join([struct.pack(">I", len(data)), kind, data, struct.pack(">I", zlib.crc32(data, zlib.crc32(kind)))])


@_kernel
def _tokens(pixels: np.ndarray) -> tuple[np.ndarray, int]:
    """The filtered rows as bytes and runs of zeros (256 + their length), and their Adler-32."""
    height, width = pixels.shape
    tokens, count = np.empty(height * (4 * width + 1), np.uint16), uint64(0)
    steps, blank, high = np.empty(width, uint32), np.zeros(width, uint32), uint32(0x80808080)
    one, low_sum, high_sum = uint64(1), 1, 0
    for y in range(height):
        above = pixels[y - 1] if y else blank
        row, changes = pixels[y], uint32(0)
        for i in range(width):  # four subtractions of bytes in one word
            steps[i] = ((row[i] | high) - (above[i] & ~high)) ^ ((row[i] ^ ~above[i]) & high)
            changes = uint32(changes | steps[i])
        tokens[count] = _UP
        count, low_sum, high_sum, x = count + one, low_sum + _UP, high_sum + low_sum + _UP, 0
        while x < width:
            step = steps[uint64(x)]
            if step:
                for shift in (0, 8, 16, 24):
                    byte = numba.int64(step) >> shift & 255
                    tokens[count] = byte
                    low_sum += byte
                    count, high_sum = count + one, high_sum + low_sum
                x += 1
                continue
            start = x
            x = x + 1 if changes else width
            while x < width and steps[uint64(x)] == 0:
                x += 1
            tokens[count] = 0
            count, high_sum, left = count + one, high_sum + 4 * (x - start) * low_sum, 4 * (x - start) - 1
            while left:
                run = left if left <= 258 else min(258, left - 3)
                tokens[count] = 256 + run
                count, left = count + one, left - run
        low_sum, high_sum = low_sum % 65521, high_sum % 65521
    return tokens[:count], high_sum << 16 | low_sum


@_kernel
def _code_lengths(counts: np.ndarray) -> np.ndarray:
    """Huffman's, after raising the rarest counts until no code is too long."""
    floor, lengths = 1, np.zeros(_SYMBOLS, np.int64)
    weights, parents = np.zeros(2 * _SYMBOLS, np.int64), np.zeros(2 * _SYMBOLS, np.int64)
    symbols, used = np.zeros(_SYMBOLS, np.int64), 0
    for symbol in range(_SYMBOLS):
        if counts[symbol]:
            place, floor, used = used, floor + counts[symbol], used + 1
            while place and counts[symbols[place - 1]] > counts[symbol]:
                symbols[place], place = symbols[place - 1], place - 1
            symbols[place] = symbol
    floor = (floor >> _LONGEST) + 1
    while True:
        for leaf in range(used):
            weights[leaf] = max(counts[symbols[leaf]], floor)
        leaf, branch, root, longest = 0, used, 2 * used - 2, 0
        for node in range(used, root + 1):
            weights[node] = 0
            for _ in range(2):
                if leaf < used and (branch == node or weights[leaf] <= weights[branch]):
                    child, leaf = leaf, leaf + 1
                else:
                    child, branch = branch, branch + 1
                weights[node], parents[child] = weights[node] + weights[child], node
        weights[root] = 0  # from here on, depths
        for node in range(root - 1, -1, -1):
            weights[node] = weights[parents[node]] + 1
            if node < used:
                lengths[symbols[node]], longest = weights[node], max(longest, weights[node])
        if longest <= _LONGEST:
            return lengths
        floor *= 2


@_kernel
def _mirrored(code: int, length: int) -> int:
    """Deflate stores a Huffman code from its highest bit, and everything else from its lowest."""
    mirrored = 0
    for bit in range(length):
        mirrored = mirrored << 1 | code >> bit & 1
    return mirrored


@_kernel
def _codes(lengths: np.ndarray) -> np.ndarray:
    codes, code = np.zeros(_SYMBOLS, np.int64), 0
    for length in range(1, _LONGEST + 1):
        for symbol in range(_SYMBOLS):
            if lengths[symbol] == length:
                codes[symbol], code = _mirrored(code, length), code + 1
        code <<= 1
    return codes


@_kernel
def _deflate(pixels: np.ndarray) -> tuple[np.ndarray, int]:
    tokens, checksum = _tokens(pixels)
    tally, counts, table = np.zeros(515, np.int64), np.zeros(_SYMBOLS, np.int64), np.zeros((515, 2), uint64)
    for token in tokens:
        tally[token] += 1
    tally[_END] = 1
    for token in range(515):
        counts[token if token < 259 else 257 + _CODE_OF_RUN[token - 256]] += tally[token]
    lengths = _code_lengths(counts)
    codes = _codes(lengths)
    for token in range(515):
        if token < 259:
            table[token, 0], table[token, 1] = codes[token], lengths[token]
        else:  # the length's code, its extra bits, and the lone distance code, which is a zero bit
            code = _CODE_OF_RUN[token - 256]
            table[token, 0] = codes[257 + code] | token - 256 - _SHORTEST[code] << lengths[257 + code]
            table[token, 1] = lengths[257 + code] + _EXTRA[code] + 1
    words = np.empty(len(tokens) * (_LONGEST + 6) // 32 + 48, uint32)
    for index in range(8):
        words.view(uint8)[index] = _HEAD[index]
    state = uint64(2), uint64(_HEAD[8] | _HEAD[9] << 8), uint64(_OPENING_BITS - 64)
    for symbol in range(_SYMBOLS + 1):
        state = _put(words, state, uint64(_mirrored(lengths[symbol] if symbol < _SYMBOLS else 1, 4)), uint64(4))
    for token in tokens:
        state = _put(words, state, table[token, 0], table[token, 1])
    at, bits, held = _put(words, state, table[_END, 0], table[_END, 1])
    words[at] = bits
    return words.view(uint8)[: 4 * int(at) + (int(held) + 7) // 8], checksum


@numba.njit(inline="always")
def _put(words: np.ndarray, state: tuple, code: uint64, length: uint64) -> tuple:
    """The state is the next word's index, the bits that wait for it, and their number."""
    at, bits, held = state
    bits, held = bits | code << held, held + length
    words[at] = bits
    full = held & uint64(32)
    return at + (full >> uint64(5)), bits >> full, held - full


@numba.njit(inline="always")
def _peek(data: np.ndarray, place: int) -> int:
    """At least 25 bits from a place counted in bits."""
    at = uint64(place >> 3)
    word = data[at] | data[at + uint64(1)] << 8 | data[at + uint64(2)] << 16 | data[at + uint64(3)] << 24
    return numba.int64(word) >> (place & 7)


@_kernel
def _tables(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By the next bits: their first symbol and its length, and the literals, up to four, with which they start.

    The literals' entry has their bits at bit 0, their count at 4, the last of them at 8, and all of them from 32.
    """
    codes, table, literals = _codes(lengths), np.full(_MASK + 1, _END << 4, np.int16), np.zeros(_MASK + 1, np.int64)
    for symbol in range(_SYMBOLS):
        if 0 < lengths[symbol] <= _LONGEST:
            for index in range(codes[symbol], len(table), 1 << lengths[symbol]):
                table[index] = symbol << 4 | lengths[symbol]
    for index in range(len(table)):
        used = packed = 0
        for count in range(4):
            symbol, used = table[index >> used] >> 4, used + (table[index >> used] & 15)
            if symbol >= _END or used > _LONGEST:
                break
            packed |= symbol << 32 + 8 * count
            literals[index] = packed | symbol << 8 | count + 1 << 4 | used
    return table, literals


@_kernel
def _inflate(data: np.ndarray, rows: np.ndarray) -> bool:
    """Fill rows of zeros [height, 4 × width]. `data` runs on for the file's last 20 bytes, so a peek stays inside."""
    place, last = _OPENING_BITS + 4 * (_SYMBOLS + 1), 8 * (len(data) - 20)
    if place > last or _peek(data, 72) & 3 != _HEAD[9] or _peek(data, place - 4) & 15 != 8:
        return False
    lengths = np.zeros(_SYMBOLS, np.int64)
    for symbol in range(_SYMBOLS):
        lengths[symbol] = _mirrored(_peek(data, _OPENING_BITS + 4 * symbol), 4)
    table, literals = _tables(lengths)
    size, above_is_blank = rows.shape[1], True
    for y in range(len(rows)):
        row, x, previous, changes = rows[y], -1, 1, 0
        while x < size:
            if place > last:
                return False
            bits = _peek(data, place)
            entry = literals[uint64(bits & _MASK)]
            if entry & 15 and 0 <= x <= size - 4:  # what lies beyond the bytes is zero, and is filled next
                for k in range(4):
                    row[uint64(x) + uint64(k)] = entry >> 32 + 8 * k
                x, place, previous = x + (entry >> 4 & 7), place + (entry & 15), entry >> 8 & 255
                changes |= entry >> 32
                continue
            entry = numba.int64(table[uint64(bits & _MASK)])
            symbol, length = entry >> 4, entry & 15
            if symbol < _END and x >= 0:
                row[uint64(x)] = previous = symbol
                x, place, changes = x + 1, place + length, changes | symbol
            elif symbol > _END and previous == 0:
                extra = _EXTRA[symbol - 257]
                x += _SHORTEST[symbol - 257] + (bits >> length & (1 << extra) - 1)
                place += length + extra + 1
            elif symbol == _UP:
                x, place = 0, place + length
            else:
                return False
        if x > size:
            return False
        if not above_is_blank:
            above = rows[y - 1]
            for i in range(size):
                row[i] += above[i]
        above_is_blank &= changes == 0
    return True
