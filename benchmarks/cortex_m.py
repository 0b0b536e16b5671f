"""The int8 C export, compiled for Cortex-M and run in an emulator, beside Python's predictions.

It takes the models of `small_models`, and needs arm-none-eabi-gcc and qemu-arm.
"""

import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np

from benchmarks import harness, small_models
from facefront import export
from facefront.network.int8 import Int8Network

BUDGET = 256  # bytes
MAX_ROWS = 2000
COMPILE = ["arm-none-eabi-gcc", "-mthumb", "-Os", "-ffreestanding", "-Wall", "-Wextra", "-Werror"]

# Reads rows from stdin and writes a byte for each, by Linux's calls, which the emulator serves.
DRIVER = """
#include "model.h"
static long call(long number, long file, void *data, long size) {
    register long r0 __asm__("r0") = file, r1 __asm__("r1") = (long)data;
    register long r2 __asm__("r2") = size, r7 __asm__("r7") = number;
    __asm__ volatile("svc 0" : "+r"(r0) : "r"(r1), "r"(r2), "r"(r7) : "memory");
    return r0;
}
void _start(void) {
    int16_t inputs[FACEFRONT_INPUTS];
#ifdef FACEFRONT_WIDTH
    uint8_t pixels[FACEFRONT_WIDTH * FACEFRONT_HEIGHT];
    while (call(3, 0, pixels, sizeof pixels) > 0) {
        facefront_inputs(pixels, FACEFRONT_WIDTH, inputs);
#else
    while (call(3, 0, inputs, sizeof inputs) > 0) {
#endif
        uint8_t label = (uint8_t)facefront_predict(inputs, 0);
        call(4, 1, &label, 1);
    }
    call(1, 0, 0, 0);
}
"""


def run(folder, *command, **options):
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, **options).stdout


def flash_bytes(folder, processor):
    """Return the bytes of code and constants, with libgcc. Linking shows that no libc is needed."""
    link = ["-nostdlib", "-Wl,-e,facefront_predict", "model.o", "-lgcc", "-o", "model.elf"]
    run(folder, *COMPILE, f"-mcpu={processor}", "-c", "model.c")
    run(folder, *COMPILE, f"-mcpu={processor}", *link)
    _, own, linked = run(folder, "arm-none-eabi-size", "model.o", "model.elf").splitlines()
    if any(map(int, own.split()[1:3])):  # the linker's padding would count in the other
        raise SystemExit("the export has global state")
    return int(linked.split()[0])


def emulate_predictions(folder, rows):
    """Run the Cortex-M0 build on `rows` in QEMU, and return its labels."""
    (folder / "driver.c").write_text(DRIVER)
    (folder / "rows").write_bytes(rows.tobytes())
    link = ["-nostdlib", "driver.c", "model.c", "-lgcc", "-o", "driver.elf"]
    run(folder, *COMPILE, "-mcpu=cortex-m0", *link)
    with (folder / "rows").open("rb") as stdin:
        return np.frombuffer(run(folder, "qemu-arm", "driver.elf", stdin=stdin), np.uint8)


def measure(task, folder):
    """Export the best network within the budget for one task, and return its table row."""
    model = small_models.evolved(task)[0].select(cost="bytes", max_cost=BUDGET)
    export(model, "c", folder / "model.c", int8=True)
    chosen, rows = model.chosen_, task.part("extern")[0]
    rows = inputs = rows[:: -(-len(rows) // MAX_ROWS)]
    if task.shape is None:
        quantized = Int8Network.quantize(
            chosen.network, *model._fitted.preprocessing.mean_and_scale()
        )
        inputs = quantized.inputs(rows)
    agreement = np.mean(emulate_predictions(folder, inputs) == model.predict(rows))
    sizes = [chosen.inputs, chosen.hidden, chosen.bytes]
    sizes += [flash_bytes(folder, processor) for processor in ("cortex-m0", "cortex-m4")]
    return [task.name, *(f"{size:,}" for size in sizes), f"{agreement:.2%}"]


def main():
    data = harness.parser(__doc__).parse_args().data
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(task, Path(folder)) for task in small_models.tasks(data)]
    header = ["Data", "Inputs", "Hidden units", "`bytes`", "Flash: Cortex-M0", "Cortex-M4"]
    harness.write_table(small_models.PAGE, "cortex", [*header, "Agrees with Python"], rows)


if __name__ == "__main__":
    main()
