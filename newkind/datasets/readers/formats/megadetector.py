"""MegaDetector's results (lila.science/megadetector-output-format), or the plain list of them."""

from collections.abc import Iterator

from newkind.datasets.problems import NO_BOX, Cause
from newkind.datasets.readers.entries import Document, Entry
from newkind.datasets.readers.regions import SHARES, Region

# For a file that states no threshold of its own. Version 4 gives much higher scores than 5.
DETECTION_THRESHOLD = 0.2
VERSION_4_THRESHOLD = 0.8
CLASSIFICATION_THRESHOLD = 0.75


def recognises(document: Document) -> bool:
    match document.json:
        case {"images": [{"file": _}, *_]} | [{"file": _, "detections": _}, *_]:
            return True
    return False


def read(document: Document) -> Iterator[Entry]:
    content = document.json if isinstance(document.json, dict) else {"images": document.json}
    least = _detection_threshold(content, document)
    kinds = content.get("detection_categories") or {}
    for number, image in enumerate(content["images"], 1):
        entry = Entry(image["file"], where=f"image {number} of {document.name}")
        detections = [
            detection
            for detection in image.get("detections") or []
            if detection.get("conf", detection.get("confidence")) >= least
            # The format says that a category that is not listed is no detection.
            and (not kinds or str(detection.get("category")) in kinds)
        ]
        if image.get("failure"):
            yield entry.failing(Cause.UNREADABLE, f"the detector failed on it: {image['failure']}")
        elif not detections:
            reason = f"{NO_BOX.reason} with a confidence of {least:g} or more"
            yield entry.failing(Cause.NO_BOX, reason)
        for detection in detections:
            if "conf" in detection:
                region = Region.of(detection["bbox"], "xywh", SHARES)
            else:
                region = Region.of(detection["bbox"], "xyxy")
            yield _with_class(entry._replace(region=region), detection, content, document)


def _detection_threshold(content: dict, document: Document) -> float:
    info = content.get("info") or {}
    least = document.reading.min_confidence
    if least is None:
        is_version_4 = "v4" in str(info.get("detector"))
        usual = VERSION_4_THRESHOLD if is_version_4 else DETECTION_THRESHOLD
        least = (info.get("detector_metadata") or {}).get("typical_detection_threshold", usual)
    document.usage.flags.add("min_confidence")
    document.usage.remarks.add(
        f"Detections with a confidence under {least:g} are left out (--min-confidence)."
    )
    return least


def _with_class(entry: Entry, detection: dict, content: dict, document: Document) -> Entry:
    """The file has no labels but a model's, so giving it as --labelled asks for the sure ones."""
    if not document.labelled:
        return entry
    species = content.get("classification_categories")
    if not species:
        kind = str(detection.get("category", ""))
        return entry._replace(label=(content.get("detection_categories") or {}).get(kind, kind))

    least = document.reading.accept_predictions
    if least is None:
        metadata = (content.get("info") or {}).get("classifier_metadata") or {}
        least = metadata.get("typical_classification_threshold", CLASSIFICATION_THRESHOLD)
    document.usage.flags.add("accept_predictions")
    document.usage.remarks.add(
        f"The labels are a classifier's predictions with a score of {least:g} or more "
        "(--accept-predictions)."
    )
    if not detection.get("classifications"):
        return entry
    category, score = max(detection["classifications"], key=lambda guess: guess[1])[:2]
    if score < least:
        return entry.failing(Cause.PREDICTION, f"{entry.where} is a prediction with a low score")
    return entry._replace(label=species[str(category)])
