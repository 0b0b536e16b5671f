import ast
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import facefront

PACKAGE = Path(facefront.__file__).parent
# A layer may import those after it, but none that shares its line.
LAYERS = [
    {"cli"},
    {"evaluation", "exporters"},
    {"anonymization"},
    {"video"},
    {"classify"},
    {"cascade", "convnet"},
    {"detection"},
    {"network", "svm"},
    {"evolution", "vision", "reports", "codegen"},
    {"runs"},
    {"data"},
    {"media"},
    {"compute"},
    {"base"},
]
MODEL_PACKAGES = {"cascade", "convnet"}
REGISTRY = Path("detection/registry.py")
MODULES = {
    path.relative_to(PACKAGE): ast.parse(path.read_text(encoding="utf-8"))
    for path in PACKAGE.rglob("*.py")
    if path != PACKAGE / "__init__.py"
}


def layer_of(path):
    return path.parts[0].removesuffix(".py")


def imported_names(tree):
    """Yield the dotted names that a module takes from `facefront`, as lists without that word."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(aliases):
                names = [alias.name for alias in aliases]
            case ast.ImportFrom(module, aliases, level):
                assert level == 0, "a relative import"
                names = [f"{module}.{alias.name}" for alias in aliases]
            case ast.Attribute(ast.Name("facefront"), name):
                names = [f"facefront.{name}"]
            case _:
                continue
        yield from (name.split(".")[1:] for name in names if name.startswith("facefront."))


IMPORTS = [(path, name) for path, tree in MODULES.items() for name in imported_names(tree)]


def test_imports_only_run_down_the_layers():
    depths = {layer: depth for depth, line in enumerate(LAYERS) for layer in line}
    assert set(map(layer_of, MODULES)) <= set(depths)
    upward = {
        f"{path} imports {layer}"
        for path, (layer, *_) in IMPORTS
        if layer_of(path) not in (layer, "cli")
        and layer != "__version__"
        and not (path == REGISTRY and layer in MODEL_PACKAGES)
        and depths.get(layer, -1) <= depths[layer_of(path)]
    }
    assert not upward, sorted(upward)


def test_only_the_registry_imports_a_models_package():
    outside = {
        f"{path} imports {layer}"
        for path, (layer, *_) in IMPORTS
        if layer in MODEL_PACKAGES and layer_of(path) != layer and path != REGISTRY
    }
    assert not outside, sorted(outside)


def test_the_command_line_uses_only_public_names_options_and_results():
    private = {
        f"{path} uses {'.'.join(name)}"
        for path, name in IMPORTS
        if layer_of(path) == "cli"
        and name[0] not in ("cli", "__version__", *facefront.__all__)
        and not {"options", "results"} & set(name)
    }
    assert not private, sorted(private)


def test_no_module_can_take_the_place_of_a_public_name():
    assert not set(map(layer_of, MODULES)) & set(facefront.__all__)


def test_every_class_has_a_name_of_its_own():
    names = Counter(
        node.name for tree in MODULES.values() for node in tree.body if type(node) is ast.ClassDef
    )
    assert not [name for name, count in names.items() if count > 1]


def run_python(code, folder, environment=None):
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize(
    "code",
    [
        "from facefront import SVMSearchCV",
        "from facefront import tune; tune({'x': range(20), 'y': [0, 1] * 10}, 'run', label='y')",
    ],
    ids=["SVMSearchCV", "tune"],
)
@pytest.mark.slow
def test_work_on_tables_loads_no_video_or_detection_library(code, tmp_path):
    loaded = run_python(f"{code}; import sys; print(*sys.modules)", tmp_path)
    faces = ("av", "onnx", "onnxruntime", "pillow_heif", "torch", "facefront.detection.detector")
    assert not set(faces) & set(loaded)


def test_telemetry_is_off_by_the_time_onnx_runtime_is_imported(tmp_path):
    code = """
import os, sys
def audit(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"))
        sys.stdout.flush()
        os._exit(0)
sys.addaudithook(audit)
import facefront
facefront.Detector.default().detect(facefront.sample_photo())
"""
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    assert run_python(code, tmp_path, environment) == ["1"]
