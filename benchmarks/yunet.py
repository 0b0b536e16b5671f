"""YuNet (face_detection_yunet_2023mar), the peer of the face detectors, in two runtimes.

Both take a BGR image and a least score, run on one thread, and give rows of x, y, width, height
and score in the image's pixels.
"""

import cv2
import numpy as np
import onnx
import onnxruntime

STRIDES = (8, 16, 32)


class YuNet:
    """Resizes an image by `scale` for a subclass's `find`."""

    def __init__(self, scale):
        cv2.setNumThreads(1)
        self.scale = scale
        self.nms_iou = 0.45 if scale > 0.5 else 0.38  # its best on WIDER val, from 0.3 to 0.5

    def __call__(self, bgr, least):
        height, width = bgr.shape[:2]
        size = round(width * self.scale), round(height * self.scale)
        if self.scale != 1:
            bgr = cv2.resize(bgr, size)  # INTER_AREA gains less than a larger scale in that time
        return self.find(bgr, least) * [*(width / size[0], height / size[1]) * 2, 1]


class InOpenCV(YuNet):
    runtime = f"OpenCV {cv2.__version__}"

    def __init__(self, model, scale):
        super().__init__(scale)
        self.network = cv2.FaceDetectorYN.create(
            str(model), "", (320, 320), nms_threshold=self.nms_iou
        )

    def find(self, bgr, least):
        self.network.setScoreThreshold(least)
        self.network.setInputSize(bgr.shape[1::-1])
        _, faces = self.network.detect(bgr)
        return np.empty((0, 5)) if faces is None else faces[:, [0, 1, 2, 3, -1]]


class InOnnxRuntime(YuNet):
    runtime = f"ONNX Runtime {onnxruntime.__version__}"

    def __init__(self, model, scale):
        super().__init__(scale)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(
            for_any_size(model), options, providers=["CPUExecutionProvider"]
        )

    def find(self, bgr, least):
        below, beside = (-side % STRIDES[-1] for side in bgr.shape[:2])
        padded = cv2.copyMakeBorder(bgr, 0, below, 0, beside, cv2.BORDER_CONSTANT)
        planes = np.array(cv2.split(padded), np.float32)
        outputs = self.session.run(None, {"input": planes[None]})
        parts = []
        for level, stride in enumerate(STRIDES):
            is_face, is_object, offsets = (output[0] for output in outputs[level:9:3])
            scores = np.sqrt(is_face * is_object).ravel()
            cells = np.flatnonzero(scores >= least)
            rows, columns = np.divmod(cells, padded.shape[1] // stride)
            sizes = np.exp(offsets[cells, 2:])
            corners = np.column_stack([columns, rows]) + offsets[cells, :2] - sizes / 2
            parts.append(np.column_stack([corners * stride, sizes * stride, scores[cells]]))
        found = np.vstack(parts)
        kept = cv2.dnn.NMSBoxes(found[:, :4], found[:, 4], 0, self.nms_iou)
        return found[np.array(kept, int)]


def for_any_size(path):
    """The published graph declares 640x640, though its layers take any multiple of 32."""
    model = onnx.load(path)
    for side, name in zip(model.graph.input[0].type.tensor_type.shape.dim[2:], "hw", strict=True):
        side.dim_param = name
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[1].dim_param = f"{output.name}_cells"
    del model.graph.value_info[:]
    return model.SerializeToString()
