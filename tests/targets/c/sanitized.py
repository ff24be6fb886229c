"""One compiler run, under ASan and UBSan, for the exported libraries of many test cases.

Most of a library's code is routines that other libraries have too, and compiling them takes most
of the time. So each routine is compiled once, and the other libraries only declare it.
"""

import re
import subprocess
from pathlib import Path

from tests.support import program_named

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wdouble-promotion", "-Wshadow"]
SANITIZED = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
DRIVER = Path(__file__).with_name("driver.c")

_ROUTINE = re.compile(r"^KERNEL (?P<signature>[^{;]*\)) \{(?P<body>\n.*?)^\}$", re.M | re.S)
_TRACED = re.compile(r"_\d+_(y|d\w+)\(")  # Named by a kernel's index, so each library has its own.


def run(*words, **options):
    done = subprocess.run([*map(str, words)], capture_output=True, check=False, **options)
    assert done.returncode == 0, (done.stdout[-2000:], done.stderr.decode()[:4000])
    return done.stdout


def sharing_routines(source, compiled):
    """The source, with only a declaration of each routine in `compiled`, which gains the others.

    Every line keeps its number. Two routines of one name that differ will not link.
    """

    def shared(routine):
        if _TRACED.search(routine["signature"]):
            return routine[0]
        if routine[0] in compiled:
            return f"{routine['signature']};" + "\n" * routine["body"].count("\n")
        compiled.add(routine[0])
        return routine[0].removeprefix("KERNEL ")

    return _ROUTINE.sub(shared, source)


def build(folders, optimization="-O0"):
    """For each folder, the command that runs its library, named net, under `driver.c`."""
    compiled, units, cases = set(), [], [f"case_{n}" for n in range(len(folders))]
    for case, folder in zip(cases, folders, strict=True):
        source = (folder / "net.c").read_text()
        if len(folders) > 1:
            source = sharing_routines(source, compiled)
        public = sorted(set(re.findall(r"\b(net_\w+)\(", (folder / "net.h").read_text())))
        lines = [
            *(f"#define {name} {case}_{name}" for name in public),
            f"#define DRIVE {case}",
            "static void before_step(void *state, int step);",
            "#define NET_BEFORE_STEP(state, step) before_step(state, step)",
            '#include "dead_ranges.h"',
            f'#line 1 "{folder / "net.c"}"',
            source,
            f'#include "{DRIVER}"\n',
        ]
        units.append(folder / "driven.unit")  # Not .c, since other tests build *.c here.
        units[-1].write_text("\n".join(lines))
    main, binary = folders[0] / "cases.unit", folders[0] / "driver"
    main.write_text(
        "#include <stdlib.h>\n"
        f"int {', '.join(f'{case}(void)' for case in cases)};\n"
        f"static int (*const cases[])(void) = {{{', '.join(cases)}}};\n"
        "int main(int count, char **words) { return cases[atoi(words[count - 1])](); }\n"
    )
    flags = (*STRICT, *SANITIZED, optimization, "-Wno-unused-function")
    run(program_named("cc"), *flags, "-xc", main, *units, "-lm", "-o", binary)
    return [(binary, number) for number in range(len(folders))]
