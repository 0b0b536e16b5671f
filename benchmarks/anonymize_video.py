"""`anonymize` beside deface on 1080p video, as whole commands on one core: time, memory, faces."""

import json
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
from PIL import Image

from benchmarks.anonymize import count
from benchmarks.commands import FACEFRONT, run_on_one_core, write_repeated
from benchmarks.harness import parser, write_table
from benchmarks.wider import read_faces
from facefront.media.images import read_rgb
from facefront.media.video import read_frames

WIDTH, HEIGHT, RATE = 1920, 1080, 30
SCENES, FRAMES = 3, 40  # of a clip; of a scene
PAN = 4  # pixels a frame
DARKEST, BLACK = 40, 16  # no pixel of a clip is darker than the one, so the other is a mask's
NOISE = 2  # levels

# ONNX Runtime would start a thread for each of the machine's cores, and these would fight for one.
DEFACE = """
import functools, onnxruntime, deface.deface
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
onnxruntime.InferenceSession = functools.partial(onnxruntime.InferenceSession, sess_options=options)
deface.deface.main()
"""
QUICK_ENCODER = {"codec": "libx264", "macro_block_size": 1, "quality": None}
QUICK_ENCODER["output_params"] = ["-preset", "veryfast", "-crf", "18", "-bf", "0"]


def scenes(wider):
    """Photographs of groups, drawn at random, enlarged to a frame and its pan; and their faces."""
    faces, width = read_faces(wider / "val.csv"), WIDTH + PAN * FRAMES
    groups = [path for path, rows in faces.items() if rows[:, 5].sum() >= 10]
    for index in np.random.default_rng(0).permutation(len(groups)):
        image = Image.fromarray(read_rgb(groups[index]))
        if HEIGHT <= (scale := width / image.width) * image.height <= 1.5 * HEIGHT:
            pixels = np.asarray(image.resize((width, round(scale * image.height))))
            top, rows = (len(pixels) - HEIGHT) // 2, faces[groups[index]].copy()
            rows[:, :4] = rows[:, :4] * scale - (0, top, 0, 0)
            yield pixels[top : top + HEIGHT], rows


def frames(data, is_panning):
    """Pixels and faces. Before a still camera, a real clip of a person plays in one corner."""
    inset = cycle([frame.rgb for frame in read_frames(data / "clips" / "again.mkv")])
    for _, (pixels, faces) in zip(range(SCENES), scenes(data / "wider"), strict=False):
        for number in range(FRAMES):
            left = PAN * number * is_panning
            rgb, moved = pixels[:, left : left + WIDTH].copy(), faces.copy()
            moved[:, 0] -= left
            starts, ends = moved[:, :2], moved[:, :2] + moved[:, 2:4]
            counts = (starts >= 0).all(axis=1) & (ends <= (WIDTH, HEIGHT)).all(axis=1)
            if not is_panning:
                rgb[-480:, :640] = next(inset)
                counts &= (starts[:, 0] >= 640) | (ends[:, 1] <= HEIGHT - 480)
            moved[~counts, 4:] = 0
            yield rgb, moved


def write_clip(path, labelled):
    """Gives each frame's faces."""
    rng, truth = np.random.default_rng(0), []
    noise = rng.normal(0, NOISE, (2 * HEIGHT, WIDTH, 1)).round().astype(np.int16)
    with av.open(str(path), "w") as container:
        options = {"preset": "superfast", "crf": "20"}
        stream = container.add_stream("libx264", RATE, options, width=WIDTH, height=HEIGHT)
        for rgb, faces in labelled:
            noisy = (rgb + noise[rng.integers(HEIGHT) :][:HEIGHT]).clip(DARKEST, 255)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(noisy.astype(np.uint8))))
            truth.append(faces)
        container.mux(stream.encode())
    return truth


def commands(clip, out, deface_python, model):
    """Each writes `out`, with black masks. deface's are boxes, which are its quickest."""
    ours = [FACEFRONT, "anonymize", clip, "--out", out.parent]
    theirs = [deface_python, "-c", DEFACE, clip, "-o", out, "--replacewith", "solid", "--boxes"]
    theirs += ["--ffmpeg-config", json.dumps(QUICK_ENCODER)]
    return {
        "facefront": [*ours, "--style", "solid", *(["--model", model] if model else [])],
        "deface": theirs,
        "deface `--scale 960x540`": [*theirs, "--scale", "960x540"],
    }


def main():
    options = parser(__doc__)
    options.add_argument("--deface", required=True, help="a Python with deface and onnxruntime")
    options.add_argument("--model", help="in place of the default")
    options.add_argument("--full-size", action="store_true", help="also run deface at full size")
    arguments, rows = options.parse_args(), []
    with TemporaryDirectory() as name:
        folder = Path(name)
        for camera in ("Panning", "Still"):
            clip, out = folder / f"{camera}.mp4", folder / "out" / f"{camera}.mp4"
            truth, own = write_clip(clip, frames(arguments.data, camera == "Panning")), None
            for tool, command in commands(clip, out, arguments.deface, arguments.model).items():
                if tool == "deface" and not arguments.full_size:
                    continue
                wall, processor, peak = run_on_one_core(command)
                masks = (frame.gray < BLACK for frame in read_frames(out))
                covered, total = sum(count(f, m, m) for f, m in zip(truth, masks, strict=True))
                out.unlink()
                own = own or processor
                times = [f"{wall:.1f}", f"{processor:.1f}", f"{processor / own:.1f}"]
                shares = [f"{covered[k]} of {total[k]}" for k in (1, 2)]
                rows.append([camera, tool, *times, *shares, f"{covered[3] / total[3]:.1%}"])
                rows[-1].append(f"{peak:.0f}")
        write_repeated(long := folder / "long.mp4", clip, 3)
        wall, processor, peak = run_on_one_core(
            commands(long, out, "", arguments.model)["facefront"]
        )
    times = [f"{wall:.1f}", f"{processor:.1f}"]
    rows.append(["Still, three times over", "facefront", *times, "", "", "", "", f"{peak:.0f}"])
    header = ["Camera", "Tool", "Seconds", "CPU seconds", "Ratio", "Medium faces covered"]
    header += ["Hard faces covered", "Other pixels", "Peak MB"]
    write_table("results/anonymize.md", "deface", header, rows)


if __name__ == "__main__":
    main()
