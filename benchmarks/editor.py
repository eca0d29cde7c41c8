"""How long the language server takes to answer a keystroke: python -m benchmarks.editor"""

import statistics
import tempfile
import time
from pathlib import Path

from archspec.language.spec.sources import bundled_specs
from tests.editor.client import Editor

ENDLESS = 'input: [1]\nlayers: [{repeat: 9999, layers: [{relu: {}, when: "sum(range(9999)) < 0"}]}]'


def measure(label, action, before=lambda: None):
    times = []
    for number in range(20):
        before()
        start = time.perf_counter()
        action(number)
        times.append(1000 * (time.perf_counter() - start))
    print(f"{label:<42} median {statistics.median(times):4.0f} ms, slowest {max(times):4.0f} ms")


def main():
    text = bundled_specs()["res2net50"].read_text()
    with tempfile.TemporaryDirectory() as folder:
        editor = Editor(Path(folder))

        def typing(old, new, ask):
            def action(number):
                editor.type(text.replace(old, new.format(number + 1)))
                ask()

            return action

        def endless():
            editor.type(ENDLESS)
            time.sleep(0.1)

        print("A keystroke in Res2Net-50, until:")
        measure("its diagnostics", typing("width: 26", "width: {}", editor.diagnostics))
        measure("its diagnostics, with a shape mistake", typing("3, stride: $stride, d", "{}, d", editor.diagnostics))
        measure("its diagnostics, with an open brace", typing("width: 26}", "width: {}", editor.diagnostics))
        measure("its hints", typing("width: 26", "width: {}", editor.hints))
        measure("its code lens", typing("width: 26", "width: {}", editor.lens))
        measure("its completions", lambda number: editor.completions(text.replace("26}", f"{number + 1}, |}}")))
        measure("its diagnostics, after an endless spec", typing("width: 26", "width: {}", editor.diagnostics), endless)
        editor.stop()


if __name__ == "__main__":
    main()
