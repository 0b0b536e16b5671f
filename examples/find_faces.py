"""Find the faces in an image, and write one copy with boxes and one with the faces hidden.

python examples/find_faces.py [IMAGE]
"""

import sys

from PIL import Image

from facefront import Detector, draw, hide, sample_photo

image = sys.argv[1] if len(sys.argv) > 1 else sample_photo()
detections = Detector.default().detect(image)

for box, confidence in zip(detections.xyxy.round(), detections.confidences, strict=True):
    print(f"{confidence:.0%} sure of a face at {box}")

Image.fromarray(draw(image, detections[detections.confidences > 0.8])).save("boxes.png")
Image.fromarray(hide(image, detections)).save("hidden.png")
