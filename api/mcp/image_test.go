package mcp

import (
	"bytes"
	"context"
	"errors"
	"image"
	"image/color"
	"image/png"
	"testing"
)

func TestScalingKeepsThinLines(t *testing.T) {
	const factor = 8
	picture := image.NewNRGBA(image.Rect(0, 0, factor*maxImageSide, factor))
	for y := range factor {
		picture.Set(0, y, color.Black)
	}
	var encoded bytes.Buffer
	if err := png.Encode(&encoded, picture); err != nil {
		t.Fatal(err)
	}
	fitted, _, err := fitImage(t.Context(), encoded.Bytes(), maxImageBytes)
	if err != nil {
		t.Fatal(err)
	}
	scaled, err := png.Decode(bytes.NewReader(fitted))
	if err != nil {
		t.Fatal(err)
	}
	white := color.RGBA{255, 255, 255, 255}
	if line, background := scaled.At(0, 0), scaled.At(1, 0); line == white || background != white {
		t.Errorf("the line is %v on %v, want grey on white", line, background)
	}
}

func TestDecodingEndsWithItsCall(t *testing.T) {
	var encoded bytes.Buffer
	if err := png.Encode(&encoded, image.NewGray(image.Rect(0, 0, 1, 1))); err != nil {
		t.Fatal(err)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, _, err := decodeImage(ended, encoded.Bytes()); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the call's end", err)
	}
}
