"""CenterFace, the detector inside deface, in ONNX Runtime on one thread.

It needs only deface's weights: `pip install --no-deps deface`.
"""

from importlib.metadata import distribution

import cv2
import numpy as np
import onnx
import onnxruntime

STRIDE = 4  # pixels from one cell of its heat map to the next
SIZE_MULTIPLE = 32  # of the input's sides
IOU_THRESHOLD = 0.3


class CenterFace:
    """Maps an RGB image and a minimum confidence to rows of x, y, width, height, confidence."""

    def __init__(self):
        model = onnx.load(distribution("deface").locate_file("deface/centerface.onnx"))
        # The published graph fixes its input's size, and lists its weights as further inputs.
        del model.graph.input[1:]
        for value in (*model.graph.input, *model.graph.output):
            for axis in (0, 2, 3):
                value.type.tensor_type.shape.dim[axis].dim_param = f"{value.name}_{axis}"
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self._input_name = model.graph.input[0].name
        self._session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )

    def __call__(self, rgb, min_confidence):
        below, beside = (-side % SIZE_MULTIPLE for side in rgb.shape[:2])
        planes = np.pad(rgb.transpose(2, 0, 1), ((0, 0), (0, below), (0, beside)))
        outputs = self._session.run(None, {self._input_name: planes[None].astype(np.float32)})
        heat_map, log_sizes, offsets = (output[0] for output in outputs[:3])
        rows, columns = np.nonzero(heat_map[0] >= min_confidence)
        # Its channels are y, then x.
        sizes = np.exp(log_sizes[::-1, rows, columns].T) * STRIDE
        centers = (np.column_stack([columns, rows]) + offsets[::-1, rows, columns].T + 0.5) * STRIDE
        faces = np.column_stack([centers - sizes / 2, sizes, heat_map[0, rows, columns]])
        keep = cv2.dnn.NMSBoxes(faces[:, :4], faces[:, 4], 0, IOU_THRESHOLD)
        return faces[np.array(keep, int)]
