package mcp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	_ "image/gif" // for image.Decode
	"image/jpeg"
	"image/png"
	"io"
	"math"
	"net/http"
	"runtime/debug"
	"slices"
	"time"

	"golang.org/x/image/draw"
	_ "golang.org/x/image/webp" // for image.Decode
	"golang.org/x/sync/semaphore"
)

// Bounds of an image that is sent. Models' APIs refuse a longer side, or 5 MB in base64.
const (
	maxImageSide  = 8000
	maxImageBytes = 3 << 20
)

// Bounds of an image that is decoded, which happens outside the sandbox.
const (
	maxSourceBytes = 32 << 20
	// A pixel takes up to 24 bytes, in a progressive CMYK JPEG.
	maxSourcePixels = 33_000_000
	// In a PNG it takes up to 8, so any whose sides are short enough is decoded.
	maxPNGPixels = maxImageSide * maxImageSide
	// Decoders also allocate by the row and by the block, so a shorter side counts as this long.
	minCountedSide = 32
	maxDecodeTime  = 30 * time.Second
)

// decoding lets one image at a time take memory.
var decoding = semaphore.NewWeighted(1)

// imageType goes by the bytes, since the sandbox's word for them may be false. It is "" for what no model takes.
func imageType(data []byte) string {
	if kind := http.DetectContentType(data); slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, kind) {
		return kind
	}
	return ""
}

// fitImage gives an image that a model's API takes, and a note for the model if it had to be scaled.
func fitImage(ctx context.Context, data []byte, maxBytes int) (fitted []byte, note string, err error) {
	if err := decoding.Acquire(ctx, 1); err != nil {
		return nil, "", err
	}
	defer decoding.Release(1)
	defer debug.FreeOSMemory() // Otherwise the next image's memory would add to this one's.
	picture, format, err := decodeImage(ctx, data)
	if err != nil {
		return nil, "", err
	}
	original := picture.Bounds().Size()
	// Of a GIF only the first frame has been checked, and some APIs refuse more.
	if sideScale(picture) == 1 && len(data) <= maxBytes && format != "gif" {
		return data, "", nil
	}
	for scale := sideScale(picture); ctx.Err() == nil; {
		// A step below a half would skip pixels, and so lose thin lines.
		picture = resize(picture, max(scale, 0.5))
		if scale = sideScale(picture); scale < 1 {
			continue
		}
		if fitted, err = encodeImage(picture, format, maxBytes); err != nil {
			return nil, "", err
		} else if len(fitted) > maxBytes {
			scale = 0.9 * math.Sqrt(float64(maxBytes)/float64(len(fitted)))
			continue
		}
		if size := picture.Bounds().Size(); size != original {
			note = fmt.Sprintf("The image is scaled down from %d by %d pixels to %d by %d.", original.X, original.Y, size.X, size.Y)
		}
		return fitted, note, nil
	}
	return nil, "", ctx.Err()
}

func decodeImage(ctx context.Context, data []byte) (_ image.Image, format string, err error) {
	if imageType(data) == "" {
		return nil, "", errors.New("it is not a PNG, JPEG, GIF or WebP")
	} else if len(data) > maxSourceBytes {
		return nil, "", fmt.Errorf("it is over %d MB: scale it down first", maxSourceBytes>>20)
	}
	defer func() {
		if cause := recover(); cause != nil { // It would end the server, and with it the model's session.
			err = fmt.Errorf("it does not decode: %v", cause)
		}
	}()
	header, format, err := image.DecodeConfig(bytes.NewReader(data))
	maxPixels := maxSourcePixels
	if format == "png" {
		maxPixels = maxPNGPixels
	}
	if err != nil {
		return nil, "", fmt.Errorf("it does not decode: %w", err)
	} else if max(header.Width, minCountedSide) > maxPixels/max(header.Height, minCountedSide) {
		return nil, "", fmt.Errorf("%d by %d pixels are too many to decode: scale it down first", header.Width, header.Height)
	}
	ctx, cancel := context.WithTimeout(ctx, maxDecodeTime)
	defer cancel()
	picture, format, err := image.Decode(contextReader{ctx, bytes.NewReader(data)})
	switch {
	case ctx.Err() != nil:
		return nil, "", fmt.Errorf("decoding took too long: %w", ctx.Err())
	case err != nil:
		return nil, "", fmt.Errorf("it does not decode: %w", err)
	case picture.Bounds().Empty():
		return nil, "", errors.New("it has no pixels")
	}
	return picture, format, nil
}

// contextReader stops a decoder when ctx ends. A small JPEG can hold an hour's worth of scans.
type contextReader struct {
	ctx context.Context
	io.Reader
}

func (r contextReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}

// sideScale is the scale at which neither side is too long.
func sideScale(picture image.Image) float64 {
	return min(1, maxImageSide/float64(max(picture.Bounds().Dx(), picture.Bounds().Dy())))
}

// resize draws on white, since a JPEG has no transparency.
func resize(picture image.Image, scale float64) image.Image {
	side := func(pixels int) int { return max(1, int(math.Round(float64(pixels)*scale))) }
	from := picture.Bounds()
	resized := image.NewRGBA(image.Rect(0, 0, side(from.Dx()), side(from.Dy())))
	draw.Draw(resized, resized.Rect, image.White, image.Point{}, draw.Src)
	// The better scalers take 32 bytes more for each pixel.
	draw.ApproxBiLinear.Scale(resized, resized.Rect, picture, from, draw.Over, nil)
	return resized
}

// encodeImage prefers PNG, which keeps a chart's text sharp.
func encodeImage(picture image.Image, sourceFormat string, maxBytes int) ([]byte, error) {
	var encoded bytes.Buffer
	if sourceFormat != "jpeg" {
		if err := png.Encode(&encoded, picture); err != nil || encoded.Len() <= maxBytes {
			return encoded.Bytes(), err
		}
		encoded.Reset()
	}
	err := jpeg.Encode(&encoded, picture, &jpeg.Options{Quality: 85})
	return encoded.Bytes(), err
}
