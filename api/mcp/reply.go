package mcp

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Bounds of the images in one reply. The official npm client hangs up on a message of 10 MB.
const (
	maxImages          = 8
	maxReplyImageBytes = 6 << 20
)

// reply is what a tool tells the model.
type reply struct {
	sdk.CallToolResult
	maxBytes int64
}

func (r *reply) text(format string, args ...any) {
	r.Content = append(r.Content, &sdk.TextContent{Text: fmt.Sprintf(format, args...)})
}

func (r *reply) image(ctx context.Context, data []byte, maxBytes int) error {
	data, note, err := fitImage(ctx, data, maxBytes)
	if err != nil {
		return err
	}
	if note != "" {
		r.text("%s", note)
	}
	r.Content = append(r.Content, &sdk.ImageContent{Data: data, MIMEType: imageType(data)})
	return nil
}

// cut adds text that may be long.
func (r *reply) cut(heading, text string) {
	if text != "" {
		r.text("%s%s", heading, cutMiddle(text, r.maxBytes))
	}
}

// result tells how code ended.
func (r *reply) result(ctx context.Context, result api.Result) {
	r.cut("", render(result.Stdout))
	if result.ContextResult != nil {
		r.displays(ctx, result.Results)
	}
	r.cut("stderr:\n", render(result.Stderr))
	if result.Truncated {
		r.text("Some output was too long, and is left out. Write it to a file to read it in pieces.")
	}
	if r.IsError = result.ExitCode != 0; r.IsError || len(r.Content) == 0 {
		r.text("Exit code %d.", result.ExitCode)
	}
}

func (r *reply) displays(ctx context.Context, displays []api.Display) {
	var texts, images []string
	for _, display := range displays {
		if encoded := cmp.Or(display.PNG, display.JPEG); encoded != "" {
			images = append(images, encoded)
		} else {
			texts = append(texts, cmp.Or(display.Markdown, display.Text, display.LaTeX, display.HTML, display.SVG))
		}
	}
	r.cut("", render(strings.Join(texts, "\n")))
	shown := images[:min(len(images), maxImages)]
	for i, encoded := range shown {
		data, err := base64.StdEncoding.DecodeString(encoded)
		if err == nil {
			err = r.image(ctx, data, min(maxImageBytes, maxReplyImageBytes/len(shown)))
		}
		if err != nil {
			r.text("Image %d is left out: %v.", i+1, err)
		}
	}
	if len(images) > maxImages {
		r.text("A call shows %d images: the rest of the %d are left out.", maxImages, len(images))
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
