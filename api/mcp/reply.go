package mcp

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Bounds of the images in one reply. Models' APIs refuse an image of 5 MB in base64.
const (
	maxImages     = 8
	maxImageBytes = 3 << 20
)

// reply is what a tool tells the model.
type reply struct {
	sdk.CallToolResult
	maxBytes int64
}

func (r *reply) text(format string, args ...any) {
	r.Content = append(r.Content, &sdk.TextContent{Text: fmt.Sprintf(format, args...)})
}

// imageType goes by the bytes, since the sandbox's word for them may be false. It is "" for what no model takes.
func imageType(data []byte) string {
	if kind := http.DetectContentType(data); slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, kind) {
		return kind
	}
	return ""
}

func (r *reply) image(data []byte) {
	r.Content = append(r.Content, &sdk.ImageContent{Data: data, MIMEType: imageType(data)})
}

// cut adds text that may be long.
func (r *reply) cut(heading, text string) {
	if text != "" {
		r.text("%s%s", heading, cutMiddle(text, r.maxBytes))
	}
}

// result tells how code ended, unless the call itself failed.
func (r *reply) result(result api.Result, err error) error {
	if err != nil {
		return err
	}
	r.cut("", result.Stdout)
	if result.ContextResult != nil {
		r.displays(result.Results)
	}
	r.cut("stderr:\n", result.Stderr)
	if result.Truncated {
		r.text("Some output was too long, and is left out. Write it to a file to read it in pieces.")
	}
	if r.IsError = result.ExitCode != 0; r.IsError || len(r.Content) == 0 {
		r.text("Exit code %d.", result.ExitCode)
	}
	return nil
}

func (r *reply) displays(displays []api.Display) {
	var texts []string
	var images [][]byte
	for _, display := range displays {
		encoded := cmp.Or(display.PNG, display.JPEG)
		data, err := base64.StdEncoding.DecodeString(encoded)
		switch {
		case encoded == "":
			texts = append(texts, cmp.Or(display.Markdown, display.Text, display.LaTeX, display.HTML, display.SVG))
		case err != nil || imageType(data) == "" || len(data) > maxImageBytes || len(images) == maxImages:
			texts = append(texts, fmt.Sprintf("An image is left out: a call shows %d valid images of up to %d MB.", maxImages, maxImageBytes>>20))
		default:
			images = append(images, data)
		}
	}
	r.cut("", strings.Join(texts, "\n"))
	for _, data := range images {
		r.image(data)
	}
}

// cutMiddle keeps the start of text, and the end, where summaries and errors are.
func cutMiddle(text string, maxBytes int64) string {
	size, half := int64(len(text)), maxBytes/2
	if size <= maxBytes {
		return text
	}
	return strings.ToValidUTF8(text[:half]+"\n[the middle is left out]\n"+text[size-half:], "")
}
