import json

import numpy as np
import pytest
from PIL import Image

from facefront.base.errors import InputError
from facefront.data.boxes import read_boxes
from facefront.data.mirroring import UNKNOWN, depends_on_side, pair_landmarks

BOX = [40, 30, 100, 60]  # in an image of 400 x 200
YOLO_LINE = "0 0.225 0.3 0.25 0.3\n"
POSE = "0 0.225 0.3 0.25 0.3 0.18 0.25 0.27 0.25 0.22 0.3 0.19 0.38 0.26 0.38\n"
CORNERS = "<xmin>40</xmin><ymin>30</ymin><xmax>140</xmax><ymax>90</ymax>"

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def make(tmp_path):
    """Write files: text, or an image for a name alone. Gives the folder."""

    def make(*entries):
        for entry in entries:
            for name, text in entry.items() if isinstance(entry, dict) else [(entry, None)]:
                path = tmp_path / "set" / name
                path.parent.mkdir(parents=True, exist_ok=True)
                if text is None:
                    Image.new("RGB", (400, 200)).save(path)
                else:
                    path.write_text(text, encoding="utf-8")
        return tmp_path / "set"

    return make


def contents(dataset):
    """The boxes of each image by its stem, as the class and whole pixels."""
    return {
        image.path.stem: [
            (dataset.class_names[index], box.round().tolist())
            for index, box in zip(image.classes, image.boxes, strict=True)
        ]
        for image in dataset.images
    }


def splits(dataset):
    return {name: [item.path.stem for item in split] for name, split in dataset.splits.items()}


def voc(*objects, head=""):
    return "\n".join([f"<annotation>{head}", *objects, "</annotation>"])


def voc_object(corners=CORNERS, extra=""):
    return f"<object>{extra}<bndbox>{corners}</bndbox><name>cat</name></object>"


def voc_size(width, height):
    return f"<size><width>{width}</width><height>{height}</height></size>"


def coco(*annotations, images=((1, "a.jpg"),), categories=((1, "cat"),)):
    return json.dumps(
        {
            "images": [{"id": key, "file_name": name} for key, name in images],
            "categories": [{"id": key, "name": name} for key, name in categories],
            "annotations": [
                {"image_id": 1, "category_id": 1, "bbox": BOX} | a for a in annotations
            ],
        }
    )


@pytest.mark.parametrize(
    "text",
    [
        "file,x,y,width,height\na.jpg,40,30,100,60",
        "filename,width,height,xmin,ymin,xmax,ymax\na.jpg,400,200,40,30,140,90",
        "image,width,height,x,y,w,h\na.jpg,400,200,40,30,100,60",
        "file,min_x,min_y,max_x,max_y\nC:\\photos\\A.JPG,140,90,40,30",
        "bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width\n40,30,100,60,a.jpg,400",
        "file,cx,cy,w,h\na.jpg,0.225,0.3,0.25,0.3",
        "file,x,y,width,height\na.jpg,0.1,0.15,0.25,0.3",
        "file,x,y,width,height\na.jpg,10%,15%,25%,30%",
        "file,x (%),y (%),width (%),height (%)\na.jpg,10,15,25,30",
        "Boxes\n\nFile;X;Y;Width;Height\n\na.jpg;40,0;30,0;100,0;60,0\n;;;;",
        'image_id,bbox\na,"[40, 30, 100, 60]"',
        "file,x,y,width,height,subset,label\na.jpg,40,30,100,60,hard,",
        'filename,region_shape_attributes\na.jpg,"{""x"":40,""y"":30,""width"":100,""height"":60}"',
        'filename,region_shape_attributes\na.jpg,"{""cx"":90,""cy"":60,""rx"":50,""ry"":30}"',
    ],
)
def test_each_spelling_of_a_csv_gives_the_same_box(make, text):
    folder = make("a.jpg", {"boxes.csv": text})
    for source in (folder, folder / "boxes.csv"):
        assert contents(read_boxes(source)) == {"a": [("object", BOX)]}


def test_a_csv_has_classes_splits_landmarks_and_backgrounds(make):
    text = (
        "file,x,y,w,h,class,split,difficult,eye_x,eye_y\n"
        "a.jpg,40,30,100,60,cat,Train,0,50,40\n"
        "a.jpg,40,30,100,60,dog,train,1,,\n"
        "b.jpg,,,,,,valid,,,"
    )
    dataset = read_boxes(make("a.jpg", "b.jpg", {"boxes.csv": text}))
    assert splits(dataset) == {"train": ["a"], "val": ["b"]}
    assert contents(dataset) == {"a": [("cat", BOX), ("dog", BOX)], "b": []}
    assert dataset.images[0].ignored.tolist() == [False, True]
    np.testing.assert_equal(dataset.images[0].landmarks, [[[50, 40]], [[np.nan, np.nan]]])
    assert contents(dataset.select(["DOG"]))["a"] == [("dog", BOX)]


def test_a_missing_image_is_not_replaced_by_its_namesake(make):
    text = "file,x,y,w,h\ncats/1.jpg,40,30,100,60\ncats/2.jpg,40,30,100,60"
    errors = []
    folder = make("cats/2.jpg", "dogs/1.jpg", {"boxes.csv": text})
    assert list(contents(read_boxes(folder, on_error=errors.append))) == ["2"]
    assert ["cats/1.jpg" in str(e) and "line 2" in str(e) for e in errors] == [True]


def test_voc_is_read_by_its_own_name_and_the_images_own_size(make):
    head = "<filename>b.jpg</filename><size><width>0</width><height>0</height></size>"
    decimals = "<ymax>90.2</ymax><xmax>140.0</xmax><ymin>29.9</ymin><xmin>40</xmin>"
    part = "<part><name>ear</name><bndbox><xmin>1</xmin></bndbox></part>"
    flat = CORNERS.replace("90", "30")
    objects = [voc_object(decimals, part), voc_object(extra="<difficult>1</difficult>")]
    labels = {
        "Annotations/a.xml": voc(*objects, voc_object(flat), voc_object(flat), head=head),
        "Annotations/b.xml": voc(),
        "ImageSets/Main/train.txt": "a\n",
        "ImageSets/Main/test.txt": "b\n",
    }
    with pytest.warns(UserWarning, match=r"no area: 2, such as .*a\.xml, line 4") as caught:
        dataset = read_boxes(make("JPEGImages/a.jpg", "JPEGImages/b.jpg", labels))
    assert len(caught) == 1
    assert contents(dataset) == {"a": [("cat", BOX)] * 2, "b": []}
    assert dataset.images[0].ignored.tolist() == [False, True]
    assert splits(dataset) == {"train": ["a"], "test": ["b"]}


def test_labels_of_an_image_on_its_side_are_turned_with_it(make):
    size = "<size><width>400</width><height>200</height></size>"
    folder = make({"a.xml": voc(voc_object(), head=size)})
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (400, 200)).save(folder / "a.jpg", exif=exif)
    assert contents(read_boxes(folder)) == {"a": [("cat", [110, 40, 60, 100])]}


@pytest.mark.parametrize(
    "config",
    [
        "names: [cat, no]\ntrain: train/images\nval: valid/images",
        "names:\n  0: cat\n  1: no\ntrain: ../train/images\nval: ../valid/images",
        "names: [cat, no]\ntrain: set/train/images\nval: set/valid/images",
        "names: [cat, no]\npath: /content/gone\ntrain: train/images\nval: [valid/images]",
        "names: [cat, no]\ntrain: /content/gone/train/images\nval: C:\\gone\\valid\\images",
        "names: [cat, no]",
    ],
)
def test_yolo_paths_and_names_as_each_tool_writes_them(make, config):
    labels = {
        "data.yaml": config,
        "train/labels/a.txt": YOLO_LINE + "\n1 0.1 0.15 0.35 0.2 0.2 0.45\n",
        "valid/labels/c.txt": YOLO_LINE,
    }
    folder = make("train/images/a.jpg", "train/images/b.jpg", "valid/images/c.png", labels)
    for source in (folder, folder / "data.yaml"):
        dataset = read_boxes(source)
        assert splits(dataset) == {"train": ["a", "b"], "val": ["c"]}
        assert contents(dataset) == {"a": [("cat", BOX), ("no", BOX)], "b": [], "c": [("cat", BOX)]}
    for one_split in ("valid", "valid/images"):
        assert contents(read_boxes(folder / one_split)) == {"c": [("cat", BOX)]}


@pytest.mark.parametrize(("names", "name"), [({}, "0"), ({"classes.txt": "big cat\n"}, "big cat")])
def test_yolo_labels_beside_their_images(make, names, name):
    dataset = read_boxes(make("a.jpg", "b.jpg", {"a.txt": YOLO_LINE} | names))
    assert contents(dataset) == {"a": [(name, BOX)], "b": []}


def test_coco_ids_may_be_anything_and_crowds_are_ignored(make):
    huge = 2**70
    document = coco(
        {"image_id": huge, "category_id": 90, "iscrowd": None},
        {"image_id": "x", "category_id": "7", "iscrowd": 1},
        images=[(huge, "a.jpg"), ("x", "b.jpg")],
        categories=[(0, "animals"), (7, "cat"), (90, "dog")],
    )
    labels = {"annotations/instances_train.json": document}
    labels["annotations/instances_val.json"] = coco({}, images=[(1, "c.jpg")])
    folder = make("train/a.jpg", "train/b.jpg", "val/c.jpg", labels)
    dataset = read_boxes(folder)
    assert dataset.class_names == ("cat", "dog")
    assert splits(dataset) == {"train": ["a", "b"], "val": ["c"]}
    assert contents(dataset) == {"a": [("dog", BOX)], "b": [("cat", BOX)], "c": [("cat", BOX)]}
    assert [bool(item.ignored[0]) for item in dataset.images] == [False, True, False]
    assert list(contents(read_boxes(folder / "annotations/instances_val.json"))) == ["c"]


def test_an_image_in_two_splits_is_never_tested_on(make):
    text = "file,x,y,w,h,split\na.jpg,40,30,100,60,test\nb.jpg,,,,,test\na.jpg,40,30,100,60,train"
    with pytest.warns(UserWarning, match="earlier split"):
        dataset = read_boxes(make("a.jpg", "b.jpg", {"boxes.csv": text}))
    assert splits(dataset) == {"train": ["a"], "test": ["b"]}


def labelme(*shapes):
    shapes = [
        {"label": "cat", "shape_type": kind, "points": p, "group_id": 1} for kind, p in shapes
    ]
    return json.dumps({"shapes": shapes, "imagePath": "..\\old\\a.jpg", "imageWidth": 400})


def cvat(shape):
    return (
        f'<annotations><image name="a.jpg" width="400" height="200">{shape}</image></annotations>'
    )


CVAT_ROTATION = (
    "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
)
SIDEWAYS = "<xmin>60</xmin><ymin>10</ymin><xmax>120</xmax><ymax>110</ymax>"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", coco({"bbox": [60, 10, 60, 100], "attributes": {"rotation": 90.0}})),
        ("a.json", coco({"bbox": [0.1, 0.15, 0.25, 0.3]})),
        ("a.xml", voc(voc_object(SIDEWAYS, CVAT_ROTATION))),
        ("a.json", labelme(("rectangle", [[140, 90], [40, 30]]))),
        ("a.json", labelme(("polygon", [[40, 30], [50, 35], [45, 60]]), ("polygon", [[140, 90]]))),
        ("all.xml", cvat('<box label="cat" xtl="40" ytl="30" xbr="140" ybr="90"/><tag/>')),
        (
            "all.xml",
            cvat('<box label="cat" xtl="60" ytl="10" xbr="120" ybr="110" rotation="270"/>'),
        ),
        ("all.xml", cvat('<polygon label="cat" points="40,30;140,40;50,90"/>')),
        ("all.xml", cvat('<ellipse label="cat" cx="90" cy="60" rx="30" ry="50" rotation="90"/>')),
        ("b.csv", "a.jpg,40,30,140,90,cat\n"),
        ("b.csv", '\n"a.jpg";40;30;140;90;cat\r\n'),
    ],
)
def test_each_tools_export_gives_the_box_that_it_showed(make, name, text):
    folder = make("a.jpg", {name: text})
    for source in [folder] if name == "a.xml" else [folder, folder / name]:
        assert contents(read_boxes(source)) == {"a": [("cat", BOX)]}


def test_a_csv_without_a_header_may_start_with_a_background(make):
    folder = make(
        "a.jpg", "b.jpg", {"b.csv": "b.jpg,,,,,\na.jpg,40,30,140,90,cat", "c.csv": "cat,0"}
    )
    assert contents(read_boxes(folder)) == {"b": [], "a": [("cat", BOX)]}


@pytest.mark.parametrize(
    ("size", "action", "box"),
    [
        ((800, 400), "scaled", [20, 15, 50, 30]),
        ((200, 100), "scaled", [80, 60, 200, 120]),
        ((100, 50), "read as pixels", BOX),  # the box does not fit that size
        ((200, 400), "read as pixels", BOX),
    ],
)
def test_boxes_follow_an_image_that_was_resized(make, size, action, box):
    folder = make("a.jpg", {"a.xml": voc(voc_object(), head=voc_size(*size))})
    with pytest.warns(UserWarning, match=f"400x200, and its labels say {size[0]}x.* {action}"):
        assert contents(read_boxes(folder)) == {"a": [("cat", box)]}


@pytest.mark.parametrize(
    ("line", "n_landmarks"),
    [
        (POSE, 5),
        (YOLO_LINE.strip() + " -1" * 10, 5),
        (YOLO_LINE.strip() + " 0.2 0.3 2 0 0 0", 2),
        (YOLO_LINE.strip() + " 0.2 0.3 1 0.25 0.3 1", 2),
        (YOLO_LINE.strip() + " 0.2 0.3 0.93", 1),
        ("0 0.1 0.15 0.35 0.15 0.35 0.45 0.1 0.45", 0),
        ("0 0.1 0.15 0.2 0.3 0.35 0.15 0.35 0.45 0.1 0.45", 0),
    ],
)
def test_yolo_keypoints_are_told_from_polygons(make, line, n_landmarks):
    dataset = read_boxes(make("a.jpg", {"a.txt": line}))
    assert contents(dataset) == {"a": [("0", BOX)]}
    assert dataset.mirrored_landmarks == (UNKNOWN,) * n_landmarks


def test_flip_idx_says_which_keypoints_swap(make):
    folder = make("a.jpg", {"a.txt": POSE, "data.yaml": "names: [cat]\nflip_idx: [1, 0, 2, 4, 3]"})
    assert read_boxes(folder).mirrored_landmarks == (1, 0, 2, 4, 3)


@pytest.mark.parametrize(
    ("names", "indices"),
    [
        ("eye1 eye2 nose mouth1 mouth2", (1, 0, 2, 4, 3)),
        ("nose left_eye leftEar right_eye RightEar", (0, 3, 4, 1, 2)),
        ("wing_L wing_R tip1 left_foot", (1, 0, UNKNOWN, UNKNOWN)),
        ("nose tail", (UNKNOWN, UNKNOWN)),
    ],
)
def test_only_names_pair_landmarks(names, indices):
    assert pair_landmarks(names.split()) == indices


def test_classes_that_name_a_side_are_recognized():
    assert all(
        map(depends_on_side, [["left", "right"], ["stop", "TurnLeft"], ["hand_l", "hand_r"]])
    )
    assert not any(
        map(depends_on_side, [["cat", "dog"], ["bright", "cleft"], ["S", "M", "L"], [0]])
    )


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": YOLO_LINE + "0 90 60 100 60"}, r"a\.txt, line 2: 100 looks like pixels"),
        ({"a.txt": "\ncat 0.2 0.3 0.2 0.3"}, r"a\.txt, line 2 starts with 'cat'"),
        ({"a.txt": "big cat 0.2 0.3 0.2 0.3"}, r"a\.txt, line 1 starts with 'big'"),
        ({"a.txt": "0,0.2,0.3,0.2,0.3"}, r"a\.txt, line 1 starts with"),
        ({"a.txt": YOLO_LINE + "0 0.2 0.3"}, r"a\.txt, line 2 has 3 values"),
        ({"a.txt": "1 0.2 0.3 0.2 0.3", "classes.txt": "cat"}, "line 1: there is no class 1"),
        ({"data.yaml": "nc: 1\nnames: [cat\ntrain: ."}, r"data\.yaml, line 3: not valid YAML"),
        ({"a.xml": voc(voc_object(), "<object>")}, r"a\.xml, line 4: not valid XML"),
        (
            {"a.xml": voc(voc_object(CORNERS.replace("30", "?")))},
            r"line 2: <ymin> must be a number",
        ),
        ({"a.json": coco({})[:-1] + "\n,"}, r"a\.json, line 2: not valid JSON"),
        ({"a.json": coco({}, {"bbox": [1, 2]})}, r"a\.json, annotations\[1\]"),
        ({"a.json": coco({"category_id": 5})}, "no category has the id 5"),
        ({"a.csv": "file,x,y,w,h\na.jpg,1,2,,4"}, r"a\.csv, line 2: a box needs"),
        ({"a.csv": "file,x,y,w,h\na.jpg,10.3,15.1,25.2,30.4"}, "per cent"),
        ({"a.csv": "file,x,y,w,h\na.jpg,0.8,0.5,0.3,0.3"}, "name them cx and cy"),
        ({"a.csv": "file,x,y,w,h\na.jpg,900,30,100,60"}, "line 2: the box lies outside"),
        ({"a.csv": 'file,x,y,w,h\na.jpg,"1,200",30,9,9'}, "line 2.*decimal or thousands"),
        ({"a.csv": "file,where\na.jpg,left"}, r"a\.csv has no boxes"),
        ({}, "has no boxes"),
        ({"a.csv": "a.jpg,140,30,100,60,cat"}, "line 1: without a header.*ends before it starts"),
        ({"a.csv": "file,x,y,w,h,rotation\na.jpg,140,30,90,60,30"}, "line 2.*rotation of 30"),
        ({"a.json": coco({"bbox": [*BOX, 0.5]})}, "rotated box"),
        ({"a.json": coco({"angle": 30})}, "has a rotation"),
        ({"a.txt": "0 0.2 0.3 0.2 0.3 -1.2"}, "looks like a rotation"),
        ({"a.txt": "0 .5 .5 .4 .4 .5 .4"}, r"may be a polygon.*kpt_shape: \[1, 2\]"),
        ({"a.txt": POSE, "d.yaml": "nc: 1\nkpt_shape: [3, 2]"}, "has 15 values.* make 11"),
        ({"a.txt": POSE, "d.yaml": "nc: 1\nflip_idx: [1, 0]"}, "each keypoint from 0 to 4"),
        ({"a.xml": voc(voc_object(), head=voc_size(416, 416))}, "400x200.*say 416x416"),
        ({"a.xml": "<annotations><track/></annotations>"}, "CVAT for video"),
        ({"a.json": '[{"value": {"rectanglelabels": ["cat"]}}]'}, "Label Studio"),
        ({"a.json": '[{"annotations": [{"coordinates": {}}]}]'}, "Create ML"),
        ({"a.json": '{"a": {"regions": [{"shape_attributes": {}}]}}'}, "VIA's JSON"),
        ({"a.txt": "Car 0 0 -1.5 40 30 140 90 1.6 1.6 3.6 -0.6 1.7 46 -1.5\n"}, "KITTI"),
        ({"a.txt": "40 30 140 30 140 90 40 90 plane 0\n"}, "DOTA"),
        ({"gt.txt": "a.jpg\n1\n40 30 100 60 0 0 0 0 0 0\n"}, "WIDER FACE"),
        ({"gt.txt": "1,1,40,30,100,60,1,1,1\n"}, "MOT"),
        ({"t.xml": "<dataset><images></images></dataset>"}, "dlib"),
    ],
)
def test_a_faulty_file_is_named_with_its_line(make, files, message):
    with pytest.raises(InputError, match=message):
        read_boxes(make("a.jpg", files))
