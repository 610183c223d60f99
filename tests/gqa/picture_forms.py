"""One scene in every form of file that `extract` and `ask` accept."""

import io
import struct

import numpy as np
from PIL import Image, PngImagePlugin

XMP = '<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
DARK = 10, 10, 10
# What each orientation from 1 to 8 does to the stored picture.
TURNS = [None, *(Image.Transpose(number) for number in (0, 3, 1, 5, 4, 6, 2))]


def scene():
    """No turn or flip leaves it the same."""
    y, x = np.mgrid[:60, :90]
    return Image.fromarray(np.dstack([x * 2, y * 4, x + y]).astype("uint8"))


def encoded(picture, kind, **options):
    stream = io.BytesIO()
    picture.save(stream, kind, **options)
    return stream.getvalue()


def exif(*entries, order="<", rest=b""):
    """Each entry is a tag, a type, a count, and a value or its offset."""
    data = b"Exif\0\0" + (b"II" if order == "<" else b"MM")
    data += struct.pack(f"{order}HIH", 42, 8, len(entries))
    for entry in entries:
        data += struct.pack(f"{order}HHI" + ("Hxx" if entry[1] == 3 else "I"), *entry)
    return data + bytes(4) + rest


def with_left(picture, colour):
    picture = picture.copy()
    picture.paste(colour, (0, 0, 45, 60))
    return picture


def _jpegs(picture):
    def jpeg(stored=picture, **options):
        return encoded(stored, "JPEG", **options)

    turned, six = picture.transpose(TURNS[5]), exif((274, 3, 1, 6))
    for number, turn in enumerate(TURNS, 1):
        data = jpeg(exif=exif((274, 3, 1, number), order="<>"[number % 2]))
        yield (
            f"turned {number}",
            data,
            picture.transpose(turn) if number > 1 else picture,
        )
    yield "turned by a long", jpeg(exif=exif((274, 4, 1, 6), order=">")), turned
    fraction = exif((274, 5, 1, 26), rest=struct.pack("<II", 6, 1))
    yield "turned by a fraction", jpeg(exif=fraction), turned
    yield "turned by XMP", jpeg(xmp=XMP.encode()), turned
    yield "EXIF before XMP", jpeg(xmp=XMP.encode(), exif=exif((274, 3, 1, 1))), picture
    yield "a turned thumbnail", jpeg(exif=exif(rest=six[14:])), picture
    yield "a turned second picture", jpeg() + jpeg(exif=six), picture
    comment = b"\xff\xfe\xff\xff" + b" " * 0xFFFD
    yield "late EXIF", b"\xff\xd8" + comment + b"\xff\xff" + jpeg(exif=six)[2:], turned
    odd = exif((274, 3, 1, 6), (282, 10, 1, 38), rest=struct.pack("<ii", -1, 0))
    yield "a resolution of -1/0", jpeg(exif=odd), turned
    odd = exif((274, 3, 1, 6), (282, 1, 1, 72), (296, 3, 1, 2))
    yield "a resolution of one byte", jpeg(exif=odd), turned
    odd = b"Exif\0\0http://ns.adobe.com/xap/1.0/\0<x/>"
    yield "XMP in place of EXIF", jpeg(dpi=(72, 72), exif=odd), picture
    yield "EXIF cut short", jpeg(exif=exif((274, 3, 1, 6), (305, 2, 90, 38))), turned
    yield "progressive", jpeg(progressive=True), picture
    yield "grey JPEG", jpeg(picture.convert("L")), picture.convert("L")
    yield "CMYK", (cmyk := jpeg(picture.convert("CMYK"))), picture
    yield "CMYK without its mark", cmyk.replace(b"Adobe", b"Other"), picture


def _pngs(picture):
    def png(stored, **options):
        return encoded(stored, "PNG", **options)

    def text(key, value, **options):
        chunks = PngImagePlugin.PngInfo()
        chunks.add_itxt(key, value, **options)
        return png(picture, pnginfo=chunks)

    dark, clear = with_left(picture, DARK), with_left(picture, "white")
    grey, turned = picture.convert("L"), picture.transpose(TURNS[5])
    for mode in "1", "L", "P", "RGB":
        yield f"{mode} PNG", png(picture.convert(mode)), picture.convert(mode)
    for mode in "LA", "RGBA":
        stored = with_left(picture.convert(mode), (0,) * len(mode))
        yield f"{mode} PNG", png(stored), clear.convert(mode)
    for name, factor in ("16 bits", 257), ("12 bits", 16):
        yield name, png(Image.fromarray(np.asarray(grey, "uint16") * factor)), grey
    deep = Image.fromarray(np.asarray(dark.convert("L"), "uint16") * 257)
    keyed = with_left(grey, 255).point(lambda value: 255 if value == 10 else value)
    yield "a clear deep grey", png(deep, transparency=2570), keyed
    yield "a clear grey", png(dark.convert("L"), transparency=10), keyed
    yield "a clear colour", png(dark, transparency=DARK), clear
    few = dark.quantize()
    yield "a clear palette entry", png(few, transparency=few.getpixel((0, 0))), clear
    yield "turned PNG", png(picture, exif=exif((274, 3, 1, 6))), turned
    yield "PNG turned by XMP", text("XML:com.adobe.xmp", XMP), turned
    yield "packed XMP", text("XML:com.adobe.xmp", XMP, zip=True), turned
    yield "much metadata", text("Comment", " " * 2**21, zip=True), picture


def _others(picture):
    few, clear = with_left(picture, DARK).quantize(), with_left(picture, "white")
    for mode in "1", "L", "P", "RGB":
        stored = picture.convert(mode)
        yield f"{mode} BMP", encoded(stored, "BMP"), stored
    alpha = with_left(picture.convert("RGBA"), (0, 0, 0, 0))
    plain = encoded(alpha, "BMP")
    yield "a fourth byte unused", plain, with_left(picture, "black")
    masks = struct.pack("<4I", 0xFF0000, 0xFF00, 0xFF, 0xFF000000) + bytes(52)
    start = struct.pack("<2sIIII", b"BM", len(plain) + 68, 0, 122, 108) + plain[18:30]
    yield "alpha BMP", start + b"\3" + plain[31:54] + masks + plain[54:], clear
    yield "GIF", (gif := encoded(few, "GIF")), few
    frames = {"save_all": True, "append_images": [picture], "duration": 50}
    yield "animated GIF", encoded(few, "GIF", **frames), few
    yield "clear GIF", encoded(few, "GIF", transparency=few.getpixel((0, 0))), clear
    canvas = Image.new("RGB", (120, 60), tuple(few.getpalette()[:3]))
    canvas.paste(few)
    yield "GIF on a larger canvas", gif[:6] + b"\x78" + gif[7:], canvas
    yield "WebP", encoded(alpha, "WEBP", lossless=True), clear
    turned = encoded(picture, "WEBP", lossless=True, exif=exif((274, 3, 1, 6)))
    yield "turned WebP", turned, picture.transpose(TURNS[5])
    for kind in "AVIF", "TIFF", "PPM":
        yield kind, encoded(picture, kind), picture


# The bytes of each file, and the picture that it shows.
FORMS = {
    name: (data, shown)
    for forms in (_jpegs, _pngs, _others)
    for name, data, shown in forms(scene())
}
# Those that the SavedModel cannot decode rightly.
REFUSED = {
    *("turned by a fraction", "CMYK without its mark", "a clear deep grey"),
    *("packed XMP", "1 BMP", "clear GIF", "GIF on a larger canvas", "turned WebP"),
    *("AVIF", "TIFF", "PPM"),
}
