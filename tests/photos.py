"""What a camera writes about its owner."""

from PIL import ExifTags, Image

OWNER = "Owner-of-camera-7"


def private_exif(orientation=1):
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = OWNER
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (48.0, 8.0, 30.0)}
    return exif.tobytes()
