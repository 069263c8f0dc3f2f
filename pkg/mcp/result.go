package mcp

import (
	"bytes"
	"fmt"
	"image"
	_ "image/gif" // for DecodeConfig, as are the next two
	_ "image/jpeg"
	_ "image/png"
	"net/http"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"sbx/internal/base/units"
)

// A result reaches programs as structured content, and a model as text.
type result interface{ text() string }

// pictures is part of each result that can have any.
type pictures struct{ images []sdk.Content }

func (p pictures) attached() []sdk.Content { return p.images }

func contentOf(r result) []sdk.Content {
	content := []sdk.Content{&sdk.TextContent{Text: r.text()}}
	if p, has := r.(interface{ attached() []sdk.Content }); has {
		content = append(content, p.attached()...)
	}
	return content
}

// A page is the text of a result. What sbx says about a workspace's own text is in brackets.
type page struct{ strings.Builder }

// block adds text as it is, from the start of a line.
func (p *page) block(text string) {
	if text != "" && p.Len() > 0 && !strings.HasSuffix(p.String(), "\n") {
		p.WriteByte('\n')
	}
	p.WriteString(text)
}

func (p *page) line(format string, args ...any) { p.block(fmt.Sprintf(format, args...)) }
func (p *page) note(format string, args ...any) { p.block("[" + fmt.Sprintf(format, args...) + "]") }

// A model's API refuses a larger image, and with it the whole conversation.
const (
	maxImage     = 3584 << 10
	maxImageSide = 8000
)

// imageType is empty unless data begins as an image that models take.
func imageType(data []byte) string {
	if kind := http.DetectContentType(data); slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, kind) {
		return kind
	}
	return ""
}

// attach adds an image to the result, and gives its size in pixels if that is known. An error continues "the image".
func (p *pictures) attach(data []byte) (image.Config, error) {
	kind := imageType(data)
	size, _, err := image.DecodeConfig(bytes.NewReader(data))
	switch {
	case len(data) > maxImage:
		return size, fmt.Errorf("is larger than %s", units.FormatSize(maxImage))
	case kind == "" || err != nil && kind != "image/webp":
		return size, fmt.Errorf("is damaged: %w", err)
	case max(size.Width, size.Height) > maxImageSide:
		return size, fmt.Errorf("has a side of more than %d pixels", maxImageSide)
	}
	p.images = append(p.images, &sdk.ImageContent{Data: data, MIMEType: kind})
	return size, nil
}
