"""The ways in which generators write bytes as C."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.formats.c_array import parse_arrays
from omtoolkit.runtime.formats.circle_writer import serialize_model


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("const uint16_t a[] = {0x0102U, 3};", "0201 0300"),
        ("unsigned short int a[2] = {258, 010,};", "0201 0800"),
        ("static const uint32_t a[] = {0x01020304UL, 5u};", "04030201 05000000"),
        ("unsigned a[] = {1};", "01000000"),
        ("const unsigned long a[] = {1ul};", "01000000"),
        ("int32_t a[] = {-2, -2147483648};", "feffffff 00000080"),
        ("unsigned long long a[] = {0x0102030405060708ULL};", "0807060504030201"),
        ("AI_ALIGNED(32)\nconst ai_u64 a[1] = {0xffU};", "ff00000000000000"),
        ("uint64_t a[] = {UINT64_C(18446744073709551615)};", "ffffffffffffffff"),
        ("uint16_t a[] = {(uint16_t)0x0102, (unsigned short) (3), (4)};", "0201 0300 0400"),
        ("std::array<std::uint16_t, 1> a{{static_cast<uint16_t>(1)}};", "0100"),
        ("alignas(uint64_t) const unsigned char model_int16[] = {1, -1, 0b11};", "01 ff 03"),
        ('uint16_t a[] __attribute__((section(".x"), aligned(8))) = {1};', "0100"),
        ("int n = 2; /* uint32_t */ BYTE model_u32[] = {1, 2};", "01 02"),
        (r"""char a[] = {'T', '"', '\'', '\x1c', '}', ','};""", "54 22 27 1c 7d 2c"),
        (r'char a[] = "\x1c\0\18\1011\x000f";', "1c 00 0138 4131 0f"),
        (r'char a[] = "\a\b\f\n\r\t\v\\\'\"\?";', "07 08 0c 0a 0d 09 0b 5c 27 22 3f"),
        ('char a[] = "\\x1" /* "no" */ "c" // it\'s "no"\n  "" "d";', "01 63 64"),
        ('char a[] = {"//" "/*" "{1}" "*/"\n"#;"};', b"///*{1}*/#;".hex()),
        (
            '#include "x.h"\nextern "C" {\nconst uint8_t *a = (const uint8_t *)"a\\\r\nb";\n}',
            "6162",
        ),
        ('char a[] = "\xe9";', "e9"),
    ],
)
def test_the_bytes_are_those_that_a_compiler_stores(source, expected):
    assert parse_arrays(source.encode("latin-1")) == [bytes.fromhex(expected)]


@pytest.mark.parametrize(
    "source",
    [
        "uint16_t a[] = {0x10000};",
        "uint8_t a[] = {-129};",
        "uint32_t a[] = {1, 2",
        "float a[] = {1.5};",
        'char a[] = "ab" "c',
        'char a[] = "ab" "c"',
        'char a[] = "ab" "c\n"d";',
        r'char a[] = "ab" "\x1ca";',
        r'char a[] = "\q";',
    ],
)
def test_what_is_cut_short_or_does_not_fit_is_refused(source):
    with pytest.raises(om.ToolkitError, match="no complete array"):
        parse_arrays(source.encode())


def as_words(content, width):
    words = np.frombuffer(content + bytes(-len(content) % width), f"<u{width}")
    return f"const uint{8 * width}_t net[] = {{{', '.join(f'{word:#x}U' for word in words)}}};"


def as_strings(content):
    escaped = [chr(b) if 32 <= b < 127 and chr(b) not in '"\\' else f"\\{b:03o}" for b in content]
    lines = ("".join(escaped[start : start + 30]) for start in range(0, len(escaped), 30))
    return "const char net[] =\n" + "\n".join(f'  "{line}"  // more' for line in lines) + "\n;"


@pytest.mark.parametrize("width", [2, 4, 8, None])
def test_a_model_among_other_declarations(mlp, width, tmp_path):
    content = serialize_model(mlp)
    array = as_words(content, width) if width else as_strings(content)
    (tmp_path / "net.c").write_text(f'char name[] = "net";\nint shape[] = {{1, 20}};\n{array}\n')
    assert serialize_model(om.load(tmp_path / "net.c")) == content


def test_a_plan_is_found_behind_a_name_and_a_list_of_words(tmp_path):
    plan, path = om.TrainPlan({2: "all"}), tmp_path / "plan.h"
    plan.save(path)
    path.write_text(f'char name[] = "plan";\nint sizes[] = {{1000}};\n{path.read_text()}')
    assert om.TrainPlan.load(path) == plan
