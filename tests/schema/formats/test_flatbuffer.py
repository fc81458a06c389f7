import struct

import numpy as np
import pytest

from atrous.schema import ModelError
from atrous.schema.formats.flatbuffer.decode import Decoder
from atrous.schema.formats.flatbuffer.encode import Member, encode
from atrous.schema.formats.flatbuffer.schema import Schema

TEXT = """
enum Colour : int8 { Red, Green }
struct Point { x: uint32; y: uint32; }
table Leaf { weight: float32 = 0.1; blob: [int16] (bulk); }  // table Ignored { a: bool; }
table Twig { leaves: [Leaf]; }
union Part { Leaf, Twig = 7 }
table Tree {
    name: string;
    colour: Colour = Green;
    at: Point;
    part: Part;
    rings: [int32];
    twigs: [Twig];
    age: uint8 = null;
}
"""
SCHEMA = Schema(TEXT)
TREE, LEAF = SCHEMA.table("Tree"), SCHEMA.table("Leaf")


def decoder(values, max_tables=100):
    return Decoder(bytes(encode(TREE, values)), max_tables)


def test_every_kind_of_field_survives():
    plain = {"name": b"oak", "colour": "Red", "at": (3, 4), "rings": (-1, 2), "age": 0}
    blob = np.arange(6, dtype=np.float16).reshape(2, 3).T
    reading = decoder(plain | {"part": Member(LEAF, {"weight": 2.5, "blob": blob}), "twigs": []})
    tree = reading.root(TREE)
    part = tree.pop("part")
    assert tree == plain | {"twigs": []}
    leaf = reading.open(SCHEMA.union("Part").members[part.tag], part)
    assert leaf["weight"] == 2.5
    np.testing.assert_array_equal(leaf["blob"].view(np.float16), blob.ravel())
    assert not leaf["blob"].flags.owndata


def test_absent_fields_have_their_defaults():
    tree = decoder({"twigs": [{"leaves": [{}]}]}).root(TREE)
    assert (tree["colour"], tree["age"], tree["name"]) == ("Green", None, None)
    assert tree["twigs"][0]["leaves"] == [{"weight": float(np.float32(0.1)), "blob": None}]


def test_what_is_newer_than_the_schema_is_noticed():
    older = Schema(TEXT.replace("age: uint8 = null;", "").replace("Red, Green", "Red"))
    reading = decoder({"age": 9, "colour": 5})
    assert reading.root(older.table("Tree"))["colour"] == 5
    assert reading.newer == {"Tree"}


def test_number_that_does_not_fit_is_refused():
    with pytest.raises(ModelError, match="cannot hold 300 in age"):
        encode(TREE, {"age": 300})


def test_too_many_tables_are_refused():
    with pytest.raises(ModelError, match="it has 5 twigs; the limit is 4"):
        decoder({"twigs": [{}] * 5}, max_tables=4).root(TREE)


def test_length_past_the_end_is_refused_without_allocating():
    data = bytes(encode(TREE, {"rings": (0x01020304,)}))
    huge = data.replace(struct.pack("<Ii", 1, 0x01020304), struct.pack("<Ii", 2**32 - 1, 0))
    with pytest.raises(ModelError, match="runs past the end"):
        Decoder(huge, 100).root(TREE)


def test_offsets_that_multiply_the_work_are_refused():
    count = 500
    data = bytearray(encode(TREE, {"twigs": [{"leaves": [{}] * count}] + [{}] * (count - 1)}))
    first = data.index(struct.pack("<I", count)) + 4
    (offset,) = struct.unpack_from("<I", data, first)
    for index in range(count):  # make every twig the first, full one
        struct.pack_into("<I", data, first + 4 * index, offset - 4 * index)
    with pytest.raises(ModelError, match="over and over"):
        Decoder(bytes(data), count).root(TREE)
